package outbound

import (
	"cmp"
	"context"
	"errors"

	"github.com/caddyserver/caddy/v2"
	"github.com/caddyserver/caddy/v2/caddyconfig/caddyfile"
	"github.com/modelcontextprotocol/go-sdk/oauthex"

	"github.com/caddymcpgateway/caddy-mcp-gateway/auth"
	"github.com/caddymcpgateway/caddy-mcp-gateway/internal/syntax"
)

func init() { caddy.RegisterModule(TokenExchange{}) }

const typeAccessToken = "urn:ietf:params:oauth:token-type:access_token" //nolint:gosec // A name, of RFC 8693.

// TokenExchange trades the caller's token at their identity provider for one that is made out to the backend (RFC 8693).
type TokenExchange struct{ Client }

// CaddyModule returns the Caddy module information.
func (TokenExchange) CaddyModule() caddy.ModuleInfo {
	return caddy.ModuleInfo{ID: "mcp_gateway.credentials.token_exchange", New: func() caddy.Module { return new(TokenExchange) }}
}

func (e *TokenExchange) check() error {
	if e.Issuer == "" && e.TokenURL == "" {
		return errors.New("set issuer or token_url, since a backend must not choose where callers' tokens go")
	}
	return e.Client.check()
}

// Bind implements [auth.Credentials].
func (e *TokenExchange) Bind(binding auth.Binding) error { return cmp.Or(e.check(), e.bind(binding)) }

// Personal implements [auth.Credentials].
func (*TokenExchange) Personal() bool { return true }

// Token implements [auth.Credentials]. It goes by the caller's token, since two of one person's may carry different rights.
func (e *TokenExchange) Token(ctx context.Context, caller *auth.Caller, rebuff *auth.Rebuff) (auth.Token, error) {
	subject := auth.Token{Value: caller.Presented}
	if caller.Upstream != nil {
		var err error
		if subject, err = caller.Upstream(ctx, nil); err != nil {
			return auth.Token{}, err
		}
	}
	if subject.Value == "" {
		return auth.Token{}, auth.Denial("it serves only callers whom an identity provider vouches for")
	}
	return e.keeper.token(ctx, subject.Value, rebuff, func(ctx context.Context) (auth.Token, error) {
		form := e.asking(e.Scopes)
		form.Set("grant_type", oauthex.GrantTypeTokenExchange)
		form.Set("subject_token", subject.Value)
		for _, name := range []string{"subject_token_type", "requested_token_type"} {
			form.Set(name, cmp.Or(form.Get(name), typeAccessToken))
		}
		token, err := e.obtain(ctx, form)
		if token.Value == caller.Presented && err == nil {
			return auth.Token{}, auth.Denial("the exchange gave the caller's own token back, which the gateway never sends on")
		}
		return token, err
	})
}

// UnmarshalCaddyfile reads:
//
//	credentials token_exchange {
//		issuer <url>
//		...
//	}
func (e *TokenExchange) UnmarshalCaddyfile(d *caddyfile.Dispenser) error {
	return syntax.Then(d, e.options().Line(d, syntax.Option{}), e.check)
}

var (
	_ caddy.Provisioner     = (*TokenExchange)(nil)
	_ caddyfile.Unmarshaler = (*TokenExchange)(nil)
	_ auth.Credentials      = (*TokenExchange)(nil)
)
