package gateway

import (
	"context"
	"hash/maphash"
	"slices"
	"sync"
	"time"

	"github.com/caddymcpgateway/caddy-mcp-gateway/audit"
	"github.com/caddymcpgateway/caddy-mcp-gateway/auth"
	"github.com/caddymcpgateway/caddy-mcp-gateway/sessions"
	"github.com/caddymcpgateway/caddy-mcp-gateway/wire"
)

var errNoSession = wire.Errorf(wire.CodeNoSession, "the session has ended or never existed; start a new one with initialize")

// turnFor returns the lock under which a conversation comes to this process or leaves it.
func (g *Gateway) turnFor(at address) *sync.Mutex {
	return &g.turns[maphash.Comparable(turnSeed, at)%uint64(len(g.turns))]
}

// revive returns a conversation that is not in this process yet, held. A stateless one is started if there is none.
func (g *Gateway) revive(ctx context.Context, caller *auth.Caller, key string, stateless bool) (c *Conversation, revived bool, err error) {
	at := address{caller.ID, key}
	turn := g.turnFor(at)
	turn.Lock()
	defer turn.Unlock()
	if c, err := g.hold(ctx, at, true); c != nil || err != nil {
		return c, false, err
	}
	d, sealed, err := g.loadLiving(ctx, at)
	switch {
	case err != nil:
		return nil, false, g.storeFailure(err)
	case stateless && (d == nil || d.Ended):
		c, err = g.beginStateless(ctx, caller, key, d, sealed)
		return c, false, err
	case d == nil && g.node != nil && g.node.Settling(): // Its owner may be about to store it again.
		return nil, false, errNotHere
	case d == nil:
		return nil, false, errNoSession
	}
	if !stateless {
		if err := g.yieldTo(ctx, at, d.Owner); err != nil {
			return nil, false, err
		}
	}
	c = g.fromDossier(caller, key, d, sealed)
	if !c.roams() {
		g.claiming.Add(at, struct{}{})
		if err := c.claim(ctx); err != nil {
			return nil, false, err
		}
	}
	admitted, err := g.admit(c, audit.ConversationResume)
	if err != nil { // Another node may have room.
		c.handOverInTurn("there was no room for it", time.Time{})
		return nil, false, err
	}
	g.claiming.Remove(at)
	return admitted, true, nil
}

// loadLiving first ends a conversation that has ended in all but its dossier.
func (g *Gateway) loadLiving(ctx context.Context, at address) (d *dossier, sealed []byte, err error) {
	name := at.dossier()
	for {
		if d, sealed, err = g.loadDossier(ctx, name); d == nil || d.Ended {
			return d, sealed, err
		}
		switch reason := g.lapse(ctx, d); {
		case reason != "":
			err = g.endStored(ctx, name, sealed, d, &audit.Event{Reason: reason})
		case d.Owner == g.id && !g.claiming.Contains(at): // This process has ended it, and the store has not heard.
			_, err = g.bury(ctx, &burial{at: at, id: d.ID, lost: d.Stateful, reason: "the conversation ended"})
		default:
			return d, sealed, nil
		}
		if err != nil {
			return nil, nil, err
		}
	}
}

func (g *Gateway) fromDossier(caller *auth.Caller, key string, d *dossier, sealed []byte) *Conversation {
	c := g.newConversation(sessions.Resume(caller, d.ID, d.Started, d.Requests, d.Takeovers+1), key, d.Revision)
	c.kept.name, c.kept.sealed = c.address().dossier(), sealed
	_, c.kept.era = g.standing()
	c.logLevel.Store(d.LogLevel)
	c.subscribed = slices.Clone(d.Subscriptions)
	c.takeIn(d)
	if c.learn(d); !d.Revision.Stateless() {
		_ = c.becomeSession(wire.Value(d.Capabilities)) // They have been accepted before.
	}
	return c
}

// keep gives a new conversation a dossier, which is not stored yet.
func (c *Conversation) keep(d dossier) {
	d.ID, d.Caller, d.Revision, d.Started = c.ID, c.Caller.ID, c.revision, c.Use().Started
	c.kept.name, c.kept.began = c.address().dossier(), true
	c.learn(&d)
}

// beginStateless takes over what the conversation before it has left. By itself, a gateway stores nothing until it must.
func (g *Gateway) beginStateless(ctx context.Context, caller *auth.Caller, key string, last *dossier, sealed []byte) (*Conversation, error) {
	c := g.newConversation(sessions.New(caller), key, wire.StatelessRevision)
	var first dossier
	if last != nil && time.Since(last.Active) < epitaphLife {
		first.Stateful, first.Lost = last.Stateful, last.Lost
	}
	if g.node == nil {
		first.Owner = g.id
	}
	c.keep(first)
	if c.inherit(); g.node != nil || sealed != nil {
		c.kept.sealed = sealed
		if err := c.save(ctx, nil); err != nil {
			return nil, err
		}
	}
	admitted, err := g.admit(c, audit.ConversationStart)
	if err != nil && g.draining.Err() == nil {
		_, _ = g.bury(ctx, &burial{at: c.address(), id: c.ID, lost: first.Stateful, reason: first.Lost, began: true}) // Or it lapses.
	}
	return admitted, err
}
