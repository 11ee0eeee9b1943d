package gateway

import (
	"sync"
	"sync/atomic"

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
	kept     keeping
	// inherited is the state that the client had before this process, or this conversation.
	inherited atomic.Pointer[epitaph]
	// unrecalled is set if the embedded store could not say what that was. It has the backends whose state has been reported lost.
	unrecalled *sync.Map

	mu       sync.Mutex
	seats    []*seat
	watchers []*watcher
	// subscribed is the resources that a session has asked to hear of.
	subscribed []string
	// links remembers which backend issued a resource that no list names.
	links  *simplelru.LRU[string, *catalog.Route]
	parked map[string]*parkedCall
	// credits is what the calls that await a stateless client's input have been granted.
	credits *simplelru.LRU[string, credit]
}

func (g *Gateway) newConversation(base *sessions.Conversation, key string, revision wire.Revision) *Conversation {
	c := &Conversation{Conversation: base, gateway: g, key: key, revision: revision}
	c.history.ID = c.ID
	c.latest.Store(base.Caller)
	return c
}

func (c *Conversation) peer() telemetry.Peer {
	return telemetry.Peer{Conversation: c.ID, Revision: c.revision}
}

// Base implements [sessions.Entry].
func (c *Conversation) Base() *sessions.Conversation { return c.Conversation }

// Revision returns the revision that the client speaks.
func (c *Conversation) Revision() wire.Revision { return c.revision }

// admit puts a conversation in the table, and records that as the given kind. The one that it returns is held.
func (g *Gateway) admit(fresh *Conversation, as audit.Kind) (*Conversation, error) {
	c, evicted, err := g.conversations.Add(fresh.key, fresh, g.config.Load().Conversations)
	for _, victim := range evicted {
		victim.end("it was idle longest when the gateway reached max_conversations")
	}
	switch {
	case err != nil:
		g.Reject(fresh.Caller, err.Message)
		return nil, err
	case g.draining.Err() != nil: // Retiring hands it over, unless that has looked for the last time.
		if c.Release(); g.node == nil {
			return nil, errShuttingDown
		}
		return nil, errNotHere
	case c == fresh && (as == audit.ConversationStart || !c.roams()):
		c.record(&audit.Event{Kind: as})
	}
	return c, nil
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
