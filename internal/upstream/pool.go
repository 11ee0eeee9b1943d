// Package upstream owns the connections to backends: who shares one, when it
// starts and ends, what it lists, and whose turn it is.
//
// An [Attachment] is one conversation's use of one backend. It points to a
// link, its own or one that it shares. A link outlives its connections, which
// come and go with crashes, evictions and config changes. A shelf holds what
// links with the same cache key have in common: the catalog, the back-off and
// the spare.
//
// One mutex guards all of it. Nothing blocks or calls out while holding it.
package upstream

import (
	"context"
	"errors"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"go.uber.org/zap"

	"github.com/caddymcpgateway/caddy-mcp-gateway/auth"
	"github.com/caddymcpgateway/caddy-mcp-gateway/backends"
	"github.com/caddymcpgateway/caddy-mcp-gateway/internal/secrets"
	"github.com/caddymcpgateway/caddy-mcp-gateway/store"
	"github.com/caddymcpgateway/caddy-mcp-gateway/wire"
)

// Spec is one backend's config.
type Spec struct {
	Name     string
	Module   backends.Backend
	Settings backends.Settings
	// Credentials may be nil. CredentialsConfig differs whenever their config does.
	Credentials       auth.Credentials
	CredentialsConfig string
	// Offers reports whether the backend may know of a client capability.
	Offers func(capability string) bool
}

// Traits returns those of the module together with its credentials.
func (s *Spec) Traits() backends.Traits {
	traits := s.Module.Traits()
	if s.Credentials != nil {
		traits.PerCaller, traits.Fingerprint = traits.PerCaller || s.Credentials.Personal(), traits.Fingerprint+" "+s.CredentialsConfig
	}
	return traits
}

// Config is what a pool needs of one config generation.
type Config struct {
	Backends []*Spec
	Logger   *zap.Logger
	Store    *store.Store
	// Changed, if set, is told when a server lists something new to all who connect.
	Changed func(Change)
	// Identity is the gateway's clientInfo.
	Identity wire.Value

	MaxMessage, MaxBuffered             int
	MaxProcesses, MaxProcessesPerCaller int
	IdleTimeout                         time.Duration
}

// Pool holds the connections of one gateway.
type Pool struct {
	config   atomic.Pointer[Config]
	routines sync.WaitGroup
	// room is for the large messages of all backends.
	room wire.Room

	mu       sync.Mutex
	backends map[string]*backend
	// processes are the connections that count toward max_processes, until their process is gone.
	processes map[*connection]struct{}
	// subscribed are the links whose clients wait for updates, and so must stay connected.
	subscribed map[*link]struct{}
	closed     bool
	// afterUnlock is what to tell clients once the mutex is free.
	afterUnlock []func()
}

// backend is the state of one configured name. It survives changes to its config.
type backend struct {
	pool *Pool
	name string

	spec   *Spec
	traits backends.Traits
	// fingerprint covers what a connection cannot adopt without starting over.
	fingerprint string
	// latestSpec is the last with that fingerprint.
	latestSpec *atomic.Pointer[Spec]
	masker     secrets.Masker
	// version counts configs, so that links and attachments can catch up when next used.
	version int
	removed bool

	shelves     map[shelfKey]*shelf
	sharedLinks map[string]*link // by caller, or "" for everybody's
	connections map[*connection]struct{}
	queue       queue // across all callers
	noSpares    bool
	health      health
	// loginEnded is closed and replaced whenever a login has.
	loginEnded chan struct{}
}

var (
	errReconfigured = errors.New("its configuration changed")
	errRemoved      = errors.New("it was removed from the gateway's configuration")
	errShutDown     = errors.New("the gateway is shutting down")
	errIdle         = errors.New("it was idle for too long")
	errUnwanted     = errors.New("its conversation ended")
)

// NewPool returns a pool without backends.
func NewPool() *Pool {
	return &Pool{backends: map[string]*backend{}, processes: map[*connection]struct{}{}, subscribed: map[*link]struct{}{}}
}

func (p *Pool) unlock() {
	told := p.afterUnlock
	p.afterUnlock = nil
	p.mu.Unlock()
	for _, tell := range told {
		tell()
	}
}

func (p *Pool) later(tell func()) { p.afterUnlock = append(p.afterUnlock, tell) }

