package inbound

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"

	"github.com/caddyserver/caddy/v2"
	"github.com/caddyserver/caddy/v2/caddyconfig/caddyfile"

	"github.com/caddymcpgateway/caddy-mcp-gateway/auth"
	"github.com/caddymcpgateway/caddy-mcp-gateway/internal/bearer"
	"github.com/caddymcpgateway/caddy-mcp-gateway/internal/provider"
	"github.com/caddymcpgateway/caddy-mcp-gateway/internal/secrets"
	"github.com/caddymcpgateway/caddy-mcp-gateway/internal/syntax"
)

func init() { caddy.RegisterModule(OIDC{}) }

// OIDC admits the holders of JWT access tokens from an OpenID provider.
type OIDC struct {
	// The provider's issuer, exactly as its tokens spell it.
	Issuer string `json:"issuer"`

	// A token must be made out to one of these. Mandatory.
	Audience []string `json:"audience"`

	// A token must have all of these scopes.
	Scopes []string `json:"scopes,omitempty"`

	// Where the provider's keys are. Default: where its discovery document says.
	JWKSURL string `json:"jwks_url,omitempty"`

	// The claim that rules see as the caller's name. Default: sub.
	NameClaim string `json:"name_claim,omitempty"`

	// The claim that lists the caller's groups. Default: groups.
	GroupsClaim string `json:"groups_claim,omitempty"`

	tokens   *bearer.Source
	provider *provider.OpenID
}

// CaddyModule returns the Caddy module information.
func (OIDC) CaddyModule() caddy.ModuleInfo {
	return caddy.ModuleInfo{ID: "mcp_gateway.auth.oidc", New: func() caddy.Module { return new(OIDC) }}
}

// Provision dials nothing, so that a provider which is down does not stop Caddy.
func (o *OIDC) Provision(ctx caddy.Context) error {
	o.provider, o.tokens = provider.OpenIDAt(o.Issuer, o.JWKSURL), bearer.NewSource(ctx.Logger(), "", o.verifyToken)
	return o.check()
}

func (o *OIDC) check() error {
	if len(o.Audience) == 0 || slices.Contains(o.Audience, "") {
		return errors.New("no audience; add audience <what the provider calls this gateway>, or any token for any service would get in")
	}
	for _, scope := range o.Scopes {
		if err := auth.CheckScope(scope); err != nil {
			return err
		}
	}
	if o.JWKSURL != "" {
		if _, err := provider.ParseURL(o.JWKSURL); err != nil {
			return fmt.Errorf("jwks_url: %w", err)
		}
	}
	return cmp.Or(checkAudience(strings.Join(o.Audience, " ")), provider.CheckIssuer(o.Issuer))
}

func checkAudience(audience string) error {
	if secrets.HasPlaceholder(audience) {
		return errors.New("audience takes no placeholder; it is no secret, so write it out or use {$NAME}")
	}
	return nil
}

// Login implements [auth.OAuthSource].
func (o *OIDC) Login() (issuer string, scopes []string) { return o.Issuer, o.Scopes }

// Identify implements [auth.Source].
func (o *OIDC) Identify(r *http.Request) (*auth.Caller, error) { return o.tokens.Identify(r) }

func (o *OIDC) verifyToken(ctx context.Context, token string) (*auth.Caller, error) {
	verified, err := o.provider.Verify(ctx, token, o.Audience)
	if errors.Is(err, provider.ErrForeign) {
		return nil, bearer.ErrUnknown
	}
	if fault, ok := errors.AsType[provider.TokenError](err); ok {
		return nil, bearer.Invalid("%v", fault)
	}
	if err != nil {
		return nil, err
	}
	claims := verified.Claims
	if !isAccessToken(verified.Type, claims) {
		return nil, bearer.Invalid("the token is not an access token")
	}
	if claims["cnf"] != nil {
		return nil, bearer.Invalid("the token is bound to a key, and this gateway takes only bearer tokens")
	}
	granted := strings.Fields(strings.Join(slices.Concat(claims.Texts("scope"), claims.Texts("scp")), " "))
	for _, scope := range o.Scopes {
		if !slices.Contains(granted, scope) {
			return nil, &auth.Refusal{Status: http.StatusForbidden, Grounds: auth.OwnCredential, Lacking: o.Scopes, Message: "the token lacks the scope " + scope}
		}
	}
	caller, err := claims.Caller("oidc", o.NameClaim, o.GroupsClaim)
	if err != nil {
		return nil, bearer.Unwelcome("%v", err)
	}
	caller.Recheck, caller.Presented = verified.Expiry, token
	return caller, nil
}

// isAccessToken tells them from a provider's other tokens. Not all providers type them as RFC 9068 says.
func isAccessToken(headerType string, claims provider.Claims) bool {
	switch strings.TrimPrefix(strings.ToLower(headerType), "application/") {
	case "at+jwt":
		return true
	case "", "jwt":
	default:
		return false
	}
	// Cognito and Keycloak say it in a claim.
	if use := slices.Concat(claims.Texts("token_use"), claims.Texts("typ")); len(use) > 0 {
		return use[0] == "access" || strings.EqualFold(use[0], "Bearer")
	}
	return !slices.ContainsFunc([]string{"nonce", "at_hash", "c_hash", "events"}, func(claim string) bool { return claims[claim] != nil })
}

// UnmarshalCaddyfile reads:
//
//	auth oidc <issuer> {
//		audience <audiences...>
//		scopes <scopes...>
//		jwks_url <url>
//		name_claim <claim>
//		groups_claim <claim>
//	}
func (o *OIDC) UnmarshalCaddyfile(d *caddyfile.Dispenser) error {
	err := syntax.Options{
		"audience":     syntax.List("<audiences...>", &o.Audience, nil),
		"scopes":       syntax.List("<scopes...>", &o.Scopes, auth.CheckScope),
		"jwks_url":     syntax.Text("<url>", &o.JWKSURL),
		"name_claim":   syntax.Text("<claim>", &o.NameClaim),
		"groups_claim": syntax.Text("<claim>", &o.GroupsClaim),
	}.Line(d, syntax.Text("<issuer>", &o.Issuer))
	return syntax.Then(d, err, o.check)
}

var (
	_ caddy.Provisioner     = (*OIDC)(nil)
	_ caddyfile.Unmarshaler = (*OIDC)(nil)
	_ auth.OAuthSource      = (*OIDC)(nil)
)
