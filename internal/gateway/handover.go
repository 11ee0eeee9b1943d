package gateway

import (
	"context"
	"time"

	"github.com/caddymcpgateway/caddy-mcp-gateway/audit"
	"github.com/caddymcpgateway/caddy-mcp-gateway/wire"
)

// handOver ends a conversation at this process, and leaves it to whichever is asked for it next.
// Unless unusedSince is zero, it does so only if nothing has held the conversation since then.
func (c *Conversation) handOver(reason string, unusedSince time.Time) {
	turn := c.gateway.turnFor(c.address())
	turn.Lock()
	defer turn.Unlock()
	c.handOverInTurn(reason, unusedSince)
}

func (c *Conversation) handOverInTurn(reason string, unusedSince time.Time) {
	g, k := c.gateway, &c.kept
	cause := wire.Errorf(wire.CodeInterrupted, "%s; the call may have run, and was not repeated", reason)
	if unusedSince.IsZero() && !c.End(cause) || !unusedSince.IsZero() && !c.EndUnused(cause, unusedSince) {
		return
	}
	defer g.conversations.Remove(c.key, c)
	lost := c.vacate()
	k.mu.Lock()
	defer k.mu.Unlock()
	if k.name == "" || k.sealed == nil {
		c.record(&audit.Event{Kind: audit.ConversationEnd, Reason: reason})
		return
	}
	if !c.roams() || c.owned() {
		defer c.record(&audit.Event{Kind: audit.ConversationPause, Reason: reason})
	}
	for ctx := context.Background(); ; {
		g.claiming.Add(c.address(), struct{}{}) // After a failure the dossier is a little behind, as after a crash.
		if saved, err := c.writeLocked(ctx, func(d *dossier) error {
			if d.Owner == g.id {
				if d.Owner, d.Stateful, d.Lost = "", lost, reason; g.draining.Err() != nil {
					d.Lost = "" // It is the usual reason, which the next owner words.
				}
			}
			return nil
		}); saved {
			g.claiming.Remove(c.address())
			return
		} else if err != nil {
			return
		}
		d, sealed, _ := g.loadDossier(ctx, k.name)
		if d == nil || d.ID != c.ID || d.Ended {
			return
		}
		k.sealed = sealed
		k.last.Store(d)
		c.takeIn(d)
	}
}
