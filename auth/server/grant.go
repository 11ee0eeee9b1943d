package server

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"time"

	"golang.org/x/oauth2"
	"golang.org/x/sync/singleflight"
)

// The grant types, which are also the purposes that their tickets are sealed for.
const (
	grantCode    = "authorization_code"
	grantRefresh = "refresh_token"
)

var ticketParameter = map[string]string{grantCode: "code", grantRefresh: "refresh_token"}

// refreshes gives one answer to the requests of a client whose calls all met the expiry together. That is no reuse.
var refreshes singleflight.Group

// grant is the token endpoint.
func (s *Server) grant(r *http.Request) (answer any, err error) {
	client, err := s.authenticate(r)
	if err != nil {
		return nil, err
	}
	var t ticket
	form := r.PostForm
	kind := form.Get("grant_type")
	switch {
	case ticketParameter[kind] == "":
		return nil, fault{"unsupported_grant_type", "The grant_type must be authorization_code or refresh_token."}
	case !s.site.Open(kind, form.Get(ticketParameter[kind]), &t):
		return nil, errNoLogin
	}
	if err := s.checkResource(form); err != nil {
		return nil, err
	}
	if kind == grantCode {
		return s.redeem(r.Context(), t, client, form)
	}
	answer, err, _ = refreshes.Do(fmt.Sprint(client, t), func() (any, error) { return s.refresh(r.Context(), t, client) })
	return answer, err
}

func (s *Server) redeem(ctx context.Context, t ticket, client string, form url.Values) (any, error) {
	return s.exchange(ctx, t, client, false, func(l *login) error {
		switch {
		case oauth2.S256ChallengeFromVerifier(form.Get("code_verifier")) != l.Challenge:
			return fault{"invalid_grant", "The code_verifier is not that of the code."}
		case form.Has("redirect_uri") && form.Get("redirect_uri") != l.Redirect:
			return fault{"invalid_grant", "The redirect_uri is not that of the code."}
		}
		return nil
	})
}

func (s *Server) refresh(ctx context.Context, t ticket, client string) (any, error) {
	// A request at another node may get ahead of this one from here on, and that is no reuse either.
	arrived, err := s.loginOf(ctx, t)
	if err != nil {
		return nil, err
	}
	if err := s.renew(ctx, t, func(l *login) bool { return l.Client == client && l.Serial == t.Serial }); err != nil {
		return nil, err
	}
	return s.exchange(context.WithoutCancel(ctx), t, client, arrived != nil && arrived.Serial == t.Serial, func(*login) error { return nil })
}

// exchange spends a ticket on new tokens, or shares those of the request that has overtaken it, if it was good on arrival.
// prepare comes first, so that whoever has only seen a code cannot end the login with it.
func (s *Server) exchange(ctx context.Context, t ticket, client string, wasGood bool, prepare func(*login) error) (answer any, err error) {
	err = s.useLogin(ctx, t, client, func(l *login) error {
		if err := prepare(l); err != nil {
			return err
		}
		if t.Serial != l.Serial && (!wasGood || t.Serial+1 != l.Serial) {
			return ending("a code or refresh token was used twice, and may have been stolen")
		}
		if _, err := s.admit(l); err != nil {
			return ending(err.Error())
		}
		t.Serial++
		l.Serial = t.Serial
		lifetime := min(s.tokenLifetime(), time.Until(s.endOf(l)))
		token, err := s.signAccessToken(t, l, lifetime)
		answer = map[string]any{"access_token": token, "token_type": "Bearer", "expires_in": int(lifetime.Seconds()), "refresh_token": s.site.Seal(grantRefresh, t)}
		return err
	})
	return answer, err
}

// revoke ends the login that a token of either kind belongs to. One that is unknown is no error (RFC 7009).
func (s *Server) revoke(r *http.Request) (any, error) {
	client, err := s.authenticate(r)
	if err != nil {
		return nil, err
	}
	token := r.PostForm.Get("token")
	if token == "" {
		return nil, fault{"invalid_request", "The parameter token is missing."}
	}
	t, _, err := s.readAccessToken(token)
	if err != nil && !s.site.Open(grantRefresh, token, &t) {
		return struct{}{}, nil
	}
	err = s.useLogin(r.Context(), t, client, func(*login) error { return ending("its client has revoked it") })
	if _, gone := errors.AsType[fault](err); gone {
		err = nil
	}
	return struct{}{}, err
}
