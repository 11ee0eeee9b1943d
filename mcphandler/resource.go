package mcphandler

import (
	"errors"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"

	"github.com/modelcontextprotocol/go-sdk/oauthex"
	"go.uber.org/zap"

	"github.com/caddymcpgateway/caddy-mcp-gateway/auth"
	"github.com/caddymcpgateway/caddy-mcp-gateway/internal/web"
)

const (
	resourceMetadataPath = "/.well-known/oauth-protected-resource"
	serverMetadataPath   = "/.well-known/oauth-authorization-server"
)

// resource is the endpoint as an OAuth protected resource (RFC 9728). The zero value offers no login.
type resource struct {
	// documents has the metadata by path.
	documents   map[string]any
	metadataURL string
	scopes      []string
	server      auth.ServingSource
}

func newResource(publicURL string, sources []auth.Source, logger *zap.Logger) (r resource, err error) {
	var issuers []string
	for _, source := range sources {
		if server, ok := source.(auth.ServingSource); ok {
			if r.server != nil {
				return r, errors.New("auth server is set up twice; keep one")
			}
			r.server = server
		}
		if oauth, ok := source.(auth.OAuthSource); ok {
			issuer, scopes := oauth.Login()
			// Clients log in at the first server, and would fail if they asked it for another's scopes.
			if issuers == nil {
				r.scopes = scopes
			}
			if !slices.Contains(issuers, issuer) {
				issuers = append(issuers, issuer)
			}
		}
	}
	if issuers == nil {
		return r, nil
	}
	if publicURL == "" {
		logger.Warn("clients must bring their own tokens; set public_url so that they can find out where to log in")
		return r, nil
	}
	public, err := url.Parse(publicURL)
	if err != nil {
		return r, err
	}
	path := strings.TrimSuffix(public.Path, "/")
	r.metadataURL = (&url.URL{Scheme: public.Scheme, Host: public.Host, Path: resourceMetadataPath + path}).String()
	r.documents = map[string]any{}
	for _, suffix := range []string{path, ""} { // Some clients look only at the root.
		r.documents[resourceMetadataPath+suffix] = oauthex.ProtectedResourceMetadata{
			Resource: publicURL, AuthorizationServers: issuers, ScopesSupported: r.scopes, BearerMethodsSupported: []string{"header"},
		}
		if r.server != nil {
			r.documents[serverMetadataPath+suffix] = r.server.Metadata()
		}
	}
	return r, nil
}

// serveMetadata reports whether the request was for metadata.
func (r resource) serveMetadata(w http.ResponseWriter, request *http.Request) bool {
	document, ok := r.documents[strings.TrimSuffix(request.URL.Path, "/")]
	if ok && web.AdmitAnyOrigin(w, request, http.MethodGet) {
		web.WriteJSON(w, http.StatusOK, document)
	}
	return ok
}

// challenge tells a client that was refused what would get it in (RFC 6750, section 3).
func (r resource) challenge(header http.Header, refusal *auth.Refusal) {
	var parameters []string
	scopes := r.scopes
	switch {
	case refusal.Status == http.StatusServiceUnavailable:
		header.Set("Retry-After", "5")
		return
	case refusal.Lacking != nil:
		parameters, scopes = append(parameters, `error="insufficient_scope"`), refusal.Lacking
	case refusal.Status != http.StatusUnauthorized:
		return
	case refusal.Grounds != auth.NoCredential:
		parameters = append(parameters, `error="invalid_token"`)
	}
	if r.metadataURL != "" {
		parameters = append(parameters, "resource_metadata="+strconv.Quote(r.metadataURL))
	}
	if len(scopes) > 0 {
		parameters = append(parameters, "scope="+strconv.Quote(strings.Join(scopes, " ")))
	}
	header.Set("WWW-Authenticate", strings.TrimSpace("Bearer "+strings.Join(parameters, ", ")))
}
