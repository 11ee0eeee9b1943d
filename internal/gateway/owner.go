package gateway

import (
	"cmp"
	"context"
	"errors"
	"hash/maphash"
	"slices"
	"sync"
	"time"

	"go.uber.org/zap"

	"github.com/caddymcpgateway/caddy-mcp-gateway/audit"
	"github.com/caddymcpgateway/caddy-mcp-gateway/auth"
	"github.com/caddymcpgateway/caddy-mcp-gateway/internal/catalog"
	"github.com/caddymcpgateway/caddy-mcp-gateway/internal/cluster"
	"github.com/caddymcpgateway/caddy-mcp-gateway/internal/router"
	"github.com/caddymcpgateway/caddy-mcp-gateway/sessions"
	"github.com/caddymcpgateway/caddy-mcp-gateway/wire"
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
		return g.beginStateless(ctx, caller, key, d, sealed)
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
func (g *Gateway) beginStateless(ctx context.Context, caller *auth.Caller, key string, last *dossier, sealed []byte) (c *Conversation, revived bool, err error) {
	c = g.newConversation(sessions.New(caller), key, wire.StatelessRevision)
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
			return nil, false, err
		}
	}
	admitted, err := g.admit(c, audit.ConversationStart)
	if err != nil && g.draining.Err() == nil {
		_, _ = g.bury(ctx, &burial{at: c.address(), id: c.ID, lost: first.Stateful, reason: first.Lost, began: true}) // Or it lapses.
	}
	return admitted, false, err
}

// needsOwner reports whether a request for the backend depends on what only one node can have.
func (o *outlook) needsOwner(backend string) bool {
	return o.config.readsOwnHistory || o.keepsState(backend)
}

// keepsState knows that of a remote server only once it has answered, as it must before it gets a call.
func (o *outlook) keepsState(backend string) bool {
	if known := o.catalogOf(backend); known != nil {
		return known.Server.Stateful
	}
	return o.config.backend(backend).Traits().Process
}

// place returns nil if this node can serve a stateless request.
func (c *Conversation) place(ctx context.Context, m *wire.Message) error {
	if c.gateway.node == nil {
		return nil
	}
	s, refusal := c.seatFor(m.Body.Get("_meta", wire.MetaCapabilities))
	var o *outlook
	if refusal == nil {
		o, refusal = s.glance()
	}
	if refusal == nil && !o.complete && o.routeOf(m) == nil {
		o, refusal = s.peruse(ctx)
	}
	// Only its answer tells whether a remote server keeps state. A process always does, and is started by the owner alone.
	if refusal == nil && !o.complete && o.routeOf(m) == nil && !slices.ContainsFunc(o.config.Backends, func(b *Backend) bool { return b.Traits().Process }) {
		o, refusal = s.survey(ctx)
	}
	if refusal != nil {
		return nil //nolint:nilerr // Serving the request meets it too, and answers in due form.
	}
	if route := o.routeOf(m); route != nil {
		if !o.needsOwner(route.Target.Backend) {
			return nil
		}
	} else if !slices.ContainsFunc(o.ports, func(p *port) bool { return o.needsOwner(p.backend) }) {
		return nil
	}
	return c.own(ctx)
}

// routeOf returns the route of a tool call, if the outlook has it. A name that two backends could have needs all their lists.
func (o *outlook) routeOf(m *wire.Message) (route *catalog.Route) {
	switch {
	case m.Method != wire.MethodCallTool:
	case !o.config.Expose.Is(router.Router):
		route = o.view.Route(catalog.Tools, m.Body.Get("name").Text())
	default:
		if call, _ := router.Parse(m.Body); call != nil && call.Uses() {
			return o.view.directory().Route(call.PackageID, call.ToolID)
		}
	}
	if route != nil && !o.complete && o.config.prefix(o.config.backend(route.Target.Backend)) == "" {
		return nil
	}
	return route
}

var errMisplaced = wire.Errorf(wire.CodeInterrupted, "the conversation has just moved to another node of the gateway, so the request was not sent; send it again")

// secure makes sure of the ownership that a request needs. Its route may have changed since it was placed, or it may have waited long.
func (p *passage) secure(ctx context.Context) error {
	x := p.exchange
	if x.unrecalled != nil && p.outlook.keepsState(p.port.backend) {
		if _, told := x.unrecalled.LoadOrStore(p.port.backend, true); !told {
			p.port.AssumeLost("another Caddy process may have had it, whose store this one cannot read")
		}
	}
	if x.gateway.node == nil || x.revision.Stateless() && !p.outlook.needsOwner(p.port.backend) {
		return nil
	}
	return asFinal(x.own(ctx))
}

// asFinal is for an error that comes too late for the request to go elsewhere.
func asFinal(err error) error {
	if errors.As(err, new(*Elsewhere)) {
		return errMisplaced
	}
	return err
}

// Patience is how long a request may have to wait until it is settled which node serves it.
func (g *Gateway) Patience() time.Duration {
	const margin = 3 * time.Second
	if g.node == nil {
		return margin
	}
	return max(2*g.node.Lease(), g.config.Load().DrainTimeout) + margin
}

// Unplaced returns the error for a request that no node has taken in that time. The cause, which may be nil, is for the log.
func (g *Gateway) Unplaced(cause error) error {
	if cause != nil {
		g.complaints.Do(func() {
			g.config.Load().Pool.Logger.Error("passing a request on; check the other node's advertise", zap.Error(cause))
		})
	}
	return wire.Errorf(wire.CodeInterrupted, "the node of the gateway that has this conversation cannot be reached, so the request was not run; try it again shortly")
}
