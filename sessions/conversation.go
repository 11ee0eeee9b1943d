// Package sessions keeps conversations: who owns one, what is in flight in it,
// the streams to its client, and when it ends.
package sessions

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/caddymcpgateway/caddy-mcp-gateway/auth"
	"github.com/caddymcpgateway/caddy-mcp-gateway/wire"
)

// maxFlights bounds the requests in flight in one conversation.
const maxFlights = 4096

// ErrCancelled is the cause of a flight's end when its client cancels it.
var ErrCancelled = errors.New("the client cancelled the request")

// Conversation is a session, or what a stateless caller has in place of one.
type Conversation struct {
	// ID names the conversation in logs. Unlike a session id it grants nothing.
	ID     string
	Caller *auth.Caller
	// Streams are the ways to a client of the session revisions.
	Streams Streams

	started time.Time
	// earlier is how many requests other processes had served when this one began to.
	earlier int64

	mu sync.Mutex
	// holds counts the requests and streams that keep the conversation from being idle.
	holds     int
	released  time.Time
	keepUntil time.Time
	ended     error

	flights    []*Flight
	lastFlight int64
	questions  map[int64]*question
	lastAsked  int64
}

// New returns a conversation that is held once, so that it cannot expire before its first request.
func New(caller *auth.Caller) *Conversation {
	return &Conversation{ID: strings.ToLower(rand.Text()[:16]), Caller: caller, started: time.Now(), holds: 1}
}

// perOwner is more streams and questions than a conversation has at one process.
const perOwner = 1_000_000

// Resume is New for a conversation that other processes have had. Its streams and questions are
// numbered after theirs, so that a client's late word about one is not taken to be about another.
func Resume(caller *auth.Caller, id string, started time.Time, requests int64, earlierOwners int) *Conversation {
	c := &Conversation{ID: id, Caller: caller, started: started, holds: 1, earlier: requests, lastFlight: requests, lastAsked: int64(earlierOwners) * perOwner}
	c.Streams.first, c.Streams.opened = earlierOwners*perOwner, earlierOwners*perOwner
	return c
}

// Hold keeps the conversation from being idle until [Conversation.Release]. It fails if that has ended.
func (c *Conversation) Hold() bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.ended == nil {
		c.holds++
	}
	return c.ended == nil
}

// Release undoes one hold.
func (c *Conversation) Release() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.holds--
	c.released = time.Now()
}

// Use is how much a conversation has been used.
type Use struct {
	Started time.Time `json:"started"`
	// Active is when its last request or stream ended.
	Active   time.Time `json:"active"`
	Requests int64     `json:"requests"`
	InFlight int       `json:"in_flight"`
	// Earlier is the part of Requests that other processes served first.
	Earlier int64 `json:"earlier_requests,omitempty"`
}

// Add counts the use of the same conversation at another process too.
func (u *Use) Add(other Use) {
	earlier := min(u.Earlier, other.Earlier)
	u.Requests, u.Earlier = earlier+u.Requests-u.Earlier+other.Requests-other.Earlier, earlier
	if u.InFlight += other.InFlight; other.Active.After(u.Active) {
		u.Active = other.Active
	}
}

// Use returns the conversation's.
func (c *Conversation) Use() Use {
	c.mu.Lock()
	defer c.mu.Unlock()
	return Use{c.started, cmp.Or(c.released, c.started), c.lastFlight, len(c.flights), c.earlier}
}

// KeepUntil keeps the conversation from being idle before the given time, as a running task needs.
func (c *Conversation) KeepUntil(until time.Time) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.keepUntil = until
}

// idle returns since when nothing has been in flight.
func (c *Conversation) idle(now time.Time) (since time.Time, ok bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.released, c.holds == 0 && !now.Before(c.keepUntil)
}

// ActiveAt returns the time from which the idle timeout runs.
func (c *Conversation) ActiveAt(now time.Time) time.Time {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.holds == 0 {
		now = c.released
	}
	if c.keepUntil.After(now) {
		return c.keepUntil
	}
	return now
}

// Ended returns why the conversation ended, or nil.
func (c *Conversation) Ended() error {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.ended
}

// End interrupts everything in flight with the cause. It reports whether it was the first to.
func (c *Conversation) End(cause error) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.endLocked(cause)
}

// EndUnused is End if nothing holds the conversation, or has since the given time.
func (c *Conversation) EndUnused(cause error, since time.Time) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.holds == 0 && !c.released.After(since) && c.endLocked(cause)
}

func (c *Conversation) endLocked(cause error) bool {
	if c.ended != nil {
		return false
	}
	c.ended = cause
	for _, f := range c.flights {
		f.Interrupt(cause)
	}
	for _, q := range c.questions {
		close(q.answer)
	}
	c.questions = nil
	c.Streams.Standalone().Finish()
	return true
}

// Flight is a client's request that has not been answered.
type Flight struct {
	// Number counts the conversation's requests.
	Number int64
	// Interrupt ends the flight's context.
	Interrupt context.CancelCauseFunc

	conversation *Conversation
	id           wire.Value
}

// Depart starts a flight, which holds the conversation until [Flight.Land].
// Its context also ends when the client cancels id, or the conversation ends.
func (c *Conversation) Depart(ctx context.Context, id wire.Value) (context.Context, *Flight, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	switch {
	case c.ended != nil:
		return nil, nil, c.ended
	case len(c.flights) >= maxFlights:
		return nil, nil, wire.Errorf(wire.CodeAtCapacity, "this conversation has %d requests in flight; wait for some to finish", maxFlights)
	}
	c.lastFlight++
	c.holds++
	f := &Flight{Number: c.lastFlight, conversation: c, id: id}
	ctx, f.Interrupt = context.WithCancelCause(ctx)
	c.flights = append(c.flights, f)
	return ctx, f, nil
}

// Land ends a flight.
func (f *Flight) Land() {
	f.Interrupt(nil)
	c := f.conversation
	c.mu.Lock()
	i := slices.Index(c.flights, f)
	c.flights = slices.Delete(c.flights, i, i+1)
	c.mu.Unlock()
	c.Release()
}

// Cancel interrupts the flights with the id: all of them, if the client has reused it.
func (c *Conversation) Cancel(id wire.Value) {
	key := id.Key()
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, f := range c.flights {
		if f.id != nil && f.id.Key() == key {
			f.Interrupt(ErrCancelled)
		}
	}
}
