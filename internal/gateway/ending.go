package gateway

import (
	"context"
	"slices"
	"time"

	"github.com/caddymcpgateway/caddy-mcp-gateway/audit"
	"github.com/caddymcpgateway/caddy-mcp-gateway/wire"
)

const (
	// A caller who returns after this long is taken to be starting anew.
	epitaphLife = 12 * time.Hour
	maxEpitaphs = 10_000
	// maxUnburied bounds the ends that wait for the store to come back.
	maxUnburied = 65_536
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
