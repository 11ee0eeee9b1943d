package upstream

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/caddymcpgateway/caddy-mcp-gateway/internal/catalog"
	"github.com/caddymcpgateway/caddy-mcp-gateway/wire"
)

// stragglerPatience is how long lists wait for the other backends once one has answered.
const stragglerPatience = 5 * time.Second

var errStillStarting = errors.New("it is still starting")

// Gathered is the best that is known of one backend.
type Gathered struct {
	// Catalog may be out of date if the backend is slow or down, and is nil if it never answered.
	Catalog *catalog.Catalog
	// Err says why there is no catalog.
	Err *wire.Error
}

// Peek returns the catalogs at hand, however old, without starting or waiting
// for anything. It also reports whether every backend has had its chance to supply one.
func (p *Pool) Peek(attachments []*Attachment) (gathered []Gathered, complete bool) {
	p.mu.Lock()
	defer p.unlock()
	gathered, complete = make([]Gathered, len(attachments)), true
	for i, a := range attachments {
		if a.detached {
			continue
		}
		if gathered[i].Catalog = a.knownLocked(); gathered[i].Catalog == nil {
			s := a.link.shelf
			complete = complete && (s.failure != nil || s.filling != nil && s.filling.overdue)
		}
	}
	return gathered, complete
}

// AwaitStored returns once the stored catalogs of the attachments have been read. It starts no backend.
func (p *Pool) AwaitStored(ctx context.Context, attachments []*Attachment) {
	p.mu.Lock()
	defer p.unlock()
	var loading []*fetch
	for _, a := range attachments {
		if a.detached {
			continue
		}
		s := a.linkLocked().shelfLocked()
		if !s.loaded {
			s.loadLocked()
		}
		if s.loading != nil {
			loading = append(loading, s.loading)
		}
	}
	for _, f := range loading {
		_ = p.awaitLocked(ctx, f.done) // What is not there by then counts as unknown.
	}
}

func (a *Attachment) knownLocked() *catalog.Catalog {
	if c := a.linkLocked().liveLocked(); c != nil && c.conn != nil {
		return c.catalog
	}
	return a.link.shelfLocked().catalog
}

// Gather returns the catalogs of the attachments, from the cache where that is
// fresh and from the backends, in parallel, where it is not. A catalog that
// comes after it has stopped waiting is announced to the client.
func (p *Pool) Gather(ctx context.Context, attachments []*Attachment) []Gathered {
	asked := time.Now()
	p.mu.Lock()
	defer p.unlock()
	var waiting []*Attachment
	answered := false
	for _, a := range attachments {
		known, pending, _ := a.lookLocked(asked)
		answered = answered || known != nil
		if pending != nil {
			waiting = append(waiting, a)
		}
	}
	gaveUp := len(waiting) > 0 && p.awaitCatalogsLocked(ctx, waiting, asked, answered)

	gathered := make([]Gathered, len(attachments))
	for i, a := range attachments {
		known, pending, err := a.lookLocked(asked)
		if pending != nil {
			pending.overdue, err = pending.overdue || gaveUp, errStillStarting
		}
		if gathered[i].Catalog = known; known == nil {
			gathered[i].Err = a.backend.unavailableLocked(err)
		}
		a.seen, a.listed, a.announced = known, true, 0
	}
	return gathered
}

// awaitCatalogsLocked reports whether it ran out of patience.
func (p *Pool) awaitCatalogsLocked(ctx context.Context, waiting []*Attachment, asked time.Time, answered bool) bool {
	patience, giveUp := context.WithCancel(ctx)
	defer giveUp()
	var countdown *time.Timer
	noteAnswerLocked := func() {
		if countdown == nil {
			countdown = time.AfterFunc(stragglerPatience, giveUp)
		}
	}
	if answered {
		noteAnswerLocked()
	}
	var waiters sync.WaitGroup
	for _, a := range waiting {
		waiters.Go(func() {
			p.mu.Lock()
			defer p.unlock()
			for {
				known, pending, _ := a.lookLocked(asked)
				if known != nil {
					noteAnswerLocked()
				}
				if pending == nil || pending.overdue || p.awaitLocked(patience, pending.done) != nil {
					return
				}
			}
		})
	}
	p.unlock()
	waiters.Wait()
	p.mu.Lock()
	if countdown != nil {
		countdown.Stop()
	}
	return patience.Err() != nil && ctx.Err() == nil
}

// lookLocked returns the best catalog known. If that is not fresh for a request
// made at the given time, it also returns the fetch of a better one, or why there is none.
func (a *Attachment) lookLocked(asked time.Time) (*catalog.Catalog, *fetch, error) {
	if a.detached {
		return nil, nil, errUnwanted
	}
	l := a.linkLocked()
	c := l.liveLocked()
	if c != nil && c.conn != nil {
		switch {
		case c.settledFor(asked) && c.freshAt(asked):
			return c.catalog, nil, nil
		case c.listFailedAt.After(asked), c.shelf.restingLocked(asked, l.caller) != nil:
			return c.catalog, nil, c.listErr
		case c.fetch == nil && !c.freshAt(asked):
			c.dirty = catalog.All
		}
		return c.catalog, c.expectLocked(), nil
	}
	s := l.shelfLocked()
	if !s.loaded {
		s.loadLocked()
	}
	switch {
	case s.freshAt(asked):
		return s.catalog, nil, nil
	case s.filling != nil:
		return s.catalog, s.filling, nil
	case c == nil && s.failure != nil && s.failedAt.After(asked):
		return s.catalog, nil, s.failure
	}
	c, err := l.connectLocked(time.Now())
	if err != nil {
		return s.catalog, nil, err
	}
	return s.catalog, c.expectLocked(), nil
}

// settledFor reports whether the lists reflect every change that the server had announced by the given time.
func (c *connection) settledFor(asked time.Time) bool {
	return c.conn != nil && (c.dirty == 0 && c.fetch == nil || !c.listedAt.Before(asked))
}
