package store

import (
	"cmp"
	"context"
	"crypto/sha256"
	"fmt"
	"time"
)

// State is what changes too often for Caddy's storage, or must change atomically.
// A change is stored when its method returns. After an error it may or may not have been made.
//
// A collection's name is a constant. An entry's name may be any text, and an empty value is no entry.
type State interface {
	Get(ctx context.Context, collection, name string) ([]byte, error)
	// All returns a collection's values by name.
	All(ctx context.Context, collection string) (map[string][]byte, error)
	Put(ctx context.Context, collection, name string, value []byte) error
	// Swap is Put if the value is still old, and reports whether it was.
	Swap(ctx context.Context, collection, name string, old, value []byte) (bool, error)

	// Spend counts one event under every limit, or under none if one is full.
	Spend(ctx context.Context, limits ...Limit) (*Exceeded, error)
	// Spent returns how many events each limit has.
	Spent(ctx context.Context, limits ...Limit) ([]int, error)
	// Forget drops the events of limits.
	Forget(ctx context.Context, limits ...Limit) error

	Close() error
}

// SlotsPerWindow bounds what is kept for a limit. An event may count for this fraction of the window too long, never too short.
const SlotsPerWindow = 64

// Limit is a sliding window over the events that are counted under a name.
type Limit struct {
	// Name may be any text. Limits share their count if both name and window are the same.
	Name string
	// Window is zero for events that count until they are forgotten.
	Window time.Duration
	// Most is how many events the window admits; zero only counts.
	Most int
}

// Key is equal for limits that share their count.
type Key [sha256.Size]byte

// Key returns the limit's.
func (l Limit) Key() Key {
	return sha256.Sum256(fmt.Appendf(make([]byte, 0, 128), "%d %s", l.Window, l.Name))
}

// Span returns how long an event counts.
func (l Limit) Span() time.Duration { return cmp.Or(l.Window, 100*365*24*time.Hour) }

// Exceeded says which limit is full, and for how much longer. Of several, it is the one that stays so longest.
type Exceeded struct {
	Index int
	Wait  time.Duration
}
