package gateway

import (
	"context"
	"fmt"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/caddymcpgateway/caddy-mcp-gateway/audit"
	"github.com/caddymcpgateway/caddy-mcp-gateway/backends"
	"github.com/caddymcpgateway/caddy-mcp-gateway/checks"
	"github.com/caddymcpgateway/caddy-mcp-gateway/wire"
)

const (
	// A caller who returns after this long is taken to be starting anew.
	epitaphLife = 12 * time.Hour
	maxEpitaphs = 10_000
	// maxUnburied bounds the ends that wait for the store to come back.
	maxUnburied = 65_536
	// maxAtOnce bounds the conversations that are being stored or ended together.
	maxAtOnce = 64
)

// epitaph is the state that a client has lost, and has not been told of.
type epitaph struct {
	backends []string
	reason   string
	at       time.Time
}

// assumeLost has the next call of each backend report the loss.
func (c *Conversation) assumeLost(e epitaph) {
	c.inherited.Store(&e)
	for _, p := range c.ports() {
		if slices.Contains(e.backends, p.backend) {
			p.AssumeLost(e.reason)
		}
	}
}

func (c *Conversation) ports() (all []*port) {
	c.mu.Lock()
	seats := c.seats
	c.mu.Unlock()
	for _, s := range seats {
		s.mu.Lock()
		all = append(all, s.ports...)
		s.mu.Unlock()
	}
	return all
}

// vacate detaches a conversation that has ended here, and returns the backends at which its client loses state by that.
// What conversations share is lost only if the next call may be at another process.
func (c *Conversation) vacate() (lost []string) {
	exiting := c.gateway.node != nil || c.gateway.draining.Err() != nil
	if inherited := c.inherited.Load(); inherited != nil {
		lost = slices.Clone(inherited.backends)
	}
	ports := c.ports()
	lost = slices.DeleteFunc(lost, func(backend string) bool {
		return slices.ContainsFunc(ports, func(p *port) bool { return p.backend == backend })
	})
	for _, p := range ports {
		if hadState, loses := p.Detach(); loses || hadState && exiting {
			lost = append(lost, p.backend)
		}
	}
	return slices.Compact(slices.Sorted(slices.Values(lost)))
}

// Close ends a conversation at its client's wish. After an error, it has ended only for as long as this process lasts.
func (c *Conversation) Close() error { return c.endBy("", "the client ended it") }

func ending(reason string) (*wire.Error, *audit.Event) {
	return wire.Errorf(wire.CodeInterrupted, "the conversation has ended: %s", reason), &audit.Event{Kind: audit.ConversationEnd, Reason: reason}
}

func (c *Conversation) endBy(operator, reason string) error {
	cause, event := ending(reason)
	event.Reviewer = operator
	return c.endWith(cause, event)
}

// endWith ends a conversation wherever it is. The calls in flight get the cause, and the event is recorded, unless it has ended already.
func (c *Conversation) endWith(cause *wire.Error, event *audit.Event) error {
	if !c.End(cause) {
		return nil
	}
	return c.conclude(event, true)
}

// end is for a reason that holds only in this process, so it does not reach a conversation that goes on at another node.
func (c *Conversation) end(reason string) {
	if cause, event := ending(reason); c.End(cause) {
		_ = c.conclude(event, false) // It is tried again.
	}
}

// conclude follows an end that has been the first.
func (c *Conversation) conclude(event *audit.Event, everywhere bool) (err error) {
	g, k := c.gateway, &c.kept
	b := &burial{
		at: c.address(), id: c.ID, lost: c.vacate(), reason: "the conversation ended, as " + event.Reason,
		counters: c.history.Export().Counters, everywhere: everywhere, began: k.began,
	}
	k.mu.Lock() // A write that is under way must not come after.
	stored := k.sealed != nil || g.node != nil && k.name != ""
	k.mu.Unlock()
	spared := false
	switch {
	case stored || b.counters != nil && !c.history.Provisional:
		if spared, err = g.bury(context.Background(), b); err != nil {
			g.unburied.Add(b, struct{}{})
			err = g.storeFailure(err)
		}
	case c.revision.Stateless() && len(b.lost) > 0:
		g.epitaphs.Add(b.at, epitaph{b.lost, b.reason, time.Now()})
	}
	if g.conversations.Remove(c.key, c); !spared {
		c.record(event)
	}
	return err
}

// drop ends a conversation only at this process, where its dossier says that it goes on elsewhere, or has ended there.
func (c *Conversation) drop(cause *wire.Error) {
	if c.End(cause) {
		c.vacate()
		c.gateway.conversations.Remove(c.key, c)
	}
}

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
