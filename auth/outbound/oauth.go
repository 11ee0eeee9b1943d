package outbound

import (
	"cmp"
	"errors"
	"fmt"
	"net/url"
	"time"

	"github.com/caddyserver/caddy/v2"
	"github.com/caddyserver/caddy/v2/caddyconfig/caddyfile"
	"golang.org/x/time/rate"

	"github.com/caddymcpgateway/caddy-mcp-gateway/auth"
	"github.com/caddymcpgateway/caddy-mcp-gateway/internal/condition"
	"github.com/caddymcpgateway/caddy-mcp-gateway/internal/provider"
	"github.com/caddymcpgateway/caddy-mcp-gateway/internal/syntax"
	"github.com/caddymcpgateway/caddy-mcp-gateway/internal/web"
)

func init() { caddy.RegisterModule(new(OAuth)) }

// OAuth gives a backend a token that a person has granted by logging in at its authorization server.
type OAuth struct {
	Client

	// The authorization endpoint, of a server that publishes no metadata. It goes with token_url.
	AuthorizationURL string `json:"authorization_url,omitempty"`

	// Whether one person's grant serves every caller. Default: each caller has their own.
	Shared bool `json:"shared,omitempty"`

	// An expression in CEL over the caller that says who may make the shared grant. Default: only the caller of auth local.
	Granters string `json:"granters,omitempty"`

	// Whether to use a client metadata document where the server takes one, which it must
	// be able to fetch. Default: true, if public_url has HTTPS and is not on loopback.
	ClientDocument *bool `json:"client_document,omitempty"`

	granters *condition.Condition
	site     web.Sealer
	pruning  rate.Sometimes
}

// CaddyModule returns the Caddy module information.
func (*OAuth) CaddyModule() caddy.ModuleInfo {
	return caddy.ModuleInfo{ID: "mcp_gateway.credentials.oauth", New: func() caddy.Module { return new(OAuth) }}
}

func (o *OAuth) check() (err error) {
	_, unfit := provider.ParseURL(o.AuthorizationURL)
	switch {
	case (o.AuthorizationURL == "") != (o.TokenURL == ""):
		return errors.New("set both authorization_url and token_url, or neither")
	case o.AuthorizationURL != "" && unfit != nil:
		return fmt.Errorf("authorization_url: %w", unfit)
	case o.TokenURL != "" && o.ClientID == "":
		return errors.New("a server without metadata needs a client_id")
	case o.Granters != "" && !o.Shared:
		return errors.New("granters are only for a grant that is shared")
	}
	if o.granters, err = condition.CompileForCaller(cmp.Or(o.Granters, "caller.id.startsWith('local:')")); err != nil {
		return fmt.Errorf("shared: %w", err)
	}
	return o.Client.check()
}

// Bind implements [auth.Credentials].
func (o *OAuth) Bind(binding auth.Binding) error {
	if _, err := provider.ParseURL(binding.PublicURL); err != nil {
		return fmt.Errorf("set public_url to where browsers reach the gateway's endpoint: %w", err)
	}
	o.site, o.pruning.Interval = web.Sealer{Site: binding.Site}, 24*time.Hour
	return cmp.Or(o.check(), o.bind(binding))
}

// Personal implements [auth.Credentials].
func (o *OAuth) Personal() bool { return !o.Shared }

// address has the backend's name, so that one backend's server cannot have a browser bring it another's code (RFC 9700, section 4.4.2.2).
func (o *OAuth) address(endpoint string) string {
	return o.site.Address("backends/" + url.PathEscape(o.binding.Backend) + "/" + endpoint)
}

// UnmarshalCaddyfile reads:
//
//	credentials oauth {
//		shared [<CEL>]
//		authorization_url <url>
//		client_document on|off
//		...
//	}
func (o *OAuth) UnmarshalCaddyfile(d *caddyfile.Dispenser) error {
	options := o.options()
	options["authorization_url"] = syntax.Text("<url>", &o.AuthorizationURL)
	options["client_document"] = syntax.Switch(&o.ClientDocument)
	options["shared"] = syntax.Option{Usage: "[<CEL for who may log in>]", Most: 1, Set: func(args []string) error {
		o.Shared, o.Granters = true, cmp.Or(args...)
		return nil
	}}
	return syntax.Then(d, options.Line(d, syntax.Option{}), o.check)
}

var (
	_ caddy.Provisioner     = (*OAuth)(nil)
	_ caddyfile.Unmarshaler = (*OAuth)(nil)
	_ auth.LoginCredentials = (*OAuth)(nil)
)
