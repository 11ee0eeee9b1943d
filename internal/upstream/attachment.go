package upstream

import (
	"cmp"
	"context"
	"errors"
	"time"

	"github.com/caddymcpgateway/caddy-mcp-gateway/auth"
	"github.com/caddymcpgateway/caddy-mcp-gateway/backends"
	"github.com/caddymcpgateway/caddy-mcp-gateway/internal/catalog"
	"github.com/caddymcpgateway/caddy-mcp-gateway/wire"
)

// Client is a conversation, as one of its attachments sees it.
type Client interface {
	// Listener takes what the backend sends outside any call.
	backends.Listener
	// Caller returns the caller as their latest request described them. It must not block.
	Caller() *auth.Caller
	// Guest reports whether it is only looking, so that no other's process may be stopped for it. It must not block.
	Guest() bool
	// CatalogChanged says that the catalog is no longer the one last gathered,
	// and which lists the client should be told of. It must not block.
	CatalogChanged(announce catalog.Set)
	// Redefined says that a process or backend session which the conversation
	// uses lists something other than it did. No call goes by the new lists until it returns.
	Redefined(before, after *catalog.Catalog)
	// BackendLost asks for the conversation's end, as on_exit end_session does.
	BackendLost(reason string)
}

// Attachment is one conversation's use of one backend.
type Attachment struct {
	backend  *backend
	client   Client
	declared backends.Profile

	link *link
	// previous and next are the link's other users.
	previous, next *Attachment
	version        int
	detached       bool
	// queue is the conversation's own line, where the link has none.
	queue *queue

	// seen is the catalog last gathered, and announced the lists reported as changed since.
	seen      *catalog.Catalog
	listed    bool
	announced catalog.Set

	// served is the state that the conversation's calls have built up, until it has been told of its loss.
	served *Life
	// toldReader is set once a request that a model may not see has reported that loss.
	toldReader  bool
	topics      map[backends.Topic]int
	neededUntil time.Time
}

// Attach returns a new attachment, which starts nothing, or nil if there is no such backend.
func (p *Pool) Attach(name string, declared backends.Profile, client Client) *Attachment {
	p.mu.Lock()
	defer p.unlock()
	b := p.backends[name]
	if b == nil {
		return nil
	}
	return &Attachment{backend: b, client: client, declared: declared}
}

func (a *Attachment) lock() *Pool {
	a.backend.pool.mu.Lock()
	return a.backend.pool
}

// Obsolete reports whether the backend was removed. One added later under its name is another.
func (a *Attachment) Obsolete() bool {
	defer a.lock().unlock()
	return a.backend.removed
}

// linkLocked returns the link that the backend's present isolation calls for.
func (a *Attachment) linkLocked() *link {
	if a.version != a.backend.version {
		a.relinkLocked(a.client.Caller())
	}
	if a.backend.traits.PerCaller {
		a.followLocked(a.client.Caller())
	}
	return a.link
}

func (a *Attachment) relinkLocked(caller *auth.Caller) {
	b := a.backend
	a.version = b.version
	isolation := b.spec.Settings.Isolation
	if isolation == backends.PerUser && caller.Indistinct {
		isolation = backends.PerConversation
	}
	if a.link != nil && a.link.isolation == isolation {
		return
	}
	a.leaveLocked()
	l := &link{backend: b, isolation: isolation, caller: caller, declared: a.declared}
	if l.shared() {
		owner := cmp.Or(b.ownerOf(caller), caller.ID)
		if l.declared = sharedProfile; isolation == backends.Shared {
			owner, l.caller = "", nil
		}
		if b.sharedLinks[owner] == nil {
			b.sharedLinks[owner] = l
		}
		l = b.sharedLinks[owner]
	}
	a.link = l
	l.users.add(a)
	for topic := range a.topics {
		l.countTopicLocked(topic, 1)
	}
}

func (a *Attachment) leaveLocked() {
	l := a.link
	if l == nil {
		return
	}
	l.users.remove(a)
	l.vacated = time.Now()
	if !l.shared() {
		l.closeLocked(errUnwanted)
		return
	}
	for topic := range a.topics {
		l.dropTopicLocked(topic)
	}
}

