package upstream

import (
	"context"
	"strings"

	"github.com/caddymcpgateway/caddy-mcp-gateway/backends"
	"github.com/caddymcpgateway/caddy-mcp-gateway/internal/catalog"
	"github.com/caddymcpgateway/caddy-mcp-gateway/wire"
)

// host takes what a connection receives outside any call.
type host struct{ c *connection }

func (h host) Limits() wire.Limits {
	p := h.c.pool()
	return wire.Limits{MaxMessage: p.config.Load().MaxMessage, Room: &p.room}
}

func (h host) Output(stream, line string) { h.c.output.write(stream, line) }

func (h host) Missed() { h.listsChanged(catalog.All, false) }

func (h host) listsChanged(changed catalog.Set, relay bool) {
	c, p := h.c, h.c.pool()
	p.mu.Lock()
	defer p.unlock()
	if c.dirty |= changed; c.conn == nil || c.life.lost != nil {
		return
	}
	c.expectLocked()
	if !relay {
		return
	}
	c.shelf.expireLocked()
	if c.link != nil {
		for a := range c.link.users.all {
			a.announceLocked(changed)
		}
	}
}

func (h host) Notification(m *wire.Message) {
	if changed := catalog.ChangedBy(m.Method); changed != 0 {
		h.listsChanged(changed, true)
		return
	}
	p := h.c.pool()
	p.mu.Lock()
	defer p.unlock()
	l := h.c.link
	if l == nil {
		return
	}
	for a := range l.users.all {
		if a.concernedBy(m) {
			p.later(func() { a.client.Notification(m) })
		}
	}
}

// concernedBy keeps what cannot be attributed on a shared connection from everyone.
func (a *Attachment) concernedBy(m *wire.Message) bool {
	switch {
	case !a.link.shared():
		return true
	case m.Method == wire.NotifyResourceUpdated:
		for topic := range a.topics {
			if Covers(topic.URI, m.Body.Get("uri").Text()) {
				return true
			}
		}
		return false
	case m.Method == wire.NotifyTask, m.Method == wire.NotifyTaskStatus:
		return true // Each conversation knows its own tasks.
	}
	return a.link.isolation == backends.PerUser && m.Method != wire.NotifyProgress
}

// Covers reports whether a subscription is to the updated resource, or to one that it is part of.
func Covers(subscribed, updated string) bool {
	rest, ok := strings.CutPrefix(updated, subscribed)
	return ok && subscribed != "" && (rest == "" || strings.HasSuffix(subscribed, "/") || strings.ContainsAny(rest[:1], "/#?"))
}

func (h host) Request(ctx context.Context, m *wire.Message) *wire.Message {
	p := h.c.pool()
	p.mu.Lock()
	var client Client
	if l := h.c.link; l != nil && !l.shared() {
		for a := range l.users.all {
			client, h.c.informed = a.client, h.c.informed || a.backend.spec.Offers(wire.CapabilityFor(m.Method))
		}
	}
	p.unlock()
	if client == nil {
		return wire.Errorf(wire.CodeInvalidRequest, "the gateway cannot tell which client this request is for").Response(nil)
	}
	return client.Request(ctx, m)
}
