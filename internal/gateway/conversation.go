package gateway

import (
	"sync"
	"sync/atomic"
	"time"

	"github.com/hashicorp/golang-lru/v2/simplelru"

	"github.com/caddymcpgateway/caddy-mcp-gateway/audit"
	"github.com/caddymcpgateway/caddy-mcp-gateway/auth"
	"github.com/caddymcpgateway/caddy-mcp-gateway/backends"
	"github.com/caddymcpgateway/caddy-mcp-gateway/checks"
	"github.com/caddymcpgateway/caddy-mcp-gateway/internal/catalog"
	"github.com/caddymcpgateway/caddy-mcp-gateway/internal/telemetry"
	"github.com/caddymcpgateway/caddy-mcp-gateway/sessions"
	"github.com/caddymcpgateway/caddy-mcp-gateway/wire"
)

const (
	maxEpitaphs = 10_000
	// A caller who returns after this long is taken to be starting anew.
	epitaphLife = 12 * time.Hour
	// maxSeats bounds the sets of capabilities that one stateless conversation uses.
	maxSeats = 32
	// maxCapabilities bounds the size of one such set.
	maxCapabilities = 32 << 10
)

// Conversation is a conversation with what the engine keeps for it.
type Conversation struct {
	*sessions.Conversation
	gateway  *Gateway
	key      string
	revision wire.Revision
	// guest marks an operator's visit.
	guest bool
	// latest is the caller as their latest request described them.
	latest atomic.Pointer[auth.Caller]
	// logLevel is a session's [wire.LogLevel].
	logLevel atomic.Uint32
	tasks    taskTable
	history  checks.Conversation
	// inherited is the state that the conversation before this one lost.
	inherited epitaph

	mu       sync.Mutex
	seats    []*seat
	watchers []*watcher
	// links remembers which backend issued a resource that no list names.
	links  *simplelru.LRU[string, *catalog.Route]
	parked map[string]*parkedCall
	// credits is what the calls that await a stateless client's input have been granted.
	credits *simplelru.LRU[string, credit]
}

func (g *Gateway) newConversation(caller *auth.Caller, key string, revision wire.Revision) *Conversation {
	c := &Conversation{Conversation: sessions.New(caller), gateway: g, key: key, revision: revision}
	c.history.ID = c.ID
	c.latest.Store(caller)
	return c
}

func (c *Conversation) peer() telemetry.Peer {
	return telemetry.Peer{Conversation: c.ID, Revision: c.revision}
}

type epitaph struct {
	backends []string
	reason   string
	at       time.Time
}

// Base implements [sessions.Entry].
func (c *Conversation) Base() *sessions.Conversation { return c.Conversation }

// Revision returns the revision that the client speaks.
func (c *Conversation) Revision() wire.Revision { return c.revision }

// admit puts a new conversation in the table. The one that it returns is held.
func (g *Gateway) admit(fresh *Conversation) (*Conversation, *wire.Error) {
	if g.draining.Err() != nil {
		return nil, errShuttingDown
	}
	c, evicted, err := g.conversations.Add(fresh.key, fresh, g.config.Load().Conversations)
	for _, victim := range evicted {
		victim.end("it was idle longest when the gateway reached max_conversations")
	}
	if err != nil {
		g.Reject(fresh.Caller, err.Message)
	} else if c == fresh {
		c.record(&audit.Event{Kind: audit.ConversationStart})
	}
	return c, err
}

// Close ends a conversation at its client's wish.
func (c *Conversation) Close() { c.end("the client ended it") }

func (c *Conversation) end(reason string) { c.endBy("", reason) }

func (c *Conversation) endBy(operator, reason string) {
	c.endWith(wire.Errorf(wire.CodeInterrupted, "the conversation has ended: %s", reason), &audit.Event{Kind: audit.ConversationEnd, Reason: reason, Reviewer: operator})
}

// endWith gives the calls in flight the error, and records the event, unless the conversation has ended already.
func (c *Conversation) endWith(err *wire.Error, event *audit.Event) {
	if !c.End(err) {
		return
	}
	g := c.gateway
	c.mu.Lock()
	seats := c.seats
	c.mu.Unlock()
	var lost []string
	for _, s := range seats {
		lost = append(lost, s.vacate()...)
	}
	if c.revision.Stateless() {
		c.leaveEpitaph(epitaph{lost, "the conversation ended, as " + event.Reason, time.Now()})
	}
	g.conversations.Remove(c.key, c)
	c.record(event)
}

func (c *Conversation) epitaphKey() string { return c.Caller.ID + "\x00" + c.key }

func (c *Conversation) leaveEpitaph(e epitaph) {
	g := c.gateway
	g.epitaphsMu.Lock()
	defer g.epitaphsMu.Unlock()
	if len(e.backends) == 0 {
		g.epitaphs.Remove(c.epitaphKey())
	} else {
		g.epitaphs.Add(c.epitaphKey(), e)
	}
}

// inherit takes over the epitaph of the conversation that had the key before.
func (c *Conversation) inherit() {
	g := c.gateway
	g.epitaphsMu.Lock()
	defer g.epitaphsMu.Unlock()
	if last, ok := g.epitaphs.Peek(c.epitaphKey()); ok && time.Since(last.at) < epitaphLife {
		c.inherited = last
	}
}

func (c *Conversation) record(event *audit.Event) {
	event.Caller, event.Conversation = c.Caller.ID, c.ID
	c.gateway.Record(event)
}

// seatFor returns the seat for a client's capabilities.
func (c *Conversation) seatFor(declared wire.Value) (*seat, *wire.Error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, s := range c.seats {
		if s.spelled == string(declared) {
			return s, nil
		}
	}
	if len(declared) > maxCapabilities {
		return nil, wire.Errorf(wire.CodeInvalidParams, "the client's capabilities are larger than %d KiB", maxCapabilities>>10)
	}
	// Tasks are declared request by request, and must not move a client to another process.
	profile := backends.Profile{
		Revision:     c.revision,
		Capabilities: string(backends.WithoutTasksExtension(declared.Object()).Value().Canonical()),
	}
	// Nor must any other difference that no backend would hear of.
	config := c.gateway.config.Load()
	for _, s := range c.seats {
		if config.offered(s.profile.Capabilities) == config.offered(profile.Capabilities) {
			return s, nil
		}
	}
	if len(c.seats) >= maxSeats {
		return nil, wire.Errorf(wire.CodeAtCapacity, "this conversation has used %d different sets of client capabilities; "+
			"keep to one, or add ?conversation=<key> to the URL", maxSeats)
	}
	s := &seat{conversation: c, profile: profile, spelled: string(declared)}
	c.seats = append(c.seats, s)
	return s, nil
}
