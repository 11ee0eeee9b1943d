package upstream

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"net/http"
	"time"

	"github.com/caddymcpgateway/caddy-mcp-gateway/auth"
	"github.com/caddymcpgateway/caddy-mcp-gateway/backends"
	"github.com/caddymcpgateway/caddy-mcp-gateway/internal/catalog"
	"github.com/caddymcpgateway/caddy-mcp-gateway/wire"
)

// restAfterDenial keeps credentials that do not work from hammering a provider, or locking an account.
const restAfterDenial = time.Minute

var (
	errTokenChanged = errors.New("its process was restarted to give it a new token")
	errOtherToken   = errors.New("the client has since sent another token for it")
	errLoginFailed  = errors.New("the login did not succeed")
)

// ownerOf returns what keeps the catalogs of two accounts apart.
func (b *backend) ownerOf(caller *auth.Caller) string {
	switch {
	case !b.traits.PerCaller || caller == nil:
		return ""
	case caller.Passed[b.name] != "":
		return fmt.Sprintf("%s %x", caller.ID, sha256.Sum256([]byte(caller.Passed[b.name])))
	}
	return caller.ID
}

// followLocked has what the link does outside any call use the latest tokens that its caller has brought.
// A token that is passed through may be another account's, so that gets a link of its own.
func (a *Attachment) followLocked(caller *auth.Caller) {
	l, name := a.link, a.backend.name
	switch {
	case l.caller == nil || l.caller == caller:
	case l.caller.Passed[name] != caller.Passed[name]:
		if a.served != nil && a.served.lost == nil {
			a.served = &Life{lost: errOtherToken}
		}
		a.leaveLocked()
		a.link = nil
		a.relinkLocked(caller)
		a.announceLocked(0)
	case l.connection != nil:
		l.connection.caller.Store(caller)
		fallthrough
	default:
		l.caller = caller
	}
}

// callerKey finds the caller of a call in its context.
type callerKey struct{}

// tokenSourceLocked follows later configs only as long as they are for the same server.
func (c *connection) tokenSourceLocked() backends.TokenSource {
	spec := c.shelf.backend.latestSpec
	if spec.Load().Credentials == nil {
		return nil
	}
	return func(ctx context.Context, rebuff *auth.Rebuff) (auth.Token, error) {
		caller, ok := ctx.Value(callerKey{}).(*auth.Caller)
		if !ok {
			caller = c.caller.Load()
		}
		return spec.Load().Credentials.Token(ctx, caller, rebuff)
	}
}

// checkTokenLocked replaces a process whose environment has a token that no longer serves.
func (c *connection) checkTokenLocked(ctx context.Context) error {
	p := c.pool()
	p.unlock()
	outdated, err := c.conn.Outdated(ctx)
	p.mu.Lock()
	switch {
	case err != nil:
		if auth.IsRefused(err) {
			c.restLocked(err, c.caller.Load())
		}
		return c.shelf.backend.unavailableLocked(err)
	case outdated:
		c.retireLocked(errTokenChanged)
		return tryAgainError{errTokenChanged}
	}
	return nil
}

// rest is a pause after an auth failure.
type rest struct {
	restingError
	// caller had the tokens that failed, where those are a caller's own.
	caller *auth.Caller
}

func needsLogin(err error) bool { return errors.As(err, new(*auth.LoginError)) }

func isRefusedStart(err error) bool {
	status, ok := errors.AsType[*backends.StatusError](err)
	return auth.IsRefused(err) || ok && (status.Status == http.StatusUnauthorized || status.Status == http.StatusForbidden)
}

// restLocked starts a pause. One person's trouble, or a login that is still to come, is no failure of the backend's.
func (c *connection) restLocked(cause error, caller *auth.Caller) {
	s := c.shelf
	s.rest = &rest{restingError: restingError{cause, time.Now().Add(restAfterDenial)}}
	if s.key.owner != "" {
		s.rest.caller = caller
	}
	switch {
	case needsLogin(cause):
	case s.key.owner != "":
		c.log("a caller's credentials failed", fmt.Errorf("%s: %w", caller.ID, cause))
	default:
		c.noteFailureLocked("the backend's credentials failed", cause)
	}
}

// restingLocked returns the pause that holds for a caller, who may have come with a new token since.
func (s *shelf) restingLocked(now time.Time, caller *auth.Caller) error {
	r := s.rest
	if r == nil || !now.Before(r.until) || r.caller != nil && r.caller.Presented != caller.Presented {
		return nil
	}
	return &r.restingError
}

// Resting returns what a call would fail with, if the backend rests.
func (a *Attachment) Resting() *wire.Error {
	defer a.lock().unlock()
	if a.detached {
		return nil
	}
	l := a.linkLocked()
	if err := l.shelfLocked().restingLocked(time.Now(), l.caller); err != nil {
		return a.backend.unavailableLocked(err)
	}
	return nil
}

// wakeLocked tries again for clients whose lists lack the backend. Only a login can help where one is needed.
func (s *shelf) wakeLocked(now time.Time) {
	if s.rest == nil || now.Before(s.rest.until) {
		return
	}
	retry := s.catalog == nil && !needsLogin(s.rest.cause)
	s.rest = nil
	for l := range s.links {
		if retry && l.users.any() {
			_, _ = l.connectLocked(now) // A failure starts the next pause.
			return
		}
	}
}

// loginEnd is how the latest login for a shelf went.
type loginEnd struct {
	at     time.Time
	failed bool
}

// NoteLogin ends the pause of those who have waited for a login, and has their clients list again.
func (p *Pool) NoteLogin(login auth.Login) {
	p.mu.Lock()
	defer p.unlock()
	b := p.backends[login.Backend]
	if b == nil || b.spec.Credentials == nil {
		return
	}
	close(b.loginEnded)
	b.loginEnded = make(chan struct{})
	for _, s := range b.shelves {
		if s.servedBy(login.Caller) {
			s.login = loginEnd{time.Now(), login.Failure != nil}
		}
		if s.servedBy(login.Caller) && login.Failure == nil {
			s.startOverLocked()
		}
	}
	for c := range b.connections {
		switch {
		case login.Failure != nil || !c.shelf.servedBy(login.Caller):
		case !c.used:
			c.retireLocked(errReconfigured)
		case b.traits.Process:
			c.retireLocked(errTokenChanged)
		default:
			c.dirty = catalog.All
		}
	}
}

func (s *shelf) startOverLocked() {
	s.rest, s.failure, s.retryAt = nil, nil, time.Time{}
	s.expireLocked()
	for l := range s.links {
		for a := range l.users.all {
			a.announceLocked(catalog.All)
		}
	}
}

// AwaitLogin returns once a login for this attachment has ended after the given time.
func (a *Attachment) AwaitLogin(ctx context.Context, since time.Time) error {
	p := a.lock()
	defer p.unlock()
	for !a.detached {
		if login := a.linkLocked().shelfLocked().login; login.at.After(since) {
			if login.failed {
				break
			}
			return nil
		}
		if err := p.awaitLocked(ctx, a.backend.loginEnded); err != nil {
			return err
		}
	}
	return errLoginFailed
}
