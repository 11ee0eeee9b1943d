package gateway

import (
	"context"
	"errors"
	"sync/atomic"

	"github.com/caddymcpgateway/caddy-mcp-gateway/audit"
	"github.com/caddymcpgateway/caddy-mcp-gateway/auth"
	"github.com/caddymcpgateway/caddy-mcp-gateway/checks"
	"github.com/caddymcpgateway/caddy-mcp-gateway/internal/catalog"
	"github.com/caddymcpgateway/caddy-mcp-gateway/internal/router"
	"github.com/caddymcpgateway/caddy-mcp-gateway/internal/telemetry"
	"github.com/caddymcpgateway/caddy-mcp-gateway/sessions"
	"github.com/caddymcpgateway/caddy-mcp-gateway/wire"
)

// metaETag is the key of _meta under which a list says which state of the catalogs it shows.
const metaETag = "mcp-gateway/etag"

// Outlet is the way to the client while its request runs.
type Outlet interface {
	// Send queues a message without blocking, and reports whether it could.
	Send(m *wire.Message) bool
}

// NoOutlet is for a request that nothing can be sent for but its response.
type NoOutlet struct{}

// Send implements [Outlet].
func (NoOutlet) Send(*wire.Message) bool { return false }

// Request is a client's request.
type Request struct {
	Message *wire.Message
	// Sender is the conversation's caller as this request's credential describes them. Their groups and claims may have changed.
	Sender *auth.Caller
	Outlet Outlet
	// Connection ends when a session's client disconnects, which by itself cancels nothing.
	Connection context.Context
	// After, if set, is closed once the request that came before has its place in line. InLine says so of this one, perhaps more than once.
	After  <-chan struct{}
	InLine func()
	// CheckHeaders holds a stateless client's Mcp-Param headers against a tool's arguments.
	CheckHeaders func(declared []wire.ParamHeader, arguments wire.Value) *wire.Error
}

// exchange is a request being served.
type exchange struct {
	*Request
	*Conversation
	// Caller hides the conversation's, so that rules go by the credential of this request.
	Caller *auth.Caller
	seat   *seat
	flight *sessions.Flight
	// capabilities and level are the client's for this request.
	capabilities wire.Value
	level        wire.LogLevel

	// meta is the call of a meta-tool that the request came as, if it did.
	meta   *router.Call
	credit credit
	// holdReports counts the progress that was sent while the request was held.
	holdReports atomic.Int64
	span        telemetry.Span
}

// Handle serves a request. It returns nil if the client has cancelled it.
func (c *Conversation) Handle(ctx context.Context, request *Request) *wire.Message {
	c.gateway.inFlight.Add(1)
	defer c.gateway.inFlight.Add(-1)
	id := request.Message.ID
	if c.gateway.draining.Err() != nil && c.gateway.node == nil { // A node has passed on what it is not to serve.
		return errShuttingDown.Response(id)
	}
	ctx, flight, err := c.Depart(ctx, id)
	if err != nil {
		return AsWireError(err).Response(id)
	}
	defer flight.Land()
	c.latest.Store(request.Sender)
	if request.After != nil {
		select {
		case <-request.After:
		case <-ctx.Done():
		}
	}
	x := &exchange{Request: request, Conversation: c, Caller: request.Sender, flight: flight}
	ctx, x.span = telemetry.Receive(ctx, request.Message, c.peer())
	var response *wire.Message
	if c.revision.Stateless() {
		response, err = x.serveStateless(ctx)
	} else {
		response, err = x.serveSession(ctx)
	}
	switch x.span.End(response, err); {
	case cancelled(ctx):
		return nil
	case err != nil:
		return AsWireError(err).Response(id)
	}
	return response.WithID(id)
}

// stepAside keeps later requests from waiting behind one that waits for a person.
func (x *exchange) stepAside() {
	if x.InLine != nil {
		x.InLine()
	}
}

// cancelled reports whether the client has given a request up, by saying so or by disconnecting.
func cancelled(ctx context.Context) bool {
	cause := context.Cause(ctx)
	return errors.Is(cause, sessions.ErrCancelled) || errors.Is(cause, context.Canceled)
}

// AsWireError returns an error as a client is to get it.
func AsWireError(err error) *wire.Error {
	if own, ok := errors.AsType[*wire.Error](err); ok {
		return own
	}
	return wire.Errorf(wire.CodeInterrupted, "%v", err)
}

func methodNotFound(method string) *wire.Error {
	return wire.Errorf(wire.CodeMethodNotFound, "method not found: %s", wire.Excerpt(method))
}

// checkOwn runs the gateway's checks on a request that no backend will see.
func (x *exchange) checkOwn(ctx context.Context, m *wire.Message) error {
	_, err := x.inspect(ctx, x.gateway.config.Load().Checks, x.about(m, checks.FromClient, &noTarget))
	return err
}

var noTarget checks.Target

// list answers from the merged view, whole: clients that do not page then see everything too.
func (x *exchange) list(ctx context.Context, m *wire.Message, kind catalog.Kind) (*wire.Message, error) {
	if err := x.checkOwn(ctx, m); err != nil {
		return nil, err
	}
	if m.Body.Get("cursor").Text() != "" {
		return nil, wire.Errorf(wire.CodeInvalidParams, "unknown cursor: the gateway sends each list whole, so ask without one")
	}
	o, refusal := x.seat.survey(ctx)
	if refusal != nil {
		return nil, refusal
	}
	absent, all := o.absences()
	x.record(&audit.Event{Kind: audit.List, Method: m.Method, Reason: absent})
	expose := o.config.Expose
	if all && !expose.Is(router.Router) { // The meta-tools can tell why.
		return nil, wire.Errorf(wire.CodeBackendUnavailable, "%s", absent)
	}
	var list wire.Value
	var tag string
	if kind != catalog.Tools || expose.Is(router.AllTools) {
		list, tag = o.list(kind, x.Caller)
	} else {
		list, tag = o.sight(x.Caller).List(ctx, x.packages(o))
	}
	if kind == catalog.Tools && !expose.Is(router.Router) {
		list, tag = o.withLoginTools(list, tag)
	}
	return wire.NewResult(nil, wire.Object{}.With(kind.Field(), list).WithMeta(metaETag, wire.String(tag))), nil
}

// describe returns what initialize and server/discover have in common.
func (x *exchange) describe(ctx context.Context, m *wire.Message) (wire.Object, error) {
	if x.gateway.isItself(m.Body.Get("clientInfo")) || x.gateway.isItself(x.Message.Body.Get("_meta", wire.MetaClientInfo)) {
		return wire.Object{}, errLoop
	}
	if err := x.checkOwn(ctx, m); err != nil {
		return wire.Object{}, err
	}
	o, refusal := x.seat.survey(ctx)
	if refusal != nil {
		return wire.Object{}, refusal
	}
	result := wire.Object{}.With("capabilities", o.view.Capabilities)
	if o.config.Expose.Is(router.Router) {
		result = result.With("instructions", wire.String(router.Instructions))
	} else if o.view.Instructions != "" {
		result = result.With("instructions", wire.String(o.view.Instructions))
	}
	return result, nil
}

// withoutProtocolMeta removes what only the edges may set, so that a client cannot speak past the gateway.
func withoutProtocolMeta(m *wire.Message, meta wire.Object) *wire.Message {
	if !meta.Exists() {
		return m
	}
	return m.WithBody(m.Body.ReplaceMeta(meta.Without(wire.MetaVersion, wire.MetaCapabilities, wire.MetaClientInfo, wire.MetaLogLevel)))
}
