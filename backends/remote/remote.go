// Package remote holds the backends that are reached over HTTP.
package remote

import (
	"context"
	"encoding/base64"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"slices"
	"strings"

	"github.com/caddyserver/caddy/v2"
	"github.com/caddyserver/caddy/v2/caddyconfig/caddyfile"
	"golang.org/x/net/http/httpguts"

	"github.com/caddymcpgateway/caddy-mcp-gateway/auth"
	"github.com/caddymcpgateway/caddy-mcp-gateway/backends"
	"github.com/caddymcpgateway/caddy-mcp-gateway/internal/post"
	"github.com/caddymcpgateway/caddy-mcp-gateway/internal/secrets"
	"github.com/caddymcpgateway/caddy-mcp-gateway/internal/syntax"
	"github.com/caddymcpgateway/caddy-mcp-gateway/wire"
)

func init() {
	caddy.RegisterModule(HTTP{})
	caddy.RegisterModule(SSE{})
}

// HTTP is a server that speaks streamable HTTP, in either era. One that turns
// out to speak only HTTP+SSE works too.
type HTTP struct{ Endpoint }

// CaddyModule returns the Caddy module information.
func (HTTP) CaddyModule() caddy.ModuleInfo {
	return caddy.ModuleInfo{ID: "mcp_gateway.backends.http", New: func() caddy.Module { return new(HTTP) }}
}

// Traits implements [backends.Backend].
func (h *HTTP) Traits() backends.Traits {
	traits := h.traits
	traits.Fingerprint, traits.Fallback = "http "+traits.Fingerprint, &SSE{h.Endpoint}
	return traits
}

// Dial implements [backends.Backend].
func (h *HTTP) Dial(_ context.Context, _ *auth.Caller, inbox backends.Inbox) (backends.Transport, error) {
	return newStreamable(h.target, inbox), nil
}

// SSE is a server that speaks the HTTP+SSE transport of revision 2024-11-05.
type SSE struct{ Endpoint }

// CaddyModule returns the Caddy module information.
func (SSE) CaddyModule() caddy.ModuleInfo {
	return caddy.ModuleInfo{ID: "mcp_gateway.backends.sse", New: func() caddy.Module { return new(SSE) }}
}

// Traits implements [backends.Backend].
func (s *SSE) Traits() backends.Traits {
	traits := s.traits
	traits.Fingerprint = "sse " + traits.Fingerprint
	return traits
}

// Dial implements [backends.Backend].
func (s *SSE) Dial(ctx context.Context, _ *auth.Caller, inbox backends.Inbox) (backends.Transport, error) {
	return dialEventStream(ctx, s.target, inbox)
}

// Endpoint is where a remote server is. Its values may use {env.NAME} and {file./path}.
type Endpoint struct {
	// The server's URL. A user and password in it are sent as basic authentication.
	URL string `json:"url,omitempty"`

	// Headers for every request, such as Authorization. None of a client's headers is passed on.
	// {mcp.token} is the token of the backend's credentials, which otherwise goes as a bearer token.
	Headers map[string]string `json:"headers,omitempty"`

	target target
	traits backends.Traits
}

// Provision expands placeholders. It dials nothing.
func (e *Endpoint) Provision(caddy.Context) error {
	var expander secrets.Expander
	address, err := expander.Expand(e.URL)
	if err != nil {
		return fmt.Errorf("url: %w", err)
	}
	if e.target.url, err = post.ParseURL(address); err != nil {
		return err
	}
	e.target.header = http.Header{"User-Agent": {"caddy-mcp-gateway"}}
	if user := e.target.url.User; user != nil {
		password, _ := user.Password()
		e.target.header.Set("Authorization", "Basic "+base64.StdEncoding.EncodeToString([]byte(user.Username()+":"+password)))
		e.target.url.User = nil
		expander.Values = append(expander.Values, password)
	}
	for _, name := range slices.Sorted(maps.Keys(e.Headers)) {
		value, err := expander.Expand(e.Headers[name])
		if err = errors.Join(err, validHeader(name, e.Headers[name])); err == nil && !httpguts.ValidHeaderFieldValue(value) {
			err = errors.New("its value has a line break or another control character")
		}
		if err != nil {
			return fmt.Errorf("header %s: %w", name, err)
		}
		if !strings.Contains(e.Headers[name], backends.TokenPlaceholder) {
			e.target.header.Set(name, value)
			continue
		}
		if e.target.tokenHeaders == nil {
			e.target.tokenHeaders = map[string]string{}
		}
		e.target.tokenHeaders[http.CanonicalHeaderKey(name)] = value
	}
	e.traits = backends.Traits{
		Fingerprint: fmt.Sprintf("%q %q %q", e.target.url, e.target.header, e.target.tokenHeaders), Token: e.target.tokenUse(),
		Secrets: expander.Values, Credentials: secrets.Credentials("", strings.TrimSpace(address)),
		URL: e.target.url.Scheme + "://" + strings.ToLower(e.target.url.Host) + e.target.url.EscapedPath(),
	}
	for _, name := range slices.Sorted(maps.Keys(e.target.header)) {
		e.traits.Credentials = append(e.traits.Credentials, secrets.Credentials(name, e.target.header.Get(name))...)
	}
	return nil
}

func validHeader(name, value string) error {
	canonical := http.CanonicalHeaderKey(name)
	switch {
	case !httpguts.ValidHeaderFieldName(name):
		return fmt.Errorf("%q is not a header name (it takes no colon)", name)
	case strings.HasPrefix(canonical, wire.HeaderParamPrefix), slices.Contains([]string{
		wire.HeaderSession, wire.HeaderVersion, wire.HeaderMethod, wire.HeaderName, wire.HeaderLastEventID, "Content-Length",
	}, canonical):
		return fmt.Errorf("the gateway sets %s itself; remove the line", name)
	}
	return errors.Join(checkPlaceholders(value), secrets.Check(value))
}

// UnmarshalCaddyfile reads:
//
//	backend <name> http|sse <url> {
//		header <key> <value>
//	}
func (e *Endpoint) UnmarshalCaddyfile(d *caddyfile.Dispenser) error {
	d.Next()
	transport := d.Val()
	args, err := syntax.Args(d, "backend <name> "+transport+" <url>", 1, 1)
	if err != nil {
		return err
	}
	e.URL = args[0]
	if err := post.CheckURL(e.URL); err != nil {
		return d.WrapErr(err)
	}
	options := syntax.Options{"header": syntax.Pair("<key> <value>", &e.Headers, validHeader)}
	return options.Block(d, func() error { return backends.UnknownOption(d, transport, options.Names()) })
}

var (
	_ caddy.Provisioner     = (*Endpoint)(nil)
	_ caddyfile.Unmarshaler = (*Endpoint)(nil)
	_ backends.Backend      = (*HTTP)(nil)
	_ backends.Backend      = (*SSE)(nil)
)
