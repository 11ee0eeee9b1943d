// Package gateway is the engine: it routes each message, runs it through the
// checks and translates between the protocol's eras.
//
// Every request for a backend takes one path, in forward.go, whatever its era
// and however it arrived. In that middle a request has no protocol metadata, a
// backend may put questions to the client while it runs, and its result may be
// input_required. session.go and stateless.go are the two edges: each turns
// what its era lacks into what it has.
package gateway

import (
	"bytes"
	"context"
	"crypto/rand"
	"runtime/debug"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	lru "github.com/hashicorp/golang-lru/v2"
	"golang.org/x/time/rate"

	"github.com/caddymcpgateway/caddy-mcp-gateway/approval"
	"github.com/caddymcpgateway/caddy-mcp-gateway/audit"
	"github.com/caddymcpgateway/caddy-mcp-gateway/auth"
	"github.com/caddymcpgateway/caddy-mcp-gateway/internal/cluster"
	"github.com/caddymcpgateway/caddy-mcp-gateway/internal/sensitive"
	"github.com/caddymcpgateway/caddy-mcp-gateway/internal/telemetry"
	"github.com/caddymcpgateway/caddy-mcp-gateway/internal/upstream"
	"github.com/caddymcpgateway/caddy-mcp-gateway/sessions"
	"github.com/caddymcpgateway/caddy-mcp-gateway/store"
	"github.com/caddymcpgateway/caddy-mcp-gateway/wire"
)

// Gateway is the state of one named gateway, which outlives its configs.
type Gateway struct {
	name, mark string
	// id names this process as the owner of conversations.
	id            string
	config        atomic.Pointer[Config]
	pool          *upstream.Pool
	conversations sessions.Table[*Conversation]
	// node is nil for a gateway by itself, and is otherwise also its state.
	node         *cluster.Node
	state        store.State
	desk         *approval.Desk
	activity     telemetry.Activity
	historyTurns [64]sync.Mutex
	// kept is what checks keep, under keys that are constants of theirs.
	kept sync.Map
	// given is the credentials that backends have had, newest first. Only Apply touches it.
	given       []string
	credentials atomic.Pointer[sensitive.Literals]
	// complaints keeps a failing disk from filling the log too.
	complaints rate.Sometimes

	// epitaphs says what state the stateless conversations without a stored dossier had when they ended.
	// Their clients cannot see that end, so the next one under the key must tell them.
	epitaphs *lru.Cache[address, epitaph]
	// owners has the nodes that conversations were last found at.
	owners *lru.Cache[address, string]
	// claiming has the conversations whose dossiers may name this process although they have not ended here.
	claiming *lru.Cache[address, struct{}]
	unburied *lru.Cache[*burial, struct{}]
	turns    [256]sync.Mutex
	// missed is set while what other nodes have announced may be unknown here.
	missed       atomic.Bool
	outageChecks rate.Sometimes
	sharesOutage atomic.Bool

	// requests is the room for those of clients. Were it that of backends too, requests could fill it and wait for their results.
	requests wire.Room

	inFlight atomic.Int64
	// draining ends when no new work is taken, closingDown when none is passed on either, and closed when all has ended.
	draining, closingDown, closed  context.Context
	drain, markClosing, markClosed context.CancelFunc
	unswept, untended, unreaped    chan struct{}
	routines                       sync.WaitGroup
	retiring, closing              sync.Once
}

var errShuttingDown = wire.Errorf(wire.CodeInterrupted, "the gateway is shutting down")

// New starts a gateway. It must be closed.
func New(name string, config *Config) *Gateway {
	g := &Gateway{
		name: name, mark: "+" + rand.Text()[:12], id: rand.Text(), pool: upstream.NewPool(), node: config.Node,
		epitaphs: newCache[address, epitaph](maxEpitaphs), owners: newCache[address, string](maxOwners),
		claiming: newCache[address, struct{}](maxOwners), unburied: newCache[*burial, struct{}](maxUnburied),
		unswept: make(chan struct{}, 1), untended: make(chan struct{}, 1), unreaped: make(chan struct{}, 1),
	}
	g.draining, g.drain = context.WithCancel(context.Background())
	g.closingDown, g.markClosing = context.WithCancel(context.Background())
	g.closed, g.markClosed = context.WithCancel(context.Background())
	g.state, g.desk, g.complaints.Interval = store.NewEmbedded(config.StatePath), approval.NewDesk(g), 10*time.Second
	g.outageChecks.Interval = time.Second / 2
	if g.Apply(config); g.node != nil {
		g.id, g.state = g.node.ID, g.node
		g.node.Start(g)
	}
	g.routines.Go(func() { g.every(sweepInterval, g.unswept, g.sweep) })
	g.routines.Go(func() { g.every(sweepInterval, g.untended, g.tend) })
	g.routines.Go(func() { g.every(reapInterval, g.unreaped, g.reap) })
	g.routines.Go(g.maintain)
	return g
}

