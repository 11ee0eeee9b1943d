// Package policy is the check that decides who may use which tools, prompts and resources.
package policy

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/caddyserver/caddy/v2"
	"github.com/caddyserver/caddy/v2/caddyconfig/caddyfile"

	"github.com/caddymcpgateway/caddy-mcp-gateway/auth"
	"github.com/caddymcpgateway/caddy-mcp-gateway/checks"
	"github.com/caddymcpgateway/caddy-mcp-gateway/internal/condition"
	"github.com/caddymcpgateway/caddy-mcp-gateway/internal/syntax"
	"github.com/caddymcpgateway/caddy-mcp-gateway/wire"
)

func init() { caddy.RegisterModule(Policy{}) }

// Policy allows and denies by name and by condition. What it denies to a caller
// whatever the arguments is also left out of their lists. Patterns are globs or
// /regex/i. In a backend, the deny lists add to the gateway's.
type Policy struct {
	// If set, only tools that match one of these are allowed. An empty list allows none.
	Allow []string `json:"allow,omitzero"`

	// Tools that match one of these are denied, whatever allow says. These also
	// match the name that the client sees, and ignore letter case.
	Deny []string `json:"deny,omitempty"`

	// Like allow, for prompts.
	AllowPrompts []string `json:"allow_prompts,omitzero"`

	// Like deny, for prompts.
	DenyPrompts []string `json:"deny_prompts,omitempty"`

	// Like allow, for the URIs of resources.
	AllowResources []string `json:"allow_resources,omitzero"`

	// Like deny, for the URIs of resources.
	DenyResources []string `json:"deny_resources,omitempty"`

	// A request is denied if one of these is true for it, or cannot be evaluated.
	DenyIf []Rule `json:"deny_if,omitempty"`

	// In a backend, false leaves the gateway's policy out altogether. Default: true.
	Inherit *bool `json:"inherit,omitempty"`

	lists      map[checks.Kind]lists
	conditions []*condition.Condition
}

// Rule is a condition for denying.
type Rule struct {
	// An expression in CEL.
	If string `json:"if"`

	// What the model is told.
	Reason string `json:"reason,omitempty"`
}

// lists is the patterns for one kind of target.
type lists struct {
	// suffix completes the names of the options.
	suffix      string
	allow, deny []checks.Pattern
	allowsAll   bool
}

// CaddyModule returns the Caddy module information.
func (Policy) CaddyModule() caddy.ModuleInfo {
	return caddy.ModuleInfo{ID: "mcp_gateway.checks.policy", New: func() caddy.Module { return new(Policy) }}
}

// Provision compiles the patterns and conditions.
func (p *Policy) Provision(caddy.Context) error {
	p.lists = map[checks.Kind]lists{}
	err := errors.Join(p.compile(checks.Tool, "", p.Allow, p.Deny), p.compile(checks.Prompt, "_prompts", p.AllowPrompts, p.DenyPrompts),
		p.compile(checks.Resource, "_resources", p.AllowResources, p.DenyResources))
	p.lists[checks.Template] = p.lists[checks.Resource]
	for _, rule := range p.DenyIf {
		compiled, err := condition.Compile(rule.If)
		if err != nil {
			return fmt.Errorf("deny_if: %w", err)
		}
		p.conditions = append(p.conditions, compiled)
	}
	return err
}

func (p *Policy) compile(kind checks.Kind, suffix string, allow, deny []string) (err error) {
	l := lists{suffix: suffix, allowsAll: allow == nil}
	if l.allow, err = checks.Patterns(kind, checks.Permitting, allow); err != nil {
		return fmt.Errorf("allow%s: %w", suffix, err)
	}
	if l.deny, err = checks.Patterns(kind, checks.Restricting, deny); err != nil {
		return fmt.Errorf("deny%s: %w", suffix, err)
	}
	p.lists[kind] = l
	return nil
}

// Phase implements [checks.Check].
func (*Policy) Phase() checks.Phase { return checks.PhaseAccess }

// AdditiveFields implements [checks.Additive].
func (*Policy) AdditiveFields() []string {
	return []string{"deny", "deny_prompts", "deny_resources", "deny_if"}
}

// Patterns implements [checks.Patterned]. Those for resources are left out, since most resources are in no list.
func (p *Policy) Patterns() []checks.Pattern {
	tools, prompts := p.lists[checks.Tool], p.lists[checks.Prompt]
	return slices.Concat(tools.allow, tools.deny, prompts.allow, prompts.deny, condition.Patterns(p.conditions))
}

