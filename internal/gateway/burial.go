package gateway

import (
	"context"
	"fmt"
	"time"

	"github.com/caddymcpgateway/caddy-mcp-gateway/audit"
	"github.com/caddymcpgateway/caddy-mcp-gateway/backends"
	"github.com/caddymcpgateway/caddy-mcp-gateway/checks"
)

// burial is the end of a conversation, for the store.
type burial struct {
	at address
	id string
	// lost is exact only if this process is the owner.
	lost     []string
	reason   string
	counters []string
	// Without everywhere, it is only for a conversation that this process owns, or has begun and nobody owns.
	// So each dossier counts toward some node's max_conversations, and one node's eviction takes nothing from another.
	everywhere, began bool
}

func (g *Gateway) bury(ctx context.Context, b *burial) (spared bool, err error) {
	name := b.at.dossier()
	for {
		d, sealed, err := g.loadDossier(ctx, name)
		switch {
		case err != nil:
			return false, err
		case d == nil || d.ID != b.id || d.Ended:
			return false, g.state.Forget(ctx, checks.Counters(b.id, b.counters)...)
		case d.Owner == g.id:
			d.Stateful = b.lost
		case !b.everywhere && (d.Owner != "" || !b.began):
			return true, nil
		}
		if buried, err := g.erase(ctx, name, sealed, d, b.reason); err != nil {
			return false, err
		} else if buried && (d.Revision.Stateless() || d.Owner != g.id) {
			g.node.Announce(topicEnded, endedNotice{b.at.callerID, b.at.key})
		}
	}
}

// erase leaves of a dossier only what a stateless client must be told, unless it has changed since it was read.
func (g *Gateway) erase(ctx context.Context, name string, sealed []byte, d *dossier, reason string) (erased bool, err error) {
	var rest *dossier
	if d.Revision.Stateless() && len(d.Stateful) > 0 && !d.Ended {
		rest = &dossier{ID: d.ID, Revision: d.Revision, Active: time.Now(), Stateful: d.Stateful, Lost: reason, Ended: true}
	}
	if _, erased, err = g.swapDossier(ctx, name, sealed, rest); erased {
		err = g.state.Forget(ctx, checks.Counters(d.ID, d.History.Counters)...)
	}
	return erased, err
}

// endStored ends a conversation that no process has, and records the event.
func (g *Gateway) endStored(ctx context.Context, name string, sealed []byte, d *dossier, event *audit.Event) error {
	erased, err := g.erase(ctx, name, sealed, d, "the conversation ended, as "+event.Reason)
	if erased {
		event.Kind, event.Caller, event.Conversation = audit.ConversationEnd, d.Caller, d.ID
		g.Record(event)
	}
	return err
}

// lapse returns why a conversation whose owner is gone cannot go on, or "" if it can, or has one.
func (g *Gateway) lapse(ctx context.Context, d *dossier) (reason string) {
	config := g.config.Load()
	timeout := config.Pool.IdleTimeout
	if time.Since(d.Active) > timeout+timeout/activeSteps+2*sweepInterval(timeout) {
		reason = "it was idle for " + timeout.String()
	}
	for _, name := range d.Stateful {
		if b := config.backend(name); b != nil && b.Settings.OnExit == backends.EndSession && !d.Revision.Stateless() {
			reason = fmt.Sprintf("backend %q has lost its state with the gateway's process", name)
		}
	}
	if reason == "" || d.Owner == g.id {
		return ""
	}
	if g.node != nil && d.Owner != "" {
		if gone, _ := g.node.IsGone(ctx, d.Owner); !gone { // After a failure it is not.
			return ""
		}
	}
	return reason
}