// Apply puts a config in force from the next message on.
func (g *Gateway) Apply(config *Config) {
	config.prepare()
	config.Pool.Identity = g.introduction()
	if previous := g.config.Load(); previous != nil && previous.Pool.Store != config.Pool.Store {
		previous.Pool.Store.HandOver(config.Pool.Store)
	}
	if g.node != nil {
		g.node.UseKeys(config.Pool.Store.Keys)
		config.Pool.Changed = func(change upstream.Change) { g.node.Announce(topicCatalog, change) }
	}
	g.requests.Resize(config.Pool.MaxBuffered)
	g.noteCredentials(config)
	g.pool.Apply(&config.Pool)
	previous := g.config.Swap(config)
	if previous != nil && previous.Digest != config.Digest {
		g.announceAll()
	}
	if previous != nil && previous.Pool.IdleTimeout != config.Pool.IdleTimeout {
		nudge(g.unswept)
		nudge(g.untended)
		nudge(g.unreaped)
	}
	if previous != nil && previous.Pool.Store.Keys.Digest(nil) != config.Pool.Store.Keys.Digest(nil) {
		for _, c := range g.conversations.All() {
			c.kept.behind.Store(true) // So that its dossier moves to the new secret.
		}
		nudge(g.untended)
	}
}

// Limits returns those for reading a client's message. It never waits for room: a request keeps that until it is answered,
// and one that has not been read could not be cancelled, so it would run long after its client had given up.
func (g *Gateway) Limits() wire.Limits {
	return wire.Limits{MaxMessage: g.config.Load().Pool.MaxMessage, Room: &g.requests, Impatient: true}
}

// Draining ends once the gateway takes no new work.
func (g *Gateway) Draining() context.Context { return g.draining }

// Closed ends once every conversation has.
func (g *Gateway) Closed() context.Context { return g.closed }

// Status is a gateway's health.
type Status struct {
	Name          string            `json:"name"`
	Conversations int               `json:"conversations"`
	Backends      []upstream.Status `json:"backends"`
	Withheld      []Withheld        `json:"withheld,omitempty"`
	Warnings      []string          `json:"warnings,omitempty"`
	// StoreError is why a cluster's store cannot be used from here.
	StoreError string       `json:"store_error,omitempty"`
	Nodes      []NodeStatus `json:"nodes,omitempty"`
}

// Status returns the gateway's health in this process. It starts nothing.
func (g *Gateway) Status() Status {
	status := Status{Name: g.name, Conversations: g.conversations.Len(), Backends: g.pool.Status()}
	config := g.config.Load()
	if status.Withheld, status.Warnings = config.views.findings(); config.Warnings != nil {
		status.Warnings = slices.Concat(config.Warnings(), status.Warnings)
	}
	if g.node != nil {
		if err := g.node.Trouble(); err != nil {
			status.StoreError = err.Error()
		}
	}
	return status
}

// Reject records a message that the front refused before it reached a conversation.
// The caller is nil if that was the reason.
func (g *Gateway) Reject(caller *auth.Caller, reason string) {
	event := &audit.Event{Kind: audit.Denial, Check: "auth", Reason: reason}
	if caller != nil {
		event.Kind, event.Check, event.Caller = audit.Error, "", caller.ID
	}
	g.Record(event)
}

// introduction returns the gateway's clientInfo. Its version ends in a mark, by which it knows itself if a backend leads back to it.
func (g *Gateway) introduction() wire.Value {
	return identity().Object().With("version", wire.String(identity().Get("version").Text()+g.mark)).Value()
}

var errLoop = wire.Errorf(wire.CodeInvalidRequest, "this backend points back at the gateway itself")

func (g *Gateway) isItself(clientInfo wire.Value) bool {
	return bytes.Contains(clientInfo, []byte(g.mark))
}

// identity is the gateway's serverInfo.
var identity = sync.OnceValue(func() wire.Value {
	const module = "github.com/caddymcpgateway/caddy-mcp-gateway"
	version := "dev"
	if build, ok := debug.ReadBuildInfo(); ok {
		for _, dependency := range append(build.Deps, &build.Main) {
			if dependency.Path == module && dependency.Replace == nil && dependency.Version != "(devel)" && dependency.Version != "" {
				version = dependency.Version
			}
		}
	}
	return wire.Object{}.With("name", wire.String("caddy-mcp-gateway")).With("version", wire.String(version)).Value()
})
