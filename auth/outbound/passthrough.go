// Package outbound holds the modules that get the tokens which backends are given.
package outbound

import (
	"cmp"
	"context"
	"fmt"
	"net/http"
	"regexp"
	"slices"
	"strings"

	"github.com/caddyserver/caddy/v2"
	"github.com/caddyserver/caddy/v2/caddyconfig/caddyfile"

	"github.com/caddymcpgateway/caddy-mcp-gateway/auth"
	"github.com/caddymcpgateway/caddy-mcp-gateway/internal/syntax"
)

func init() { caddy.RegisterModule(Passthrough{}) }

// Caddy drops a header with other characters in its name.
var notInHeader = regexp.MustCompile(`[^A-Za-z0-9-]`)

// Passthrough gives a backend the token that the caller sends for it, in a header of that backend's own.
type Passthrough struct {
	// The header that clients send. Default: X-Token-<backend>.
	From string `json:"header,omitempty"`

	backend string
}

// CaddyModule returns the Caddy module information.
func (Passthrough) CaddyModule() caddy.ModuleInfo {
	return caddy.ModuleInfo{ID: "mcp_gateway.credentials.passthrough", New: func() caddy.Module { return new(Passthrough) }}
}

// Bind implements [auth.Credentials].
func (p *Passthrough) Bind(binding auth.Binding) error {
	p.backend = binding.Backend
	return p.check()
}

func (p *Passthrough) check() error {
	name := http.CanonicalHeaderKey(p.From)
	switch {
	case notInHeader.MatchString(name):
		return fmt.Errorf("%q is not a header name of letters, digits and '-'", p.From)
	case slices.Contains([]string{"Authorization", "Proxy-Authorization", "Cookie"}, name) || strings.HasPrefix(name, "Mcp-"):
		return fmt.Errorf("%s is meant for the gateway, and never goes to a backend; name another header", name)
	}
	return nil
}

// Header implements [auth.HeaderCredentials].
func (p *Passthrough) Header() string {
	return http.CanonicalHeaderKey(cmp.Or(p.From, "X-Token-"+notInHeader.ReplaceAllString(p.backend, "-")))
}

// Personal implements [auth.Credentials].
func (*Passthrough) Personal() bool { return true }

// Token implements [auth.Credentials].
func (p *Passthrough) Token(_ context.Context, caller *auth.Caller, _ *auth.Rebuff) (auth.Token, error) {
	if token := caller.Passed[p.backend]; token != "" {
		return auth.Token{Value: token}, nil
	}
	return auth.Token{}, auth.Denial(fmt.Sprintf("the client must send the user's token for it, which cannot be their token for the gateway, in the header %s", p.Header()))
}

// UnmarshalCaddyfile reads:
//
//	credentials passthrough [<header>]
func (p *Passthrough) UnmarshalCaddyfile(d *caddyfile.Dispenser) error {
	return syntax.Options{}.Line(d, syntax.Text("<header>", &p.From).Checked(p.check).Optional())
}

var (
	_ caddyfile.Unmarshaler  = (*Passthrough)(nil)
	_ auth.HeaderCredentials = (*Passthrough)(nil)
)
