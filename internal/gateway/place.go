package gateway

import (
	"context"
	"errors"
	"slices"
	"time"

	"go.uber.org/zap"

	"github.com/caddymcpgateway/caddy-mcp-gateway/internal/catalog"
	"github.com/caddymcpgateway/caddy-mcp-gateway/internal/router"
	"github.com/caddymcpgateway/caddy-mcp-gateway/wire"
)

// needsOwner reports whether a request for the backend depends on what only one node can have.
func (o *outlook) needsOwner(backend string) bool {
	return o.config.readsOwnHistory || o.keepsState(backend)
}

// keepsState knows that of a remote server only once it has answered, as it must before it gets a call.
func (o *outlook) keepsState(backend string) bool {
	if known := o.catalogOf(backend); known != nil {
		return known.Server.Stateful
	}
	return o.config.backend(backend).Traits().Process
}

// place returns nil if this node can serve a stateless request.
func (c *Conversation) place(ctx context.Context, m *wire.Message) error {
	if c.gateway.node == nil {
		return nil
	}
	s, refusal := c.seatFor(m.Body.Get("_meta", wire.MetaCapabilities))
	var o *outlook
	if refusal == nil {
		o, refusal = s.glance()
	}
	if refusal == nil && !o.complete && o.routeOf(m) == nil {
		o, refusal = s.peruse(ctx)
	}
	// Only its answer tells whether a remote server keeps state. A process always does, and is started by the owner alone.
	if refusal == nil && !o.complete && o.routeOf(m) == nil && !slices.ContainsFunc(o.config.Backends, func(b *Backend) bool { return b.Traits().Process }) {
		o, refusal = s.survey(ctx)
	}
	if refusal != nil {
		return nil //nolint:nilerr // Serving the request meets it too, and answers in due form.
	}
	if route := o.routeOf(m); route != nil {
		if !o.needsOwner(route.Target.Backend) {
			return nil
		}
	} else if !slices.ContainsFunc(o.ports, func(p *port) bool { return o.needsOwner(p.backend) }) {
		return nil
	}
	return c.own(ctx)
}

// routeOf returns the route of a tool call, if the outlook has it. A name that two backends could have needs all their lists.
func (o *outlook) routeOf(m *wire.Message) (route *catalog.Route) {
	switch {
	case m.Method != wire.MethodCallTool:
	case !o.config.Expose.Is(router.Router):
		route = o.view.Route(catalog.Tools, m.Body.Get("name").Text())
	default:
		if call, _ := router.Parse(m.Body); call != nil && call.Uses() {
			return o.view.directory().Route(call.PackageID, call.ToolID)
		}
	}
	if route != nil && !o.complete && o.config.prefix(o.config.backend(route.Target.Backend)) == "" {
		return nil
	}
	return route
}

var errMisplaced = wire.Errorf(wire.CodeInterrupted, "the conversation has just moved to another node of the gateway, so the request was not sent; send it again")

// secure makes sure of the ownership that a request needs. Its route may have changed since it was placed, or it may have waited long.
func (p *passage) secure(ctx context.Context) error {
	x := p.exchange
	if x.unrecalled != nil && p.outlook.keepsState(p.port.backend) {
		if _, told := x.unrecalled.LoadOrStore(p.port.backend, true); !told {
			p.port.AssumeLost("another Caddy process may have had it, whose store this one cannot read")
		}
	}
	if x.gateway.node == nil || x.revision.Stateless() && !p.outlook.needsOwner(p.port.backend) {
		return nil
	}
	return asFinal(x.own(ctx))
}

// asFinal is for an error that comes too late for the request to go elsewhere.
func asFinal(err error) error {
	if errors.As(err, new(*Elsewhere)) {
		return errMisplaced
	}
	return err
}

// Patience is how long a request may have to wait until it is settled which node serves it.
func (g *Gateway) Patience() time.Duration {
	const margin = 3 * time.Second
	if g.node == nil {
		return margin
	}
	return max(2*g.node.Lease(), g.config.Load().DrainTimeout) + margin
}

// Unplaced returns the error for a request that no node has taken in that time. The cause, which may be nil, is for the log.
func (g *Gateway) Unplaced(cause error) error {
	if cause != nil {
		g.complaints.Do(func() {
			g.config.Load().Pool.Logger.Error("passing a request on; check the other node's advertise", zap.Error(cause))
		})
	}
	return wire.Errorf(wire.CodeInterrupted, "the node of the gateway that has this conversation cannot be reached, so the request was not run; try it again shortly")
}
