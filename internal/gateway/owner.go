package gateway

import (
	"cmp"
	"context"

	"github.com/caddymcpgateway/caddy-mcp-gateway/internal/cluster"
)

// Elsewhere is the error for a request that another node must serve. Nothing of it has been done.
type Elsewhere struct {
	// Peer is nil if it is not settled which, and the request is to be made again shortly.
	Peer *cluster.Peer
	// forget, if set, drops the memory that led there.
	forget func()
}

func (*Elsewhere) Error() string { return "the conversation is at another node" }

// Declined says that the peer has not taken the request.
func (e *Elsewhere) Declined() {
	if e.forget != nil {
		e.forget()
	}
}

// maxOwners bounds the conversations of other nodes whose owners are remembered.
const maxOwners = 65_536

// address is how a client names a conversation.
type address struct{ callerID, key string }

func (at address) dossier() string { return dossierName(at.callerID, at.key) }

func (c *Conversation) address() address { return address{c.Caller.ID, c.key} }

// standing returns the node's term and the store's era. A gateway by itself has only one of each.
func (g *Gateway) standing() (term int64, era string) {
	if g.node == nil {
		return 0, ""
	}
	term, _ = g.node.Term()
	return term, g.node.Era()
}

// knownOwner returns the way to the node that had a conversation when that was last looked up, or nil.
func (g *Gateway) knownOwner(at address) *Elsewhere {
	if id, ok := g.owners.Get(at); ok {
		if peer := g.node.Peer(id); peer != nil {
			return &Elsewhere{peer, func() { g.owners.Remove(at) }}
		}
	}
	return nil
}

// yieldTo returns nil if a conversation with this owner may be taken. An embedded store has only one process at a time.
func (g *Gateway) yieldTo(ctx context.Context, at address, owner string) error {
	if g.node == nil || owner == "" || owner == g.id {
		return nil
	}
	switch gone, err := g.node.IsGone(ctx, owner); {
	case err != nil:
		return g.storeFailure(err)
	case gone:
		return nil
	}
	g.owners.Add(at, owner)
	return cmp.Or(g.knownOwner(at), errNotHere)
}

// claim makes this process the owner, unless another node is.
func (c *Conversation) claim(ctx context.Context) error {
	g := c.gateway
	return c.save(ctx, func(d *dossier) error {
		if d.Owner == g.id {
			return nil
		}
		err := g.yieldTo(ctx, c.address(), d.Owner)
		d.Owner, d.Takeovers = g.id, d.Takeovers+1
		return err
	})
}

// own returns nil if this process is the owner, and can be sure of it.
func (c *Conversation) own(ctx context.Context) error {
	g := c.gateway
	switch {
	case c.history.Provisional:
		return errStoreDown
	case g.node == nil || c.kept.name == "":
		return nil
	case !c.owned():
		if there := g.knownOwner(c.address()); there != nil {
			return there
		}
		if err := c.refresh(ctx); err != nil {
			return err
		}
	}
	switch term, holds := g.node.Term(); {
	case !holds:
		return errStoreDown
	case c.owned() && term == c.kept.term.Load():
		return nil
	}
	return c.claim(ctx)
}

// passOn returns where a node that drains sends a request. The address is zero for a new session.
func (g *Gateway) passOn(ctx context.Context, at address) error {
	if g.node == nil {
		return errShuttingDown
	}
	if at != (address{}) && g.knownOwner(at) == nil {
		if d, _, _ := g.loadDossier(ctx, at.dossier()); d != nil { // The next node meets any failure too.
			g.owners.Add(at, d.Owner)
		}
	}
	if there := g.knownOwner(at); there != nil {
		return there
	}
	if peer := g.node.AnyPeer(); peer != nil {
		return &Elsewhere{Peer: peer}
	}
	return errShuttingDown
}

// hold returns a conversation that is in this process, or nil. A node that drains takes only what is urgent: part of a call in flight.
func (g *Gateway) hold(ctx context.Context, at address, urgent bool) (*Conversation, error) {
	c, ok := g.conversations.Hold(at.callerID, at.key)
	// This comes after the hold, so that a hand-over either sees that or is seen here.
	if g.draining.Err() != nil && (!ok || !urgent && g.node != nil) {
		if ok {
			c.Release()
		}
		return nil, g.passOn(ctx, at)
	}
	if !ok {
		return nil, nil //nolint:nilnil // It may be in the store.
	}
	return c, nil
}
