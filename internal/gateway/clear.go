package gateway

import (
	"bytes"
	"cmp"
	"context"
	"errors"

	"github.com/caddymcpgateway/caddy-mcp-gateway/approval"
	"github.com/caddymcpgateway/caddy-mcp-gateway/audit"
	"github.com/caddymcpgateway/caddy-mcp-gateway/checks"
	"github.com/caddymcpgateway/caddy-mcp-gateway/internal/upstream"
	"github.com/caddymcpgateway/caddy-mcp-gateway/wire"
)

// credit is what a call has been granted, which its later rounds need not earn again.
type credit struct {
	counted  bool
	approved approval.Key
}

var errRewrittenAnew = checks.Deny("rewrite", "a person approved this call, but a check has since rewritten its arguments differently, so it was not run; tell the user")

// clear routes a request, screens it, waits for a person if need be, counts it and records it.
// The ticket of the passage that it returns must be left.
func (x *exchange) clear(ctx context.Context, m *wire.Message) (cleared *passage, err error) {
	var ticket *approval.Ticket
	defer func() {
		if err != nil {
			ticket.Leave()
		}
	}()
	for {
		// After a wait this is the second time, under the policy that is in force by then.
		p, err := x.screen(ctx, m)
		if err != nil {
			return nil, err
		}
		switch p.ticket = ticket; {
		case !p.lacksApproval():
		case ticket != nil:
			return nil, p.refuse(errRewrittenAnew.By("approval"))
		default:
			if ticket, err = p.awaitApproval(ctx); err != nil {
				return nil, err
			}
			continue
		}
		if err := p.commit(ctx); !errors.Is(err, errHistoryMoved) {
			return p, err
		}
	}
}

func (p *passage) lacksApproval() bool {
	if p.hold == nil {
		return false
	}
	key := p.approvalKey()
	return key != p.exchange.credit.approved && (p.ticket == nil || key != p.ticket.Key)
}

// screen routes a request and runs the checks that have no lasting effect.
func (x *exchange) screen(ctx context.Context, m *wire.Message) (*passage, error) {
	d, err := x.route(ctx, m)
	if err != nil {
		return nil, err
	}
	x.span.Describe(m.Method, &d.Target, x.gateway.Credentials())
	p := &passage{destination: d, exchange: x, original: m, screened: x.about(d.address(m), checks.FromClient, &d.Target)}
	p.screened.Counted = x.credit.counted
	p.history = p.historyNow(ctx)
	p.screened.Recalled = p.history.called
	b, verdict := d.outlook.config.backend(d.port.backend), d.Verdict
	// What no list names has not been judged in the view. Anyone may always stop their own task.
	if verdict.Action == checks.Allowed && d.Item == nil && d.Target.Kind != "" && m.Method != wire.MethodCancelTask {
		listing := x.gateway.source(d.outlook.config, b, x.Caller, nil).Setting
		listing.Target = d.Target
		verdict, _ = b.Checks.CheckDefinition(&listing)
	}
	if verdict.Action != checks.Allowed {
		return nil, p.refuse(verdict)
	}
	if x.CheckHeaders != nil && m.Method == wire.MethodCallTool && len(d.Item.ParamHeaders) > 0 {
		if mismatch := x.CheckHeaders(d.Item.ParamHeaders, m.Body.Get("arguments")); mismatch != nil {
			return nil, mismatch
		}
	}
	switch verdict = b.Checks.Screen(ctx, &p.screened); verdict.Action {
	case checks.Allowed:
	case checks.Held:
		p.hold = new(verdict)
	default:
		return nil, p.refuse(verdict)
	}
	// Addressing it again means that no rewrite can redirect it.
	p.request = d.address(p.screened.Message)
	return p, nil
}

func (p *passage) refuse(verdict checks.Verdict) error {
	err := p.exchange.enforce(verdict, p.event(""))
	if verdict.ToolError {
		return repairable{err}
	}
	return err
}

var errUnrecorded = checks.Deny("unavailable", "the gateway could not record this call, so it was not sent; tell the user")

// commit does what must happen once, and before the request is sent.
func (p *passage) commit(ctx context.Context) error {
	if err := p.secure(ctx); err != nil {
		return err
	}
	// The client is asked to repeat a call that only tells of lost state, so that must use up no budget, and make no history.
	if p.task == nil {
		if p.loss = p.port.TellLoss(p.request); p.loss != nil {
			p.exchange.record(p.event(audit.Call))
			return nil //nolint:nilerr // The loss is the call's answer.
		}
	}
	if p.makesHistory() && p.outlook.config.readsHistory {
		return p.inHistoryTurn(ctx, p.account)
	}
	return p.account(ctx)
}

