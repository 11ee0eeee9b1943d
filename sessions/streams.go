package sessions

import (
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/caddymcpgateway/caddy-mcp-gateway/wire"
)

const (
	// How long a finished stream can be resumed, if its end was written and if not.
	keepWritten   = 30 * time.Second
	keepUnwritten = 5 * time.Minute
	// crowdedShortening divides those for a large response: the first while there is little room for others, the second only while they wait.
	crowdedShortening = 30
)

// finishedBudget bounds the finished streams of one session. The newest is kept whatever its size.
var finishedBudget = budget{64, 32 << 20}

// Streams is the resumable streams of a session. The zero Streams is ready.
type Streams struct {
	mu         sync.Mutex
	standalone *Stream
	requests   []*Stream
	// first is the number of the standalone stream, and opened that of the latest.
	first, opened int
}

// Standalone returns the stream for what is part of no request.
func (ss *Streams) Standalone() *Stream {
	ss.mu.Lock()
	defer ss.mu.Unlock()
	if ss.standalone == nil {
		ss.standalone = &Stream{name: strconv.Itoa(ss.first)}
	}
	return ss.standalone
}

// Open returns a new stream for a request, which must be finished.
func (ss *Streams) Open() *Stream {
	ss.sweep(time.Now())
	ss.mu.Lock()
	defer ss.mu.Unlock()
	if ss.opened++; ss.opened%perOwner == 0 {
		ss.opened++
	}
	s := &Stream{name: strconv.Itoa(ss.opened)}
	ss.requests = append(ss.requests, s)
	return s
}

func isStandalone(name string) bool {
	number, err := strconv.Atoi(name)
	return err == nil && number%perOwner == 0
}

// IsOfRequest reports whether an event id, which may be empty, is one of a request's stream.
func IsOfRequest(eventID string) bool {
	name, _, found := strings.Cut(eventID, "-")
	return found && !isStandalone(name)
}

// Resume returns a reader of what followed an event on its own stream, or nil if that stream is gone.
func (ss *Streams) Resume(eventID string) (reader *Reader, standalone bool) {
	name, digits, _ := strings.Cut(eventID, "-")
	number, err := strconv.ParseInt(digits, 10, 64)
	if err != nil {
		return nil, false
	}
	if own := ss.Standalone(); name == own.name {
		return own.attachAfter(number), true
	} else if isStandalone(name) { // That of an earlier process.
		return own.Attach(), true
	}
	ss.mu.Lock()
	defer ss.mu.Unlock()
	if i := slices.IndexFunc(ss.requests, func(s *Stream) bool { return s.name == name }); i >= 0 {
		return ss.requests[i].attachAfter(number), false
	}
	return nil, false
}

// sweep drops the finished streams that are too old or too many.
func (ss *Streams) sweep(now time.Time) {
	ss.mu.Lock()
	defer ss.mu.Unlock()
	if ss.standalone != nil {
		ss.standalone.shed()
	}
	var kept budget
	for i, s := range slices.Backward(ss.requests) {
		s.shed()
		s.mu.Lock()
		finishedAt, size, keep, inTheWay := s.finishedAt, sizeOf(s.events), keepUnwritten, (*wire.Message).Blocks
		if s.written == len(s.events) {
			keep, inTheWay = keepWritten, (*wire.Message).Crowds
		}
		if n := len(s.events); n > 0 && inTheWay(s.events[n-1].Message) {
			keep /= crowdedShortening
		}
		s.mu.Unlock()
		if finishedAt.IsZero() {
			continue
		}
		if now.Sub(finishedAt) > keep || kept.events >= finishedBudget.events || kept.events > 0 && kept.bytes+size > finishedBudget.bytes {
			ss.requests = slices.Delete(ss.requests, i, i+1)
			continue
		}
		kept = budget{kept.events + 1, kept.bytes + size}
	}
}
