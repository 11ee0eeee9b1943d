package server

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"

	"go.uber.org/zap"

	"github.com/caddymcpgateway/caddy-mcp-gateway/auth"
	"github.com/caddymcpgateway/caddy-mcp-gateway/internal/provider"
)

// renew asks the provider about a login again, if that is due. The provider's refresh token may work only once,
// so one renewal runs at a time. It does not have the user's turn meanwhile, so a slow provider holds up nothing else.
func (s *Server) renew(ctx context.Context, t ticket, due func(*login) bool) error {
	return s.site.Store().Exclusively(ctx, logins, t.Login, func() error {
		before, err := s.loginOf(ctx, t)
		if before == nil || before.RefreshToken == "" || !due(before) {
			return err
		}
		renewed, err := s.Upstream.renew(ctx, before.testimony)
		return s.useLogin(context.WithoutCancel(ctx), t, before.Client, func(l *login) error {
			l.testimony = renewed
			return err
		})
	})
}

const errNoUpstreamToken = auth.Denial("the identity provider has no valid token for the user's login; they must log in to the gateway again")

// upstreamOf returns [auth.Caller.Upstream] for a login.
func (s *Server) upstreamOf(t ticket, known auth.Token) func(context.Context, *auth.Rebuff) (auth.Token, error) {
	var latest atomic.Pointer[auth.Token]
	latest.Store(&known)
	return func(ctx context.Context, rebuff *auth.Rebuff) (auth.Token, error) {
		held := *latest.Load()
		if held.Usable(rebuff) || rebuff != nil && rebuff.Final {
			return held, nil
		}
		renewed, err, _ := refreshes.Do(fmt.Sprint(t, held.Value), func() (any, error) {
			ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), 2*provider.Timeout)
			defer cancel()
			if err := s.renew(ctx, t, func(l *login) bool { return !l.Access.Usable(rebuff) }); err != nil {
				return nil, err
			}
			l, err := s.loginOf(ctx, t)
			if l != nil && !l.Access.Usable(nil) { // Only a 401 makes a client log in again.
				return nil, s.useLogin(ctx, t, l.Client, func(*login) error { return ending("the provider's token has expired, and cannot be renewed") })
			}
			return l, err
		})
		if err != nil && !errors.As(err, new(fault)) {
			s.logger.Error("renewing a provider's token", zap.String("caller", t.User), zap.Error(err))
			return auth.Token{}, errors.New("the identity provider has failed to renew the user's token")
		}
		l, _ := renewed.(*login)
		if l == nil {
			return auth.Token{}, errNoUpstreamToken
		}
		latest.Store(&l.Access)
		return l.Access, nil
	}
}
