// Package webhook is the check that asks an outside service.
package webhook

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/url"
	"slices"
	"time"

	"github.com/caddyserver/caddy/v2"
	"github.com/caddyserver/caddy/v2/caddyconfig/caddyfile"

	"github.com/caddymcpgateway/caddy-mcp-gateway/audit"
	"github.com/caddymcpgateway/caddy-mcp-gateway/checks"
	"github.com/caddymcpgateway/caddy-mcp-gateway/internal/post"
	"github.com/caddymcpgateway/caddy-mcp-gateway/internal/secrets"
	"github.com/caddymcpgateway/caddy-mcp-gateway/internal/syntax"
	"github.com/caddymcpgateway/caddy-mcp-gateway/wire"
)

func init() { caddy.RegisterModule(Webhook{}) }

// What the service can be asked about.
const (
	calls   = "calls"
	results = "results"
)

// answerSlack is how much longer than the question the service's answer may be.
const answerSlack = 4 << 20

// Webhook posts calls and their results to a service, which allows, denies,
// holds or rewrites them. Anything but a clear answer in time denies.
type Webhook struct {
	// The service's URL. It may use {env.NAME} and {file./path}.
	URL string `json:"url,omitempty"`

	// The key that requests are signed with, best given as {env.NAME} or {file./path}.
	// Default: they are signed with the gateway's Ed25519 key, which the status shows.
	Secret string `json:"secret,omitempty"`

	// What the service is asked about: "calls", "results" or both. Default: both.
	Inspect []string `json:"inspect,omitempty"`

	// How long it may take. Default: 10s.
	Timeout caddy.Duration `json:"timeout,omitempty"`

	// In a backend, false leaves the gateway's settings out; without a URL of its own the backend then has no webhook. Default: true.
	Inherit *bool `json:"inherit,omitempty"`

	url *url.URL
	key []byte
}

// CaddyModule returns the Caddy module information.
func (Webhook) CaddyModule() caddy.ModuleInfo {
	return caddy.ModuleInfo{ID: "mcp_gateway.checks.webhook", New: func() caddy.Module { return new(Webhook) }}
}

// Provision expands the URL and the secret.
func (w *Webhook) Provision(caddy.Context) (err error) {
	if w.URL == "" && w.Inherit != nil && !*w.Inherit {
		return nil
	}
	if w.url, err = post.ExpandURL(w.URL); err != nil {
		return err
	}
	if w.key, err = parseKey(w.Secret); err != nil {
		return fmt.Errorf("secret: %w", err)
	}
	if w.Timeout < 0 {
		return errors.New("timeout must be positive")
	}
	for _, subject := range w.Inspect {
		err = cmp.Or(err, validSubject(subject))
	}
	return err
}

func validSubject(subject string) error {
	if subject != calls && subject != results {
		return fmt.Errorf("%q is not one of calls and results", subject)
	}
	return nil
}

// Phase implements [checks.Check].
func (*Webhook) Phase() checks.Phase { return checks.PhaseReview }

func (w *Webhook) inspects(subject string) bool {
	return w.url != nil && (len(w.Inspect) == 0 || slices.Contains(w.Inspect, subject))
}

// CheckMessage implements [checks.MessageCheck].
func (w *Webhook) CheckMessage(ctx context.Context, m *checks.Message) checks.Verdict {
	switch {
	case m.Invokes() && w.inspects(calls):
		return w.ask(ctx, m, "call", "arguments", m.Arguments(), func(arguments wire.Object) wire.Object {
			return m.Body.With("arguments", arguments.Value())
		})
	case !w.inspects(results):
	case m.Outcome().Exists():
		// The backend's state is for the backend alone, and must survive a rewrite.
		state := m.Outcome().Get("requestState")
		return w.ask(ctx, m, "result", "result", m.Outcome().Without("requestState").Value(), func(result wire.Object) wire.Object {
			return m.WithOutcome(result.With("requestState", state))
		})
	}
	return checks.Allow()
}

