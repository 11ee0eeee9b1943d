package server

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync/atomic"
	"time"

	"github.com/caddyserver/caddy/v2/caddyconfig/caddyfile"
	"github.com/coreos/go-oidc/v3/oidc"
	"golang.org/x/oauth2"

	"github.com/caddymcpgateway/caddy-mcp-gateway/auth"
	"github.com/caddymcpgateway/caddy-mcp-gateway/internal/provider"
	"github.com/caddymcpgateway/caddy-mcp-gateway/internal/secrets"
	"github.com/caddymcpgateway/caddy-mcp-gateway/internal/syntax"
)

// Upstream is the OpenID provider at which users log in, and the gateway's registration there.
type Upstream struct {
	// The provider's issuer, exactly as its tokens spell it.
	Issuer string `json:"issuer"`

	ClientID string `json:"client_id"`

	// Best given as {env.NAME} or {file./path}. A public client has none.
	ClientSecret string `json:"client_secret,omitempty"`

	// What to ask for besides openid. Default: those of profile, email, groups and offline_access that the provider lists.
	Scopes []string `json:"scopes,omitempty"`

	// The claim that rules see as the caller's name. Default: sub.
	NameClaim string `json:"name_claim,omitempty"`

	// The claim that lists the caller's groups. Default: groups.
	GroupsClaim string `json:"groups_claim,omitempty"`

	// Whether claims also come from the provider's userinfo endpoint. Default: true.
	UserInfo *bool `json:"userinfo,omitempty"`

	// Further parameters of the authorization request, such as access_type.
	Parameters map[string]string `json:"parameters,omitempty"`

	id, secret, callback string
	provider             *provider.OpenID
	discovered           atomic.Pointer[discovered]
}

type discovered struct {
	*provider.Discovery
	config *oauth2.Config
	stale  time.Time
}

func (u *Upstream) unmarshal(d *caddyfile.Dispenser) error {
	err := syntax.Options{
		"client_id":     syntax.Text("<id>", &u.ClientID),
		"client_secret": syntax.Text("<secret>", &u.ClientSecret).Checked(func() error { return secrets.Check(u.ClientSecret) }),
		"scopes":        syntax.List("<scopes...>", &u.Scopes, auth.CheckScope),
		"userinfo":      syntax.Switch(&u.UserInfo),
		"parameter":     syntax.Pair("<key> <value>", &u.Parameters, provider.CheckParameter),
		"name_claim":    syntax.Text("<claim>", &u.NameClaim),
		"groups_claim":  syntax.Text("<claim>", &u.GroupsClaim),
	}.Line(d, syntax.Text("<issuer>", &u.Issuer))
	return syntax.Then(d, err, u.check)
}

func (u *Upstream) check() error {
	err := provider.CheckIssuer(u.Issuer)
	for name, value := range u.Parameters {
		err = cmp.Or(err, provider.CheckParameter(name, value))
	}
	if err != nil {
		return fmt.Errorf("upstream: %w", err)
	}
	if u.ClientID == "" {
		return errors.New("upstream has no client_id; register the gateway at the provider, with the redirect <public_url>/oauth/callback")
	}
	return nil
}

func (u *Upstream) provision() error {
	var badID, badSecret error
	u.id, badID = new(secrets.Expander).Expand(u.ClientID)
	u.secret, badSecret = new(secrets.Expander).Expand(u.ClientSecret)
	u.provider = provider.OpenIDAt(u.Issuer, "")
	return errors.Join(badID, badSecret)
}

func (u *Upstream) discover(ctx context.Context) (*discovered, error) {
	if known := u.discovered.Load(); known != nil && time.Now().Before(known.stale) {
		return known, nil
	}
	document, err := u.provider.Discover(ctx)
	if err != nil {
		return nil, err
	}
	for _, address := range []string{document.AuthorizationURL, document.TokenURL, cmp.Or(document.UserInfoURL, u.Issuer)} {
		if _, err := provider.ParseURL(address); err != nil {
			return nil, fmt.Errorf("an endpoint of %s: %w", u.Issuer, err)
		}
	}
	scopes := u.Scopes
	if scopes == nil {
		scopes = slices.DeleteFunc([]string{"profile", "email", "groups", oidc.ScopeOfflineAccess}, func(scope string) bool { return !slices.Contains(document.Scopes, scope) })
	}
	known := &discovered{Discovery: document, stale: time.Now().Add(time.Hour), config: &oauth2.Config{
		ClientID: u.id, ClientSecret: u.secret, RedirectURL: u.callback,
		Scopes:   slices.Compact(slices.Sorted(slices.Values(append([]string{oidc.ScopeOpenID}, scopes...)))),
		Endpoint: oauth2.Endpoint{AuthURL: document.AuthorizationURL, TokenURL: document.TokenURL, AuthStyle: provider.AuthStyle(u.secret, document.AuthMethods)},
	}}
	u.discovered.Store(known)
	return known, nil
}

// loginURL returns where to send the browser. The state is also the nonce.
func (u *Upstream) loginURL(ctx context.Context, state, verifier string) (string, error) {
	known, err := u.discover(ctx)
	if err != nil {
		return "", err
	}
	options := []oauth2.AuthCodeOption{oauth2.S256ChallengeOption(verifier), oidc.Nonce(state)}
	for name, value := range u.Parameters {
		options = append(options, oauth2.SetAuthURLParam(name, value))
	}
	return known.config.AuthCodeURL(state, options...), nil
}
