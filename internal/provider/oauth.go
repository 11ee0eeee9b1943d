package provider

import (
	"errors"
	"fmt"
	"net/url"
	"slices"
	"time"

	"golang.org/x/oauth2"

	"github.com/caddymcpgateway/caddy-mcp-gateway/auth"
)

// ErrDeclined reports a login that was not allowed at the provider.
var ErrDeclined = errors.New("the user or the provider has declined the login")

// CheckAnswer takes the query with which a browser came back. The issuer comes first, since an error could be another's too (RFC 9207).
func CheckAnswer(query url.Values, issuer string, namesIssuer bool) error {
	switch {
	case (namesIssuer || query.Has("iss")) && query.Get("iss") != issuer:
		return errors.New("the answer does not name the provider as its issuer")
	case query.Get("error") == "access_denied":
		return fmt.Errorf("%w: %.300q", ErrDeclined, query.Get("error_description"))
	case query.Has("error"):
		return fmt.Errorf("the provider answered %.100q: %.300q", query.Get("error"), query.Get("error_description"))
	}
	return nil
}

// CheckParameter refuses an operator's parameter that would take the place of one that a login's safety rests on.
func CheckParameter(name, _ string) error {
	if slices.Contains([]string{
		"client_id", "client_secret", "redirect_uri", "response_type", "response_mode", "scope", "state", "nonce", "code_challenge", "code_challenge_method", "grant_type",
	}, name) {
		return fmt.Errorf("the gateway decides %s itself", name)
	}
	return nil
}

// AuthStyle picks among a server's methods. Left to guess, the library sends a refused request twice, and reports only the second answer.
func AuthStyle(secret string, methods []string) oauth2.AuthStyle {
	if secret != "" && (methods == nil || slices.Contains(methods, "client_secret_basic")) {
		return oauth2.AuthStyleInHeader
	}
	return oauth2.AuthStyleInParams
}

// EndsGrant reports whether an error code says that a refresh token will never work again.
func EndsGrant(code string) bool {
	return slices.Contains([]string{"invalid_grant", "access_denied", "interaction_required", "login_required", "consent_required", "bad_refresh_token"}, code)
}

// AccessToken returns one that expires a little early, so that it does not on its way.
func AccessToken(issued *oauth2.Token) auth.Token {
	token := auth.Token{Value: issued.AccessToken, Expiry: issued.Expiry}
	if !token.Expiry.IsZero() {
		token.Expiry = token.Expiry.Add(-min(time.Until(token.Expiry)/10, 30*time.Second))
	}
	return token
}
