package upstream

import (
	"fmt"
	"time"

	"github.com/caddymcpgateway/caddy-mcp-gateway/auth"
	"github.com/caddymcpgateway/caddy-mcp-gateway/backends"
	"github.com/caddymcpgateway/caddy-mcp-gateway/internal/catalog"
	"github.com/caddymcpgateway/caddy-mcp-gateway/wire"
)

// link is a place for one connection at a time, and the line of calls for it.
type link struct {
	backend   *backend
	isolation backends.Isolation
	// caller is nil on everybody's link.
	caller *auth.Caller
	// declared is what the client said of itself, before the checks have their say.
	declared backends.Profile

	version    int
	shelf      *shelf
	connection *connection
	// previous is closed once the process of the last connection is gone.
	previous <-chan struct{}
	queue    *queue

	users   users
	vacated time.Time
	topics  map[backends.Topic]int

	crashes backends.Backoff
	crash   error
	retryAt time.Time
}

// A connection that several conversations share cannot take on one client's
// profile. It never offers roots, which would change it for the others.
var sharedProfile = backends.Profile{
	Revision:     wire.NewestSessionRevision,
	Capabilities: `{"elicitation":{"form":{},"url":{}},"sampling":{}}`,
}

func (l *link) shared() bool { return l.isolation != backends.PerConversation }

// shelfLocked returns the link's shelf. A connection keeps the one that it
// started on, since its handshake cannot be made again.
func (l *link) shelfLocked() *shelf {
	b := l.backend
	if l.version == b.version || l.connection != nil {
		return l.shelf
	}
	key := shelfKey{owner: b.ownerOf(l.caller), profile: l.declared}
	key.profile.Capabilities = string(Offered(wire.Value(l.declared.Capabilities), b.spec.Offers))
	if s := b.shelfLocked(key); s != l.shelf {
		if l.shelf != nil {
			l.shelf.leaveLocked(l)
		}
		l.shelf, l.retryAt, s.links[l] = s, time.Time{}, struct{}{}
	}
	l.version = b.version
	return l.shelf
}

// Offered returns a client's capabilities less those that a backend may not know of.
func Offered(declared wire.Value, offers func(string) bool) wire.Value {
	capabilities := declared.Object()
	for name := range capabilities.All() {
		if !offers(name) {
			capabilities = capabilities.Without(name)
		}
	}
	// A client's tasks are its sampling and elicitation. No backend may list them, as some are another's.
	if tasks := capabilities.Get("tasks").Object(); tasks.Exists() {
		var offered wire.Value
		if requests := Offered(tasks.Get("requests"), offers); requests.Object().Len() > 0 {
			offered = tasks.With("requests", requests).Without("list").Value()
		}
		capabilities = capabilities.With("tasks", offered)
	}
	return capabilities.Value()
}

// liveLocked returns the link's connection, starting or started, or nil.
func (l *link) liveLocked() *connection {
	if c := l.connection; c != nil && c.conn != nil && c.conn.Context().Err() != nil {
		c.lostLocked()
	}
	return l.connection
}

// restingError is a refusal to start a backend again so soon after a failure.
type restingError struct {
	cause error
	until time.Time
}

func (e *restingError) Error() string {
	return fmt.Sprintf("%v; the gateway will try it again in %s", e.cause, max(time.Until(e.until).Round(time.Second), time.Second))
}

func (e *restingError) Unwrap() error { return e.cause }

// connectLocked returns the link's connection, and starts one if there is none.
func (l *link) connectLocked(now time.Time) (*connection, error) {
	c := l.liveLocked()
	s := l.shelfLocked()
	switch resting := s.restingLocked(now, l.caller); {
	case resting != nil:
		return nil, resting
	case c != nil:
	case l.backend.pool.closed:
		return nil, errShutDown
	case l.backend.removed:
		return nil, errRemoved
	case now.Before(l.retryAt):
		return nil, &restingError{l.crash, l.retryAt}
	case l.adoptSpareLocked():
	case now.Before(s.retryAt):
		return nil, &restingError{s.failure, s.retryAt}
	default:
		l.connection = s.startLocked(l, l.caller)
	}
	return l.connection, nil
}

func (l *link) closeLocked(cause error) {
	if c := l.connection; c != nil {
		c.retireLocked(cause)
	}
	if l.shelf != nil {
		l.shelf.leaveLocked(l)
	}
	delete(l.backend.pool.subscribed, l)
}

// announceLocked tells the link's users of the lists that differ from those they last got.
func (l *link) announceLocked(c *catalog.Catalog) {
	for a := range l.users.all {
		var changed catalog.Set
		if a.listed {
			changed = c.ChangedSince(a.seen) &^ a.announced
		}
		a.announceLocked(changed)
	}
}
