package wire

import (
	"context"
	"runtime"
	"sync"
	"sync/atomic"
	"time"
)

// roomFrom is the size from which a message takes room. Smaller ones never wait.
const roomFrom = 1 << 20

// Limits bounds what a reader takes in.
type Limits struct {
	MaxMessage int
	// Room may be nil.
	Room *Room
	// Impatient makes a full room a [*NoRoomError] and not a wait.
	Impatient bool
	// Delays, if set, hears of each wait.
	Delays *Delays
}

// NoRoomError reports a message that has been skipped, as its room is full.
type NoRoomError struct{ Outline Outline }

func (*NoRoomError) Error() string { return "there is no room for a large message" }

// Delays remembers when a reader was last seen waiting for room. Its peer has then seemed silent.
type Delays struct{ last atomic.Int64 }

func (d *Delays) note() {
	if d != nil {
		d.last.Store(time.Now().UnixNano())
	}
}

// Within reports whether that was at most so long ago.
func (d *Delays) Within(period time.Duration) bool {
	return time.Since(time.Unix(0, d.last.Load())) <= period+2*waitStep
}

// Room bounds the bytes of the large messages that are in memory at once: a reader stops reading while it is full.
// One claim at a time may go past its size, or half-read messages could wait for each other for ever.
type Room struct {
	mu         sync.Mutex
	size, used int
	// occupied is the part of used that is in whole messages.
	occupied  int
	overdrawn *Claim
	delays    Delays
	// freed is closed when there is more room. It is nil while nobody waits.
	freed chan struct{}
	// collectAt is when a waiter may next run the garbage collector.
	collectAt time.Time
}

// Resize sets the size, which is zero at first.
func (r *Room) Resize(size int) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.size = size
	r.wakeLocked()
}

func (r *Room) wakeLocked() {
	if r.freed != nil {
		close(r.freed)
		r.freed = nil
	}
}

// Claim is the room that one message takes. The nil Claim is none.
type Claim struct {
	room *Room
	// size is guarded by the room's mutex.
	size int
	// whole is set for a message that has been read.
	whole bool
}

// Release gives the room back. It may be called more than once.
func (c *Claim) Release() {
	if c == nil {
		return
	}
	r := c.room
	r.mu.Lock()
	defer r.mu.Unlock()
	if c.whole {
		r.occupied -= c.size
	}
	if r.used, c.size = r.used-c.size, 0; r.overdrawn == c || r.used <= r.size {
		r.overdrawn = nil
	}
	r.wakeLocked()
}

// waitStep is how often a reader that waits looks for messages that have been dropped.
const waitStep = 100 * time.Millisecond

// claim waits until a message has room for so many bytes, and returns its claim, which is c unless that is nil.
// Its error is a [*NoRoomError], or the cause of ctx's end.
func (l Limits) claim(ctx context.Context, c *Claim, size int) (*Claim, error) {
	r := l.Room
	if r == nil || size <= roomFrom {
		return c, nil
	}
	if c == nil {
		c = &Claim{room: r}
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	for r.used+size-c.size > r.size && r.overdrawn != c {
		// Half-read messages alone overfill a room that has been made smaller, and none of them would ever leave it.
		if r.overdrawn == nil && (r.used <= r.size || c.size > 0 && r.occupied == 0 && !l.Impatient) {
			r.overdrawn = c
			break
		}
		if l.Impatient {
			return c, new(NoRoomError)
		}
		r.delays.note()
		l.Delays.note()
		if r.freed == nil {
			r.freed = make(chan struct{})
		}
		freed := r.freed
		r.mu.Unlock()
		select {
		case <-freed:
		case <-ctx.Done():
		case <-time.After(waitStep):
			r.collect()
		}
		if r.mu.Lock(); ctx.Err() != nil {
			return c, context.Cause(ctx)
		}
	}
	r.used, c.size = r.used+size-c.size, size
	return c, nil
}

// collect finds the messages that nothing refers to any more, using at most a tenth of the time.
func (r *Room) collect() {
	began := time.Now()
	r.mu.Lock()
	due := r.occupied > 0 && began.After(r.collectAt)
	if due {
		r.collectAt = began.Add(time.Hour)
	}
	if r.mu.Unlock(); due {
		runtime.GC()
		r.mu.Lock()
		defer r.mu.Unlock()
		r.collectAt = began.Add(10 * time.Since(began))
	}
}

// occupancy is a claim that ends by itself once no message refers to it. So no path that drops a message can leak room.
type occupancy struct{ *Claim }

// Occupy counts a large message against a room, which may be nil, until it is recycled or vacates it, or nothing refers to it or a copy.
func (m *Message) Occupy(r *Room) {
	if r == nil || len(m.text) <= roomFrom {
		return
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	r.used, r.occupied = r.used+len(m.text), r.occupied+len(m.text)
	m.occupancy = &occupancy{&Claim{room: r, size: len(m.text), whole: true}}
	runtime.AddCleanup(m.occupancy, (*Claim).Release, m.occupancy.Claim)
}

// Vacate says that a message is about to be dropped.
func (m *Message) Vacate() {
	if m.occupancy != nil {
		m.occupancy.Release()
	}
}

// Crowds reports whether a message takes up a room that is more than half full, and so should not be kept just in case.
func (m *Message) Crowds() bool {
	if m.occupancy == nil {
		return false
	}
	r := m.occupancy.room
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.used > r.size/2
}

// Blocks reports whether a message takes up a room that a reader is waiting for.
func (m *Message) Blocks() bool {
	return m.occupancy != nil && m.occupancy.room.delays.Within(time.Second)
}
