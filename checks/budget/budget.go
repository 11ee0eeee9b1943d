// Package budget is the check that limits how many calls are made, and how large their results are.
package budget

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"slices"
	"time"

	"github.com/caddyserver/caddy/v2"
	"github.com/caddyserver/caddy/v2/caddyconfig/caddyfile"

	"github.com/caddymcpgateway/caddy-mcp-gateway/audit"
	"github.com/caddymcpgateway/caddy-mcp-gateway/checks"
	"github.com/caddymcpgateway/caddy-mcp-gateway/internal/syntax"
	"github.com/caddymcpgateway/caddy-mcp-gateway/store"
	"github.com/caddymcpgateway/caddy-mcp-gateway/wire"
)

func init() { caddy.RegisterModule(Budget{}) }

// leastResult leaves room for the note that a result was cut.
const leastResult = 512

// Budget limits tool calls and their results. A call that another check refuses
// is not counted, and the retries that input_required asks for are part of their call.
type Budget struct {
	// The most tool calls of one conversation. The gateway's counts those to
	// every backend that has no limit of its own. Default: no limit.
	MaxCalls int `json:"max_calls,omitempty"`

	// Limits for each caller and tool. In a backend they add to the gateway's.
	Rates []Rate `json:"rates,omitempty"`

	// The largest result of a tool or resource, in bytes. A larger one is cut, and says so. Default: no limit.
	MaxResult int `json:"max_result,omitempty"`

	// In a backend, false leaves the gateway's budget out. Default: true.
	Inherit *bool `json:"inherit,omitempty"`

	patterns    []checks.Pattern
	ownMaxCalls bool
}

// Rate is a limit over a sliding window.
type Rate struct {
	// A glob or /regex/. Each tool that matches is counted by itself.
	Pattern string `json:"pattern"`

	// How many calls one caller may make within the window.
	Calls int `json:"calls"`

	// The length of the window.
	Window caddy.Duration `json:"window"`
}

func (r Rate) String() string {
	return fmt.Sprintf("rate %s %d %s", r.Pattern, r.Calls, time.Duration(r.Window))
}

// CaddyModule returns the Caddy module information.
func (Budget) CaddyModule() caddy.ModuleInfo {
	return caddy.ModuleInfo{ID: "mcp_gateway.checks.budget", New: func() caddy.Module { return new(Budget) }}
}

// Provision compiles the patterns.
func (b *Budget) Provision(caddy.Context) error {
	for _, rate := range b.Rates {
		pattern, err := checks.Restricting(rate.Pattern)
		if err == nil && (rate.Calls <= 0 || rate.Window <= 0) {
			err = errors.New("calls and window must be positive")
		}
		if err != nil {
			return fmt.Errorf("%s: %w", rate, err)
		}
		b.patterns = append(b.patterns, pattern)
	}
	if b.MaxCalls < 0 {
		return errors.New("max_calls must be positive")
	}
	return b.validMaxResult()
}

func (b *Budget) validMaxResult() error {
	if b.MaxResult != 0 && b.MaxResult < leastResult {
		return fmt.Errorf("max_result must be at least %d bytes", leastResult)
	}
	return nil
}

// Phase implements [checks.Check].
func (*Budget) Phase() checks.Phase { return checks.PhaseAccounting }

// AdditiveFields implements [checks.Additive].
func (*Budget) AdditiveFields() []string { return []string{"rates"} }

// SetOwn implements [checks.Layered].
func (b *Budget) SetOwn(fields map[string]json.RawMessage) {
	b.ownMaxCalls = fields["max_calls"] != nil
}

// Patterns implements [checks.Patterned].
func (b *Budget) Patterns() []checks.Pattern { return b.patterns }

// CheckMessage implements [checks.MessageCheck].
func (b *Budget) CheckMessage(ctx context.Context, m *checks.Message) checks.Verdict {
	if m.IsToolCall() && !m.Counted {
		return b.spend(ctx, m)
	}
	if b.MaxResult == 0 || m.Target.Kind == checks.Prompt {
		return checks.Allow()
	}
	outcome := m.Outcome()
	if size := len(outcome.Value()); size > b.MaxResult && !asksForInput(m) {
		m.Report(audit.Budget, "budget", "max_result", fmt.Sprintf("a result of %d bytes was cut to %d", size, b.MaxResult))
		return checks.Rewrite(m.WithOutcome(truncate(outcome, b.MaxResult, m.Target)))
	}
	return checks.Allow()
}

// asksForInput reports whether a response is a question, which has no content to cut. A task's result never is.
func asksForInput(m *checks.Message) bool {
	return m.Body.Get("resultType").Text() == wire.ResultInputRequired && (m.Answers == wire.MethodCallTool || m.Answers == wire.MethodReadResource)
}