// Preview implements [checks.Previewer]. The service would take a question for a real call.
func (w *Webhook) Preview(*checks.Message) (verdict checks.Verdict, known bool) {
	return checks.Allow(), !w.inspects(calls)
}

// ask sends content under key, and takes a rewrite of it from the same key of the answer.
func (w *Webhook) ask(ctx context.Context, m *checks.Message, subject, key string, content wire.Value, rewritten func(wire.Object) wire.Object) checks.Verdict {
	answer, err := w.exchange(ctx, m.Host, question(m, subject).With(key, content).Value())
	if err == nil {
		reason := wire.Shorten(answer.Get("reason").Text(), 1000)
		switch verdict := answer.Get("verdict").Text(); {
		case verdict == "allow" && answer.Get(key) == nil:
			return checks.Allow()
		case verdict == "deny":
			denial := checks.Deny("webhook", "the gateway's review service denied this "+subject)
			if reason != "" { // It may quote what was found, which the log must not hold.
				denial.Detail = ": " + reason
			}
			return denial
		case verdict == "hold":
			return checks.Hold("webhook", reason)
		case verdict == "rewrite" && answer.Get(key).IsObject():
			m.Report(audit.Redaction, "webhook", "webhook", "the service rewrote the "+key)
			return checks.Rewrite(rewritten(answer.Get(key).Object()))
		}
		err = fmt.Errorf(`its "verdict" must be allow, deny or hold, or else rewrite together with an object %q`, key)
	}
	m.Report(audit.Error, "webhook", "unavailable", "the service gave no usable answer: "+err.Error())
	return checks.Deny("unavailable", "the gateway's review service gave no answer, so this "+subject+" was refused; try again later")
}

func question(m *checks.Message, subject string) wire.Object {
	caller := wire.Object{}.With("id", wire.String(m.Caller.ID)).With("name", wire.String(m.Caller.Name)).With("groups", wire.Strings(m.Caller.Groups...))
	return wire.Object{}.With("type", wire.String(subject)).With("gateway", wire.String(m.Host.Name())).With("caller", caller.Value()).
		With("conversation", wire.String(m.Conversation.ID)).With("backend", wire.String(m.Target.Backend)).
		With("method", wire.String(cmp.Or(m.Method, m.Answers))).With(string(cmp.Or(m.Target.Kind, checks.Tool)), wire.String(m.Target.Name))
}

func (w *Webhook) exchange(ctx context.Context, host checks.Host, body []byte) (wire.Object, error) {
	ctx, cancel := context.WithTimeout(ctx, cmp.Or(time.Duration(w.Timeout), 10*time.Second))
	defer cancel()
	text, err := post.JSON(ctx, w.url, w.sign(host, body), body, 2*len(body)+answerSlack)
	if err != nil {
		return wire.Object{}, err
	}
	answer, err := wire.ParseValue(text)
	return answer.Object(), err
}

// UnmarshalCaddyfile reads:
//
//	webhook [<url>] {
//		secret <key>
//		inspect calls|results...
//		timeout <duration>
//		inherit on|off
//	}
func (w *Webhook) UnmarshalCaddyfile(d *caddyfile.Dispenser) error {
	return syntax.Options{
		"secret":  syntax.Text("<key>", &w.Secret).Checked(func() error { return secrets.Check(w.Secret) }),
		"inspect": syntax.List("calls|results...", &w.Inspect, validSubject),
		"timeout": syntax.Duration(&w.Timeout),
		"inherit": syntax.Switch(&w.Inherit),
	}.Line(d, syntax.Text("<url>", &w.URL).Checked(func() error { return post.CheckURL(w.URL) }).Optional())
}

var (
	_ caddy.Provisioner     = (*Webhook)(nil)
	_ caddyfile.Unmarshaler = (*Webhook)(nil)
	_ checks.Previewer      = (*Webhook)(nil)
)
