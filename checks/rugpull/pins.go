package rugpull

import (
	"cmp"
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/aymanbagabas/go-udiff"
	lru "github.com/hashicorp/golang-lru/v2"

	"github.com/caddymcpgateway/caddy-mcp-gateway/audit"
	"github.com/caddymcpgateway/caddy-mcp-gateway/checks"
	"github.com/caddymcpgateway/caddy-mcp-gateway/store"
	"github.com/caddymcpgateway/caddy-mcp-gateway/wire"
)

const (
	maxCachedBooks = 1024
	storageTimeout = 10 * time.Second
)

var collection = store.Collection{Name: "pins", Plain: true}

// Pins is the pins of one gateway.
type Pins struct {
	host  checks.Host
	books *lru.Cache[owner, *book]
	// edition is the store's when the books were last dropped.
	edition atomic.Int64
	// mu is held from reading a book in storage until it is cached.
	mu sync.Mutex
}

type pinsKey struct{}

// PinsOf returns a gateway's pins.
func PinsOf(host checks.Host) *Pins {
	return host.Keep(pinsKey{}, func() any { //nolint:forcetypeassert // Nothing else has the key.
		books, _ := lru.New[owner, *book](maxCachedBooks) // Only a size below one fails.
		return &Pins{host: host, books: books}
	}).(*Pins)
}

func (p *Pins) cached(ctx context.Context, o owner) (*book, error) {
	if edition := p.host.Store().Edition(collection); edition != p.edition.Load() {
		p.mu.Lock()
		p.books.Purge()
		p.edition.Store(edition)
		p.mu.Unlock()
	}
	if b, ok := p.books.Get(o); ok {
		return b, nil
	}
	return p.read(ctx, o, func(*book) bool { return false })
}

// update lets edit change a book while no other node does.
func (p *Pins) update(ctx context.Context, o owner, edit func(*book) (changed bool)) error {
	ctx, cancel := context.WithTimeout(ctx, storageTimeout)
	defer cancel()
	return p.host.Store().Among(ctx, collection, o.recordName(), func() error {
		_, err := p.read(ctx, o, edit)
		return err
	})
}

// read reads a book afresh, since another Caddy may share the storage, and saves it if edit says so.
func (p *Pins) read(ctx context.Context, o owner, edit func(*book) (changed bool)) (*book, error) {
	ctx, cancel := context.WithTimeout(ctx, storageTimeout)
	defer cancel()
	p.mu.Lock()
	defer p.mu.Unlock()
	records := p.host.Store()
	data, err := records.Load(ctx, collection, o.recordName())
	if errors.Is(err, fs.ErrNotExist) {
		data, err = json.Marshal(o)
	}
	var b *book
	if err == nil {
		b, err = decodeBook(data, records.Keys)
	}
	if err == nil && edit(b) {
		if data, err = b.encode(records.Keys); err == nil {
			err = records.Save(ctx, collection, o.recordName(), data)
		}
	}
	if err != nil {
		return nil, fmt.Errorf("pins of backend %s: %w", o.Backend, err)
	}
	p.books.Add(o, b)
	return b, nil
}

// note pins what is new and records what has changed, before any client sees either.
func (p *Pins) note(ctx context.Context, o owner, mode Mode, listings []checks.Listing) error {
	b, err := p.cached(ctx, o)
	if err != nil || !slices.ContainsFunc(listings, func(l checks.Listing) bool { return b.lacks(&l) }) {
		return err
	}
	var events []*audit.Event
	if err := p.update(ctx, o, func(b *book) bool {
		for _, listing := range listings {
			if !b.lacks(&listing) {
				continue
			}
			b.texts[listing.Fingerprint] = listing.Definition
			switch known := b.Pins[pinName(&listing.Target)]; {
			case known == nil:
				b.Pins[pinName(&listing.Target)] = &pin{Kind: listing.Kind, Name: listing.Name, Accepted: []string{listing.Fingerprint}}
			case !known.knows(listing.Fingerprint):
				c := &change{ID: strings.ToLower(rand.Text()), Fingerprint: listing.Fingerprint, Seen: time.Now().UTC(), State: audit.Pending}
				known.Changes = appendBounded(known.Changes, c, maxChanges)
				event := o.event(known.Kind, known.Name, c.ID, c.State)
				event.Rule, event.Reason = string(mode), "the definition differs from every accepted one"
				events = append(events, event)
			}
		}
		return true
	}); err != nil {
		return err
	}
	for _, event := range events {
		p.host.Record(event)
	}
	return nil
}

