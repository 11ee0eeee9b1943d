// Package validate is the check that holds a tool's arguments against its schema.
package validate

import (
	"context"

	"github.com/caddyserver/caddy/v2"
	"github.com/caddyserver/caddy/v2/caddyconfig/caddyfile"

	"github.com/caddymcpgateway/caddy-mcp-gateway/audit"
	"github.com/caddymcpgateway/caddy-mcp-gateway/checks"
	"github.com/caddymcpgateway/caddy-mcp-gateway/internal/syntax"
	"github.com/caddymcpgateway/caddy-mcp-gateway/wire"
)

func init() { caddy.RegisterModule(Validate{}) }

// Validate answers a call whose arguments do not fit the tool's inputSchema with
// a tool error that says what is wrong. It is on by default.
type Validate struct {
	// Default: true.
	Enabled *bool `json:"enabled,omitempty"`
}

// CaddyModule returns the Caddy module information.
func (Validate) CaddyModule() caddy.ModuleInfo {
	return caddy.ModuleInfo{ID: "mcp_gateway.checks.validate", New: func() caddy.Module { return new(Validate) }}
}

// Phase implements [checks.Check].
func (*Validate) Phase() checks.Phase { return checks.PhaseContent }

// CheckMessage implements [checks.MessageCheck].
func (v *Validate) CheckMessage(_ context.Context, m *checks.Message) checks.Verdict {
	if !m.IsToolCall() || v.Enabled != nil && !*v.Enabled {
		return checks.Allow()
	}
	s, fresh := schemaOf(m.Target)
	if s.unusable != nil {
		if fresh {
			m.Report(audit.Error, "validate", "inputSchema", "the tool's calls are not validated: "+wire.Shorten(s.unusable.Error(), 300))
		}
		return checks.Allow()
	}
	arguments, err := m.DecodedArguments()
	if err == nil {
		if len(m.Arguments()) > largestShared {
			shared := s
			if s, _ = shared.copies.Get().(*schema); s == nil {
				s = newSchema(m.Target)
			}
			defer shared.copies.Put(s)
		}
		err = s.validate(arguments, len(m.Arguments()))
	}
	if err == nil {
		return checks.Allow()
	}
	verdict := checks.Deny("inputSchema", "the arguments do not fit the schema of the tool "+wire.Excerpt(m.Target.ListedAs)+", so it was not called")
	verdict.Detail, verdict.ToolError = ". Correct them and call it again:"+explain(err), true
	return verdict
}

// UnmarshalCaddyfile reads:
//
//	validate [on|off]
func (v *Validate) UnmarshalCaddyfile(d *caddyfile.Dispenser) error {
	v.Enabled = new(true)
	return syntax.Options{}.Line(d, syntax.Flag(&v.Enabled))
}

var (
	_ caddyfile.Unmarshaler = (*Validate)(nil)
	_ checks.MessageCheck   = (*Validate)(nil)
)
