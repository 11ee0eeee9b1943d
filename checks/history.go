package checks

import (
	"context"
	"errors"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/caddymcpgateway/caddy-mcp-gateway/auth"
	"github.com/caddymcpgateway/caddy-mcp-gateway/store"
)

// maxCalled bounds the different tools that a conversation is remembered to have called.
const maxCalled = 4096

// Conversation is what checks know of one conversation.
type Conversation struct {
	// ID is the one that audit events use.
	ID string

	// Provisional is set for one that has begun while the store was unavailable. Its past is not known, so it has no counters.
	Provisional bool

	mu       sync.Mutex
	called   map[Called]struct{}
	counters []string
}

// Called is the names of a tool that has been called.
type Called struct {
	Backend   string `json:"backend"`
	Name      string `json:"name"`
	ListedAs  string `json:"listed_as"`
	Unaliased string `json:"unaliased,omitempty"`
}

// History is what is stored of a [Conversation].
type History struct {
	Called   []Called `json:"called,omitempty"`
	Counters []string `json:"counters,omitempty"`
}

// Export returns the conversation's history.
func (c *Conversation) Export() History {
	c.mu.Lock()
	defer c.mu.Unlock()
	return History{slices.Collect(maps.Keys(c.called)), slices.Clone(c.counters)}
}

// Import adds a history to the conversation's.
func (c *Conversation) Import(h History) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, tool := range h.Called {
		c.noteLocked(tool)
	}
	c.counters = slices.Compact(slices.Sorted(slices.Values(append(c.counters, h.Counters...))))
}

// Outgrows reports whether the conversation has more counters than a history that it includes or, if that matters, has called more tools.
func (c *Conversation) Outgrows(h History, inCalls bool) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return len(c.counters) > len(h.Counters) || inCalls && len(c.called) > len(h.Called)
}

// NoteCall remembers that a tool is about to be called.
func (c *Conversation) NoteCall(tool *Target) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.noteLocked(Called{tool.Backend, tool.Name, tool.ListedAs, tool.Unaliased})
}

func (c *Conversation) noteLocked(tool Called) {
	if c.called == nil {
		c.called = map[Called]struct{}{}
	}
	if len(c.called) < maxCalled {
		c.called[tool] = struct{}{}
	}
}

// HasCalled reports whether the conversation has called a tool that matches.
// If it has called too many to remember and none of those does, nothing is known.
func (c *Conversation) HasCalled(pattern Pattern) (called, known bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for t := range c.called {
		if pattern.Matches(&Target{Kind: Tool, Backend: t.Backend, Name: t.Name, ListedAs: t.ListedAs, Unaliased: t.Unaliased}) {
			return true, true
		}
	}
	return false, len(c.called) < maxCalled
}

// Variety returns how many different tools the conversation has called.
func (c *Conversation) Variety() int {
	c.mu.Lock()
	defer c.mu.Unlock()
	return len(c.called)
}

// Counter returns a limit of the [store.State] whose events count until the conversation ends, at whichever node.
// The name must come from the config, which is what bounds the counters.
func (c *Conversation) Counter(name string, most int) (store.Limit, error) {
	if c.Provisional {
		return store.Limit{}, errors.New("the conversation began while the store was unavailable")
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if !slices.Contains(c.counters, name) {
		c.counters = append(c.counters, name)
	}
	return counter(c.ID, name, most), nil
}

func counter(conversation, name string, most int) store.Limit {
	return store.Limit{Name: "counter\x00" + conversation + "\x00" + name, Most: most}
}

// Counters returns the limits that a conversation has counted under, so that they can be forgotten.
func Counters(conversation string, names []string) (limits []store.Limit) {
	for _, name := range names {
		limits = append(limits, counter(conversation, name, 0))
	}
	return limits
}

// Recall is the question whether a caller has called a matching tool within a time or, if that is zero, in this conversation.
type Recall struct {
	Pattern Pattern
	Within  time.Duration
}

// HasCalled reports whether the caller of a message has, in a recall with a time.
func (r Recall) HasCalled(m *Message, caller *auth.Caller) (bool, error) {
	limit := r.Limit(caller)
	if called, read := m.Recalled[limit]; read {
		return called, nil
	}
	counts, err := m.Host.State().Spent(context.Background(), limit)
	return err == nil && counts[0] > 0, err
}

// Limit returns the window in which the gateway counts such calls.
func (r Recall) Limit(caller *auth.Caller) store.Limit {
	return store.Limit{Name: "called\x00" + caller.ID + "\x00" + r.Pattern.String(), Window: r.Within}
}
