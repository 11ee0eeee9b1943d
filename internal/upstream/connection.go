package upstream

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"go.uber.org/zap"

	"github.com/caddymcpgateway/caddy-mcp-gateway/auth"
	"github.com/caddymcpgateway/caddy-mcp-gateway/backends"
	"github.com/caddymcpgateway/caddy-mcp-gateway/internal/catalog"
	"github.com/caddymcpgateway/caddy-mcp-gateway/wire"
)

// Life stands for the state that one connection holds, and remains when that is gone.
type Life struct {
	// lost is why the connection ended, if it has. The pool's mutex guards it.
	lost error
}

// LostLife stands for state that was never in this process.
func LostLife(cause error) *Life { return &Life{lost: cause} }

// connection is one process or remote session, from before it starts until it is gone.
// Its goroutine, run, is the only one that starts it, lists on it and closes it.
type connection struct {
	shelf  *shelf
	life   *Life
	output *output
	// caller is whose tokens go with what is part of no call.
	caller atomic.Pointer[auth.Caller]
	ctx    context.Context
	abort  context.CancelCauseFunc
	wake   chan struct{}
	gone   chan struct{}
	// topicTurn is held while the subscriptions change; it guards topics.
	topicTurn chan struct{}
	topics    map[backends.Topic]bool

	// link is nil for a spare, and for a connection that nobody waits for any more.
	link *link
	conn *backends.Conn
	listing
	// dirty is the lists that the server has changed since they were asked for.
	dirty catalog.Set
	fetch *fetch
	// listErr is why the last fetch failed.
	listErr      error
	listFailedAt time.Time

	wasSpare bool
	used     bool
	// informed is set once a client has been asked something, or has told the server something, outside any call.
	informed bool
	// pinging is set while the server is being asked whether it still answers.
	pinging  bool
	busy     int
	started  time.Time
	lastUsed time.Time
	// chargedTo is the caller whose limit of processes this one counts toward, if any.
	chargedTo string
	// awaited is set once a new process waits for this one's place.
	awaited bool
}

// startLocked starts a connection for a link, or a spare if l is nil. The pool must be open.
func (s *shelf) startLocked(l *link, caller *auth.Caller) *connection {
	b := s.backend
	c := &connection{
		shelf: s, link: l, wasSpare: l == nil, life: new(Life), output: newOutput(b), dirty: catalog.All,
		wake: make(chan struct{}, 1), gone: make(chan struct{}), topicTurn: make(chan struct{}, 1), lastUsed: time.Now(),
	}
	c.ctx, c.abort = context.WithCancelCause(context.Background())
	c.caller.Store(caller)
	c.expectLocked()
	b.connections[c] = struct{}{}
	options := &backends.Options{
		Host: host{c}, Caller: caller, Profile: s.key.profile, Identity: b.pool.config.Load().Identity,
		Shared: l != nil && l.shared(), Known: s.known, Tokens: c.tokenSourceLocked(),
	}
	var previous <-chan struct{}
	if l != nil {
		previous = l.previous
	}
	spec := b.spec
	b.pool.goLocked(func() { c.run(spec, options, previous) })
	return c
}

func (c *connection) pool() *Pool { return c.shelf.backend.pool }

func (c *connection) isSpare() bool { return c.shelf.spare == c }

// shareable reports whether what the connection lists is what any other would.
func (c *connection) shareable() bool {
	return !c.informed && (!c.used || !c.conn.Server().Stateful)
}

// expectLocked returns the fetch that is under way or due, and asks for one if there is none.
func (c *connection) expectLocked() *fetch {
	if c.fetch == nil {
		if c.fetch = newFetch(); c.shelf.filling == nil && c.shareable() {
			c.shelf.filling = c.fetch
		}
		select {
		case c.wake <- struct{}{}:
		default:
		}
	}
	return c.fetch
}

func (c *connection) run(spec *Spec, options *backends.Options, previous <-chan struct{}) {
	conn, err := c.start(spec, options, previous)
	if err == nil {
		c.serve(conn)
	}
	p := c.pool()
	p.mu.Lock()
	if err != nil {
		c.failedLocked(err)
	} else {
		c.lostLocked()
	}
	if c.fetch != nil {
		c.shelf.finishLocked(c.fetch)
	}
	p.unlock()

	if conn != nil {
		conn.Close()
	}
	c.abort(nil)
	p.mu.Lock()
	delete(p.processes, c)
	delete(c.shelf.backend.connections, c)
	close(c.gone)
	p.unlock()
}

