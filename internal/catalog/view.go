package catalog

import (
	"context"
	"fmt"
	"iter"
	"slices"
	"strconv"
	"strings"

	"github.com/caddymcpgateway/caddy-mcp-gateway/checks"
	"github.com/caddymcpgateway/caddy-mcp-gateway/wire"
)

// Route is where a name that clients use leads.
type Route struct {
	Target checks.Target
	// Item is nil for a resource that no list names.
	Item *Item
	// Verdict is what the checks made of the definition.
	Verdict checks.Verdict
	// Shown is the definition that lists have, if any, unless the backend is Hidden.
	Shown  wire.Value
	Hidden bool
}

// View is the catalogs of all backends as one server's, with names assigned,
// checks applied and lists encoded. It never changes, so conversations share it.
type View struct {
	// ETag changes whenever anything that a client can see does.
	ETag         string
	Capabilities wire.Value
	Instructions string

	// Provisional is set if a check failed, so that the view must not be kept.
	Provisional bool

	lists  [kindCount]wire.Value
	routes [kindCount]map[string]*Route
	// ordered is the routes in the order of the lists, withheld ones included.
	ordered [kindCount][]*Route
	// instructions has the verdict on each backend's.
	instructions []*Route
	templates    []template
	// resourceServers are the backends that may have resources.
	resourceServers []string
}

// NewView merges the sources for clients of the stateless revision, or of the others.
func NewView(ctx context.Context, sources []Source, stateless bool, maxName int) *View {
	v := &View{Capabilities: mergeCapabilities(sources, stateless)}
	for i := range sources {
		if source := &sources[i]; source.Catalog != nil {
			targets := source.Catalog.DefinedSince(nil, source.Name)
			if instructions, ok := source.Catalog.instructions(source.Name); ok {
				targets = append(targets, instructions)
			}
			source.Survey(ctx, targets)
			v.Provisional = v.Provisional || source.surveyed.Action != checks.Allowed
		}
	}
	v.mergeInstructions(sources)
	summary := fmt.Appendf(nil, "%s %q", v.Capabilities, v.Instructions)
	for kind := range kindCount {
		v.merge(kind, sources, stateless, maxName)
		summary = append(summary, etag(v.lists[kind])...)
	}
	v.ETag = etag(summary)
	for _, source := range sources {
		if source.Catalog == nil && len(sources) == 1 || source.Catalog != nil && source.Catalog.Server.Capabilities.Get("resources").IsSet() {
			v.resourceServers = append(v.resourceServers, source.Name)
		}
	}
	return v
}

// List returns a list as a JSON array, and its ETag. shows, if not nil, picks what is in it.
func (v *View) List(kind Kind, shows func(*checks.Target) bool) (list wire.Value, tag string) {
	if shows == nil {
		return v.lists[kind], v.ETag
	}
	var definitions []wire.Value
	hidden := []byte(v.ETag)
	for i, route := range v.ordered[kind] {
		switch {
		case route.Shown == nil, route.Hidden:
		case shows(&route.Target):
			definitions = append(definitions, route.Shown)
		default:
			hidden = strconv.AppendInt(append(hidden, ' '), int64(i), 10)
		}
	}
	if len(hidden) == len(v.ETag) {
		return v.lists[kind], v.ETag
	}
	return wire.Array(definitions...), etag(hidden)
}

// Routes yields everything that the backends list, whether or not it is withheld.
func (v *View) Routes() iter.Seq[*Route] {
	return slices.Values(slices.Concat(append(v.ordered[:], v.instructions)...))
}

// InstructionsOf returns one backend's own, unless they are withheld.
func (v *View) InstructionsOf(backend string) string {
	for _, route := range v.instructions {
		if route.Target.Backend == backend {
			return route.Shown.Get("instructions").Text()
		}
	}
	return ""
}

// Route returns where a listed or withheld name leads, or nil.
func (v *View) Route(kind Kind, listed string) *Route { return v.routes[kind][listed] }

func (v *View) merge(kind Kind, sources []Source, stateless bool, maxName int) {
	var claims []claim
	for i := range sources {
		if source := &sources[i]; source.Catalog != nil {
			for _, item := range source.Catalog.lists[kind].items {
				target := item.target(source.Name, kind)
				claims = append(claims, claim{source: source, name: item.Name, alias: source.Checks.Alias(&target)})
			}
		}
	}
	if kind == Tools || kind == Prompts {
		assignNames(claims, sources, maxName)
	} else {
		assignURIs(claims)
	}
	v.routes[kind] = make(map[string]*Route, len(claims))
	definitions := make([]wire.Value, 0, len(claims))
	for _, c := range claims {
		item := c.source.Catalog.Find(kind, c.name)
		route := &Route{Item: item, Target: item.target(c.source.Name, kind), Hidden: c.source.Hidden}
		route.Target.ListedAs, route.Target.Unaliased = c.listed, c.unaliased
		v.routes[kind][c.listed], v.ordered[kind] = route, append(v.ordered[kind], route)
		if kind == Templates {
			v.templates = append(v.templates, newTemplate(route))
		}
		if item.Fault != "" {
			route.Verdict = checks.Deny("unusable", "the gateway withholds "+wire.Excerpt(c.listed)+": "+item.Fault).By("catalog")
			continue
		}
		if route.Verdict, route.Shown = c.source.Judge(route.Target); route.Shown != nil {
			if route.Shown = present(kind, route.Shown.Object(), c.listed, stateless); !route.Hidden {
				definitions = append(definitions, route.Shown)
			}
		}
	}
	v.lists[kind] = wire.Array(definitions...)
}

// present returns a definition as the client gets it.
func present(kind Kind, definition wire.Object, listedAs string, stateless bool) wire.Value {
	if nameKey := kinds[kind].nameKey; definition.Get(nameKey).Text() != listedAs {
		definition = definition.With(nameKey, wire.String(listedAs))
	}
	// Only the stateless revision has structured results that are not objects.
	if schema := definition.Get("outputSchema"); kind == Tools && !stateless && schema != nil && schema.Get("type").Text() != "object" {
		definition = definition.Without("outputSchema")
	}
	return definition.Value()
}

func (v *View) mergeInstructions(sources []Source) {
	var sections []string
	for _, source := range sources {
		var instructions string
		if target, ok := source.Catalog.instructions(source.Name); ok {
			route := &Route{Target: target}
			route.Verdict, route.Shown = source.Judge(target)
			instructions, v.instructions = route.Shown.Get("instructions").Text(), append(v.instructions, route)
		}
		text := instructions
		if source.Description != "" {
			text = strings.TrimSpace(source.Description + "\n\n" + instructions)
		}
		if text == "" || source.Hidden {
			continue
		}
		if source.Prefix != "" {
			text = fmt.Sprintf("# %s (its tools and prompts start with %s)\n\n%s", source.Name, source.Prefix, text)
		} else if len(sources) > 1 {
			text = fmt.Sprintf("# %s\n\n%s", source.Name, text)
		}
		sections = append(sections, text)
	}
	v.Instructions = strings.Join(sections, "\n\n")
}