// Recalls implements [checks.Recaller].
func (p *Policy) Recalls() []checks.Recall { return condition.Recalls(p.conditions) }

// CheckDefinition implements [checks.DefinitionCheck].
func (p *Policy) CheckDefinition(listing *checks.Listing) checks.Verdict {
	l, governed := p.lists[listing.Kind]
	if pattern, denied := checks.FirstMatch(l.deny, &listing.Target); denied {
		return refuse(&listing.Target, "deny"+l.suffix+" "+pattern.String())
	}
	if pattern, allowed := checks.FirstMatch(l.allow, &listing.Target); allowed {
		return checks.Verdict{Action: checks.Allowed, Rule: "allow" + l.suffix + " " + pattern.String()}
	} else if governed && !l.allowsAll {
		return refuse(&listing.Target, "allow"+l.suffix)
	}
	return checks.Allow()
}

func refuse(target *checks.Target, rule string) checks.Verdict {
	return checks.Deny(rule, "the gateway's policy denies the "+string(cmp.Or(target.Kind, "method of backend"))+" "+
		wire.Excerpt(cmp.Or(target.ListedAs, target.Backend))+"; do not retry it, and tell the user if the task needs it")
}

// Filters implements [checks.FilterCheck].
func (p *Policy) Filters() bool {
	return slices.ContainsFunc(p.conditions, (*condition.Condition).Standing)
}

// Shows implements [checks.FilterCheck].
func (p *Policy) Shows(caller *auth.Caller, target *checks.Target) bool {
	return !slices.ContainsFunc(p.conditions, func(c *condition.Condition) bool {
		if !c.Standing() || !c.Concerns(target) {
			return false
		}
		holds, err := c.HoldsFor(caller, target)
		return holds || err != nil
	})
}

// CheckMessage implements [checks.MessageCheck].
func (p *Policy) CheckMessage(ctx context.Context, m *checks.Message) checks.Verdict {
	if m.Direction != checks.FromClient || m.Kind != wire.Request || m.Method == wire.MethodCancelTask {
		return checks.Allow()
	}
	for i, c := range p.conditions {
		// Completions and requests about a task have no arguments of the target's, and start nothing.
		if !c.Concerns(m.Target) || !c.Standing() && !m.Invokes() && wire.KnownMethod(m.Method) {
			continue
		}
		switch holds, err := c.Holds(ctx, m); {
		case err != nil:
			return condition.Failure("deny_if "+c.String(), err)
		case !holds:
		case p.DenyIf[i].Reason != "":
			return checks.Deny("deny_if "+c.String(), "the gateway's policy denies this request: "+p.DenyIf[i].Reason)
		case c.Standing():
			return refuse(m.Target, "deny_if "+c.String())
		default:
			return checks.Deny("deny_if "+c.String(), "the gateway's policy denies this request, by the rule: deny_if "+c.String())
		}
	}
	return checks.Allow()
}

// UnmarshalCaddyfile reads:
//
//	policy {
//		allow|allow_prompts|allow_resources <patterns...>
//		deny|deny_prompts|deny_resources <patterns...>
//		deny_if <CEL> [<reason>]
//		inherit on|off
//	}
func (p *Policy) UnmarshalCaddyfile(d *caddyfile.Dispenser) error {
	options := syntax.Options{
		"inherit": syntax.Switch(&p.Inherit),
		"deny_if": {Usage: "`<CEL>` [\"<reason>\"]", Least: 1, Most: 2, Repeats: true, Set: func(args []string) error {
			p.DenyIf = append(p.DenyIf, Rule{If: args[0], Reason: append(args, "")[1]})
			_, err := condition.Compile(args[0])
			return err
		}},
	}
	for name, into := range map[string]*[]string{
		"allow": &p.Allow, "allow_prompts": &p.AllowPrompts, "allow_resources": &p.AllowResources,
		"deny": &p.Deny, "deny_prompts": &p.DenyPrompts, "deny_resources": &p.DenyResources,
	} {
		options[name] = syntax.List("<globs or /regexes/...>", into, checks.ValidPattern)
	}
	return options.Line(d, syntax.Option{})
}

var (
	_ caddy.Provisioner      = (*Policy)(nil)
	_ caddyfile.Unmarshaler  = (*Policy)(nil)
	_ checks.DefinitionCheck = (*Policy)(nil)
	_ checks.FilterCheck     = (*Policy)(nil)
	_ checks.Additive        = (*Policy)(nil)
	_ checks.Patterned       = (*Policy)(nil)
	_ checks.Recaller        = (*Policy)(nil)
)