func (c *connection) start(spec *Spec, options *backends.Options, previous <-chan struct{}) (*backends.Conn, error) {
	patience := time.Duration(spec.Settings.StartTimeout)
	ctx, cancel := context.WithTimeoutCause(c.ctx, patience, fmt.Errorf("it did not answer within its start_timeout of %s", patience))
	defer cancel()
	if spec.Module.Traits().Process {
		if err := c.takePlace(ctx, previous); err != nil {
			return nil, err
		}
	}
	conn, err := backends.Connect(ctx, spec.Module, options)
	if err != nil {
		return nil, err
	}
	<-c.wake
	if err := c.list(ctx, conn); err != nil {
		return conn, err
	}
	c.restoreTopics(ctx, conn)
	return conn, nil
}

func (c *connection) serve(conn *backends.Conn) {
	for {
		select {
		case <-c.ctx.Done():
			return
		case <-conn.Context().Done():
			return
		case <-c.wake:
		}
		p := c.pool()
		p.mu.Lock()
		patience := time.Duration(c.shelf.backend.spec.Settings.StartTimeout)
		p.unlock()
		ctx, cancel := context.WithTimeoutCause(c.ctx, patience, fmt.Errorf("no answer within its start_timeout of %s", patience))
		err := c.list(ctx, conn)
		cancel()
		if err != nil && conn.Context().Err() == nil {
			p.mu.Lock()
			c.listErr, c.listFailedAt = err, time.Now()
			if auth.IsRefused(err) {
				c.restLocked(err, c.caller.Load())
			} else {
				c.noteFailureLocked("listing failed", err)
			}
			c.shelf.finishLocked(c.fetch)
			c.fetch = nil
			p.unlock()
		}
	}
}

// list asks for the dirty lists and, if it gets them, completes the fetch.
func (c *connection) list(ctx context.Context, conn *backends.Conn) error {
	p, b := c.pool(), c.shelf.backend
	request := func(ctx context.Context, m *wire.Message) (*wire.Message, error) {
		return conn.Call(ctx, &backends.Call{Message: m})
	}
	p.mu.Lock()
	defer p.unlock()
	next := c.listing
	if next.catalog == nil {
		next.catalog = b.health.catalog
	}
	// A list that changes while it is being read is read again, but a server cannot keep us at it.
	for round := 0; round < 3 && c.dirty != 0; round++ {
		wanted := c.dirty
		c.dirty, next.listedAt = 0, time.Now()
		p.unlock()
		fetched, ttl, err := catalog.Fetch(ctx, request, conn.Server(), wanted, next.catalog)
		p.mu.Lock()
		// A list that failed only because we, or the server, went away must not pass for an empty one.
		if err = cmp.Or(err, context.Cause(c.ctx), context.Cause(conn.Context())); err != nil {
			c.dirty = catalog.All
			return err
		}
		if ours := time.Duration(b.spec.Settings.CatalogTTL); ttl < 0 || ttl > ours {
			ttl = ours
		}
		if expires := next.listedAt.Add(ttl); wanted == catalog.All || expires.Before(next.expires) {
			next.expires = expires
		}
		next.catalog = fetched
	}
	if c.conn != nil && c.conn.Server().Stateful && c.link != nil && next.catalog != c.catalog {
		before := c.catalog
		for a := range c.link.users.all {
			if !c.link.shared() || a.served == c.life {
				p.later(func() { a.client.Redefined(before, next.catalog) })
			}
		}
		p.unlock()
		p.mu.Lock()
	}
	if c.conn == nil {
		c.conn, c.started = conn, time.Now()
		c.shelf.known, c.shelf.backoff, c.shelf.failure = conn.Server().Revision, backends.Backoff{}, nil
	}
	if c.listing = next; c.life.lost == nil {
		b.health.failure = ""
	}
	if c.shareable() {
		c.shelf.reportChangeLocked(next.catalog)
		c.shelf.publishLocked(next)
	}
	if c.link != nil {
		c.link.announceLocked(next.catalog)
	}
	c.shelf.finishLocked(c.fetch)
	c.fetch = nil
	if c.link == nil && !c.isSpare() && c.busy == 0 {
		c.abort(errUnwanted)
	}
	return nil
}

