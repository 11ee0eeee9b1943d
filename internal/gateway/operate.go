package gateway

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/caddymcpgateway/caddy-mcp-gateway/auth"
	"github.com/caddymcpgateway/caddy-mcp-gateway/checks"
	"github.com/caddymcpgateway/caddy-mcp-gateway/internal/catalog"
	"github.com/caddymcpgateway/caddy-mcp-gateway/wire"
)

// ErrNotFound is wrapped by the error for a name that an operator has given.
var ErrNotFound = errors.New("there is no")

func notFound(kind, name string) error {
	return fmt.Errorf("%w %s %s", ErrNotFound, kind, wire.Excerpt(name))
}

// Endpoint returns the URL that clients use, as far as the config tells it.
func (g *Gateway) Endpoint() string { return g.config.Load().Endpoint() }

// Restart ends a backend's connections at every node, once their calls have finished. The next call makes a new one at once.
func (g *Gateway) Restart(backend string) error {
	if !g.pool.Restart(backend) {
		return notFound("backend", backend)
	}
	g.node.Announce(topicRestart, backend)
	return nil
}

// CallerNamed returns a caller as their latest conversation knows them, or else as [CallerFromID] does.
func (g *Gateway) CallerNamed(ctx context.Context, id string) (*auth.Caller, []checks.Fact) {
	if latest := g.latest(ctx, sighting{CallerID: id}); latest.Caller != nil {
		return latest.Caller, nil
	}
	return CallerFromID(id)
}

// CallerFromID returns what an id tells of a caller, and what it does not.
func CallerFromID(id string) (*auth.Caller, []checks.Fact) {
	source, name, _ := strings.Cut(id, ":")
	caller := auth.NewCaller(source, name)
	switch source {
	case "local", "anonymous":
		return caller, nil
	case "static":
		return caller, []checks.Fact{checks.FactGroups}
	}
	return caller, []checks.Fact{checks.FactName, checks.FactGroups, checks.FactClaims}
}

// Tool is one that a backend lists.
type Tool struct {
	Backend, Name, ListedAs, Description string
	ReadOnly                             bool
	// Withheld is nil if clients can use it.
	Withheld *checks.Finding
}

// Tools returns those that the backends listed last, and the backends that have not listed any yet. It starts nothing.
func (g *Gateway) Tools() (tools []Tool, silent []string) {
	config := g.config.Load()
	known := g.pool.Known(config.Pool.Backends)
	for i, b := range config.Backends {
		if known[i].Catalog == nil {
			silent = append(silent, b.Name)
		}
	}
	if !config.perCaller { // Otherwise it takes a caller to judge them, and the latest one's view must do.
		return g.toolsOf(g.view(config, known, nil, false).View), silent
	}
	return g.toolsOf(config.views.latestView()), silent
}

func (g *Gateway) toolsOf(view *catalog.View) (tools []Tool) {
	mask := g.Credentials().Masked
	if view == nil {
		return nil
	}
	for route := range view.Routes() {
		if t := &route.Target; t.Kind == checks.Tool {
			tool := Tool{Backend: t.Backend, Name: mask(t.Name), ListedAs: mask(t.ListedAs), Description: mask(t.Definition.Get("description").Text()), ReadOnly: route.Item.ReadOnly}
			if route.Verdict.Action != checks.Allowed {
				tool.Withheld = new(route.Verdict.Finding())
				tool.Withheld.Reason = mask(tool.Withheld.Reason)
			}
			tools = append(tools, tool)
		}
	}
	return tools
}
