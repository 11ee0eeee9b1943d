package outbound

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/url"
	"slices"
	"strings"
	"time"

	"github.com/modelcontextprotocol/go-sdk/oauthex"

	"github.com/caddymcpgateway/caddy-mcp-gateway/auth"
	"github.com/caddymcpgateway/caddy-mcp-gateway/store"
	"github.com/caddymcpgateway/caddy-mcp-gateway/wire"
)

// registrations has the latest dynamic one at each server. A grant keeps its own copy.
var registrations = store.Collection{Name: "registrations"}

type registered struct {
	registration
	// Scopes are all that some servers let the client ask for.
	Scopes []string  `json:"scopes,omitempty"`
	Expiry time.Time `json:"expiry,omitzero"`
}

func (o *OAuth) onLoopback() bool {
	public, err := url.Parse(o.binding.PublicURL)
	return err == nil && auth.IsLoopbackHost(public.Host)
}

func (o *OAuth) usesDocument(server *authority) bool {
	return server.TakesDocuments && *cmp.Or(o.ClientDocument, new(!o.onLoopback()))
}

// checkServer finds out, before anyone is sent there, whether a login can work.
func (o *OAuth) checkServer(server *authority) error {
	switch name := wire.Excerpt(server.Issuer); {
	case o.TokenURL != "":
		server.AuthorizationURL = o.AuthorizationURL
	case server.AuthorizationURL == "":
		return fmt.Errorf("the authorization server %s has no authorization endpoint", name)
	case !slices.Contains(server.ChallengeMethods, "S256"):
		return fmt.Errorf("the authorization server %s does not say that it supports PKCE; if it does, set authorization_url and token_url", name)
	case o.configured.ID == "" && !o.usesDocument(server) && server.RegistrationURL == "":
		return fmt.Errorf("the authorization server %s does not register clients by itself; register the gateway there with the redirect %s, "+
			"and set client_id in the backend's credentials", name, o.address("callback"))
	}
	return nil
}

func (o *OAuth) describe(method string) *oauthex.ClientRegistrationMetadata {
	metadata := &oauthex.ClientRegistrationMetadata{
		ClientName: "MCP gateway at " + originOf(o.binding.PublicURL), RedirectURIs: []string{o.address("callback")}, TokenEndpointAuthMethod: method,
		GrantTypes: []string{"authorization_code", "refresh_token"}, ResponseTypes: []string{"code"}, ApplicationType: "web",
	}
	if o.onLoopback() {
		metadata.ApplicationType = "native"
	}
	return metadata
}

// document is the gateway's client metadata document.
func (o *OAuth) document() any {
	return &oauthex.ClientRegistrationResponse{ClientID: o.address("client.json"), ClientRegistrationMetadata: *o.describe(methodNone)}
}

func (o *OAuth) registrationName(server *authority) string {
	return fmt.Sprintf("%q %q", server.Issuer, o.address("callback"))
}

// register sets the client of a grant that is about to be asked for.
func (o *OAuth) register(ctx context.Context, g *grant, anew bool) error {
	if o.configured.ID != "" {
		return nil
	}
	if o.usesDocument(g.Server) {
		g.Client = &registration{ID: o.address("client.json")}
		return nil
	}
	var latest registered
	known, err := o.binding.Store().LoadJSON(ctx, registrations, o.registrationName(g.Server), &latest)
	serves := known && !anew && covers(latest.Scopes, g.Scopes) && (latest.Expiry.IsZero() || time.Until(latest.Expiry) > time.Hour)
	if g.Client = &latest.registration; err != nil || serves {
		return o.storageFailure(err)
	}
	method := methodBasic
	for _, candidate := range []string{methodNone, methodPost, methodBasic} {
		if slices.Contains(g.Server.AuthMethods, candidate) {
			method = candidate
		}
	}
	metadata := o.describe(method)
	metadata.Scope = strings.Join(g.Scopes, " ")
	answer, err := oauthex.RegisterClient(ctx, g.Server.RegistrationURL, metadata, o.http.Client)
	if err != nil {
		// Its other errors can quote an answer, and with that a secret.
		if refused, ok := errors.AsType[*oauthex.ClientRegistrationError](err); ok {
			err = fmt.Errorf("it answered %.300q", refused.Error())
		} else if !errors.As(err, new(*url.Error)) {
			err = errors.New("it has not accepted the request")
		}
		return fmt.Errorf("the gateway could not register at the authorization server: %w; register it there with the redirect %s, and set client_id",
			withHint(err), o.address("callback"))
	}
	latest = registered{registration{answer.ClientID, answer.ClientSecret, cmp.Or(answer.TokenEndpointAuthMethod, method)}, g.Scopes, answer.ClientSecretExpiresAt}
	return o.storageFailure(o.binding.Store().SaveJSON(ctx, registrations, o.registrationName(g.Server), latest))
}

// dropRegistration has the next login register again, if the failure says that the server has forgotten the gateway.
func (o *OAuth) dropRegistration(ctx context.Context, g *grant, failure error) {
	if refused, _ := errors.AsType[refusal](failure); refused.code == invalidClient {
		_ = o.storageFailure(o.binding.Store().Delete(ctx, registrations, o.registrationName(g.Server))) // It is logged.
	}
}
