package server

import (
	"cmp"
	"context"
	"crypto/sha256"
	"crypto/subtle"
	"encoding/json"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strings"

	"go.uber.org/zap"

	"github.com/caddymcpgateway/caddy-mcp-gateway/auth"
	"github.com/caddymcpgateway/caddy-mcp-gateway/store"
	"github.com/caddymcpgateway/caddy-mcp-gateway/wire"
)

const (
	maxClientName = 100
	maxRedirect   = 512
	// maxRedirects bounds the length of them all, which a client's id must carry.
	maxRedirects = 2048
)

var errUnknownClient = fault{"invalid_client", "The client is not registered here, or its secret is wrong. Remove this server from the client and add it again."}

// client is what a program says of itself (RFC 7591).
type client struct {
	Name      string   `json:"client_name,omitempty"`
	Redirects []string `json:"redirect_uris"`
	Method    string   `json:"token_endpoint_auth_method"`
}

func (s *Server) register(r *http.Request) (any, error) {
	var c client
	if err := json.NewDecoder(r.Body).Decode(&c); err != nil {
		return nil, fault{"invalid_client_metadata", "The body must be a JSON object of client metadata, of at most 64 KiB."}
	}
	if c.Name, c.Method = wire.Shorten(c.Name, maxClientName), cmp.Or(c.Method, "client_secret_basic"); !slices.Contains(authMethods, c.Method) {
		return nil, fault{"invalid_client_metadata", "token_endpoint_auth_method must be one of: " + strings.Join(authMethods, ", ")}
	}
	if len(c.Redirects) == 0 || len(strings.Join(c.Redirects, " ")) > maxRedirects {
		return nil, fault{"invalid_redirect_uri", fmt.Sprintf("redirect_uris must have from 1 to %d bytes in all.", maxRedirects)}
	}
	for _, redirect := range c.Redirects {
		if _, err := parseRedirect(redirect); err != nil {
			return nil, err
		}
	}
	id := s.site.Seal("client", c)
	answer := map[string]any{
		"client_id": id, "client_name": c.Name, "redirect_uris": c.Redirects, "token_endpoint_auth_method": c.Method,
		"grant_types": grantTypes, "response_types": []string{"code"},
	}
	if c.Method != "none" {
		answer["client_secret"], answer["client_secret_expires_at"] = s.secretOf(id, s.site.Store().Keys), 0
	}
	return answer, nil
}

func (s *Server) secretOf(clientID string, keys *store.Keys) string {
	return keys.Digest(s.site.Binding("client secret " + clientID))
}

// clientKey stands for a client's id, which is long, in what is stored and sealed.
func clientKey(clientID string) string { return fmt.Sprintf("%.16x", sha256.Sum256([]byte(clientID))) }

func hasDocument(clientID string) bool { return strings.HasPrefix(clientID, "https://") }

// authenticate reads the form of a request to the token or revocation endpoint, and returns its client's key.
func (s *Server) authenticate(r *http.Request) (string, error) {
	if err := r.ParseForm(); err != nil || repeats(r.PostForm) {
		return "", fault{"invalid_request", "The body must be a form of at most 64 KiB that has each parameter once."}
	}
	id, secret, basic := r.BasicAuth()
	if id, _ = url.QueryUnescape(id); !basic {
		id, secret = r.PostForm.Get("client_id"), r.PostForm.Get("client_secret")
	}
	c := client{Method: "none"}
	if !hasDocument(id) && !s.site.Open("client", id, &c) || c.Method != "none" && !slices.ContainsFunc(s.site.Store().Keys.All(), func(keys *store.Keys) bool {
		return subtle.ConstantTimeCompare([]byte(secret), []byte(s.secretOf(id, keys))) == 1
	}) {
		return "", errUnknownClient
	}
	return clientKey(id), nil
}

// repeats reports a parameter that is there twice. Only resource may be (RFC 8707).
func repeats(parameters url.Values) bool {
	for name, values := range parameters {
		if len(values) > 1 && name != "resource" {
			return true
		}
	}
	return false
}

// describe returns a client by its registration or its metadata document.
func (s *Server) describe(ctx context.Context, id string) (c client, err error) {
	if !hasDocument(id) {
		if !s.site.Open("client", id, &c) {
			return c, errUnknownClient
		}
		return c, nil
	}
	address, err := url.Parse(id)
	if err != nil || len(id) > maxRedirect || address.User != nil || strings.Contains(id, "#") || len(address.Path) < 2 || strings.Contains(address.Path+"/", "/../") {
		return c, fault{"invalid_client", "A client id that is a URL needs a path, and may have no user name or fragment."}
	}
	if err := s.lookups.Admit(ctx); err != nil {
		return c, err
	}
	var document struct {
		client
		ID      string   `json:"client_id"`
		Methods []string `json:"token_endpoint_auth_methods_supported"`
	}
	answer, err := s.documents.Fetch(ctx, id)
	// One answer for every failure, so that it tells nothing of our network.
	if err != nil || answer.Status != http.StatusOK || json.Unmarshal(answer.Body, &document) != nil || document.ID != id {
		s.logger.Warn("a client's metadata document is unusable", zap.String("client_id", id), zap.Int("status", answer.Status), zap.Error(err))
		return c, fault{"invalid_client", "The client's metadata document cannot be fetched, or is about another client."}
	}
	if cmp.Or(document.Method, "none") != "none" && !slices.Contains(document.Methods, "none") {
		return c, fault{"invalid_client", "A client with a metadata document must support the token_endpoint_auth_method none."}
	}
	return document.client, nil
}

// browserSchemes would have the browser run or show the address, where any other opens an app.
var browserSchemes = []string{"", "http", "javascript", "vbscript", "data", "blob", "file", "filesystem", "about", "view-source", "ftp", "ws", "wss"}

func parseRedirect(redirect string) (*url.URL, error) {
	parsed, err := url.Parse(redirect)
	if err != nil || len(redirect) > maxRedirect || parsed.User != nil ||
		strings.ContainsFunc(redirect, func(r rune) bool { return r <= ' ' || r > '~' || r == '#' || r == '\\' }) ||
		slices.Contains(browserSchemes, parsed.Scheme) && !onLoopback(parsed) || parsed.Scheme == "https" && parsed.Host == "" {
		return nil, fault{"invalid_redirect_uri", "A redirect must use https, http on loopback, or an app's own scheme, in at most 512 ASCII characters with no fragment."}
	}
	return parsed, nil
}

func onLoopback(address *url.URL) bool {
	return address.Scheme == "http" && auth.IsLoopbackHost(address.Host)
}

// redirectFor returns the address if the client has registered it. On loopback any port will do (RFC 8252, section 7.3).
func (c client) redirectFor(asked string) (*url.URL, error) {
	if asked == "" && len(c.Redirects) == 1 {
		asked = c.Redirects[0]
	}
	address, err := parseRedirect(asked)
	if err == nil && slices.ContainsFunc(c.Redirects, func(registered string) bool {
		other, err := parseRedirect(registered)
		return registered == asked || err == nil && onLoopback(other) && onLoopback(address) &&
			other.Hostname() == address.Hostname() && other.RequestURI() == address.RequestURI()
	}) {
		return address, nil
	}
	return nil, fault{"invalid_request", "The redirect_uri is not one that the client has registered."}
}