// Apply puts a config in force. Only the connections of backends whose
// transport or isolation changed end, and only once their calls have.
func (p *Pool) Apply(config *Config) {
	p.mu.Lock()
	defer p.unlock()
	p.config.Store(config)
	p.room.Resize(config.MaxBuffered)
	previous := p.backends
	p.backends = make(map[string]*backend, len(config.Backends))
	for _, spec := range config.Backends {
		b := previous[spec.Name]
		if delete(previous, spec.Name); b == nil {
			b = &backend{pool: p, name: spec.Name, sharedLinks: map[string]*link{}, connections: map[*connection]struct{}{}, loginEnded: make(chan struct{})}
		}
		p.backends[spec.Name] = b
		b.configureLocked(spec)
	}
	for _, b := range previous {
		b.removed = true
		b.retireLocked(errRemoved)
	}
}

func (b *backend) configureLocked(spec *Spec) {
	traits := spec.Traits()
	if fingerprint := traits.Fingerprint + " " + string(spec.Settings.Isolation); fingerprint != b.fingerprint {
		b.retireLocked(errReconfigured)
		b.fingerprint, b.shelves, b.noSpares, b.health = fingerprint, map[shelfKey]*shelf{}, false, health{}
		b.latestSpec = new(atomic.Pointer[Spec])
	}
	b.latestSpec.Store(spec)
	for _, s := range b.shelves {
		if s.rest != nil { // The reload may be the mend.
			s.rest.until = time.Time{}
		}
	}
	b.spec, b.traits, b.masker = spec, traits, secrets.NewMasker(slices.Concat(traits.Secrets, traits.Credentials))
	b.version++
	b.queue.resizeLocked(spec.Settings.MaxConcurrentTotal)
	if !*spec.Settings.Spare {
		b.dropSparesLocked()
	}
}

func (b *backend) retireLocked(cause error) {
	for c := range b.connections {
		c.retireLocked(cause)
	}
}

// Sweep ends what has been idle for too long, and reconnects links with subscriptions.
func (p *Pool) Sweep(now time.Time) {
	p.mu.Lock()
	defer p.unlock()
	limit := now.Add(-p.config.Load().IdleTimeout)
	for _, b := range p.backends {
		for owner, l := range b.sharedLinks {
			if !l.users.any() && l.vacated.Before(limit) {
				delete(b.sharedLinks, owner)
				l.closeLocked(errIdle)
			}
		}
		for _, s := range b.shelves {
			s.wakeLocked(now)
		}
		for c := range b.connections {
			if c.isSpare() && c.lastUsed.Before(limit) {
				c.retireLocked(errIdle)
			}
		}
	}
	for l := range p.subscribed {
		for a := range l.users.all {
			// After a change of isolation this moves the subscriptions to another link.
			if current := a.linkLocked(); len(current.topics) > 0 {
				_, _ = current.connectLocked(now) // During a back-off the next sweep tries again.
			}
		}
	}
}

// Prune deletes stored catalogs that no config has used for a long time.
func (p *Pool) Prune(ctx context.Context) {
	config := p.config.Load()
	if err := config.Store.Prune(ctx, catalogCollection, time.Now().AddDate(0, 0, -30)); err != nil && ctx.Err() == nil {
		config.Logger.Warn("pruning stored catalogs", zap.Error(err))
	}
}

// Close ends every connection and waits until every process is gone.
func (p *Pool) Close() {
	p.mu.Lock()
	p.closed = true
	for _, b := range p.backends {
		for c := range b.connections {
			// The calls on a busy one have been interrupted, and are telling the server so.
			if c.retireLocked(errShutDown); c.conn == nil {
				c.abort(errShutDown)
			}
		}
	}
	p.unlock()
	p.routines.Wait()
}

// goLocked runs f unless the pool is closed, and reports whether it does.
func (p *Pool) goLocked(f func()) bool {
	if !p.closed {
		p.routines.Go(f)
	}
	return !p.closed
}

// unavailableLocked returns the error that a client gets for a failure of the backend's.
func (b *backend) unavailableLocked(cause error) *wire.Error {
	if own, ok := errors.AsType[*wire.Error](cause); ok && own.Code == wire.CodeAtCapacity {
		return own
	}
	if needsLogin(cause) {
		err := b.errorLocked(wire.CodeLoginRequired, "needs the user to log in")
		err.Cause = cause
		return err
	}
	return b.errorLocked(wire.CodeBackendUnavailable, "is unavailable: "+cause.Error())
}

func (b *backend) errorLocked(code wire.Code, predicate string) *wire.Error {
	return wire.Errorf(code, "backend %q %s", b.name, b.masker.Mask(predicate)).WithData("backend", wire.String(b.name))
}
