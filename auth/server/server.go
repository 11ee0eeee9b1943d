// Package server is an OAuth 2.1 authorization server for one gateway, whose users log in at an OpenID provider.
//
// Nothing is kept for anyone who has not logged in. A registration travels sealed in the
// client's id, and a login in progress in the browser, so strangers can fill no table.
package server

import (
	"cmp"
	"errors"
	"fmt"
	"net/http"
	"strings"
	"sync/atomic"
	"time"

	"github.com/caddyserver/caddy/v2"
	"github.com/caddyserver/caddy/v2/caddyconfig/caddyfile"
	"go.uber.org/zap"
	"golang.org/x/time/rate"

	"github.com/caddymcpgateway/caddy-mcp-gateway/auth"
	"github.com/caddymcpgateway/caddy-mcp-gateway/internal/bearer"
	"github.com/caddymcpgateway/caddy-mcp-gateway/internal/condition"
	"github.com/caddymcpgateway/caddy-mcp-gateway/internal/provider"
	"github.com/caddymcpgateway/caddy-mcp-gateway/internal/syntax"
	"github.com/caddymcpgateway/caddy-mcp-gateway/internal/web"
)

func init() { caddy.RegisterModule(new(Server)) }

const day = 24 * time.Hour

// Server issues the gateway's own tokens, and admits their holders.
type Server struct {
	// Where users log in.
	Upstream *Upstream `json:"upstream"`

	// An expression in CEL over the caller that says who may log in. Mandatory.
	Allow string `json:"allow"`

	// How long an access token lasts; at most a day. Default: 15m.
	TokenLifetime caddy.Duration `json:"token_lifetime,omitempty"`

	// How long until a user must log in again. Default: 30d, or 1d if the provider gives no refresh token.
	LoginLifetime caddy.Duration `json:"login_lifetime,omitempty"`

	// Hosts whose client metadata documents are fetched even from a private address.
	ClientHosts []string `json:"client_hosts,omitempty"`

	site   web.Sealer
	issuer string
	origin string
	allow  *condition.Condition
	logger *zap.Logger
	tokens *bearer.Source
	// documents fetches what clients say of themselves, as often as lookups lets it.
	documents        provider.Guarded
	lookups          *provider.Limiter
	pruning, warning rate.Sometimes
	// edition is that of the logins when the verdicts on tokens were last dropped.
	edition atomic.Int64
}

// CaddyModule returns the Caddy module information.
func (*Server) CaddyModule() caddy.ModuleInfo {
	return caddy.ModuleInfo{ID: "mcp_gateway.auth.server", New: func() caddy.Module { return new(Server) }}
}

// Provision dials nothing, so that a provider which is down does not stop Caddy.
func (s *Server) Provision(ctx caddy.Context) error {
	if err := s.check(); err != nil {
		return err
	}
	s.logger, s.pruning.Interval, s.warning.Interval = ctx.Logger(), day, day
	s.tokens, s.documents, s.lookups = bearer.NewSource(s.logger, "", s.verifyAccessToken), provider.NewGuarded(s.ClientHosts), provider.NewLimiter()
	return s.Upstream.provision()
}

func (s *Server) check() (err error) {
	switch {
	case s.Upstream == nil:
		return errors.New("no provider to log in at; add upstream <issuer> { client_id ...; client_secret ... }")
	case s.Allow == "":
		return errors.New("no rule says who may log in; add one, such as: allow `'staff' in caller.groups`")
	case s.TokenLifetime < 0 || s.LoginLifetime < 0 || time.Duration(s.TokenLifetime) > day:
		return errors.New("lifetimes must be positive, and token_lifetime at most 1d")
	}
	if s.allow, err = condition.CompileForCaller(s.Allow); err != nil {
		return fmt.Errorf("allow: %w", err)
	}
	return s.Upstream.check()
}

// Bind implements [auth.BoundSource].
func (s *Server) Bind(site auth.Site) error {
	public, err := provider.ParseURL(site.PublicURL)
	if err != nil {
		return fmt.Errorf("set public_url to where clients reach the endpoint: %w", err)
	}
	s.site, s.issuer, s.origin = web.Sealer{Site: site}, strings.TrimSuffix(site.PublicURL, "/"), public.Scheme+"://"+public.Host
	s.Upstream.callback = s.site.Address("callback")
	return nil
}

// Identify implements [auth.Source].
func (s *Server) Identify(r *http.Request) (*auth.Caller, error) {
	if edition := s.site.Store().Edition(logins); edition != s.edition.Load() {
		s.tokens.Forget()
		s.edition.Store(edition)
	}
	return s.tokens.Identify(r)
}

// Login implements [auth.OAuthSource].
func (s *Server) Login() (issuer string, scopes []string) { return s.issuer, nil }

// admit returns a login's user by the config as it is now, or why they may not come in. A rule that cannot be evaluated lets nobody.
func (s *Server) admit(l *login) (*auth.Caller, error) {
	caller, err := l.claims().Caller("server", s.Upstream.NameClaim, s.Upstream.GroupsClaim)
	if err != nil {
		return nil, err
	}
	if allowed, err := s.allow.HoldsFor(caller, nil); !allowed || err != nil {
		s.logger.Warn("the allow rule refused a user", zap.String("caller", caller.ID), zap.Error(err))
		return nil, fmt.Errorf("%s may not use this gateway", caller.Name)
	}
	return caller, nil
}

func (s *Server) tokenLifetime() time.Duration {
	return cmp.Or(time.Duration(s.TokenLifetime), 15*time.Minute)
}

// UnmarshalCaddyfile reads:
//
//	auth server {
//		upstream <issuer> { ... }
//		allow <CEL>
//		token_lifetime <duration>
//		login_lifetime <duration>
//		client_hosts <hosts...>
//	}
func (s *Server) UnmarshalCaddyfile(d *caddyfile.Dispenser) error {
	d.Next()
	if _, err := syntax.Args(d, "auth server { upstream ...; allow ... }, with each option on a line of its own", 0, 0); err != nil {
		return err
	}
	options := syntax.Options{
		"allow":          syntax.Text("<CEL>", &s.Allow),
		"token_lifetime": syntax.Duration(&s.TokenLifetime),
		"login_lifetime": syntax.Duration(&s.LoginLifetime),
		"client_hosts":   syntax.List("<hosts...>", &s.ClientHosts, provider.CheckHost),
	}
	err := options.Block(d, func() error {
		switch {
		case d.Val() != "upstream":
			return syntax.Unknown(d, "an option of auth server", append(options.Names(), "upstream"))
		case s.Upstream != nil:
			return d.Err("upstream is set twice; keep one")
		}
		s.Upstream = new(Upstream)
		return s.Upstream.unmarshal(d.NewFromNextSegment())
	})
	return syntax.Then(d, err, s.check)
}

var (
	_ caddy.Provisioner     = (*Server)(nil)
	_ caddyfile.Unmarshaler = (*Server)(nil)
	_ auth.BoundSource      = (*Server)(nil)
	_ auth.OAuthSource      = (*Server)(nil)
	_ auth.ServingSource    = (*Server)(nil)
)