func (o owner) event(kind checks.Kind, name, id string, step audit.Outcome) *audit.Event {
	event := (&checks.Target{Backend: o.Backend, Kind: kind, Name: name}).Event(audit.Change, "")
	event.Caller, event.Check, event.ID, event.Outcome = o.User, "rug_pull", id, step
	return event
}

// Change is a definition that no person has accepted.
type Change struct {
	ID      string `json:"id"`
	Gateway string `json:"gateway"`
	owner
	Kind  checks.Kind   `json:"kind"`
	Name  string        `json:"name,omitempty"`
	State audit.Outcome `json:"state"`
	Seen  time.Time     `json:"seen"`
	// Diff leads from the latest accepted definition to this one, in the unified format.
	Diff string `json:"diff"`

	// readable is false if its text was sealed under another secret.
	readable bool
}

// Changes returns the undecided and the rejected changes, oldest first.
func (p *Pins) Changes(ctx context.Context) (changes []Change, err error) {
	records, err := p.host.Store().All(ctx, collection)
	if err != nil {
		return nil, err
	}
	for _, record := range records {
		b, err := decodeBook(record, p.host.Store().Keys)
		if err != nil {
			return nil, err
		}
		for _, known := range b.Pins {
			for _, c := range known.Changes {
				changes = append(changes, Change{
					ID: c.ID, Gateway: p.host.Name(), owner: b.owner, Kind: known.Kind, Name: known.Name, State: c.State, Seen: c.Seen,
					Diff:     udiff.Unified("accepted", "changed", p.spread(b.texts[known.latest()]), p.spread(b.texts[c.Fingerprint])),
					readable: b.texts[c.Fingerprint] != nil,
				})
			}
		}
	}
	slices.SortFunc(changes, func(a, b Change) int { return cmp.Or(a.Seen.Compare(b.Seen), cmp.Compare(a.ID, b.ID)) })
	return changes, nil
}

// spread writes a definition with one member a line, in a fixed order, and with nothing invisible. A reviewer is not to learn credentials from it.
func (p *Pins) spread(definition wire.Value) string {
	if definition == nil {
		return ""
	}
	return string(wire.Value(p.host.Credentials().Masked(string(definition.Canonical()))).Visible().Indented()) + "\n"
}

// Decide accepts or rejects a change, and updates its State. A rejected one stays withheld, and can still be accepted.
func (p *Pins) Decide(ctx context.Context, decided *Change, decision audit.Outcome, reviewer string) error {
	if decision == audit.Approved && !decided.readable {
		return fmt.Errorf("change %s was stored under another secret, so it cannot be reviewed until its backend lists it again", decided.ID)
	}
	found := false
	if err := p.update(ctx, decided.owner, func(b *book) bool {
		known := b.Pins[pinName(&checks.Target{Kind: decided.Kind, Name: decided.Name})]
		if known == nil {
			return false
		}
		i := slices.IndexFunc(known.Changes, func(c *change) bool { return c.ID == decided.ID })
		if found = i >= 0; found && decision == audit.Approved {
			known.Accepted = appendBounded(known.Accepted, known.Changes[i].Fingerprint, maxAccepted)
			known.Changes = slices.Delete(known.Changes, i, i+1)
		} else if found {
			known.Changes[i].State = decision
		}
		return found
	}); err != nil {
		return err
	}
	if !found {
		return fmt.Errorf("change %s is gone; list the changes again", decided.ID)
	}
	decided.State = decision
	event := decided.event(decided.Kind, decided.Name, decided.ID, decision)
	event.Reviewer = reviewer
	if p.host.Record(event); decision == audit.Approved {
		p.host.Store().Outdate(collection)
		p.host.Rejudge()
	}
	return nil
}
