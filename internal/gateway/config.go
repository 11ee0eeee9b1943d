package gateway

import (
	"cmp"
	"slices"
	"time"

	lru "github.com/hashicorp/golang-lru/v2"
	"github.com/hashicorp/golang-lru/v2/simplelru"

	"github.com/caddymcpgateway/caddy-mcp-gateway/audit"
	"github.com/caddymcpgateway/caddy-mcp-gateway/backends"
	"github.com/caddymcpgateway/caddy-mcp-gateway/checks"
	"github.com/caddymcpgateway/caddy-mcp-gateway/internal/catalog"
	"github.com/caddymcpgateway/caddy-mcp-gateway/internal/cluster"
	"github.com/caddymcpgateway/caddy-mcp-gateway/internal/router"
	"github.com/caddymcpgateway/caddy-mcp-gateway/internal/upstream"
	"github.com/caddymcpgateway/caddy-mcp-gateway/sessions"
	"github.com/caddymcpgateway/caddy-mcp-gateway/wire"
)

// Config is one generation of a gateway's config. It does not change once it is in force.
type Config struct {
	// Pool is the part that the connections need; its Backends are filled in from those below.
	Pool     upstream.Config
	Backends []*Backend
	// Checks are the gateway's own, for the requests that it answers itself.
	Checks *checks.Chain
	// Expose may be nil.
	Expose *router.Expose
	// Endpoint returns the URL that clients use, as far as the config tells it.
	Endpoint func() string
	// Warnings, if set, returns what is amiss in the files that the config comes from.
	Warnings func() []string
	// Sinks that can fail come first, so that the others do not tell of a call that is then refused.
	Sinks []audit.Sink
	// Node is nil unless the gateway is part of a cluster, and StatePath is then the file of
	// its embedded store. Only those of a gateway's first config count.
	Node      *cluster.Node
	StatePath string

	Conversations sessions.Limits
	MaxName       int
	DrainTimeout  time.Duration
	// Digest is equal for configs that show clients the same.
	Digest string

	index map[string]int
	// What the checks and sinks need of the engine.
	perCaller, filters, bodies, readsHistory, readsOwnHistory bool
	recalls                                                   []checks.Recall

	views *viewCache
}

// Backend is one backend's config.
type Backend struct {
	upstream.Spec
	Checks *checks.Chain
}

// offers keeps roots from a connection that conversations share, since one client's would change it for all.
func (b *Backend) offers(capability string) bool {
	return b.Checks.Offers(capability) && (capability != "roots" || b.Settings.Isolation == backends.PerConversation)
}

// offered returns those of a client's capabilities that some backend may know of.
func (c *Config) offered(capabilities string) string {
	return string(upstream.Offered(wire.Value(capabilities), func(capability string) bool {
		return slices.ContainsFunc(c.Backends, func(b *Backend) bool { return b.offers(capability) })
	}))
}

func (c *Config) prepare() {
	c.Expose = cmp.Or(c.Expose, new(router.Expose))
	c.index = make(map[string]int, len(c.Backends))
	for i, b := range c.Backends {
		c.index[b.Name], b.Offers = i, b.offers
		c.Pool.Backends = append(c.Pool.Backends, &b.Spec)
		c.noteNeeds(b.Checks)
	}
	c.bodies = slices.ContainsFunc(c.Sinks, func(sink audit.Sink) bool {
		keeper, ok := sink.(audit.BodySink)
		return ok && keeper.WantsBodies()
	})
	c.views = newViewCache()
}

func (c *Config) noteNeeds(chain *checks.Chain) {
	for _, check := range checks.With[checks.PersonalCheck](chain) {
		c.perCaller = c.perCaller || check.PerCaller()
	}
	for _, check := range checks.With[checks.FilterCheck](chain) {
		c.filters = c.filters || check.Filters()
	}
	for _, check := range checks.With[checks.Recaller](chain) {
		for _, recall := range check.Recalls() {
			c.readsOwnHistory = c.readsOwnHistory || recall.Within == 0
			if c.readsHistory = true; recall.Within > 0 && !slices.ContainsFunc(c.recalls, func(r checks.Recall) bool {
				return r.Within == recall.Within && r.Pattern.String() == recall.Pattern.String()
			}) {
				c.recalls = append(c.recalls, recall)
			}
		}
	}
}

func newLRU[K comparable, V any](size int) *simplelru.LRU[K, V] {
	cache, _ := simplelru.NewLRU[K, V](size, nil) // Only a size below one fails.
	return cache
}

func newCache[K comparable, V any](size int) *lru.Cache[K, V] {
	cache, _ := lru.New[K, V](size) // Only a size below one fails.
	return cache
}

func (c *Config) backend(name string) *Backend {
	if i, ok := c.index[name]; ok {
		return c.Backends[i]
	}
	return nil
}

func (c *Config) prefix(b *Backend) string {
	return catalog.Prefix(b.Name, b.Settings.Prefix, len(c.Backends) > 1)
}
