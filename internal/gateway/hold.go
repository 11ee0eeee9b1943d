package gateway

import (
	"context"
	"errors"
	"strconv"
	"time"

	"github.com/caddymcpgateway/caddy-mcp-gateway/approval"
	"github.com/caddymcpgateway/caddy-mcp-gateway/audit"
	"github.com/caddymcpgateway/caddy-mcp-gateway/checks"
	"github.com/caddymcpgateway/caddy-mcp-gateway/wire"
)

// holdProgressEvery is well within the minute after which most clients give up on a silent call.
const holdProgressEvery = 10 * time.Second

const repeatAdvice = "it was not run. Send the identical call again to go on waiting, or to use the approval if it has come"

var (
	errLeftWhileHeld   = wire.Errorf(wire.CodeInterrupted, "the connection closed while this call waited for approval, so "+repeatAdvice)
	errStoppedWhenHeld = wire.Errorf(wire.CodeInterrupted, "the gateway is shutting down and this call still waits for approval, so "+repeatAdvice)
)

func (p *passage) approvalRequest() *approval.Request {
	x := p.exchange
	r := &approval.Request{Caller: x.Caller.ID, Conversation: x.ID, Backend: p.Target.Backend, Method: p.request.Method, Arguments: []byte(p.screened.Arguments())}
	if p.Target.Kind == checks.Tool {
		r.Tool = p.Target.Name
	} else {
		r.Target = p.Target.Name
	}
	return r
}

func (p *passage) approvalKey() approval.Key {
	return approval.KeyOf(p.approvalRequest(), p.exchange.Caller)
}

// absence returns an error if the client's connection has gone. A session's call
// otherwise outlives that, but one that is held must not run when nobody is there.
func (x *exchange) absence() error {
	if x.Connection != nil && x.Connection.Err() != nil {
		return errLeftWhileHeld
	}
	return nil
}

// awaitApproval returns a ticket that can be redeemed, and must be left.
func (p *passage) awaitApproval(ctx context.Context) (*approval.Ticket, error) {
	x, request := p.exchange, p.approvalRequest()
	request.Check, request.Rule, request.Reason = p.hold.Check, p.hold.Rule, p.hold.Reason
	ticket, err := x.gateway.desk.Join(ctx, p.approvalKey(), request, x.gateway.Terms(request.Backend))
	if err != nil {
		return nil, p.unapproved(ctx, err)
	}
	x.stepAside()
	ctx, stop := context.WithCancelCause(ctx)
	defer stop(nil)
	defer context.AfterFunc(x.gateway.draining, func() { stop(errStoppedWhenHeld) })()
	if x.Connection != nil {
		defer context.AfterFunc(x.Connection, func() { stop(errLeftWhileHeld) })()
	}
	// An approval that is already there needs no progress.
	for patience := time.Millisecond; ; patience = holdProgressEvery {
		round, cancel := context.WithTimeout(ctx, patience)
		err = ticket.Await(round)
		if cancel(); err == nil {
			return ticket, nil
		}
		if ctx.Err() != nil || !errors.Is(err, context.DeadlineExceeded) {
			ticket.Leave()
			return nil, p.unapproved(ctx, err)
		}
		x.reportHold()
	}
}

func (p *passage) unapproved(ctx context.Context, err error) error {
	if refusal, ok := errors.AsType[*approval.Refusal](err); ok {
		rule := "timeout" // The rule that held it has gone since.
		if p.hold != nil {
			rule = p.hold.Rule
		}
		event := p.event("")
		event.Outcome = audit.Unapproved
		return p.exchange.enforce(checks.Deny(rule, refusal.Reason).By("approval"), event)
	}
	if ctx.Err() != nil {
		return context.Cause(ctx)
	}
	return p.failClosed("approval", err)
}

// Progress must rise, so a hold's stays in millionths, below whatever the backend will report.
const holdProgressUnit = 1e-6

func (x *exchange) reportHold() {
	if token := x.Message.Body.Get("_meta", wire.MetaProgressToken); token.IsSet() {
		progress := strconv.AppendFloat(nil, float64(x.holdReports.Add(1))*holdProgressUnit, 'f', 6, 64)
		x.Outlet.Send(wire.NewNotification(wire.NotifyProgress, wire.Object{}.
			With("progressToken", token).With("progress", progress).With("message", wire.String("Waiting for a person to approve this call"))))
	}
}

// behindHold reports whether a backend's progress would go back on that of the hold.
func (x *exchange) behindHold(m *wire.Message) bool {
	reports := x.holdReports.Load()
	if reports == 0 || m.Method != wire.NotifyProgress {
		return false
	}
	progress, _ := strconv.ParseFloat(string(m.Body.Get("progress")), 64)
	return progress <= float64(reports)*holdProgressUnit
}
