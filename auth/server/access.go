package server

import (
	"context"
	"crypto/ed25519"
	"crypto/rand"
	"net/http"
	"strconv"
	"time"

	"github.com/go-jose/go-jose/v4"
	"github.com/go-jose/go-jose/v4/jwt"

	"github.com/caddymcpgateway/caddy-mcp-gateway/auth"
	"github.com/caddymcpgateway/caddy-mcp-gateway/internal/bearer"
)

// accessClaims is the payload of an access token (RFC 9068). What is known of the user stays with the login.
type accessClaims struct {
	jwt.Claims
	Client string `json:"client_id"`
	Login  string `json:"sid"`
}

// signingKeys returns today's key and yesterday's, and those of retired secrets. They derive from the secret, so they rotate with nothing to store.
func (s *Server) signingKeys() (keys []jose.JSONWebKey) {
	today := time.Now().Unix() / int64(day.Seconds())
	for _, secret := range s.site.Store().Keys.All() {
		for _, number := range []int64{today, today - 1} {
			purpose := s.site.Binding("access tokens " + strconv.FormatInt(number, 10))
			key := ed25519.NewKeyFromSeed(secret.Derive(string(purpose)))
			keys = append(keys, jose.JSONWebKey{Key: key, KeyID: secret.Digest(purpose)[:16], Algorithm: string(jose.EdDSA), Use: "sig"})
		}
	}
	return keys
}

func (s *Server) keySet() (set jose.JSONWebKeySet) {
	for _, key := range s.signingKeys() {
		set.Keys = append(set.Keys, key.Public())
	}
	return set
}

func (s *Server) publicKeys(*http.Request) (any, error) { return s.keySet(), nil }

func (s *Server) signAccessToken(t ticket, l *login, lifetime time.Duration) (string, error) {
	signer, err := jose.NewSigner(jose.SigningKey{Algorithm: jose.EdDSA, Key: s.signingKeys()[0]}, new(jose.SignerOptions).WithType("at+jwt"))
	if err != nil {
		return "", err
	}
	now := time.Now()
	return jwt.Signed(signer).Claims(accessClaims{Client: l.Client, Login: t.Login, Claims: jwt.Claims{
		Issuer: s.issuer, Subject: t.User, Audience: jwt.Audience{s.site.PublicURL}, ID: rand.Text(),
		IssuedAt: jwt.NewNumericDate(now), Expiry: jwt.NewNumericDate(now.Add(lifetime)),
	}}).Serialize()
}

// readAccessToken checks only the signature. The keys sign nothing else, and for no other audience.
func (s *Server) readAccessToken(token string) (t ticket, expiry time.Time, err error) {
	var claims accessClaims
	parsed, err := jwt.ParseSigned(token, []jose.SignatureAlgorithm{jose.EdDSA})
	if err != nil || parsed.Claims(s.keySet(), &claims) != nil {
		return t, expiry, bearer.ErrUnknown
	}
	return ticket{User: claims.Subject, Login: claims.Login}, claims.Expiry.Time(), nil
}

func (s *Server) verifyAccessToken(ctx context.Context, token string) (*auth.Caller, error) {
	t, expiry, err := s.readAccessToken(token)
	if err != nil {
		return nil, err
	}
	if !time.Now().Before(expiry) {
		return nil, bearer.Invalid("the token has expired")
	}
	l, err := s.loginOf(ctx, t)
	if err != nil {
		return nil, err
	}
	if l == nil {
		return nil, bearer.Invalid("the token's login has ended")
	}
	caller, err := s.admit(l)
	if err != nil {
		return nil, bearer.Unwelcome("%v", err)
	}
	caller.Recheck, caller.Presented, caller.Upstream = expiry, token, s.upstreamOf(t, l.Access)
	return caller, nil
}
