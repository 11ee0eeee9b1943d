package outbound

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"time"

	"go.uber.org/zap"

	"github.com/caddymcpgateway/caddy-mcp-gateway/auth"
	"github.com/caddymcpgateway/caddy-mcp-gateway/internal/provider"
	"github.com/caddymcpgateway/caddy-mcp-gateway/store"
)

// stepUpPause is how long scopes that a login has not brought are not asked for again.
const stepUpPause = 10 * time.Minute

var grants = store.Collection{Name: "grants"}

// grant is what a person has allowed the gateway at one backend. Once it has ended it has no tokens, but still says what to ask for.
type grant struct {
	Server *authority `json:"server"`
	// Client is nil if it is the one in the config, whose secret may change.
	Client *registration `json:"client,omitempty"`
	// Metadata and Scopes are what the login went by.
	Metadata string   `json:"metadata,omitempty"`
	Scopes   []string `json:"scopes,omitempty"`

	By      string     `json:"by"`
	Made    time.Time  `json:"made,omitzero"`
	Access  auth.Token `json:"access,omitzero"`
	Refresh string     `json:"refresh,omitempty"`
}

func (o *OAuth) clientOf(g *grant) registration {
	if g.Client == nil {
		return o.configured
	}
	return *g.Client
}

// ownerOf returns whose grant serves a caller.
func (o *OAuth) ownerOf(callerID string) string {
	if o.Shared {
		return ""
	}
	return callerID
}

// recordName has all that says where tokens come from and go, so that no change of the config sends one elsewhere.
func (o *OAuth) recordName(owner string) string {
	return fmt.Sprintf("%q", []string{o.binding.Backend, o.binding.URL, o.Issuer, o.TokenURL, o.configured.ID, owner})
}

// grantOf returns nil if there is none.
func (o *OAuth) grantOf(ctx context.Context, owner string) (g *grant, err error) {
	_, err = o.binding.Store().LoadJSON(ctx, grants, o.recordName(owner), &g)
	return g, o.storageFailure(err)
}

// exclusively keeps a refresh from overlapping another, or a login.
func (o *OAuth) exclusively(ctx context.Context, owner string, change func() error) (err error) {
	locking := o.binding.Store().Exclusively(ctx, grants, o.recordName(owner), func() error {
		err = change()
		return nil
	})
	return errors.Join(o.storageFailure(locking), err)
}

func (o *OAuth) save(ctx context.Context, owner string, g *grant) error {
	return o.storageFailure(o.binding.Store().SaveJSON(context.WithoutCancel(ctx), grants, o.recordName(owner), g))
}

const errStranger = auth.Denial("it needs each user's own login, and anonymous callers cannot be told apart")

// Token implements [auth.Credentials]. Without a grant a remote backend is tried with no token, since its challenge says what to ask for.
func (o *OAuth) Token(ctx context.Context, caller *auth.Caller, rebuff *auth.Rebuff) (auth.Token, error) {
	var owner string
	if !o.Shared {
		owner = caller.ID
	}
	if !o.Shared && caller.Indistinct {
		if rebuff == nil && o.binding.URL != "" { // It may need no login at all.
			return auth.Token{}, nil
		}
		return auth.Token{}, errStranger
	}
	if rebuff != nil && rebuff.Status == http.StatusForbidden {
		return o.stepUp(ctx, owner, rebuff)
	}
	o.keeper.follow(o.binding.Store().Edition(grants))
	token, err := o.keeper.token(ctx, owner, rebuff, func(ctx context.Context) (auth.Token, error) { return o.current(ctx, owner, rebuff) })
	if err == nil && !token.Usable(rebuff) && (rebuff != nil || o.binding.URL == "") {
		err = o.loginError(rebuff)
	}
	return token, err
}

func (o *OAuth) loginError(rebuff *auth.Rebuff) *auth.LoginError {
	challenge := cmp.Or(rebuff, new(auth.Rebuff)).Challenge
	needed := &auth.LoginError{Metadata: challenge["resource_metadata"], Partial: rebuff != nil && rebuff.Token == ""}
	if o.Scopes == nil {
		needed.Scopes = strings.Fields(challenge["scope"])
	}
	return needed
}

