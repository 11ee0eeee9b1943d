package approval

import (
	"bytes"
	"cmp"
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/caddymcpgateway/caddy-mcp-gateway/audit"
	"github.com/caddymcpgateway/caddy-mcp-gateway/internal/sensitive"
	"github.com/caddymcpgateway/caddy-mcp-gateway/store"
)

const (
	collection = "approvals"

	// Bounds of what waits.
	maxRequests          = 10_000
	maxRequestsPerCaller = 100
	maxBytes             = 256 << 20
	maxBytesPerCaller    = 64 << 20
)

// Why a decision cannot be made.
var (
	ErrUnknown = errors.New("no such request is waiting; it may have expired or been used")
	ErrDecided = errors.New("the request has been decided already")
	ErrOwnCall = errors.New("nobody may approve their own call, unless the config has self_approval on")
)

// Host is the gateway that a desk belongs to.
type Host interface {
	Name() string
	Store() *store.Store
	State() store.State
	Record(event *audit.Event)
	Credentials() *sensitive.Literals
	// Shared reports whether other nodes have desks with the same requests. AnnounceApproval has those refresh one.
	Shared() bool
	AnnounceApproval(key Key)
}

// Desk is the requests of one gateway. Each change is stored before it has any effect,
// and fails if another node's has come first. The desk then reads that, and decides again.
type Desk struct {
	host Host
	id   string
	// closing ends the notifications that are under way.
	closing   context.Context
	close     context.CancelFunc
	notifying sync.WaitGroup

	mu      sync.Mutex
	entries map[Key]*entry
	// loaded is set once the stored requests have been read.
	loaded bool
}

// entry is a request and the calls of this node that wait on it.
type entry struct {
	key Key
	record
	// sealed is what is stored, and learned when this desk first saw that.
	sealed  []byte
	learned time.Time
	// waiting is in order of arrival. holder is the one that is about to redeem the approval.
	waiting []*Ticket
	holder  *Ticket
	// changed is closed, and replaced, when waiters should look again.
	changed chan struct{}
	// ended is what they are told once the entry is gone.
	ended error
}

// record is what is stored of a request.
type record struct {
	Request
	Timeout time.Duration `json:"timeout"`
	// Desk is the one that the newest call has come to.
	Desk string `json:"desk,omitempty"`
}

// NewDesk returns a desk, which must be closed.
func NewDesk(host Host) *Desk {
	d := &Desk{host: host, id: rand.Text(), entries: map[Key]*entry{}}
	d.closing, d.close = context.WithCancel(context.Background())
	return d
}

// Close waits for the desk's goroutines. The requests stay stored.
func (d *Desk) Close() {
	d.mu.Lock()
	d.close()
	d.mu.Unlock()
	d.notifying.Wait()
}

// encode keeps the spelling of the arguments.
func encode(value any) ([]byte, error) {
	var text bytes.Buffer
	encoder := json.NewEncoder(&text)
	encoder.SetEscapeHTML(false)
	err := encoder.Encode(value)
	return text.Bytes(), err
}

func (e *entry) wakeLocked() {
	close(e.changed)
	e.changed = make(chan struct{})
}

func (d *Desk) expireLocked(ctx context.Context, e *entry, now time.Time) error {
	for e.ended == nil && !now.Before(e.Expires) {
		last := e.record
		removed, err := d.removeLocked(ctx, e, last.timedOut())
		if err != nil {
			d.endLocked(e, last.timedOut())
			d.loaded = false // What stays stored is just as expired when it is read again.
			return err
		}
		if removed && last.State != audit.Rejected {
			d.host.Record(last.event(audit.Expired))
		}
	}
	return nil
}

// Expire ends the requests and approvals that have run out, as far as they have been read.
func (d *Desk) Expire(ctx context.Context, now time.Time) {
	d.mu.Lock()
	defer d.mu.Unlock()
	for _, e := range d.entries {
		_ = d.expireLocked(ctx, e, now) // It has ended all the same.
	}
}

// Join returns a ticket for a call: on the request that an identical call has made, or on a new one.
func (d *Desk) Join(ctx context.Context, key Key, request *Request, terms *Terms) (*Ticket, error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	err := d.loadLocked(ctx, false)
	if err == nil && d.host.Shared() { // The notice of a change may still be on its way.
		err = d.refreshLocked(ctx, key)
	}
	for joined := false; !joined; {
		if e := d.entries[key]; e != nil && err == nil {
			err = d.expireLocked(ctx, e, time.Now())
		}
		if err != nil {
			return nil, err
		}
		if e := d.entries[key]; e == nil {
			joined, err = d.openLocked(ctx, key, request, terms)
		} else if joined = e.Desk == d.id || !d.host.Shared(); !joined {
			r := e.record
			r.Desk = d.id
			joined, err = d.saveLocked(ctx, key, r)
		}
	}
	e := d.entries[key]
	t := &Ticket{Key: key, desk: d, entry: e, conversation: request.Conversation}
	e.waiting = append(e.waiting, t)
	return t, nil
}

