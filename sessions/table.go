package sessions

import (
	"sync"
	"time"

	"github.com/caddymcpgateway/caddy-mcp-gateway/wire"
)

// Limits caps the conversations of a table.
type Limits struct{ Total, PerCaller int }

// Entry is a conversation and what its user keeps with it.
type Entry interface {
	comparable
	Base() *Conversation
}

// Table finds conversations by caller and key, so that to anyone else they do
// not exist. It only lets go of conversations; whoever gets them back ends them.
type Table[T Entry] struct {
	mu       sync.Mutex
	byCaller map[string]map[string]T
	total    int
}

// Hold returns a conversation, which must be released.
func (t *Table[T]) Hold(callerID, key string) (entry T, ok bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	entry, ok = t.byCaller[callerID][key]
	return entry, ok && entry.Base().Hold()
}

// Add puts a new conversation in, and returns it. If the key has been taken
// meanwhile, it holds and returns that one instead. At a limit it evicts the
// conversation that has been idle longest, or refuses if none is.
func (t *Table[T]) Add(key string, entry T, limits Limits) (added T, evicted []T, err *wire.Error) {
	callerID := entry.Base().Caller.ID
	t.mu.Lock()
	defer t.mu.Unlock()
	if existing, ok := t.byCaller[callerID][key]; ok {
		if existing.Base().Hold() {
			return existing, nil, nil
		}
		t.removeLocked(callerID, key)
	}
	for len(t.byCaller[callerID]) >= limits.PerCaller || t.total >= limits.Total {
		rivals, limit := t.byCaller, limits.Total
		if own := t.byCaller[callerID]; len(own) >= limits.PerCaller {
			rivals, limit = map[string]map[string]T{callerID: own}, limits.PerCaller
		}
		victim, ok := t.evictLocked(rivals)
		if !ok {
			return added, evicted, wire.Errorf(wire.CodeAtCapacity, "the gateway is at its limit of %d conversations "+
				"(max_conversations) and all are in use; end one or try again later", limit).WithData("limit", wire.String("max_conversations"))
		}
		evicted = append(evicted, victim)
	}
	if t.byCaller == nil {
		t.byCaller = map[string]map[string]T{}
	}
	if t.byCaller[callerID] == nil {
		t.byCaller[callerID] = map[string]T{}
	}
	t.byCaller[callerID][key] = entry
	t.total++
	return entry, evicted, nil
}

func (t *Table[T]) evictLocked(rivals map[string]map[string]T) (victim T, found bool) {
	var victimKey string
	now, longest := time.Now(), time.Time{}
	for _, entries := range rivals {
		for key, entry := range entries {
			if since, idle := entry.Base().idle(now); idle && (!found || since.Before(longest)) {
				victim, victimKey, longest, found = entry, key, since, true
			}
		}
	}
	if found {
		t.removeLocked(victim.Base().Caller.ID, victimKey)
	}
	return victim, found
}

func (t *Table[T]) removeLocked(callerID, key string) {
	if delete(t.byCaller[callerID], key); len(t.byCaller[callerID]) == 0 {
		delete(t.byCaller, callerID)
	}
	t.total--
}

// Remove takes a conversation out, if it is still in.
func (t *Table[T]) Remove(key string, entry T) {
	callerID := entry.Base().Caller.ID
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.byCaller[callerID][key] == entry {
		t.removeLocked(callerID, key)
	}
}

// Idle returns the conversations that have been idle for timeout, and
// drops what the others have kept too long for resumption.
func (t *Table[T]) Idle(now time.Time, timeout time.Duration) (expired []T) {
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, entries := range t.byCaller {
		for _, entry := range entries {
			if since, idle := entry.Base().idle(now); idle && now.Sub(since) >= timeout {
				expired = append(expired, entry)
			} else {
				entry.Base().Streams.sweep(now)
			}
		}
	}
	return expired
}

// All returns the conversations, in no order.
func (t *Table[T]) All() []T {
	t.mu.Lock()
	defer t.mu.Unlock()
	all := make([]T, 0, t.total)
	for _, entries := range t.byCaller {
		for _, entry := range entries {
			all = append(all, entry)
		}
	}
	return all
}

// Len returns the number of conversations.
func (t *Table[T]) Len() int {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.total
}
