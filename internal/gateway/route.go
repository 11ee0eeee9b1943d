package gateway

import (
	"context"

	"github.com/caddymcpgateway/caddy-mcp-gateway/audit"
	"github.com/caddymcpgateway/caddy-mcp-gateway/checks"
	"github.com/caddymcpgateway/caddy-mcp-gateway/internal/catalog"
	"github.com/caddymcpgateway/caddy-mcp-gateway/internal/router"
	"github.com/caddymcpgateway/caddy-mcp-gateway/internal/upstream"
	"github.com/caddymcpgateway/caddy-mcp-gateway/wire"
)

// destination is where a request goes.
type destination struct {
	*catalog.Route
	outlook *outlook
	port    *port
	kind    catalog.Kind
	turn    upstream.Turn
	// path leads to the member of the params that names the target, if any does.
	path []string
	// task is set for a request about one.
	task *task
}

var (
	byName, byURI, byTaskID = []string{"name"}, []string{"uri"}, []string{"taskId"}
	byRefName, byRefURI     = []string{"ref", "name"}, []string{"ref", "uri"}
)

// route resolves the name that the client used, by table.
func (x *exchange) route(ctx context.Context, m *wire.Message) (*destination, error) {
	switch m.Method {
	case wire.MethodCallTool:
		d, err := x.find(ctx, m, catalog.Tools, byName)
		if err == nil && !d.Item.ReadOnly {
			d.turn = upstream.Writing
		}
		return d, err
	case wire.MethodGetPrompt:
		return x.find(ctx, m, catalog.Prompts, byName)
	case wire.MethodReadResource, wire.MethodSubscribe:
		return x.find(ctx, m, catalog.Resources, byURI)
	case wire.MethodComplete:
		return x.routeCompletion(ctx, m)
	case wire.MethodGetTask, wire.MethodTaskResult, wire.MethodUpdateTask, wire.MethodCancelTask:
		return x.routeTask(ctx, m)
	}
	o, refusal := x.seat.glance()
	if refusal != nil {
		return nil, refusal
	}
	if wire.KnownMethod(m.Method) || len(o.ports) != 1 {
		return nil, methodNotFound(m.Method)
	}
	route := &catalog.Route{Target: checks.Target{Backend: o.ports[0].backend}, Verdict: checks.Allow()}
	return &destination{Route: route, outlook: o, port: o.ports[0], turn: upstream.Writing}, nil
}

func (x *exchange) routeCompletion(ctx context.Context, m *wire.Message) (*destination, error) {
	ref := m.Body.Get("ref").Object()
	if err := ref.CheckSpelling("type", "name", "uri"); err != nil {
		return nil, err
	}
	switch ref.Get("type").Text() {
	case "ref/prompt":
		return x.find(ctx, m, catalog.Prompts, byRefName)
	case "ref/resource":
		return x.find(ctx, m, catalog.Templates, byRefURI)
	}
	return nil, wire.Errorf(wire.CodeInvalidParams, `"ref.type" must be "ref/prompt" or "ref/resource"`)
}

// find looks a name up in the catalogs at hand, and only if that settles nothing in fresh ones.
func (x *exchange) find(ctx context.Context, m *wire.Message, kind catalog.Kind, path []string) (*destination, error) {
	if x.meta != nil {
		return x.findWrapped(ctx)
	}
	named := m.Body.Get(path[0], path[1:]...)
	if !named.IsString() {
		return nil, wire.Errorf(wire.CodeInvalidParams, "%s needs a string %q in its params", m.Method, path[len(path)-1])
	}
	name, isURI := named.Text(), kind == catalog.Resources || kind == catalog.Templates
	o, refusal := x.seat.glance()
	if refusal != nil {
		return nil, refusal
	}
	if isURI && len(o.ports) > 1 && o.view.Route(kind, name) == nil && x.issuedLink(name) == nil {
		x.catchUp(ctx)
	}
	route := x.lookUp(o, kind, name)
	// A name with its backend's prefix cannot turn out to be another's.
	if route == nil || !o.complete && (isURI || o.config.prefix(o.config.backend(route.Target.Backend)) == "") {
		if o, refusal = x.seat.survey(ctx); refusal != nil {
			return nil, refusal
		}
		if ctx.Err() != nil {
			return nil, context.Cause(ctx)
		}
		if route = x.lookUp(o, kind, name); route == nil && isURI {
			route = o.view.GuessResource(name)
		}
	}
	if route == nil {
		if err := x.loginInstead(ctx, o, kind, name); err != nil {
			return nil, err
		}
		return nil, x.notFound(o, m.Method, kind, name)
	}
	return &destination{Route: route, outlook: o, port: o.port(route.Target.Backend), kind: kind, turn: upstream.Reading, path: path}, nil
}

func (x *exchange) lookUp(o *outlook, kind catalog.Kind, name string) *catalog.Route {
	if route := o.view.Route(kind, name); route != nil || kind == catalog.Tools || kind == catalog.Prompts {
		return route
	}
	// What a backend lists, with the checks' verdict on it, counts before what it has only linked to.
	listed, issued := o.view.Resource(name), x.issuedLink(name)
	if issued == nil || o.port(issued.Target.Backend) == nil || listed != nil && listed.Target.Backend == issued.Target.Backend {
		return listed
	}
	return issued
}

func (x *exchange) notFound(o *outlook, method string, kind catalog.Kind, name string) *wire.Error {
	target := &checks.Target{Kind: kind.Target(), Name: name}
	err := wire.Errorf(wire.CodeInvalidParams, "unknown %s %s", target.Kind, wire.Excerpt(name))
	if kind == catalog.Resources {
		err = wire.Errorf(wire.CodeResourceNotFound, "resource not found: %s", wire.Excerpt(name)).WithData("uri", wire.String(name))
	}
	if absent, all := o.absences(); kind == catalog.Tools && o.config.Expose.Is(router.Router) {
		err.Message += "; find tools with search_tools, and call them with use_tool"
	} else if all {
		err = wire.Errorf(wire.CodeBackendUnavailable, "%s", absent)
	} else if absent != "" {
		err.Message += "; note that " + absent
	}
	x.recordUnlisted(target, method, err)
	return err
}

func (x *exchange) recordUnlisted(target *checks.Target, method string, why error) {
	event := target.Event(audit.Denial, method)
	event.Check, event.Rule, event.Reason = "catalog", "unlisted", why.Error()
	x.record(event)
}

// address returns m with the backend's own name for its target.
func (d *destination) address(m *wire.Message) *wire.Message {
	name := d.Target.Name
	if d.task != nil {
		name = d.task.id
	}
	if d.path == nil || m.Body.Get(d.path[0], d.path[1:]...).Text() == name {
		return m
	}
	value := wire.String(name)
	if len(d.path) == 2 {
		value = m.Body.Get(d.path[0]).Object().With(d.path[1], value).Value()
	}
	return m.WithBody(m.Body.With(d.path[0], value))
}

// backendConfig returns the destination's config in force, or its last if it has been removed.
func (d *destination) backendConfig() *Backend {
	if b := d.port.config(); b != nil {
		return b
	}
	return d.outlook.config.backend(d.port.backend)
}

func (p *port) config() *Backend { return p.seat.conversation.gateway.config.Load().backend(p.backend) }
