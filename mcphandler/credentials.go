package mcphandler

import (
	"errors"
	"fmt"
	"net/http"
	"strings"

	"github.com/caddyserver/caddy/v2"
	"github.com/caddyserver/caddy/v2/modules/caddyhttp"

	"github.com/caddymcpgateway/caddy-mcp-gateway/auth"
	"github.com/caddymcpgateway/caddy-mcp-gateway/backends"
	"github.com/caddymcpgateway/caddy-mcp-gateway/internal/upstream"
)

// loadCredentials adds the backend's to its spec, if it has any.
func (b *Backend) loadCredentials(ctx caddy.Context, spec *upstream.Spec) error {
	switch use := spec.Module.Traits().Token; {
	case b.CredentialsRaw == nil && use == backends.RequiredToken:
		return errors.New("it uses " + backends.TokenPlaceholder + ", but has no credentials to get a token from")
	case b.CredentialsRaw == nil:
		return nil
	case use == backends.NoToken:
		return errors.New("the token of its credentials has nowhere to go: for a process, put " + backends.TokenPlaceholder +
			" in an env; for a remote backend, remove its Authorization, or put that placeholder in another header")
	}
	spec.CredentialsConfig = string(b.CredentialsRaw)
	modules, err := loadModules[auth.Credentials](ctx, b, "CredentialsRaw")
	if err == nil {
		spec.Credentials = modules[0]
	}
	return err
}

// bindCredentials also gives the front what they need of it.
func (f *front) bindCredentials(spec *upstream.Spec) error {
	if spec.Credentials == nil {
		return nil
	}
	if err := spec.Credentials.Bind(auth.Binding{Site: f.site, Backend: spec.Name, URL: spec.Traits().URL, Sources: f.sources}); err != nil {
		return fmt.Errorf("credentials %s: %w", caddy.GetModuleName(spec.Credentials), err)
	}
	if login, ok := spec.Credentials.(auth.LoginCredentials); ok {
		f.logins[spec.Name] = login
	}
	if brought, ok := spec.Credentials.(auth.HeaderCredentials); ok {
		if other, taken := f.passed[brought.Header()]; taken {
			return fmt.Errorf("%s has the token for backend %s; give each a header of its own", brought.Header(), other)
		}
		f.passed[brought.Header()] = spec.Name
	}
	return nil
}

// serveOAuth reports whether what follows <path>/oauth/ is an endpoint of ours.
func (f *front) serveOAuth(w http.ResponseWriter, r *http.Request, endpoint string) bool {
	rest, forBackend := strings.CutPrefix(endpoint, "backends/")
	switch cut := strings.LastIndexByte(rest, '/'); {
	case forBackend && cut >= 0 && f.logins[rest[:cut]] != nil:
		f.logins[rest[:cut]].ServeLogin(w, r, rest[cut+1:])
	case f.resource.server != nil:
		f.resource.server.ServeOAuth(w, r, endpoint)
	default:
		return false
	}
	return true
}

// takePassed returns the tokens that a request has for backends. Caddy has copied the
// headers for its access log before any handler runs, so the request is left out of that.
func (f *front) takePassed(r *http.Request) (tokens map[string]string) {
	for header, backend := range f.passed {
		values := r.Header[header]
		if len(values) == 0 {
			continue
		}
		caddyhttp.SetVar(r.Context(), caddyhttp.LogSkipVar, true)
		token := values[0]
		if scheme, rest, _ := strings.Cut(token, " "); strings.EqualFold(scheme, "Bearer") {
			token = strings.TrimSpace(rest)
		}
		if own, _ := auth.BearerToken(r); len(values) > 1 || token == own {
			continue
		}
		if tokens == nil {
			tokens = map[string]string{}
		}
		tokens[backend] = token
	}
	return tokens
}
