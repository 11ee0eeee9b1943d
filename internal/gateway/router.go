package gateway

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/caddymcpgateway/caddy-mcp-gateway/audit"
	"github.com/caddymcpgateway/caddy-mcp-gateway/auth"
	"github.com/caddymcpgateway/caddy-mcp-gateway/checks"
	"github.com/caddymcpgateway/caddy-mcp-gateway/internal/catalog"
	"github.com/caddymcpgateway/caddy-mcp-gateway/internal/router"
	"github.com/caddymcpgateway/caddy-mcp-gateway/internal/upstream"
	"github.com/caddymcpgateway/caddy-mcp-gateway/wire"
)

// healthPatience is how long a health check waits for backends to start.
const healthPatience = 10 * time.Second

// viaRouter serves a request by call, unless it is for a meta-tool that the gateway answers itself.
// use_tool is unwrapped first, so that all which follows sees the call of the real tool.
func (x *exchange) viaRouter(ctx context.Context, m *wire.Message, call func(context.Context, *wire.Message) (*wire.Message, error)) (*wire.Message, error) {
	if m.Method != wire.MethodCallTool || !x.gateway.config.Load().Expose.Is(router.Router) {
		return call(ctx, m)
	}
	var err error
	switch x.meta, err = router.Parse(m.Body); {
	case err != nil:
		return asToolError(m, repairable{err})
	case x.meta == nil:
		return call(ctx, m)
	case !x.meta.Uses() && !x.meta.LogsIn():
		return x.answerMeta(ctx, m)
	}
	x.CheckHeaders = nil // The client has mirrored the meta-tool's parameters, of which none is a header.
	if m = x.meta.Unwrap(m); x.meta.DryRun() {
		return x.dryRun(ctx, m)
	}
	return call(ctx, m)
}

func (x *exchange) answerMeta(ctx context.Context, m *wire.Message) (*wire.Message, error) {
	// To the checks it is a list: it names no backend's tool, and runs none.
	if err := x.checkOwn(ctx, wire.NewRequest(wire.MethodListTools, wire.Object{})); err != nil {
		return nil, err
	}
	o, refusal := x.seat.survey(ctx)
	if refusal != nil {
		return nil, refusal
	}
	packages := x.packages(o)
	if x.meta.ChecksHealth() {
		tryAll(ctx, o.ports, packages)
	}
	for i, p := range packages {
		if p.Absence != nil { // It may quote the backend.
			d := &destination{Route: &catalog.Route{Target: checks.Target{Backend: p.ID}}, outlook: o, port: o.ports[i]}
			packages[i].Absence = AsWireError(d.checkFailure(ctx, p.Absence, m.Method))
		}
	}
	x.record(&audit.Event{Kind: audit.List, Method: m.Method, Tool: x.meta.Name()})
	answer, err := o.sight(x.Caller).Answer(ctx, x.meta, packages)
	if err != nil {
		return x.toolError(ctx, m, err)
	}
	// They name files, so only the user of this machine hears of them.
	if x.meta.ChecksHealth() && o.config.Warnings != nil && strings.HasPrefix(x.Caller.ID, "local:") {
		answer = answer.With("config_problems", wire.Strings(o.config.Warnings()...))
	}
	return router.Result(answer), nil
}

// toolError gives a model the cause of a failure, with the link if that is a login.
func (x *exchange) toolError(ctx context.Context, m *wire.Message, err error) (*wire.Message, error) {
	_, err = x.offerLogin(ctx, err)
	return asToolError(m, repairable{err})
}

func tryAll(ctx context.Context, ports []*port, packages []router.Package) {
	ctx, cancel := context.WithTimeoutCause(ctx, healthPatience, errors.New("it is still starting"))
	defer cancel()
	for i, failure := range tryPorts(ctx, ports, func(i int) bool { return packages[i].Absence == nil && !packages[i].Hidden }) {
		packages[i].Absence = cmp.Or(packages[i].Absence, failure)
	}
}

