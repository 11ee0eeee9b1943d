package gateway

import (
	"slices"
	"time"

	"go.uber.org/zap"

	"github.com/caddymcpgateway/caddy-mcp-gateway/approval"
	"github.com/caddymcpgateway/caddy-mcp-gateway/audit"
	"github.com/caddymcpgateway/caddy-mcp-gateway/checks"
	"github.com/caddymcpgateway/caddy-mcp-gateway/internal/catalog"
	"github.com/caddymcpgateway/caddy-mcp-gateway/internal/sensitive"
	"github.com/caddymcpgateway/caddy-mcp-gateway/store"
)

// maxCredentials bounds those of earlier configs that are still masked.
const maxCredentials = 4096

// Name implements [checks.Host].
func (g *Gateway) Name() string { return g.name }

// Store implements [checks.Host].
func (g *Gateway) Store() *store.Store { return g.config.Load().Pool.Store }

// State implements [checks.Host].
func (g *Gateway) State() store.State { return g.state }

// Desk returns the calls that wait for a person.
func (g *Gateway) Desk() *approval.Desk { return g.desk }

// Terms returns the terms of approval for a backend, or the gateway's own if there is no such backend.
func (g *Gateway) Terms(backend string) *approval.Terms {
	config := g.config.Load()
	chain := config.Checks
	if b := config.backend(backend); b != nil {
		chain = b.Checks
	}
	for _, authority := range checks.With[approval.Authority](chain) {
		return authority.Terms()
	}
	return new(approval.Terms) // Without a timeout, whatever is held is refused at once.
}

// AllTerms returns the terms of approval of each backend.
func (g *Gateway) AllTerms() (all []*approval.Terms) {
	for _, b := range g.config.Load().Backends {
		all = append(all, g.Terms(b.Name))
	}
	return all
}

// Keep implements [checks.Host].
func (g *Gateway) Keep(key any, create func() any) any {
	value, ok := g.kept.Load(key)
	if !ok {
		value, _ = g.kept.LoadOrStore(key, create())
	}
	return value
}

// Rejudge implements [checks.Host].
func (g *Gateway) Rejudge() {
	g.rejudge()
	g.node.Announce(topicRejudge, nil)
}

// rejudge copies the config, since everything that is cached hangs off that.
func (g *Gateway) rejudge() {
	for {
		current := g.config.Load()
		fresh := *current
		if fresh.views = newViewCache(); g.config.CompareAndSwap(current, &fresh) {
			g.announceAll()
			return
		}
	}
}

func (g *Gateway) announceAll() {
	for _, c := range g.conversations.All() {
		c.announce(catalog.All)
	}
}

// Credentials implements [checks.Host].
func (g *Gateway) Credentials() *sensitive.Literals { return g.credentials.Load() }

// noteCredentials keeps the old ones too: a process that drains still has them, and they may still be valid.
func (g *Gateway) noteCredentials(config *Config) {
	var all []string
	for _, b := range config.Backends {
		all = append(all, b.Module.Traits().Credentials...)
	}
	slices.Sort(all)
	all = slices.Compact(all)
	retired := slices.DeleteFunc(g.given, func(credential string) bool {
		_, current := slices.BinarySearch(all, credential)
		return current
	})
	g.given = slices.Concat(all, retired[:min(len(retired), maxCredentials)])
	g.credentials.Store(sensitive.NewLiterals(g.given))
}

// Record implements [checks.Host].
func (g *Gateway) Record(event *audit.Event) { _ = g.record(event) }

// record gives an event to every sink, except that a call which one has failed to record is not to happen.
func (g *Gateway) record(event *audit.Event) (failure error) {
	config := g.config.Load()
	// A URI is as good as an argument, and a reason may quote one.
	event.Gateway, event.Target, event.Reason = g.name, sensitive.Scrub(event.Target, g.Credentials()), sensitive.Scrub(event.Reason, g.Credentials())
	for _, sink := range config.Sinks {
		if err := sink.Record(event); err != nil {
			g.complaints.Do(func() { config.Pool.Logger.Error("recording an audit event", zap.Error(err)) })
			if failure = err; event.Kind == audit.Call {
				break
			}
		}
	}
	g.activity.Note(event)
	return failure
}

// maintain saves and expires what the stores hold, until the gateway has closed.
func (g *Gateway) maintain() {
	const minute, hour, day = 60, 3600, 24 * 3600
	ticks := time.NewTicker(time.Second)
	defer ticks.Stop()
	var lastStore *store.Store
	var lastSecret string
	for second, now := 0, time.Now(); ; second++ {
		config := g.config.Load()
		// Not before the config is in force: after one that is rejected, the old secret must still open everything.
		if records := config.Pool.Store; records != lastStore {
			secret := records.Keys.Digest(nil)
			if secret != lastSecret || len(records.Keys.All()) > 1 {
				g.routines.Go(func() { g.rotate(config) })
			}
			lastStore, lastSecret = records, secret
		}
		g.desk.Expire(g.closed, now)
		if embedded, ok := g.state.(*store.Embedded); ok {
			if second%minute == 0 {
				embedded.Expire()
			}
			if err := embedded.Save(); err != nil {
				g.complaints.Do(func() { config.Pool.Logger.Error("saving counts", zap.Error(err)) })
			}
		}
		for _, sink := range config.Sinks {
			if pruning, ok := sink.(audit.PruningSink); ok && second%hour == 0 {
				if err := pruning.Prune(g.closed, g.name); err != nil && g.closed.Err() == nil {
					config.Pool.Logger.Warn("deleting old audit events", zap.Error(err))
				}
			}
		}
		if second%day == 0 {
			g.pool.Prune(g.closed)
		}
		select {
		case now = <-ticks.C:
		case <-g.closed.Done():
			return
		}
	}
}

func (g *Gateway) rotate(config *Config) {
	switch moved, unreadable, err := config.Pool.Store.Rotate(g.closed); {
	case g.Store() != config.Pool.Store, g.closed.Err() != nil: // A later config has taken over.
	case err != nil:
		config.Pool.Logger.Error("going through the stored records; keep any retired secret, and reload to try again", zap.Error(err))
	case unreadable > 0:
		config.Pool.Logger.Warn("some stored records open under none of the secrets; if the secret has changed, write the old one after it", zap.Int("moved", moved), zap.Int("unreadable", unreadable))
	case len(config.Pool.Store.Keys.All()) > 1:
		config.Pool.Logger.Info("no stored record needs a retired secret", zap.Int("moved", moved))
	}
}

var _ checks.Host = (*Gateway)(nil)
