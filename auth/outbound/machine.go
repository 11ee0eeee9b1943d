package outbound

import (
	"cmp"
	"context"
	"errors"
	"net/url"

	"github.com/caddyserver/caddy/v2"
	"github.com/caddyserver/caddy/v2/caddyconfig/caddyfile"

	"github.com/caddymcpgateway/caddy-mcp-gateway/auth"
	"github.com/caddymcpgateway/caddy-mcp-gateway/internal/provider"
	"github.com/caddymcpgateway/caddy-mcp-gateway/internal/syntax"
)

func init() { caddy.RegisterModule(ClientCredentials{}) }

// ClientCredentials gives a backend a token of the gateway's own, whoever calls.
type ClientCredentials struct{ Client }

// CaddyModule returns the Caddy module information.
func (ClientCredentials) CaddyModule() caddy.ModuleInfo {
	return caddy.ModuleInfo{ID: "mcp_gateway.credentials.client_credentials", New: func() caddy.Module { return new(ClientCredentials) }}
}

func (c *ClientCredentials) check() error {
	if c.ClientID == "" || c.ClientSecret == "" {
		return errors.New("set client_id and client_secret")
	}
	return c.Client.check()
}

// Bind implements [auth.Credentials].
func (c *ClientCredentials) Bind(binding auth.Binding) error {
	return cmp.Or(c.check(), c.bind(binding))
}

// Personal implements [auth.Credentials].
func (*ClientCredentials) Personal() bool { return false }

// Token implements [auth.Credentials].
func (c *ClientCredentials) Token(ctx context.Context, _ *auth.Caller, rebuff *auth.Rebuff) (auth.Token, error) {
	return c.keeper.token(ctx, "", rebuff, func(ctx context.Context) (auth.Token, error) {
		return c.obtain(ctx, c.asking(c.Scopes))
	})
}

// obtain gets a token that needs no person.
func (c *Client) obtain(ctx context.Context, form url.Values) (auth.Token, error) {
	server, err := c.discover(ctx, "")
	if err != nil {
		return auth.Token{}, err
	}
	issued, err := c.request(ctx, server, c.configured, form)
	if err != nil {
		return auth.Token{}, err
	}
	return provider.AccessToken(issued), nil
}

// UnmarshalCaddyfile reads:
//
//	credentials client_credentials {
//		client_id <id>
//		client_secret <secret>
//		...
//	}
func (c *ClientCredentials) UnmarshalCaddyfile(d *caddyfile.Dispenser) error {
	return syntax.Then(d, c.options().Line(d, syntax.Option{}), c.check)
}

var (
	_ caddy.Provisioner     = (*ClientCredentials)(nil)
	_ caddyfile.Unmarshaler = (*ClientCredentials)(nil)
	_ auth.Credentials      = (*ClientCredentials)(nil)
)
