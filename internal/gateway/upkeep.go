package gateway

import (
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/caddymcpgateway/caddy-mcp-gateway/audit"
	"github.com/caddymcpgateway/caddy-mcp-gateway/internal/cluster"
)

// activeSteps is how often in an idle timeout the use of a conversation is stored.
const activeSteps = 8

func sweepInterval(idleTimeout time.Duration) time.Duration {
	return min(max(idleTimeout/4, 50*time.Millisecond), 5*time.Second)
}

// every runs do at an interval that the config decides, and when nudged, until the gateway drains.
func (g *Gateway) every(interval func(idleTimeout time.Duration) time.Duration, nudged <-chan struct{}, do func(now time.Time, idleTimeout time.Duration)) {
	for g.draining.Err() == nil {
		do(time.Now(), g.config.Load().Pool.IdleTimeout)
		select {
		case <-g.draining.Done():
		case <-nudged:
		case <-time.After(interval(g.config.Load().Pool.IdleTimeout)):
		}
	}
}

func nudge(waiter chan<- struct{}) {
	select {
	case waiter <- struct{}{}:
	default:
	}
}

func (g *Gateway) sweep(now time.Time, timeout time.Duration) {
	forEach(g.conversations.Idle(now, timeout), func(c *Conversation) {
		if c.roams() { // It may be in use at another node, so only its dossier can say that it is over.
			c.handOver("the connection was idle for "+timeout.String(), now)
		} else if cause, event := ending("it was idle for " + timeout.String()); c.EndUnused(cause, now) {
			_ = c.conclude(event, false) // It is tried again.
		}
	})
	g.pool.Sweep(now)
}

// tend brings the store up to date with the conversations, and after missed notices this node with the store.
func (g *Gateway) tend(now time.Time, timeout time.Duration) {
	if g.node != nil && g.node.Trouble() != nil {
		return
	}
	ctx := g.draining
	missed := g.missed.Swap(false)
	if missed {
		g.desk.Reload(ctx)
		g.rejudge()
	}
	forEach(g.unburied.Keys(), func(b *burial) {
		if _, err := g.bury(ctx, b); err == nil {
			g.unburied.Remove(b)
		}
	})
	term, _ := g.standing()
	forEach(slices.DeleteFunc(g.conversations.All(), func(c *Conversation) bool {
		last := c.kept.last.Load()
		switch {
		case c.history.Provisional:
			c.handOver("the store is back", now)
			return true
		case last == nil || last.Active.IsZero(): // It has never been stored.
			return true
		case c.kept.behind.Load(), c.history.Outgrows(last.History, true), missed && c.roams(), c.owned() && c.kept.term.Load() != term:
			return false
		}
		return c.ActiveAt(now).Sub(last.Active) < timeout/activeSteps
	}), func(c *Conversation) { c.saveSoon(ctx) })
}

func reapInterval(idleTimeout time.Duration) time.Duration {
	return min(max(idleTimeout/4, time.Second), 5*time.Minute)
}

// reap ends the conversations that no process has, and no client has come back to. In a cluster one node does.
func (g *Gateway) reap(time.Time, time.Duration) {
	if g.node != nil && (g.node.Trouble() != nil || g.node.Settling() || slices.ContainsFunc(g.node.Peers(), func(p *cluster.Peer) bool { return p.ID < g.id })) {
		return
	}
	ctx := g.draining
	all, err := g.state.All(ctx, dossiers)
	if err != nil {
		_ = g.storeFailure(err) // That logs it.
	}
	var ended, lapsed []storedDossier
	for name, sealed := range all {
		stored := storedDossier{name, sealed, g.openDossier(name, sealed)}
		if stored.dossier == nil {
			stored.dossier = &dossier{Ended: true}
		}
		if stored.Ended {
			ended = append(ended, stored)
		} else if g.lapse(ctx, stored.dossier) != "" {
			lapsed = append(lapsed, stored)
		}
	}
	forEach(lapsed, func(s storedDossier) {
		if reason := g.lapse(ctx, s.dossier); reason != "" {
			_ = g.endStored(ctx, s.name, s.sealed, s.dossier, &audit.Event{Reason: reason})
		}
	})
	slices.SortFunc(ended, func(a, b storedDossier) int { return b.Active.Compare(a.Active) })
	kept := 0
	for kept < min(len(ended), maxEpitaphs) && time.Since(ended[kept].Active) < epitaphLife {
		kept++
	}
	forEach(ended[kept:], func(s storedDossier) { _, _ = g.erase(ctx, s.name, s.sealed, s.dossier, "") })
}

// storedDossier is one as it was read.
type storedDossier struct {
	name   string
	sealed []byte
	*dossier
}

// maxAtOnce bounds the conversations that are being stored or ended together.
const maxAtOnce = 64

// forEach does something slow to many conversations, and returns when it has to all.
func forEach[T any](all []T, do func(T)) {
	var doing errgroup.Group
	doing.SetLimit(maxAtOnce)
	for _, one := range all {
		doing.Go(func() error {
			do(one)
			return nil
		})
	}
	_ = doing.Wait() // None fails.
}