func (d *Desk) openLocked(ctx context.Context, key Key, request *Request, terms *Terms) (opened bool, err error) {
	if err := d.admitLocked(request); err != nil {
		return false, err
	}
	r, now := record{Request: *request, Timeout: terms.Timeout, Desk: d.id}, time.Now()
	r.ID, r.Gateway, r.Arguments = strings.ToLower(rand.Text()), d.host.Name(), bytes.Clone(r.Arguments)
	r.State, r.Created, r.Expires = audit.Pending, now.UTC(), now.Add(terms.Timeout).UTC()
	if opened, err = d.saveLocked(ctx, key, r); !opened {
		return false, err
	}
	if d.host.Record(r.event(r.State)); terms.Notify != nil && d.closing.Err() == nil {
		d.notifying.Go(func() { d.notify(terms.Notify, &r.Request) })
	}
	return true, nil
}

func (d *Desk) admitLocked(request *Request) error {
	own, size, ownSize := 0, len(request.Arguments), len(request.Arguments)
	for _, e := range d.entries {
		if size += len(e.Arguments); e.Caller == request.Caller {
			own, ownSize = own+1, ownSize+len(e.Arguments)
		}
	}
	if len(d.entries) >= maxRequests || own >= maxRequestsPerCaller || size > maxBytes || ownSize > maxBytesPerCaller {
		return &Refusal{fmt.Sprintf("this call needs approval, but too much is waiting for it already (a caller may have %d calls or %d MiB); "+
			"it was not run, so try it again once a person has caught up", maxRequestsPerCaller, maxBytesPerCaller>>20)}
	}
	return nil
}

// Pending returns the requests that await a decision, oldest first.
func (d *Desk) Pending(ctx context.Context) ([]Request, error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	err := d.loadLocked(ctx, false)
	if err == nil && d.host.Shared() { // Notices keep the requests current only while the store answers.
		err = d.refreshLocked(ctx, "none")
	}
	var pending []Request
	for _, e := range d.entries {
		if d.expireLocked(ctx, e, time.Now()) == nil && e.ended == nil && e.State == audit.Pending {
			pending = append(pending, e.Request)
		}
	}
	slices.SortFunc(pending, func(a, b Request) int { return cmp.Or(a.Created.Compare(b.Created), cmp.Compare(a.ID, b.ID)) })
	return pending, err
}

// Decide approves or rejects a request. An approval that has not been used can still be rejected.
// reviewerOf returns who decides for a backend, or nil, to whom its requests do not exist.
func (d *Desk) Decide(ctx context.Context, id string, decision audit.Outcome, comment string, reviewerOf func(backend string) *Reviewer) (*Request, error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	e, err := d.findLocked(ctx, id)
	if err != nil {
		return nil, err
	}
	for {
		now := time.Now()
		_ = d.expireLocked(ctx, e, now) // It has ended all the same.
		reviewer := reviewerOf(e.Backend)
		switch {
		case e.ended != nil || reviewer == nil:
			return nil, ErrUnknown
		case e.State == decision || e.State == audit.Rejected:
			return nil, ErrDecided
		case decision == audit.Approved && reviewer.Barred == e.Caller:
			return nil, ErrOwnCall
		}
		r := e.record
		r.State, r.Reviewer, r.Comment, r.Expires = decision, reviewer.Name, comment, now.Add(r.Timeout).UTC()
		if saved, err := d.saveLocked(ctx, e.key, r); err != nil {
			return nil, err
		} else if saved {
			d.host.Record(r.event(r.State))
			return &r.Request, nil
		}
	}
}

// findLocked asks a shared store, since the notice of a request or of its change may still be on its way.
func (d *Desk) findLocked(ctx context.Context, id string) (*entry, error) {
	for _, again := range []bool{false, d.host.Shared()} {
		if err := d.loadLocked(ctx, again); err != nil {
			return nil, err
		}
		for _, e := range d.entries {
			if e.ID == id {
				return e, d.refreshLocked(ctx, e.key)
			}
		}
	}
	return nil, ErrUnknown
}
