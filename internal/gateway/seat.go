package gateway

import (
	"context"
	"slices"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/caddymcpgateway/caddy-mcp-gateway/backends"
	"github.com/caddymcpgateway/caddy-mcp-gateway/internal/catalog"
	"github.com/caddymcpgateway/caddy-mcp-gateway/internal/upstream"
	"github.com/caddymcpgateway/caddy-mcp-gateway/wire"
)

// seat is a conversation's attachments for one set of client capabilities. A
// session has one. A stateless client states its capabilities with each request,
// and a server of the session revisions can only be told them once.
type seat struct {
	conversation *Conversation
	profile      backends.Profile
	// spelled is the capabilities as the client first wrote them, which spares canonicalising them again.
	spelled string

	// changes counts changes to the catalogs, which date the outlook.
	changes atomic.Int64
	latest  atomic.Pointer[outlook]

	mu     sync.Mutex
	config *Config
	ports  []*port // in the order of config.Backends
}

// port is a seat's attachment to one backend.
type port struct {
	*upstream.Attachment
	seat    *seat
	backend string
}

// outlook is the backends as a seat saw them at one moment.
type outlook struct {
	config   *Config
	changes  int64
	ports    []*port
	gathered []upstream.Gathered
	view     *view
	// complete is set if every backend has had its chance to be in the view.
	complete bool
	filtered *filteredLists
}

// attach returns the config in force and a port for each of its backends.
func (s *seat) attach() (*Config, []*port, *wire.Error) {
	c := s.conversation
	s.mu.Lock()
	defer s.mu.Unlock()
	for {
		if err := c.Ended(); err != nil {
			return nil, nil, AsWireError(err)
		}
		config := c.gateway.config.Load()
		if config == s.config {
			return config, s.ports, nil
		}
		previous := s.ports
		s.config, s.ports = config, make([]*port, 0, len(config.Backends))
		for _, b := range config.Backends {
			if p := s.portLocked(b, previous); p != nil {
				s.ports = append(s.ports, p)
			} else {
				s.config = nil // The next config is taking over; go round for it.
			}
		}
		for _, p := range previous {
			if !slices.Contains(s.ports, p) {
				p.Detach()
			}
		}
	}
}

func (s *seat) portLocked(b *Backend, previous []*port) *port {
	if i := slices.IndexFunc(previous, func(p *port) bool { return p.backend == b.Name && !p.Obsolete() }); i >= 0 {
		return previous[i]
	}
	c := s.conversation
	p := &port{seat: s, backend: b.Name}
	if p.Attachment = c.gateway.pool.Attach(b.Name, s.profile, portClient{p}); p.Attachment == nil {
		return nil
	}
	if lost := c.inherited.Load(); lost != nil && slices.Contains(lost.backends, b.Name) {
		p.AssumeLost(lost.reason)
	}
	if b.Settings.Start == backends.Eager && c.owned() {
		p.Connect()
	}
	return p
}

// glance returns an outlook from the catalogs at hand. It starts nothing and never waits.
func (s *seat) glance() (*outlook, *wire.Error) {
	if o := s.latest.Load(); o != nil && o.changes == s.changes.Load() && o.config == s.conversation.gateway.config.Load() {
		return o, nil
	}
	return s.look(s.conversation.gateway.pool.Peek)
}

// peruse is glance with the stored catalogs too.
func (s *seat) peruse(ctx context.Context) (*outlook, *wire.Error) {
	pool := s.conversation.gateway.pool
	return s.look(func(attachments []*upstream.Attachment) ([]upstream.Gathered, bool) {
		pool.AwaitStored(ctx, attachments)
		return pool.Peek(attachments)
	})
}

// survey returns an outlook from fresh catalogs, as far as the backends supply them in time.
func (s *seat) survey(ctx context.Context) (*outlook, *wire.Error) {
	return s.look(func(attachments []*upstream.Attachment) ([]upstream.Gathered, bool) {
		return s.conversation.gateway.pool.Gather(ctx, attachments), ctx.Err() == nil
	})
}

func (s *seat) look(gather func([]*upstream.Attachment) ([]upstream.Gathered, bool)) (*outlook, *wire.Error) {
	o := &outlook{changes: s.changes.Load()}
	var err *wire.Error
	if err = s.refuseStrangers(s.conversation.gateway.config.Load(), nil); err != nil {
		return nil, err
	}
	if o.config, o.ports, err = s.attach(); err != nil {
		return nil, err
	}
	attachments := make([]*upstream.Attachment, len(o.ports))
	for i, p := range o.ports {
		attachments[i] = p.Attachment
	}
	o.gathered, o.complete = gather(attachments)
	if err = s.refuseStrangers(o.config, o.gathered); err != nil {
		return nil, err
	}
	sameCatalog := func(a, b upstream.Gathered) bool { return a.Catalog == b.Catalog }
	if last := s.latest.Load(); last != nil && last.config == o.config && slices.EqualFunc(last.gathered, o.gathered, sameCatalog) {
		o.view, o.filtered = last.view, last.filtered
	} else {
		o.view = s.conversation.gateway.view(o.config, o.gathered, s.conversation.Caller, s.profile.Revision.Stateless())
		o.filtered = new(filteredLists)
	}
	if !o.view.Provisional {
		s.latest.Store(o)
	}
	return o, nil
}

// refuseStrangers keeps stateless callers who cannot be told apart from
// sharing a backend's state. With sessions they can be, so those are offered instead.
func (s *seat) refuseStrangers(config *Config, gathered []upstream.Gathered) *wire.Error {
	if !s.conversation.Caller.Indistinct || !s.profile.Revision.Stateless() {
		return nil
	}
	for i, b := range config.Backends {
		stateful := b.Module.Traits().Process || gathered != nil && gathered[i].Catalog != nil && gathered[i].Catalog.Server.Stateful
		if stateful && b.Settings.Isolation != backends.Shared {
			err := UnsupportedVersion(string(s.profile.Revision), wire.SessionRevisions())
			err.Message += "; anonymous callers need a session here, since a backend keeps state"
			return err
		}
	}
	return nil
}

func (o *outlook) port(backend string) *port {
	if i, ok := o.config.index[backend]; ok {
		return o.ports[i]
	}
	return nil
}

// catalogOf returns what a backend of the outlook's config lists, or nil.
func (o *outlook) catalogOf(backend string) *catalog.Catalog {
	return o.gathered[o.config.index[backend]].Catalog
}

// absences says which backends are missing from the view and why, or "" if none is, and whether all have failed.
func (o *outlook) absences() (text string, all bool) {
	var reasons []string
	all = len(o.gathered) > 0
	for _, g := range o.gathered {
		if all = all && g.Err != nil && !needsLogin(g.Err); g.Err != nil {
			reasons = append(reasons, g.Err.Message)
		}
	}
	return strings.Join(reasons, "; "), all
}

// tryPorts tries the wanted ones at once, and returns why each does not work, or nil.
func tryPorts(ctx context.Context, ports []*port, wanted func(i int) bool) []*wire.Error {
	var trying sync.WaitGroup
	failures := make([]*wire.Error, len(ports))
	for i, p := range ports {
		if wanted(i) {
			trying.Go(func() { failures[i] = p.Try(ctx) })
		}
	}
	trying.Wait()
	return failures
}
