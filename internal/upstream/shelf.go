package upstream

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"time"

	"go.uber.org/zap"

	"github.com/caddymcpgateway/caddy-mcp-gateway/backends"
	"github.com/caddymcpgateway/caddy-mcp-gateway/internal/catalog"
	"github.com/caddymcpgateway/caddy-mcp-gateway/store"
	"github.com/caddymcpgateway/caddy-mcp-gateway/wire"
)

var catalogCollection = store.Collection{Name: "catalogs"}

const (
	storageTimeout = 10 * time.Second
	// Clients choose their capabilities, and so could make any number of shelves.
	maxShelves = 1024
)

// shelfKey is whatever can change a catalog, given the backend's config.
type shelfKey struct {
	// owner is the caller, where the backend depends on who calls.
	owner   string
	profile backends.Profile
}

// listing is a catalog and how far it can be trusted.
type listing struct {
	catalog *catalog.Catalog
	// listedAt is when the server was asked.
	listedAt, expires time.Time
}

// freshAt reports whether a request made at the given time can be answered from the listing.
func (l listing) freshAt(asked time.Time) bool {
	return l.catalog != nil && (asked.Before(l.expires) || !l.listedAt.Before(asked))
}

// fetch is a catalog on its way.
type fetch struct {
	done chan struct{}
	// overdue is set once a list has given up waiting, so that the next does not wait again.
	overdue bool
}

func newFetch() *fetch { return &fetch{done: make(chan struct{})} }

type shelf struct {
	backend *backend
	key     shelfKey
	// recordName is the catalog's name in storage.
	recordName string
	links      map[*link]struct{}
	vacated    time.Time

	listing
	loaded bool
	// filling is the fetch that lists wait for, and loading that of the stored catalog.
	filling, loading *fetch
	// known is the revision that the server last spoke. It is not stored, so a restart probes afresh.
	known wire.Revision
	spare *connection

	backoff           backends.Backoff
	failure           error
	failedAt, retryAt time.Time
	rest              *rest
	login             loginEnd

	saved  listing
	saving bool
}

func (b *backend) shelfLocked(key shelfKey) *shelf {
	if s := b.shelves[key]; s != nil {
		return s
	}
	if len(b.shelves) >= maxShelves {
		b.clearShelfLocked()
	}
	s := &shelf{backend: b, key: key, links: map[*link]struct{}{}, recordName: fmt.Sprintf("%q %q %q", b.name, b.fingerprint, key)}
	b.shelves[key] = s
	return s
}

// clearShelfLocked forgets the shelf that has been unused the longest.
func (b *backend) clearShelfLocked() {
	var oldest *shelf
	for _, s := range b.shelves {
		if len(s.links) == 0 && (oldest == nil || s.vacated.Before(oldest.vacated)) {
			oldest = s
		}
	}
	if oldest != nil {
		delete(b.shelves, oldest.key)
		b.pool.goLocked(func() {
			oldest.useStorage("deleting", func(ctx context.Context, config *Config) error {
				return config.Store.Delete(ctx, catalogCollection, oldest.recordName)
			})
		})
	}
}

func (s *shelf) leaveLocked(l *link) {
	if delete(s.links, l); len(s.links) > 0 {
		return
	}
	if s.vacated = time.Now(); s.spare != nil {
		s.spare.retireLocked(errUnwanted)
	}
}

// useStorage only logs a failure: without its stored catalog a backend is simply asked.
func (s *shelf) useStorage(doing string, use func(context.Context, *Config) error) {
	ctx, cancel := context.WithTimeout(context.Background(), storageTimeout)
	defer cancel()
	config := s.backend.pool.config.Load()
	if err := use(ctx, config); err != nil && !errors.Is(err, fs.ErrNotExist) {
		config.Logger.Warn(doing+" a stored catalog", zap.String("backend", s.backend.name), zap.Error(err))
	}
}

// loadLocked starts to read the stored catalog.
func (s *shelf) loadLocked() {
	p, known, loading := s.backend.pool, s.backend.health.catalog, newFetch()
	s.loaded = true
	if p.goLocked(func() {
		var stored listing
		s.useStorage("reading", func(ctx context.Context, config *Config) error {
			record, err := config.Store.Load(ctx, catalogCollection, s.recordName)
			if err == nil {
				stored.catalog, stored.expires, err = catalog.Unmarshal(record, known)
			}
			return err
		})
		p.mu.Lock()
		defer p.unlock()
		if s.catalog == nil && stored.catalog != nil {
			if limit := time.Now().Add(time.Duration(s.backend.spec.Settings.CatalogTTL)); stored.expires.After(limit) {
				stored.expires = limit
			}
			s.saved = stored
			s.publishLocked(stored)
		}
		s.loading = nil
		s.finishLocked(loading)
	}) {
		s.filling, s.loading = loading, loading
	}
}

func (s *shelf) finishLocked(f *fetch) {
	if s.filling == f {
		s.filling = nil
	}
	close(f.done)
}

// publishLocked shares a listing with every link that has no connection of its own.
func (s *shelf) publishLocked(l listing) {
	changed := s.catalog != l.catalog
	s.listing, s.loaded = l, true
	s.saveLocked()
	if !changed {
		return
	}
	if s.current() {
		s.backend.noteCatalogLocked(l.catalog)
	}
	for link := range s.links {
		if link.connection == nil || link.connection.catalog == nil {
			link.announceLocked(l.catalog)
		}
	}
}

// current reports whether the shelf belongs to the backend's present config.
func (s *shelf) current() bool { return s.backend.shelves[s.key] == s }

func (s *shelf) expireLocked() {
	s.listedAt, s.expires = time.Time{}, time.Time{}
	s.saveLocked()
}

// unsaved reports whether storage is behind by enough to be worth a write.
func (s *shelf) unsaved() bool {
	const slack = 10 * time.Minute
	left, savedLeft := max(time.Until(s.expires), 0), max(time.Until(s.saved.expires), 0)
	return s.catalog != s.saved.catalog || left+time.Second < savedLeft || left > 2*savedLeft+slack
}

func (s *shelf) saveLocked() {
	if s.saving || !s.unsaved() {
		return
	}
	p := s.backend.pool
	s.saving = p.goLocked(func() {
		p.mu.Lock()
		defer p.unlock()
		for s.unsaved() {
			next := s.listing
			s.saved = next
			p.unlock()
			s.useStorage("writing", func(ctx context.Context, config *Config) error {
				return config.Store.Save(ctx, catalogCollection, s.recordName, next.catalog.Marshal(next.expires))
			})
			p.mu.Lock()
		}
		s.saving = false
	})
}