// current returns the stored token, refreshed if need be.
func (o *OAuth) current(ctx context.Context, owner string, rebuff *auth.Rebuff) (auth.Token, error) {
	g, err := o.grantOf(ctx, owner)
	if g != nil && err == nil && !g.Access.Usable(rebuff) && g.Refresh != "" {
		err = o.exclusively(ctx, owner, func() (err error) {
			// Another config or process may have been first.
			if g, err = o.grantOf(ctx, owner); g != nil && err == nil && !g.Access.Usable(rebuff) && g.Refresh != "" {
				err = o.refresh(ctx, owner, g)
			}
			return err
		})
	}
	switch {
	case g == nil || err != nil:
		return auth.Token{}, err
	case !g.Access.Usable(nil): // Going on without one could pass an anonymous answer off as the user's.
		return auth.Token{}, o.loginError(rebuff)
	}
	return g.Access, nil
}

func (o *OAuth) refresh(ctx context.Context, owner string, g *grant) error {
	issued, err := o.request(ctx, g.Server, o.clientOf(g), url.Values{"grant_type": {"refresh_token"}, "refresh_token": {g.Refresh}})
	refused, isRefusal := errors.AsType[refusal](err)
	switch {
	case err == nil:
		g.Access, g.Refresh = provider.AccessToken(issued), issued.RefreshToken
	case provider.EndsGrant(refused.code), refused.code == invalidClient && g.Client != nil:
		o.logger.Info("a grant has ended", zap.String("backend", o.binding.Backend), zap.String("caller", g.By), zap.Error(err))
		g.Access, g.Refresh = auth.Token{}, ""
		o.dropRegistration(ctx, g, err)
	case isRefusal && refused.code != invalidClient && refused.code != invalidTarget:
		// Servers have many words for a dead grant. It is kept in case this is none of them, and a login is offered.
		o.logger.Warn("a refresh was refused", zap.String("backend", o.binding.Backend), zap.String("caller", g.By), zap.Error(err))
		g.Access = auth.Token{}
	default:
		return err
	}
	return o.save(ctx, owner, g)
}

// stepUp asks for a login where that could bring the scopes that a call lacks.
func (o *OAuth) stepUp(ctx context.Context, owner string, rebuff *auth.Rebuff) (auth.Token, error) {
	challenge, same := rebuff.Challenge, auth.Token{Value: rebuff.Token}
	if challenge["error"] != "insufficient_scope" {
		return same, nil
	}
	wanted := strings.Fields(challenge["scope"])
	switch g, err := o.grantOf(ctx, owner); {
	case err != nil:
		return same, err
	case g == nil:
	case g.Access.Value != rebuff.Token && g.Access.Usable(nil):
		o.keeper.tokens.Remove(owner)
		return g.Access, nil
	case time.Since(g.Made) < stepUpPause && covers(g.Scopes, wanted):
		return same, nil
	}
	return same, &auth.LoginError{Scopes: wanted, Metadata: challenge["resource_metadata"], Partial: true}
}

func covers(scopes, wanted []string) bool {
	return !slices.ContainsFunc(wanted, func(scope string) bool { return !slices.Contains(scopes, scope) })
}

// GrantFor implements [auth.LoginCredentials].
func (o *OAuth) GrantFor(ctx context.Context, caller *auth.Caller) (auth.Grant, error) {
	shown := auth.Grant{Shared: o.Shared, Changeable: o.mayGrant(caller) == nil}
	g, err := o.grantOf(ctx, o.ownerOf(caller.ID))
	if g != nil && (g.Refresh != "" || g.Access.Usable(nil)) {
		shown.Made, shown.Scopes = g.Made, g.Scopes
	}
	return shown, err
}

// forgetToken has every node read a grant again.
func (o *OAuth) forgetToken(owner string) {
	o.keeper.forget(owner)
	o.binding.Store().Outdate(grants)
}

// Forget implements [auth.LoginCredentials].
func (o *OAuth) Forget(ctx context.Context, callerID string) (had bool, err error) {
	owner := o.ownerOf(callerID)
	defer o.forgetToken(owner)
	err = o.exclusively(ctx, owner, func() error {
		g, err := o.grantOf(ctx, owner)
		if had = g != nil; !had {
			return err
		}
		return o.storageFailure(o.binding.Store().Delete(ctx, grants, o.recordName(owner)))
	})
	return had, err
}
