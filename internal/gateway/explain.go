package gateway

import (
	"context"
	"fmt"
	"slices"

	"github.com/caddymcpgateway/caddy-mcp-gateway/audit"
	"github.com/caddymcpgateway/caddy-mcp-gateway/auth"
	"github.com/caddymcpgateway/caddy-mcp-gateway/checks"
	"github.com/caddymcpgateway/caddy-mcp-gateway/internal/catalog"
	"github.com/caddymcpgateway/caddy-mcp-gateway/wire"
)

// Question is a call that is not made.
type Question struct {
	Caller *auth.Caller
	// Unknown is what the caller lacks.
	Unknown []checks.Fact
	// Conversation, if set, is the one whose caller and history count.
	Conversation string
	// Tool is the name that clients see, or backend:name.
	Tool      string
	Arguments wire.Value
}

// Explanation is what would become of a call.
type Explanation struct {
	checks.Finding
	Caller   string           `json:"caller"`
	Groups   []string         `json:"groups,omitempty"`
	Backend  string           `json:"backend"`
	Tool     string           `json:"tool"`
	Findings []checks.Finding `json:"checks"`
}

// quiet is the gateway to the checks of a call that is not made.
type quiet struct{ *Gateway }

func (quiet) Record(*audit.Event) {}

func (g *Gateway) imagine(caller *auth.Caller, history *checks.Conversation, target *checks.Target, arguments wire.Value) *checks.Message {
	call := wire.NewRequest(wire.MethodCallTool, wire.Object{}.With("name", wire.String(target.Name)).With("arguments", arguments))
	return &checks.Message{Message: call, Direction: checks.FromClient, Target: target, Host: quiet{g}, Caller: caller, Conversation: history}
}

// Explain asks every check about a call. It may start a backend to have its tools listed, and calls none.
func (g *Gateway) Explain(ctx context.Context, q Question) (*Explanation, error) {
	history := new(checks.Conversation)
	if q.Conversation != "" {
		latest := g.latest(ctx, sighting{Conversation: q.Conversation})
		if q.Caller, q.Unknown = latest.Caller, nil; latest.Caller == nil {
			stored, err := g.findStored(ctx, q.Conversation)
			if err != nil {
				return nil, err
			}
			latest.History = stored.History
			q.Caller, q.Unknown = g.CallerNamed(ctx, stored.Caller)
		}
		history.ID = q.Conversation
		history.Import(latest.History)
	}
	s, leave := g.visit(q.Caller)
	defer leave()
	o, refusal := s.survey(ctx)
	if refusal != nil {
		return nil, refusal
	}
	route := o.toolNamed(q.Tool)
	if absent, _ := o.absences(); route == nil && absent != "" {
		return nil, fmt.Errorf("%w; note that %s", notFound("tool", q.Tool), absent)
	} else if route == nil {
		return nil, fmt.Errorf("%w; write a backend's tool as backend:name, or as clients see it without a router", notFound("tool", q.Tool))
	}
	target, b := route.Target, o.config.backend(route.Target.Backend)
	listing := g.source(o.config, b, q.Caller, nil).Setting
	listing.Target = target
	m := g.imagine(q.Caller, history, &target, q.Arguments)
	m.Blanks = &checks.Blanks{Facts: q.Unknown}
	findings := b.Checks.Explain(ctx, &listing, m, func(checks.Check) bool { return true })
	// The catalog has refusals of its own.
	if listed := route.Verdict.Finding(); listed.Ruling != checks.RulingAllow && !slices.Contains(findings, listed) {
		findings = slices.Insert(findings, 0, listed)
	}
	return &Explanation{checks.Decisive(findings), q.Caller.ID, q.Caller.Groups, target.Backend, target.Name, findings}, nil
}

func (o *outlook) toolNamed(name string) *catalog.Route {
	if route := o.view.Route(catalog.Tools, name); route != nil {
		return route
	}
	for route := range o.view.Routes() {
		if t := &route.Target; t.Kind == checks.Tool && t.Backend+":"+t.Name == name {
			return route
		}
	}
	return nil
}

// RecordedCall is a tool call as a record has it.
type RecordedCall struct {
	CallerID, Backend, Tool string
	Ran                     bool
	// Arguments is nil if the record has only their digest.
	Arguments wire.Value
}

// Reconsider returns what the rules of access and approval make of a recorded call, and adds it to
// the history if it would have run. No backend is asked, so the tool's definition is not known.
func (g *Gateway) Reconsider(ctx context.Context, history *checks.Conversation, call RecordedCall) checks.Finding {
	config := g.config.Load()
	b := config.backend(call.Backend)
	if b == nil {
		return checks.Finding{Check: "catalog", Ruling: checks.RulingDeny, Rule: "unlisted", Reason: "the config has no such backend"}
	}
	target := checks.Target{Backend: b.Name, Kind: checks.Tool, Name: call.Tool, ListedAs: config.prefix(b) + call.Tool, Definition: wire.EmptyObject}
	if alias := b.Checks.Alias(&target); alias != "" {
		target.ListedAs, target.Unaliased = alias, target.ListedAs
	}
	caller, unknown := CallerFromID(call.CallerID)
	m := g.imagine(caller, history, &target, call.Arguments)
	if m.Blanks = (&checks.Blanks{Facts: append(unknown, checks.FactAnnotations, checks.FactHistory)}); call.Arguments == nil {
		m.Blanks.Facts = append(m.Blanks.Facts, checks.FactArguments)
	}
	finding := checks.Decisive(b.Checks.Explain(ctx, &checks.Listing{Target: target, Host: g}, m, func(check checks.Check) bool {
		_, hasRules := check.(checks.Recaller)
		return hasRules || check.Phase() == checks.PhaseAccess
	}))
	if finding.Ruling == checks.RulingAllow || finding.Ruling != checks.RulingDeny && call.Ran {
		history.NoteCall(&target)
	}
	return finding
}
