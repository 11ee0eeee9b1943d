package outbound

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strings"

	"github.com/modelcontextprotocol/go-sdk/oauthex"
	"go.uber.org/zap"

	"github.com/caddymcpgateway/caddy-mcp-gateway/auth"
	"github.com/caddymcpgateway/caddy-mcp-gateway/internal/provider"
	"github.com/caddymcpgateway/caddy-mcp-gateway/store"
	"github.com/caddymcpgateway/caddy-mcp-gateway/wire"
)

// issuers has the server that each configured client was first used at.
var issuers = store.Collection{Name: "issuers"}

// authority is an authorization server's metadata (RFC 8414), and what to ask it for.
type authority struct {
	Issuer           string   `json:"issuer"`
	AuthorizationURL string   `json:"authorization_endpoint,omitempty"`
	TokenURL         string   `json:"token_endpoint"`
	RegistrationURL  string   `json:"registration_endpoint,omitempty"`
	AuthMethods      []string `json:"token_endpoint_auth_methods_supported,omitempty"`
	ChallengeMethods []string `json:"code_challenge_methods_supported,omitempty"`
	Scopes           []string `json:"scopes_supported,omitempty"`
	TakesDocuments   bool     `json:"client_id_metadata_document_supported,omitempty"`
	NamesIssuer      bool     `json:"authorization_response_iss_parameter_supported,omitempty"`

	// Resource and ResourceScopes are ours to set, whatever the metadata has under their names.
	Resource       string   `json:"resource,omitempty"`
	ResourceScopes []string `json:"-"`
}

// discover finds the server. named is the address of the backend's metadata, if a challenge had one.
func (c *Client) discover(ctx context.Context, named string) (*authority, error) {
	server, resource := &authority{Issuer: c.Issuer, TokenURL: c.TokenURL}, new(oauthex.ProtectedResourceMetadata)
	if c.TokenURL == "" {
		if err := c.describeResource(ctx, named, resource); err != nil && c.Issuer == "" {
			return nil, err
		}
		// Before the metadata of resources, a backend was its own authorization server.
		var err error
		if server, err = c.describeServer(ctx, cmp.Or(slices.Concat([]string{c.Issuer}, resource.AuthorizationServers, []string{originOf(c.binding.URL)})...)); err != nil {
			return nil, err
		}
	}
	if server.Resource, server.ResourceScopes = cmp.Or(c.Resource, resource.Resource, c.binding.URL), resource.ScopesSupported; c.Resource == resourceOff {
		server.Resource = ""
	}
	return server, c.checkIssuer(ctx, server.Issuer)
}

func originOf(address string) string {
	parsed, err := url.Parse(strings.ToLower(address))
	if err != nil || parsed.Host == "" {
		return ""
	}
	return parsed.Scheme + "://" + strings.TrimSuffix(parsed.Host, map[string]string{"http": ":80", "https": ":443"}[parsed.Scheme])
}

func pathOf(address string) string {
	parsed, err := url.Parse(address)
	if err != nil {
		return ""
	}
	return strings.TrimSuffix(parsed.EscapedPath(), "/")
}

// describeResource leaves into as it is if the backend has no metadata (RFC 9728).
func (c *Client) describeResource(ctx context.Context, named string, into *oauthex.ProtectedResourceMetadata) error {
	if c.binding.URL == "" {
		return nil
	}
	root := originOf(c.binding.URL) + "/.well-known/oauth-protected-resource"
	found, err := firstDocument(ctx, c.http, func(d *oauthex.ProtectedResourceMetadata) bool { return d.Resource != "" }, named, root+pathOf(c.binding.URL), root)
	if found == nil {
		return err
	}
	// Otherwise a backend could have a token that is meant for another server sent to itself.
	if within := originOf(found.Resource) == originOf(c.binding.URL) && strings.HasPrefix(pathOf(c.binding.URL)+"/", pathOf(found.Resource)+"/"); !within && found.Resource != c.Resource {
		return fmt.Errorf("the backend's metadata is about another resource, %s; if that is the same server, set resource to it", wire.Excerpt(found.Resource))
	}
	*into = *found
	return nil
}

func (c *Client) describeServer(ctx context.Context, issuer string) (*authority, error) {
	const oauth, openID = "/.well-known/oauth-authorization-server", "/.well-known/openid-configuration"
	origin, path := originOf(issuer), pathOf(issuer)
	server, err := firstDocument(ctx, c.http, func(d *authority) bool { return d.Issuer != "" }, origin+oauth+path, origin+openID+path, origin+path+openID)
	switch {
	case err != nil:
		return nil, err
	case server == nil:
		return nil, fmt.Errorf("the authorization server %s publishes no metadata; check issuer, or set the endpoints, in the backend's credentials", wire.Excerpt(issuer))
	case strings.TrimSuffix(server.Issuer, "/") != strings.TrimSuffix(issuer, "/"): // With or without the slash, it is the same document.
		return nil, fmt.Errorf("the metadata of the authorization server %s names another issuer, %s", wire.Excerpt(issuer), wire.Excerpt(server.Issuer))
	}
	for _, endpoint := range []string{server.TokenURL, cmp.Or(server.AuthorizationURL, issuer), cmp.Or(server.RegistrationURL, issuer)} {
		if _, err := provider.ParseURL(endpoint); err != nil {
			return nil, fmt.Errorf("an endpoint of the authorization server %s: %w", wire.Excerpt(issuer), err)
		}
	}
	return server, nil
}

// firstDocument returns nil if none of the addresses has one. Many servers answer any path with a page, so each is put to a test.
func firstDocument[D any](ctx context.Context, client provider.Guarded, genuine func(*D) bool, addresses ...string) (*D, error) {
	for _, address := range slices.Compact(slices.DeleteFunc(addresses, func(address string) bool { return address == "" })) {
		answer, err := client.Follow(ctx, address)
		if err == nil && answer.Status >= http.StatusTooManyRequests {
			err = fmt.Errorf("HTTP %d", answer.Status)
		}
		if err != nil {
			return nil, fmt.Errorf("fetching %s: %w", wire.Excerpt(address), withHint(err))
		}
		if document := new(D); answer.Status == http.StatusOK && json.Unmarshal(answer.Body, document) == nil && genuine(document) {
			return document, nil
		}
	}
	return nil, nil //nolint:nilnil // Some backends have no metadata.
}

// checkIssuer keeps a backend from having the client's secret sent to a server of its choice later on.
func (c *Client) checkIssuer(ctx context.Context, issuer string) error {
	if c.configured.ID == "" || c.Issuer != "" || c.TokenURL != "" {
		return nil
	}
	var first string
	name := fmt.Sprintf("%q %q", c.binding.URL, c.configured.ID)
	switch known, err := c.binding.Store().LoadJSON(ctx, issuers, name, &first); {
	case err != nil:
		return c.storageFailure(err)
	case !known:
		return c.storageFailure(c.binding.Store().SaveJSON(ctx, issuers, name, issuer))
	case first != issuer:
		return auth.Denial(fmt.Sprintf("the backend now names the authorization server %s, but its client_id was used at %s; set issuer to the right one",
			wire.Excerpt(issuer), wire.Excerpt(first)))
	}
	return nil
}

var errStorage = errors.New("the gateway's storage has failed; Caddy's log has the cause")

// storageFailure keeps the cause, which names files, for the log.
func (c *Client) storageFailure(cause error) error {
	if cause == nil {
		return nil
	}
	c.logger.Error("using stored credentials", zap.String("backend", c.binding.Backend), zap.Error(cause))
	return errStorage
}
