package router

import (
	"cmp"
	"crypto/sha256"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/caddymcpgateway/caddy-mcp-gateway/checks"
	"github.com/caddymcpgateway/caddy-mcp-gateway/internal/catalog"
	"github.com/caddymcpgateway/caddy-mcp-gateway/internal/rank"
	"github.com/caddymcpgateway/caddy-mcp-gateway/wire"
)

// Directory is the tools of one view, by package. It never changes, so conversations share it.
type Directory struct {
	expose *Expose
	view   *catalog.View
	// tools has those that no check withholds, in the order of the list.
	tools    []*tool
	packages map[string]*shelf

	searchable func() searchable
	vectors    atomic.Pointer[[]rank.Vector]
}

type shelf struct {
	// byID has the withheld tools too, whose calls get the check's own refusal.
	byID  map[string]*tool
	tools []*tool
}

type tool struct {
	*catalog.Route
	id string
	// position is that in the directory's tools, or -1.
	position int
	digest   [sha256.Size]byte
	direct   bool
}

type searchable struct {
	documents []rank.Document
	index     *rank.Index
}

// NewDirectory leaves the index for the first search. descriptions has those of the backends.
func NewDirectory(expose *Expose, view *catalog.View, descriptions map[string]string) *Directory {
	d := &Directory{expose: expose, view: view, packages: map[string]*shelf{}}
	for route := range view.Routes() {
		if route.Target.Kind == checks.Tool {
			d.add(route)
		}
	}
	d.searchable = sync.OnceValue(func() (s searchable) {
		for _, t := range d.tools {
			s.documents = append(s.documents, t.document(descriptions[t.Target.Backend]))
		}
		s.index = rank.NewIndex(s.documents)
		return s
	})
	return d
}

func (d *Directory) add(route *catalog.Route) {
	s := d.packages[route.Target.Backend]
	if s == nil {
		s = &shelf{byID: map[string]*tool{}}
		d.packages[route.Target.Backend] = s
	}
	t := &tool{Route: route, id: route.Target.Name, position: -1}
	// An alias stands in for the backend's name. Listed names are unique, so one also settles a clash with an alias.
	if other := d.view.Route(catalog.Tools, t.id); route.Target.Unaliased != "" || other != nil && other.Target.Backend == route.Target.Backend && other != route {
		t.id = route.Target.ListedAs
	}
	if s.byID[t.id] = t; route.Verdict.Action == checks.Allowed && route.Shown != nil {
		_, t.direct = checks.FirstMatch(d.expose.direct, &route.Target)
		t.position, t.digest = len(d.tools), sha256.Sum256(route.Shown)
		d.tools, s.tools = append(d.tools, t), append(s.tools, t)
	}
}

// Route returns where a tool's id, or its name in a list, leads within a package. It may be withheld, or nil.
func (d *Directory) Route(packageID, toolID string) *catalog.Route {
	if t := d.find(packageID, toolID); t != nil {
		return t.Route
	}
	return nil
}

func (d *Directory) find(packageID, toolID string) *tool {
	s := d.packages[packageID]
	if s == nil {
		return nil
	}
	if listed := d.view.Route(catalog.Tools, toolID); s.byID[toolID] == nil && listed != nil && listed.Target.Backend == packageID {
		toolID = listed.Target.Name
	}
	return s.byID[toolID]
}

func (t *tool) document(packageDescription string) rank.Document {
	definition := t.Shown.Object()
	var parameters strings.Builder
	for name, schema := range definition.Get("inputSchema", "properties").Members() {
		parameters.Write(name)
		parameters.WriteString(" " + schema.Get("description").Text() + " ")
		for choice := range schema.Get("enum").Elements() {
			parameters.WriteString(choice.Text() + " ")
		}
	}
	return rank.Document{
		Name: t.id, Package: t.Target.Backend + " " + packageDescription, Parameters: parameters.String(), Private: t.Hidden,
		Description: strings.TrimSpace(definition.Get("description").Text() + "\n" + cmp.Or(definition.Get("title").Text(), definition.Get("annotations", "title").Text())),
	}
}

// describe returns the tool as the meta-tools show it.
func (t *tool) describe(full bool) wire.Value {
	const longestBrief = 240
	definition := t.Shown.Object()
	described := wire.Object{}.With("package_id", wire.String(t.Target.Backend)).With("tool_id", wire.String(t.id))
	if t.Item.ReadOnly {
		described = described.With("read_only", wire.True)
	}
	if !full {
		brief := strings.Join(strings.Fields(wire.Shorten(definition.Get("description").Text(), 4*longestBrief)), " ")
		return described.With("description", wire.String(wire.Shorten(brief, longestBrief))).Value()
	}
	for _, key := range []string{"title", "description", "inputSchema", "outputSchema", "annotations", "execution"} {
		described = described.With(key, definition.Get(key))
	}
	return described.Value()
}
