package upstream

import (
	"crypto/sha256"
	"time"

	"github.com/caddymcpgateway/caddy-mcp-gateway/internal/catalog"
)

// Change is news of a catalog, for the other nodes of a cluster.
type Change struct {
	Backend string
	// Shelf is a digest of the cache key.
	Shelf [sha256.Size]byte
	ETag  string
	Lists catalog.Set
}

func (s *shelf) reportChangeLocked(next *catalog.Catalog) {
	p := s.backend.pool
	if tell := p.config.Load().Changed; tell != nil && s.catalog != nil && s.catalog.ETag != next.ETag {
		change := Change{s.backend.name, sha256.Sum256([]byte(s.recordName)), next.ETag, next.ChangedSince(s.catalog)}
		p.goLocked(func() { tell(change) })
	}
}

// NoteChange has a catalog that has changed at another node listed again. A process or session that is in use keeps its own.
func (p *Pool) NoteChange(change Change) {
	p.mu.Lock()
	defer p.unlock()
	b := p.backends[change.Backend]
	if b == nil {
		return
	}
	for _, s := range b.shelves {
		if s.catalog == nil || s.catalog.ETag == change.ETag || sha256.Sum256([]byte(s.recordName)) != change.Shelf {
			continue
		}
		s.listedAt, s.expires = time.Time{}, time.Time{}
		for l := range s.links {
			if c := l.connection; c != nil && (c.conn == nil || !c.shareable()) {
				continue
			} else if c != nil {
				c.dirty = catalog.All
			}
			for a := range l.users.all {
				a.announceLocked(change.Lists)
			}
		}
	}
}