func (p *passage) account(ctx context.Context) error {
	x := p.exchange
	if verdict := p.outlook.config.backend(p.port.backend).Checks.Account(ctx, &p.screened); verdict.Action != checks.Allowed {
		return p.refuse(verdict)
	}
	p.request = p.address(p.screened.Message)
	event := p.event(audit.Call)
	if event.Caller, event.Conversation = x.Caller.ID, x.ID; p.hold != nil {
		event.Check, event.Rule = p.hold.Check, p.hold.Rule
	}
	if x.gateway.record(event) != nil {
		return p.refuse(errUnrecorded.By("audit"))
	}
	if err := p.noteHistory(ctx); err != nil {
		return p.failClosed("history", err)
	}
	if err := p.remember(ctx); err != nil {
		return asFinal(err)
	}
	x.credit.counted = p.screened.Invokes()
	return nil
}

// failClosed refuses a call for a failure of the store. Only the log gets the cause, which names files.
func (p *passage) failClosed(check string, cause error) error {
	p.screened.Report(audit.Error, check, "", cause.Error())
	return p.refuse(checks.Deny("unavailable", "the gateway could not record this call, as its store is unavailable, so it was not sent; tell the user").By(check))
}

func (p *passage) lapsed() bool { return p.outlook.config != p.exchange.gateway.config.Load() }

// Unconfirmed implements [upstream.Clearance].
func (p *passage) Unconfirmed() bool { return p.ticket != nil || p.lapsed() }

// Confirm implements [upstream.Clearance]. A call that still passes as it is keeps its turn.
// An approval is used only now, so that it is still there if the call cannot be sent or its client has left.
func (p *passage) Confirm(ctx context.Context) error {
	x := p.exchange
	if p.lapsed() {
		now, err := x.screen(ctx, p.original)
		if err != nil {
			return err
		}
		if now.ticket = p.ticket; now.port != p.port || now.Target.Name != p.Target.Name ||
			!bytes.Equal(now.request.Body.Value(), p.request.Body.Value()) || now.lacksApproval() {
			return upstream.ErrDefinitionChanged
		}
	}
	if p.ticket == nil || p.ticket.Key == x.credit.approved {
		return nil
	}
	if err := cmp.Or(context.Cause(ctx), x.absence()); err != nil {
		return err
	}
	if err := p.ticket.Redeem(ctx); err != nil {
		return p.unapproved(ctx, err)
	}
	x.credit.approved = p.ticket.Key
	return nil
}

// about returns a message of the conversation's as the checks see it.
func (c *Conversation) about(m *wire.Message, direction checks.Direction, target *checks.Target) checks.Message {
	return checks.Message{Message: m, Direction: direction, Target: target, Host: c.gateway, Caller: c.latest.Load(), Conversation: &c.history}
}

// about is the conversation's, with the caller of this request.
func (x *exchange) about(m *wire.Message, direction checks.Direction, target *checks.Target) checks.Message {
	inspected := x.Conversation.about(m, direction, target)
	inspected.Caller = x.Caller
	return inspected
}

// inspect runs a message that cannot be held through the checks, and acts on the verdict.
func (c *Conversation) inspect(ctx context.Context, chain *checks.Chain, m checks.Message) (*wire.Message, error) {
	if verdict := chain.CheckMessage(ctx, &m); verdict.Action != checks.Allowed {
		return nil, c.enforce(verdict, m.Target.Event("", cmp.Or(m.Method, m.Answers)))
	}
	return m.Message, nil
}

// enforce records a refusal in the event, carries out a kill, and returns the error for the sender.
func (c *Conversation) enforce(verdict checks.Verdict, event *audit.Event) *wire.Error {
	err := verdict.Err()
	event.Kind, event.Check, event.Rule, event.Reason = audit.Denial, verdict.Check, verdict.Rule, verdict.Reason
	if c.record(event); verdict.Action == checks.Killed {
		kill := *event
		kill.Kind, kill.Body = audit.ConversationKill, nil
		_ = c.endWith(err, &kill) // The store is told once it is back.
	}
	return err
}
