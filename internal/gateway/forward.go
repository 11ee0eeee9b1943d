package gateway

import (
	"context"
	"errors"
	"time"

	"github.com/caddymcpgateway/caddy-mcp-gateway/approval"
	"github.com/caddymcpgateway/caddy-mcp-gateway/audit"
	"github.com/caddymcpgateway/caddy-mcp-gateway/backends"
	"github.com/caddymcpgateway/caddy-mcp-gateway/checks"
	"github.com/caddymcpgateway/caddy-mcp-gateway/internal/catalog"
	"github.com/caddymcpgateway/caddy-mcp-gateway/internal/telemetry"
	"github.com/caddymcpgateway/caddy-mcp-gateway/internal/upstream"
	"github.com/caddymcpgateway/caddy-mcp-gateway/wire"
)

// A backend whose definitions keep changing cannot keep a call going round.
const maxReroutes = 3

// passage is a request that the checks have screened, on its way.
type passage struct {
	*destination
	exchange *exchange
	// original is the request as the client sent it, and request as the backend gets it.
	original, request *wire.Message
	screened          checks.Message
	// hold is the verdict that wants a person's approval, if any does.
	hold *checks.Verdict
	// ticket is that approval, once it has been given.
	ticket *approval.Ticket
	// history is what had been called when the screening began.
	history recollection
	// loss, if set, takes the place of sending the request.
	loss error
	// checked is set if the response is made of requests that have each been through the checks.
	checked bool
}

// deliverer takes a passage to its backend and returns what that answered, unchecked.
type deliverer func(context.Context, *passage) (*wire.Message, error)

// forward is the one path from a client to a backend and back: route, check, deliver, check.
// The passage is nil if the request was answered without being sent.
func (x *exchange) forward(ctx context.Context, m *wire.Message, deliver deliverer) (*wire.Message, *passage, error) {
	for reroutes := 0; ; reroutes++ {
		p, err := x.clear(ctx, m)
		if err != nil {
			response, err := asToolError(m, err)
			return response, nil, err
		}
		began := time.Now()
		var response *wire.Message
		if err = p.loss; err == nil {
			response, err = deliver(ctx, p)
		}
		p.ticket.Leave()
		if errors.Is(err, upstream.ErrDefinitionChanged) {
			if x.seat.changes.Add(1); reroutes < maxReroutes {
				continue
			}
			err = wire.Errorf(wire.CodeBackendUnavailable, "backend %q keeps changing this definition, so the call was not sent", p.port.backend)
		}
		if err != nil {
			err = p.checkFailure(ctx, err, p.request.Method)
		} else if !p.checked {
			response, err = p.checkResponse(ctx, response)
		}
		if p.recordResult(ctx, began, response, err); err != nil {
			response, err = asToolError(m, err)
		}
		return response, p, err
	}
}

// repairable is an error that a model should see, so that it can make the call again.
type repairable struct{ error }

func (r repairable) Unwrap() error { return r.error }

// asToolError turns such an error into a result, the form that a model is sure to see. A task's creation has no such form.
func asToolError(request *wire.Message, err error) (*wire.Message, error) {
	if own, ok := errors.AsType[answered](err); ok {
		return own.result, nil
	}
	if request.Method == wire.MethodCallTool && request.Body.Get("task") == nil &&
		(errors.As(err, new(repairable)) || AsWireError(err).Code == wire.CodeStateLost) {
		return wire.NewToolError(nil, err.Error()), nil
	}
	return nil, err
}

// send is the deliverer for a client that can be asked questions while it waits.
func send(ctx context.Context, p *passage) (*wire.Message, error) {
	return p.call(ctx, p.exchange.flight.Interrupt, p.exchange)
}

