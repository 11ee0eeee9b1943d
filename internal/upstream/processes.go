package upstream

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/caddymcpgateway/caddy-mcp-gateway/auth"
	"github.com/caddymcpgateway/caddy-mcp-gateway/backends"
	"github.com/caddymcpgateway/caddy-mcp-gateway/internal/catalog"
	"github.com/caddymcpgateway/caddy-mcp-gateway/wire"
)

var errEvicted = errors.New("its idle process was stopped to make room under max_processes")

func (c *connection) callerID() string {
	if c.link == nil || c.link.caller == nil {
		return ""
	}
	return c.link.caller.ID
}

// takePlace waits for the link's previous process to go, and for a place under max_processes.
func (c *connection) takePlace(ctx context.Context, previous <-chan struct{}) error {
	p := c.pool()
	p.mu.Lock()
	defer p.unlock()
	for vacancy := previous; ; {
		if vacancy != nil {
			if err := p.awaitLocked(ctx, vacancy); err != nil {
				return err
			}
		}
		rivals, limit := p.rivalsLocked(c.callerID())
		if rivals == nil {
			p.processes[c], c.chargedTo = struct{}{}, c.callerID()
			return nil
		}
		if vacancy = makeRoomLocked(rivals, c.isSpare() || c.link != nil && c.link.onlyGuests()); vacancy == nil {
			return wire.Errorf(wire.CodeAtCapacity, "the gateway is at its limit of %d processes (max_processes) and all are busy; "+
				"the call was not sent, so try it again shortly", limit).WithData("limit", wire.String("max_processes"))
		}
	}
}

// rivalsLocked returns the processes that fill a limit which one more of the caller's would break, or nil.
func (p *Pool) rivalsLocked(callerID string) (rivals []*connection, limit int) {
	config := p.config.Load()
	var all, own []*connection
	for c := range p.processes {
		if all = append(all, c); callerID != "" && c.chargedTo == callerID {
			own = append(own, c)
		}
	}
	switch {
	case len(own) >= config.MaxProcessesPerCaller:
		return own, config.MaxProcessesPerCaller
	case len(all) >= config.MaxProcesses:
		return all, config.MaxProcesses
	}
	return nil, 0
}

// makeRoomLocked returns what to wait for before trying again, or nil if nothing will give way.
func makeRoomLocked(rivals []*connection, dispensable bool) <-chan struct{} {
	if dispensable {
		return nil
	}
	now := time.Now()
	var victim, listing *connection
	for _, c := range rivals {
		switch {
		case c.awaited || c.busy > 0:
		case c.ctx.Err() != nil:
			c.awaited = true
			return c.gone
		case c.isSpare():
			victim = c
		case c.conn == nil:
			listing = c
		case c.link != nil && c.link.engaged(now):
		case victim == nil || !victim.isSpare() && c.lastUsed.Before(victim.lastUsed):
			victim = c
		}
	}
	switch {
	case victim != nil:
		victim.awaited = true
		victim.retireLocked(errEvicted)
		return victim.gone
	case listing != nil:
		return listing.fetch.done
	}
	return nil
}

func (l *link) onlyGuests() bool {
	for a := range l.users.all {
		if !a.client.Guest() {
			return false
		}
	}
	return l.users.any()
}

// engaged reports whether clients depend on the link's connection although no call is in flight.
func (l *link) engaged(now time.Time) bool {
	for a := range l.users.all {
		if now.Before(a.neededUntil) {
			return true
		}
	}
	return len(l.topics) > 0
}

// replenishLocked starts a spare for the next conversation, where there is room and use for one.
func (s *shelf) replenishLocked(caller *auth.Caller) {
	b := s.backend
	wanted := b.traits.Process && *b.spec.Settings.Spare && b.spec.Settings.Isolation == backends.PerConversation &&
		!b.noSpares && !b.removed && !b.pool.closed && s.current() && s.spare == nil && len(s.links) > 0
	// A server asks for roots as it starts, and a spare has no client to ask.
	if !wanted || wire.Value(s.key.profile.Capabilities).Get("roots") != nil {
		return
	}
	if rivals, _ := b.pool.rivalsLocked(""); rivals == nil {
		s.spare = s.startLocked(nil, caller)
	}
}

func (l *link) adoptSpareLocked() bool {
	c := l.shelf.spare
	if c == nil || c.conn != nil && c.conn.Context().Err() != nil {
		return false
	}
	p := c.pool()
	if rivals, _ := p.rivalsLocked(l.caller.ID); rivals != nil && !slices.Contains(rivals, c) {
		return false // The caller is at their own limit.
	}
	l.shelf.spare, l.connection, c.link, c.chargedTo = nil, c, l, l.caller.ID
	if c.conn != nil {
		c.dirty = catalog.All
		c.expectLocked()
		p.goLocked(func() { c.restoreTopics(c.ctx, c.conn) })
	}
	return true
}

func (b *backend) dropSparesLocked() (dropped bool) {
	for c := range b.connections {
		if c.isSpare() {
			c.retireLocked(errIdle)
			dropped = true
		}
	}
	return dropped
}