// Detach ends the use, and with it a connection that is the conversation's own.
// It reports whether the client believes that it has state there, and whether that is lost now.
func (a *Attachment) Detach() (hadState, losesState bool) {
	defer a.lock().unlock()
	if a.detached {
		return false, false
	}
	a.detached = true
	a.leaveLocked()
	return a.served != nil, a.served != nil && (a.served.lost != nil || a.link != nil && !a.link.shared())
}

// AssumeLost makes the next call report a loss of state that came before this attachment.
func (a *Attachment) AssumeLost(reason string) {
	defer a.lock().unlock()
	a.served = LostLife(errors.New(reason))
}

// Lives reports whether the state still exists. The nil Life, of a server that keeps none, always does.
func (a *Attachment) Lives(life *Life) bool {
	defer a.lock().unlock()
	return life == nil || life.lost == nil
}

// Private reports whether everything that the backend sends here is for this conversation.
func (a *Attachment) Private() bool {
	defer a.lock().unlock()
	return a.link == nil || !a.link.shared()
}

// NeedUntil keeps the connection from eviction until the given time, as a running task needs.
func (a *Attachment) NeedUntil(until time.Time) {
	defer a.lock().unlock()
	a.neededUntil = until
}

// Connect starts the connection without waiting for it.
func (a *Attachment) Connect() {
	defer a.lock().unlock()
	if !a.detached {
		_, _ = a.linkLocked().connectLocked(time.Now()) // The first call reports a failure.
	}
}

// AwaitConnection starts the connection and waits until it has started, has failed, or ctx ends.
func (a *Attachment) AwaitConnection(ctx context.Context) {
	defer a.lock().unlock()
	if c, err := a.acquireLocked(ctx); err == nil {
		c.releaseLocked()
	}
}

// Try connects and asks a remote server for its lists again. It returns why the backend does not work, or nil.
func (a *Attachment) Try(ctx context.Context) *wire.Error {
	defer a.lock().unlock()
	if !a.detached && !a.backend.traits.Process { // A process that has ended is known to have.
		if c := a.linkLocked().liveLocked(); c != nil && c.conn != nil {
			c.dirty = catalog.All
		}
	}
	c, err := a.acquireLocked(ctx)
	if err == nil {
		c.releaseLocked()
		return nil
	}
	if failure, ok := errors.AsType[*wire.Error](err); ok {
		return failure
	}
	return a.backend.unavailableLocked(err)
}

// ownConn returns the started connection if it is this conversation's alone.
func (a *Attachment) ownConn(toInform bool) *backends.Conn {
	defer a.lock().unlock()
	if a.link == nil || a.link.shared() || a.link.connection == nil {
		return nil
	}
	c := a.link.connection
	c.informed = c.informed || toInform
	return c.conn
}

// Notify passes a notification to a connection that is started and the conversation's own.
func (a *Attachment) Notify(ctx context.Context, m *wire.Message) {
	if conn := a.ownConn(true); conn != nil {
		ctx, cancel := context.WithTimeout(ctx, courtesyTimeout)
		defer cancel()
		_ = conn.Notify(ctx, m) // JSON-RPC has no way to report it.
	}
}

// RaiseVerbosity asks such a connection for logs down to level. Others are asked before their next call.
func (a *Attachment) RaiseVerbosity(ctx context.Context, level wire.LogLevel) {
	if conn := a.ownConn(false); conn != nil {
		ctx, cancel := context.WithTimeout(ctx, courtesyTimeout)
		defer cancel()
		_ = conn.RaiseVerbosity(ctx, level) // The next call tries again.
	}
}

// How long a client is kept waiting for something that it will hear nothing of.
const courtesyTimeout = 2 * time.Second

func (a *Attachment) announceLocked(changed catalog.Set) {
	a.announced |= changed
	a.backend.pool.later(func() { a.client.CatalogChanged(changed) })
}

func (a *Attachment) noteLossLocked(life *Life) {
	b := a.backend
	if a.served == life && b.spec.Settings.OnExit == backends.EndSession && !b.pool.closed {
		reason := b.unavailableLocked(life.lost).Message
		b.pool.later(func() { a.client.BackendLost(reason) })
	}
	// Lists go back to being the shared ones.
	if shared := a.link.shelf.catalog; a.listed && shared != nil && shared != a.seen && a.link.shelf.current() {
		a.announceLocked(shared.ChangedSince(a.seen))
	}
}