func (p *passage) call(ctx context.Context, interrupt context.CancelCauseFunc, client client) (*wire.Message, error) {
	x := p.exchange
	ctx, request, span := telemetry.Send(ctx, p.request)
	span.Describe(request.Method, &p.Target, x.gateway.Credentials())
	call := &upstream.Call{
		Call:   backends.Call{Message: request, Capabilities: x.capabilities, LogLevel: x.level, Listener: &relay{p.destination, client, ctx}},
		Caller: x.Caller, Turn: p.turn, Kind: p.kind, Clearance: p, Interrupt: interrupt, InLine: x.InLine,
	}
	if len(x.capabilities) > len(wire.EmptyObject) {
		call.Capabilities = upstream.Offered(x.capabilities, p.backendConfig().Offers)
	}
	if p.kind == catalog.Tools || p.kind == catalog.Prompts {
		call.Item = p.Item
	}
	if p.request.Method == wire.MethodCallTool {
		call.ParamHeaders = p.Item.ParamHeaders
	}
	if p.task != nil {
		call.Needs = p.task.life
	}
	response, err := p.port.Call(ctx, call)
	if span.End(response, err); err == nil && response.Kind == wire.Result {
		x.noteTask(ctx, p, response.Body, call.ServedBy)
	}
	return response, err
}

// checkResponse runs a backend's response through the checks, and gives what it names the client's names.
func (p *passage) checkResponse(ctx context.Context, response *wire.Message) (*wire.Message, error) {
	response, err := p.checkFromBackend(ctx, response, p.request.Method)
	if err != nil || response.Kind != wire.Result {
		return response, err
	}
	x := p.exchange
	return response.WithBody(x.tasks.toClient(p.port, x.publishResources(ctx, p, response.Body))), nil
}

// checkFailure checks an error of ours that may quote the backend as if the backend had sent it.
func (d *destination) checkFailure(ctx context.Context, err error, method string) error {
	failure, ok := errors.AsType[*wire.Error](err)
	if !ok || failure.Code != wire.CodeBackendUnavailable && failure.Code != wire.CodeBadBackendMessage {
		return err
	}
	checked, err := d.checkFromBackend(ctx, failure.Response(nil), method)
	if err != nil {
		return err
	}
	return checked.Err()
}

// event returns an audit event about the request.
func (p *passage) event(kind audit.Kind) *audit.Event {
	event := p.Target.Event(kind, p.original.Method)
	if event.Call = p.exchange.flight.Number; kind == audit.Result {
		return event
	}
	if arguments := p.screened.Body.Get("arguments"); arguments != nil {
		event.Arguments, event.Body = p.outlook.config.Pool.Store.Keys.Digest(arguments), p.bodyToRecord(arguments)
	}
	return event
}

// bodyToRecord returns nil unless some sink keeps bodies and some check can make them fit for that.
func (p *passage) bodyToRecord(body wire.Value) wire.Value {
	if p.outlook.config.bodies {
		for _, masker := range checks.With[checks.Masker](p.backendConfig().Checks) {
			return masker.MaskAll(p.exchange.gateway, body)
		}
	}
	return nil
}

func (p *passage) recordResult(ctx context.Context, began time.Time, response *wire.Message, err error) {
	event := p.event(audit.Result)
	event.Duration, event.Outcome = time.Since(began), audit.OK
	switch {
	case err != nil && cancelled(ctx):
		event.Outcome = audit.Cancelled
	case err != nil:
		// What a refusal tells the client may repeat the arguments, which the log must not hold. It has its own event.
		if event.Outcome, event.Reason = audit.Failed, err.Error(); AsWireError(err).Code == wire.CodeDenied {
			event.Reason = "a check refused the call or its result"
		}
	case response.Kind == wire.Failure:
		// So may the backend's own words.
		event.Outcome, event.Reason = audit.Failed, "the backend answered with error "+string(response.Body.Get("code"))
	case response.Body.Get("isError").IsTrue():
		event.Outcome = audit.ToolError
	case needsInput(response):
		event.Outcome = audit.InputRequired
	case createdTask(p.request, response.Body).Exists():
		event.Outcome = audit.Task
	}
	if err == nil && p.outlook.config.bodies {
		event.Body = p.bodyToRecord(response.Body.Without("requestState").Value())
	}
	p.exchange.record(event)
}

func needsInput(response *wire.Message) bool {
	return response.Kind == wire.Result && response.Body.Get("resultType").Text() == wire.ResultInputRequired
}
