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

	"github.com/hashicorp/golang-lru/v2/simplelru"
	"go.uber.org/zap"
	"golang.org/x/time/rate"

	"github.com/caddymcpgateway/caddy-mcp-gateway/approval"
	"github.com/caddymcpgateway/caddy-mcp-gateway/audit"
	"github.com/caddymcpgateway/caddy-mcp-gateway/auth"
	"github.com/caddymcpgateway/caddy-mcp-gateway/internal/sensitive"
	"github.com/caddymcpgateway/caddy-mcp-gateway/internal/telemetry"
	"github.com/caddymcpgateway/caddy-mcp-gateway/internal/upstream"
	"github.com/caddymcpgateway/caddy-mcp-gateway/sessions"
	"github.com/caddymcpgateway/caddy-mcp-gateway/store"
	"github.com/caddymcpgateway/caddy-mcp-gateway/wire"
)

// Gateway is the state of one named gateway, which outlives its configs.
type Gateway struct {
	name, mark    string
	config        atomic.Pointer[Config]
	pool          *upstream.Pool
	conversations sessions.Table[*Conversation]
	state         *store.State
	desk          *approval.Desk
	activity      telemetry.Activity
	historyTurns  [64]sync.Mutex
	// kept is what checks keep, under keys that are constants of theirs.
	kept sync.Map
	// given is the credentials that backends have had, newest first. Only Apply touches it.
	given       []string
	credentials atomic.Pointer[sensitive.Literals]
	// complaints keeps a failing disk from filling the log too.
	complaints rate.Sometimes

	// epitaphs says what state the stateless conversations that have ended had.
	// Their clients cannot see that end, so the next one under the key must tell them.
	epitaphsMu sync.Mutex
	epitaphs   *simplelru.LRU[string, epitaph]

	inFlight atomic.Int64
	// draining ends when no new work is taken, and closed when all has ended.
	draining, closed  context.Context
	drain, markClosed context.CancelFunc
	reconfigured      chan struct{}
	routines          sync.WaitGroup
	closing           sync.Once
}

var errShuttingDown = wire.Errorf(wire.CodeInterrupted, "the gateway is shutting down")

// New starts a gateway. It must be closed.
func New(name string, config *Config) *Gateway {
	g := &Gateway{name: name, mark: "+" + rand.Text()[:12], pool: upstream.NewPool(), epitaphs: newLRU[string, epitaph](maxEpitaphs), reconfigured: make(chan struct{}, 1)}
	g.draining, g.drain = context.WithCancel(context.Background())
	g.closed, g.markClosed = context.WithCancel(context.Background())
	g.state, g.desk, g.complaints.Interval = store.NewState(config.StatePath), approval.NewDesk(g), 10*time.Second
	g.Apply(config)
	g.routines.Go(g.sweep)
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
	g.noteCredentials(config)
	g.pool.Apply(&config.Pool)
	if previous := g.config.Swap(config); previous != nil && previous.Digest != config.Digest {
		g.announceAll()
	}
	select {
	case g.reconfigured <- struct{}{}:
	default:
	}
}

func (g *Gateway) sweep() {
	next := time.Now()
	for {
		timeout := g.config.Load().Pool.IdleTimeout
		interval := min(max(timeout/4, 50*time.Millisecond), 5*time.Second)
		if soonest := time.Now().Add(interval); soonest.Before(next) {
			next = soonest
		}
		select {
		case <-g.draining.Done():
			return
		case <-g.reconfigured:
		case now := <-time.After(time.Until(next)):
			next = now.Add(interval)
			for _, c := range g.conversations.Expire(now, timeout) {
				c.end("it was idle for " + timeout.String())
			}
			g.pool.Sweep(now)
		}
	}
}

// Draining ends once the gateway takes no new work.
func (g *Gateway) Draining() context.Context { return g.draining }

// Closed ends once every conversation has.
func (g *Gateway) Closed() context.Context { return g.closed }

// Close gives the calls in flight the drain timeout to finish, then ends every
// conversation and process. Every caller waits for all of that.
func (g *Gateway) Close() {
	g.closing.Do(func() {
		g.drain()
		for deadline := time.Now().Add(g.config.Load().DrainTimeout); g.inFlight.Load() > 0 && time.Now().Before(deadline); {
			time.Sleep(10 * time.Millisecond)
		}
		for _, c := range g.conversations.All() {
			c.end(errShuttingDown.Message)
		}
		g.markClosed()
		g.pool.Close()
		g.routines.Wait()
		g.desk.Close()
		if err := g.state.Close(); err != nil {
			g.config.Load().Pool.Logger.Error("closing the embedded store", zap.Error(err))
		}
	})
}

// Status is a gateway's health.
type Status struct {
	Name          string            `json:"name"`
	Conversations int               `json:"conversations"`
	Backends      []upstream.Status `json:"backends"`
	Withheld      []Withheld        `json:"withheld,omitempty"`
	Warnings      []string          `json:"warnings,omitempty"`
}

// Status returns the gateway's health. It starts nothing.
func (g *Gateway) Status() Status {
	status := Status{Name: g.name, Conversations: g.conversations.Len(), Backends: g.pool.Status()}
	config := g.config.Load()
	if status.Withheld, status.Warnings = config.views.findings(); config.Warnings != nil {
		status.Warnings = slices.Concat(config.Warnings(), status.Warnings)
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
