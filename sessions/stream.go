package sessions

import (
	"slices"
	"strconv"
	"sync"
	"time"

	"github.com/caddymcpgateway/caddy-mcp-gateway/wire"
)

// budget bounds a run of events.
type budget struct{ events, bytes int }

var (
	// What may wait for a slow client, and for one that is not connected.
	attendedBacklog   = budget{8192, 4 << 20}
	unattendedBacklog = budget{256, 256 << 10}
	// What is kept after it was written, since a write can succeed and still be lost.
	replayBudget = budget{128, 1 << 20}
)

// Event is a message's place in a stream.
type Event struct {
	Message *wire.Message
	number  int64
	size    int
}

// Stream is a queue of messages for a client. Pushing never blocks: when the
// client falls behind, the oldest notifications that only report along the way
// are dropped. The zero Stream cannot be resumed.
type Stream struct {
	// name is empty if the stream cannot be resumed.
	name string

	mu sync.Mutex
	// events[:written] have been written, and events[written:taken] are being written.
	events         []Event
	written, taken int
	backlogBytes   int
	lastNumber     int64
	reader         *Reader
	finishedAt     time.Time
}

// Push queues a message, and reports whether the stream took it.
func (s *Stream) Push(m *wire.Message) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	if !s.finishedAt.IsZero() {
		return false
	}
	if isListChange(m) && slices.ContainsFunc(s.events[s.taken:], func(e Event) bool { return e.Message.Method == m.Method }) {
		return true
	}
	if !m.IsResponse() && !s.makeRoomLocked(m) {
		return false
	}
	s.lastNumber++
	event := Event{Message: m, number: s.lastNumber, size: m.Size()}
	s.events = append(s.events, event)
	s.backlogBytes += event.size
	s.reader.wakeUp()
	return true
}

func isListChange(m *wire.Message) bool {
	return m.Method == wire.NotifyToolsChanged || m.Method == wire.NotifyPromptsChanged || m.Method == wire.NotifyResourcesChanged
}

func expendable(m *wire.Message) bool {
	return m.Kind == wire.Notification && !isListChange(m) && m.Method != wire.NotifyListening
}

func (s *Stream) makeRoomLocked(m *wire.Message) bool {
	limit := attendedBacklog
	if s.reader == nil {
		limit = unattendedBacklog
	}
	over := func(divisor, events int) bool {
		return events*divisor >= limit.events || s.backlogBytes*divisor > limit.bytes
	}
	waiting := len(s.events) - s.taken
	if !over(1, waiting) {
		return true
	}
	// Going down to half at once keeps a flood from costing a pass for each message.
	kept := slices.DeleteFunc(s.events[s.taken:], func(e Event) bool {
		drop := over(2, waiting) && expendable(e.Message)
		if drop {
			waiting--
			s.backlogBytes -= e.size
		}
		return drop
	})
	s.events = s.events[:s.taken+len(kept)]
	return !over(1, waiting) || isListChange(m)
}

// shed drops the large notifications that wait for a client which is not connected, while others may need their room.
func (s *Stream) shed() {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.reader == nil {
		kept := slices.DeleteFunc(s.events[s.taken:], func(e Event) bool { return expendable(e.Message) && e.Message.Crowds() })
		s.events, s.backlogBytes = s.events[:s.taken+len(kept)], sizeOf(kept)
	}
}

// Finish says that nothing more will come. Readers end once they have the rest.
func (s *Stream) Finish() {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.finishedAt.IsZero() {
		s.finishedAt = time.Now()
	}
	s.reader.wakeUp()
}

// Reader is the one consumer of a stream.
type Reader struct {
	stream *Stream
	wake   chan struct{}
	// position is the number of the event that the reader starts after.
	position int64
}

func (r *Reader) wakeUp() {
	if r != nil {
		select {
		case r.wake <- struct{}{}:
		default:
		}
	}
}

// Attach returns a reader of what has not been written yet. It takes over from any earlier one.
func (s *Stream) Attach() *Reader {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.attachLocked(s.written)
}

func (s *Stream) attachAfter(number int64) *Reader {
	s.mu.Lock()
	defer s.mu.Unlock()
	next := slices.IndexFunc(s.events, func(e Event) bool { return e.number > number })
	if next < 0 {
		next = len(s.events)
	}
	return s.attachLocked(next)
}

func (s *Stream) attachLocked(next int) *Reader {
	s.reader.wakeUp()
	s.reader = &Reader{stream: s, wake: make(chan struct{}, 1), position: s.lastNumber}
	if next < len(s.events) {
		s.reader.position = s.events[next].number - 1
	}
	s.written, s.taken, s.backlogBytes = next, next, sizeOf(s.events[next:])
	return s.reader
}

func sizeOf(events []Event) (size int) {
	for _, e := range events {
		size += e.size
	}
	return size
}

// Wake is signalled when [Reader.Take] has news.
func (r *Reader) Wake() <-chan struct{} { return r.wake }

// Take returns the waiting events, and takes the last ones to have been
// written. more is false once the reader should stop.
func (r *Reader) Take() (events []Event, more bool) {
	s := r.stream
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.reader != r {
		return nil, false
	}
	keep, size := 0, 0
	for s.name != "" && keep < min(s.taken, replayBudget.events) {
		// A call whose response is lost cannot be repeated, so that is kept whatever its size, while there is room.
		event := s.events[s.taken-1-keep]
		if size += event.size; size > replayBudget.bytes && (!event.Message.IsResponse() || event.Message.Crowds()) {
			break
		}
		keep++
	}
	for _, event := range s.events[:s.taken-keep] {
		event.Message.Vacate()
	}
	s.events = slices.Delete(s.events, 0, s.taken-keep)
	s.written, s.taken, s.backlogBytes = keep, len(s.events), 0
	events = slices.Clone(s.events[s.written:])
	return events, len(events) > 0 || s.finishedAt.IsZero()
}

// Detach gives the stream up. What the reader took last counts as not written.
func (r *Reader) Detach() {
	s := r.stream
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.reader == r {
		s.reader, s.taken, s.backlogBytes = nil, s.written, sizeOf(s.events[s.written:])
	}
}

// StartID returns the id that resumes from where the reader started, or "" if the stream cannot be resumed.
func (r *Reader) StartID() string { return r.EventID(Event{number: r.position}) }

// EventID returns the id that resumes after an event, or "" if the stream cannot be resumed.
func (r *Reader) EventID(e Event) string {
	if r.stream.name == "" {
		return ""
	}
	return r.stream.name + "-" + strconv.FormatInt(e.number, 10)
}