// retireLocked takes the connection out of use. It ends once its calls have.
func (c *connection) retireLocked(cause error) {
	if c.life.lost != nil {
		return
	}
	c.life.lost = cause
	if c.isSpare() {
		c.shelf.spare = nil
	}
	if l := c.link; l != nil {
		l.connection, c.link = nil, nil
		// A server that one link shares may own a file or a port, so its successor waits for its calls too.
		if l.previous = nil; c.busy == 0 || l.shared() {
			l.previous = c.gone
		}
		for a := range l.users.all {
			a.noteLossLocked(c.life)
		}
	}
	// Were a first start cut short with its conversation, brief ones would never see a slow backend's tools.
	firstSight := c.conn == nil && c.shelf.catalog == nil && c.shelf.filling == c.fetch && errors.Is(cause, errUnwanted)
	if (c.busy == 0 || c.conn == nil) && !firstSight {
		c.abort(cause)
	}
}

// lostLocked handles the end of a connection that had started.
func (c *connection) lostLocked() {
	if c.life.lost != nil {
		return
	}
	cause := context.Cause(c.conn.Context())
	c.noteFailureLocked("backend connection lost", cause)
	if c.isSpare() {
		c.shelf.backend.noSpares = true
	}
	if l := c.link; l != nil && !errors.Is(cause, backends.ErrForgotten) {
		l.crash, l.retryAt = cause, time.Now().Add(l.crashes.After(time.Since(c.started)))
	}
	c.retireLocked(cause)
}

// failedLocked handles a connection that did not start.
func (c *connection) failedLocked(cause error) {
	s, b := c.shelf, c.shelf.backend
	refusal, _ := errors.AsType[*wire.Error](cause)
	switch {
	case c.ctx.Err() != nil: // We gave up on it; it did nothing wrong.
	case refusal != nil && refusal.Code == wire.CodeAtCapacity:
		if !c.wasSpare {
			s.failure, s.failedAt = cause, time.Now()
		}
	case isRefusedStart(cause):
		s.failure, s.failedAt = cause, time.Now()
		c.restLocked(cause, c.caller.Load())
	case c.isSpare():
		b.noSpares = true
		c.log("a spare did not start beside its twin, so the backend gets no more spares", cause)
	default:
		s.failure, s.failedAt = cause, time.Now()
		s.retryAt = s.failedAt.Add(s.backoff.After(0))
		c.noteFailureLocked("backend did not start", cause)
		// One of them may hold the port or lock that it needs.
		b.noSpares = b.dropSparesLocked() || c.wasSpare || b.noSpares
	}
	c.retireLocked(cause)
}

func (c *connection) noteFailureLocked(what string, cause error) {
	if c.shelf.current() {
		c.shelf.backend.health.failure = c.output.masker.Mask(cause.Error())
		c.shelf.backend.health.failedAt, c.shelf.backend.health.stderr = time.Now(), c.output.tail()
	}
	c.log(what, cause)
}

func (c *connection) log(what string, cause error) {
	c.pool().later(func() {
		c.pool().config.Load().Logger.Warn(what, zap.String("backend", c.shelf.backend.name),
			zap.String("error", c.output.masker.Mask(cause.Error())), zap.Strings("stderr", c.output.tail()))
	})
}

// probeLocked has a process replaced if it has hung.
func (c *connection) probeLocked(patience time.Duration) {
	if c.pinging || !c.shelf.backend.traits.Process {
		return
	}
	p := c.pool()
	c.pinging = p.goLocked(func() {
		c.conn.Probe(patience)
		p.mu.Lock()
		defer p.unlock()
		c.pinging = false
	})
}

// releaseLocked ends one use of the connection.
func (c *connection) releaseLocked() {
	c.lastUsed = time.Now()
	if c.busy--; c.busy == 0 && c.life.lost != nil && c.conn != nil {
		c.abort(c.life.lost)
	}
}