// limitsFor returns the limits that a call counts under: those of its rates, and then that of max_calls.
func (b *Budget) limitsFor(m *checks.Message) (rates []Rate, limits []store.Limit, err error) {
	for i, rate := range b.Rates {
		if b.patterns[i].Matches(m.Target) {
			rates = append(rates, rate)
			limits = append(limits, store.Limit{
				Name: "rate\x00" + m.Caller.ID + "\x00" + m.Target.Backend + "\x00" + m.Target.Name, Window: time.Duration(rate.Window), Most: rate.Calls,
			})
		}
	}
	if b.MaxCalls == 0 {
		return rates, limits, nil
	}
	name := "max_calls"
	if b.ownMaxCalls {
		name += " " + m.Target.Backend
	}
	counter, err := m.Conversation.Counter(name, b.MaxCalls)
	return rates, append(limits, counter), err
}

// rule names one of those limits.
func (b *Budget) rule(rates []Rate, limit int) string {
	if limit < len(rates) {
		return rates[limit].String()
	}
	return fmt.Sprint("max_calls ", b.MaxCalls)
}

// Preview implements [checks.Previewer].
func (b *Budget) Preview(m *checks.Message) (verdict checks.Verdict, known bool) {
	rates, limits, err := b.limitsFor(m)
	var spent []int
	if limits != nil && err == nil {
		spent, err = m.Host.State().Spent(context.Background(), limits...)
	}
	for i, limit := range slices.Backward(limits) {
		switch {
		case err == nil && spent[i] < limit.Most:
		case i == len(rates):
			return checks.Deny(b.rule(rates, i), "the conversation has used it up"), err == nil
		default:
			return checks.Deny(b.rule(rates, i), "the caller has used it up for now"), err == nil
		}
	}
	return checks.Allow(), true
}

func (b *Budget) spend(ctx context.Context, m *checks.Message) checks.Verdict {
	rates, limits, err := b.limitsFor(m)
	var exceeded *store.Exceeded
	if limits != nil && err == nil {
		exceeded, err = m.Host.State().Spend(ctx, limits...)
	}
	switch {
	case err != nil:
		m.Report(audit.Error, "budget", b.rule(rates, 0), err.Error())
		return checks.Deny(b.rule(rates, 0), "the gateway could not count this call, as its store is unavailable, so it was not sent; tell the user")
	case exceeded == nil:
		return checks.Allow()
	case exceeded.Index == len(rates):
		return exhausted(m, b.rule(rates, exceeded.Index),
			fmt.Sprintf("this conversation has used its budget of %d tool calls; stop calling tools, and tell the user", b.MaxCalls))
	}
	rate, seconds := rates[exceeded.Index], int64(math.Ceil(exceeded.Wait.Seconds()))
	verdict := exhausted(m, rate.String(), fmt.Sprintf("the tool %s may be called %d times in %s; retry in %d s",
		wire.Excerpt(m.Target.ListedAs), rate.Calls, time.Duration(rate.Window), seconds))
	verdict.Data = wire.Object{}.With("retry_after_seconds", wire.Int(seconds)).Value()
	return verdict
}

func exhausted(m *checks.Message, rule, reason string) checks.Verdict {
	m.Report(audit.Budget, "budget", rule, reason)
	return checks.Deny(rule, reason)
}

// UnmarshalCaddyfile reads:
//
//	budget {
//		max_calls <n>
//		rate <pattern> <n> <window>
//		max_result <size>
//		inherit on|off
//	}
func (b *Budget) UnmarshalCaddyfile(d *caddyfile.Dispenser) error {
	return syntax.Options{
		"max_calls":  syntax.Counts("<n>", &b.MaxCalls),
		"max_result": syntax.Size(&b.MaxResult).Checked(b.validMaxResult),
		"inherit":    syntax.Switch(&b.Inherit),
		"rate": {Usage: "<pattern> <n> <window, such as 1m>", Least: 3, Most: 3, Repeats: true, Set: func(args []string) error {
			rate := Rate{Pattern: args[0]}
			err := errors.Join(checks.ValidPattern(args[0]), syntax.Counts("", &rate.Calls).Set(args[1:2]), syntax.Duration(&rate.Window).Set(args[2:]))
			b.Rates = append(b.Rates, rate)
			return err
		}},
	}.Line(d, syntax.Option{})
}

var (
	_ caddy.Provisioner     = (*Budget)(nil)
	_ caddyfile.Unmarshaler = (*Budget)(nil)
	_ checks.MessageCheck   = (*Budget)(nil)
	_ checks.Additive       = (*Budget)(nil)
	_ checks.Layered        = (*Budget)(nil)
	_ checks.Patterned      = (*Budget)(nil)
)
