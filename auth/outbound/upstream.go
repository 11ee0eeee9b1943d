package outbound

import (
	"context"
	"errors"

	"github.com/caddyserver/caddy/v2"
	"github.com/caddyserver/caddy/v2/caddyconfig/caddyfile"

	"github.com/caddymcpgateway/caddy-mcp-gateway/auth"
	"github.com/caddymcpgateway/caddy-mcp-gateway/internal/syntax"
)

func init() { caddy.RegisterModule(Upstream{}) }

// Upstream gives a backend the access token that the identity provider issued when the caller logged in at auth server.
type Upstream struct{}

// CaddyModule returns the Caddy module information.
func (Upstream) CaddyModule() caddy.ModuleInfo {
	return caddy.ModuleInfo{ID: "mcp_gateway.credentials.upstream", New: func() caddy.Module { return new(Upstream) }}
}

// Bind implements [auth.Credentials].
func (*Upstream) Bind(binding auth.Binding) error {
	if serverOf(binding) == nil {
		return errors.New("the token is that of a login at auth server, which the gateway does not have")
	}
	return nil
}

func serverOf(binding auth.Binding) auth.ServingSource {
	for _, source := range binding.Sources {
		if server, ok := source.(auth.ServingSource); ok {
			return server
		}
	}
	return nil
}

// Personal implements [auth.Credentials].
func (*Upstream) Personal() bool { return true }

// Token implements [auth.Credentials].
func (*Upstream) Token(ctx context.Context, caller *auth.Caller, rebuff *auth.Rebuff) (auth.Token, error) {
	if caller.Upstream == nil {
		return auth.Token{}, auth.Denial("it serves only callers who have logged in through the gateway's identity provider")
	}
	return caller.Upstream(ctx, rebuff)
}

// UnmarshalCaddyfile reads:
//
//	credentials upstream
func (*Upstream) UnmarshalCaddyfile(d *caddyfile.Dispenser) error {
	return syntax.Options{}.Line(d, syntax.Option{})
}

var (
	_ caddyfile.Unmarshaler = (*Upstream)(nil)
	_ auth.Credentials      = (*Upstream)(nil)
)
