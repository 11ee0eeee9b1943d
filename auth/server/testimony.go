package server

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"net/url"
	"slices"

	"github.com/coreos/go-oidc/v3/oidc"
	"golang.org/x/oauth2"

	"github.com/caddymcpgateway/caddy-mcp-gateway/auth"
	"github.com/caddymcpgateway/caddy-mcp-gateway/internal/provider"
	"github.com/caddymcpgateway/caddy-mcp-gateway/internal/secrets"
)

// testimony is what the provider has said of a user, and the token with which to ask again, if it gave one.
type testimony struct {
	IDToken      provider.Claims `json:"id_token"`
	UserInfo     provider.Claims `json:"userinfo,omitempty"`
	RefreshToken string          `json:"refresh_token,omitempty"`
	// Access is for backends with the credentials upstream.
	Access auth.Token `json:"access,omitzero"`
}

// claims prefers the userinfo, which is never the older.
func (t testimony) claims() provider.Claims {
	merged := maps.Clone(t.IDToken)
	if address := t.UserInfo.Texts("email"); address != nil && !slices.Equal(address, merged.Texts("email")) {
		delete(merged, "email_verified") // That was about another address.
	}
	maps.Copy(merged, t.UserInfo)
	merged["iss"] = t.IDToken["iss"]
	return merged
}

const errEnded = ending("the provider no longer stands behind it")

// redeem takes the query with which the browser came back.
func (u *Upstream) redeem(ctx context.Context, query url.Values, verifier string) (t testimony, err error) {
	known, err := u.discover(ctx)
	if err == nil {
		err = provider.CheckAnswer(query, u.Issuer, known.NamesIssuer)
	}
	if err != nil {
		return t, err
	}
	token, err := known.config.Exchange(oidc.ClientContext(ctx, provider.Client), query.Get("code"), oauth2.VerifierOption(verifier))
	if err != nil {
		return t, u.failure(err, query.Get("code"))
	}
	if t, err = u.hear(ctx, known, t, token); err == nil && t.IDToken["nonce"] != query.Get("state") {
		err = errors.New("the ID token belongs to another login")
	}
	return t, err
}

// renew asks the provider whether a login still stands. Even with an error, the result has the refresh token to keep.
func (u *Upstream) renew(ctx context.Context, t testimony) (testimony, error) {
	known, err := u.discover(ctx)
	if err != nil {
		return t, err
	}
	token, err := known.config.TokenSource(oidc.ClientContext(ctx, provider.Client), &oauth2.Token{RefreshToken: t.RefreshToken}).Token()
	if refused, ok := errors.AsType[*oauth2.RetrieveError](err); ok && provider.EndsGrant(refused.ErrorCode) {
		return t, errEnded
	} else if err != nil {
		return t, u.failure(err, t.RefreshToken)
	}
	return u.hear(ctx, known, t, token)
}

// failure masks what was sent, since the provider may quote it.
func (u *Upstream) failure(err error, sent string) error {
	return fmt.Errorf("the token endpoint of %s failed (are client_id and client_secret right?): %s", u.Issuer, secrets.NewMasker([]string{sent, u.secret}).Mask(err.Error()))
}

// hear brings a testimony up to date with the provider's tokens. A refresh need not bring an ID token.
func (u *Upstream) hear(ctx context.Context, known *discovered, t testimony, token *oauth2.Token) (testimony, error) {
	t.RefreshToken = token.RefreshToken
	heard := testimony{IDToken: t.IDToken, RefreshToken: t.RefreshToken, Access: provider.AccessToken(token)}
	if idToken, _ := token.Extra("id_token").(string); idToken != "" || t.IDToken == nil {
		verified, err := u.provider.Verify(ctx, idToken, []string{u.id})
		if err != nil {
			return t, fmt.Errorf("the ID token: %w", err)
		}
		if heard.IDToken = verified.Claims; t.IDToken != nil && t.IDToken["sub"] != verified.Subject {
			return t, errEnded
		}
	}
	if known.UserInfoURL == "" || u.UserInfo != nil && !*u.UserInfo {
		return heard, nil
	}
	// Many providers leave groups out of the ID token. Going on without them would let a member of a denied group in.
	answer, err := provider.Get(ctx, known.UserInfoURL, http.Header{"Authorization": {"Bearer " + token.AccessToken}})
	if err != nil || answer.Status != http.StatusOK || json.Unmarshal(answer.Body, &heard.UserInfo) != nil || heard.UserInfo["sub"] != heard.IDToken["sub"] {
		return t, errors.Join(fmt.Errorf("the userinfo endpoint did not describe the user (HTTP %d); if it never does, set userinfo off", answer.Status), err)
	}
	return heard, nil
}