// dryRun stops where a call would be counted, or held.
func (x *exchange) dryRun(ctx context.Context, m *wire.Message) (*wire.Message, error) {
	p, err := x.screen(ctx, m)
	if err != nil {
		return x.toolError(ctx, m, err)
	}
	return router.Result(wire.Object{}.With("dry_run", wire.True).With("allowed", wire.True).With("needs_approval", fmt.Append(nil, p.hold != nil))), nil
}

// findWrapped is find for the tool that a meta-tool names.
func (x *exchange) findWrapped(ctx context.Context) (*destination, error) {
	o, refusal := x.seat.glance()
	if refusal != nil {
		return nil, refusal
	}
	route := o.view.directory().Route(x.meta.PackageID, x.meta.ToolID)
	if route == nil || x.meta.LogsIn() {
		if o, refusal = x.seat.survey(ctx); refusal != nil {
			return nil, refusal
		}
		route = o.view.directory().Route(x.meta.PackageID, x.meta.ToolID)
	}
	switch i, known := o.config.index[x.meta.PackageID]; {
	case ctx.Err() != nil:
		return nil, context.Cause(ctx)
	case known && x.meta.LogsIn() && o.sight(x.Caller).Knows(x.packages(o)[i]):
		if credentials, ok := o.config.Backends[i].Credentials.(auth.LoginCredentials); ok {
			return nil, x.loginTool(ctx, o, i, credentials)
		}
		return nil, repairable{fmt.Errorf("the package %s has no login", wire.Excerpt(x.meta.PackageID))}
	case route == nil:
		err := o.sight(x.Caller).Unknown(ctx, x.packages(o), x.meta.PackageID, x.meta.ToolID)
		if x.recordUnlisted(&checks.Target{Kind: checks.Tool, Name: x.meta.PackageID + ":" + x.meta.ToolID}, wire.MethodCallTool, err); errors.As(err, new(router.Mistake)) {
			err = repairable{err}
		}
		return nil, err
	}
	// A check's own refusal comes first, so that nothing is told of a tool that is withheld.
	if err := x.meta.Suits(route); err != nil && route.Verdict.Action == checks.Allowed && o.config.backend(route.Target.Backend).Checks.Shows(x.Caller, &route.Target) {
		return nil, repairable{x.enforce(checks.Deny(x.meta.Name(), err.Error()).By("router"), route.Target.Event("", wire.MethodCallTool))}
	}
	return &destination{Route: route, outlook: o, port: o.port(route.Target.Backend), kind: catalog.Tools, turn: upstream.Reading, path: byName}, nil
}

func (x *exchange) packages(o *outlook) []router.Package {
	packages := make([]router.Package, len(o.ports))
	for i, b := range o.config.Backends {
		packages[i] = router.Package{ID: b.Name, Description: b.Settings.Description, Hidden: b.Settings.IsHidden(), Absence: o.gathered[i].Err}
		if o.gathered[i].Catalog == nil { // With no tools to go by, a rule that denies a tool of no name denies them all.
			listing := x.gateway.source(o.config, b, x.Caller, nil).Setting
			listing.Target = checks.Target{Backend: b.Name, Kind: checks.Tool, Definition: wire.EmptyObject}
			verdict, _ := b.Checks.CheckDefinition(&listing)
			packages[i].Denied = strings.HasPrefix(verdict.Rule, "deny ") || verdict.Rule == "packages"
		}
	}
	return packages
}

// callerSight is the tools as one caller sees them.
type callerSight struct {
	caller *auth.Caller
	*router.Sight
}

func (o *outlook) sight(caller *auth.Caller) *router.Sight {
	seen := o.filtered.sight.Load()
	if seen == nil || seen.caller != caller {
		seen = &callerSight{caller, o.view.directory().SightOf(o.shows(caller))}
		o.filtered.sight.Store(seen)
	}
	return seen.Sight
}
