package gateway

import (
	"context"
	"fmt"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"github.com/hashicorp/golang-lru/v2/simplelru"
	"go.uber.org/zap"

	"github.com/caddymcpgateway/caddy-mcp-gateway/auth"
	"github.com/caddymcpgateway/caddy-mcp-gateway/checks"
	"github.com/caddymcpgateway/caddy-mcp-gateway/internal/catalog"
	"github.com/caddymcpgateway/caddy-mcp-gateway/internal/router"
	"github.com/caddymcpgateway/caddy-mcp-gateway/internal/upstream"
	"github.com/caddymcpgateway/caddy-mcp-gateway/wire"
)

const (
	// maxViews bounds the merged catalogs that a config keeps ready.
	maxViews = 64
	// surveyTimeout bounds the time that checks spend on storage for one view.
	surveyTimeout = 10 * time.Second
)

// view is a merged catalog, and its tools by package once those are needed.
type view struct {
	*catalog.View
	directory func() *router.Directory
}

type viewCache struct {
	mu    sync.Mutex
	views *simplelru.LRU[string, *view]

	// findingsMu guards what follows, so that the status need not wait for a view to be built.
	findingsMu sync.Mutex
	latest     *catalog.View
	// matched has the patterns that some view has had a use for.
	matched  map[string]bool
	warnings []string
}

func newViewCache() *viewCache {
	return &viewCache{views: newLRU[string, *view](maxViews), matched: map[string]bool{}}
}

func (g *Gateway) source(config *Config, b *Backend, caller *auth.Caller, listed *catalog.Catalog) catalog.Source {
	setting := checks.Listing{Host: g, Personal: b.Traits().PerCaller}
	if config.perCaller {
		setting.Caller = caller
	}
	return catalog.Source{Name: b.Name, Prefix: config.prefix(b), Description: b.Settings.Description, Hidden: b.Settings.IsHidden(), Checks: b.Checks, Catalog: listed, Setting: setting}
}

// view returns the merge of the backends' catalogs, which is built once for all who see the same ones.
func (g *Gateway) view(config *Config, gathered []upstream.Gathered, caller *auth.Caller, stateless bool) *view {
	key, complete := strconv.AppendBool(nil, stateless), true
	for _, backend := range gathered {
		if key, complete = append(key, ' '), complete && backend.Catalog != nil; backend.Catalog != nil {
			key = append(key, backend.Catalog.ETag...)
		}
	}
	if config.perCaller {
		key = append(append(key, ' '), caller.ID...)
	}
	cache := config.views
	cache.mu.Lock()
	defer cache.mu.Unlock()
	if known, ok := cache.views.Get(string(key)); ok {
		return known
	}
	sources, descriptions := make([]catalog.Source, len(config.Backends)), map[string]string{}
	for i, b := range config.Backends {
		sources[i], descriptions[b.Name] = g.source(config, b, caller, gathered[i].Catalog), b.Settings.Description
	}
	ctx, cancel := context.WithTimeout(g.closed, surveyTimeout)
	defer cancel()
	merged := &view{View: catalog.NewView(ctx, sources, stateless, config.MaxName)}
	merged.directory = sync.OnceValue(func() *router.Directory { return router.NewDirectory(config.Expose, merged.View, descriptions) })
	if !merged.Provisional {
		cache.views.Add(string(key), merged)
	}
	cache.noteFindings(config, merged.View, complete)
	return merged
}

// noteFindings reports the patterns that match nothing. Until every backend has answered, that cannot be known.
func (cache *viewCache) noteFindings(config *Config, view *catalog.View, complete bool) {
	cache.findingsMu.Lock()
	defer cache.findingsMu.Unlock()
	if cache.latest = view; complete {
		cache.noteUnmatchedLocked(config, view)
	}
}

// Unmatched returns a warning for each pattern that matches nothing of what backends have listed so far.
func (g *Gateway) Unmatched() []string {
	config := g.config.Load()
	cache := config.views
	cache.findingsMu.Lock()
	defer cache.findingsMu.Unlock()
	if cache.latest != nil {
		cache.noteUnmatchedLocked(config, cache.latest)
	}
	return cache.warnings
}

func (cache *viewCache) noteUnmatchedLocked(config *Config, view *catalog.View) {
	byBackend := map[string][]*catalog.Route{}
	for route := range view.Routes() {
		byBackend[route.Target.Backend] = append(byBackend[route.Target.Backend], route)
	}
	var warnings []string
	for _, b := range config.Backends {
		try := func(option string, patterns []checks.Pattern) {
			for _, pattern := range patterns {
				warning := fmt.Sprintf("the pattern %s of %s matches no %s", pattern, option, pattern.Kind)
				if cache.matched[warning] || slices.ContainsFunc(byBackend[b.Name], func(r *catalog.Route) bool { return pattern.Matches(&r.Target) }) {
					cache.matched[warning] = true
				} else {
					warnings = append(warnings, warning)
				}
			}
		}
		try("expose", config.Expose.Patterns())
		for name, check := range checks.With[checks.Patterned](b.Checks) {
			try(name, check.Patterns())
		}
	}
	slices.Sort(warnings)
	warnings = slices.DeleteFunc(slices.Compact(warnings), func(warning string) bool { return cache.matched[warning] })
	for _, warning := range warnings {
		if !slices.Contains(cache.warnings, warning) {
			config.Pool.Logger.Warn("problem in the config", zap.String("problem", warning))
		}
	}
	cache.warnings = warnings
}

func (cache *viewCache) latestView() *catalog.View {
	cache.findingsMu.Lock()
	defer cache.findingsMu.Unlock()
	return cache.latest
}

// Withheld is something that a backend lists and a check refuses.
type Withheld struct {
	Backend string      `json:"backend"`
	Kind    checks.Kind `json:"kind"`
	Name    string      `json:"name,omitempty"`
	Check   string      `json:"check"`
	Rule    string      `json:"rule"`
}

// findings returns what the latest view withholds, and what is amiss in the config.
func (cache *viewCache) findings() (withheld []Withheld, warnings []string) {
	const mostListed = 1000
	cache.findingsMu.Lock()
	latest, warnings := cache.latest, cache.warnings
	if cache.findingsMu.Unlock(); latest == nil {
		return nil, nil
	}
	for route := range latest.Routes() {
		if t := route.Target; route.Verdict.Action != checks.Allowed && len(withheld) < mostListed {
			withheld = append(withheld, Withheld{t.Backend, t.Kind, t.Name, route.Verdict.Check, route.Verdict.Rule})
		}
	}
	return withheld, warnings
}

// filteredList is a list as one caller sees it.
type filteredList struct {
	caller *auth.Caller
	list   wire.Value
	tag    string
}

type filteredLists struct {
	lists [catalog.Templates + 1]atomic.Pointer[filteredList]
	sight atomic.Pointer[callerSight]
}

// shows returns nil if no rule depends on the caller.
func (o *outlook) shows(caller *auth.Caller) func(*checks.Target) bool {
	if !o.config.filters {
		return nil
	}
	return func(target *checks.Target) bool { return o.config.backend(target.Backend).Checks.Shows(caller, target) }
}

func (o *outlook) list(kind catalog.Kind, caller *auth.Caller) (list wire.Value, tag string) {
	if !o.config.filters {
		return o.view.List(kind, nil)
	}
	filtered := o.filtered.lists[kind].Load()
	if filtered == nil || filtered.caller != caller {
		filtered = &filteredList{caller: caller}
		filtered.list, filtered.tag = o.view.List(kind, o.shows(caller))
		o.filtered.lists[kind].Store(filtered)
	}
	return filtered.list, filtered.tag
}

// Redefined ends the conversation if a check takes a change on a live connection for an attack.
func (pc portClient) Redefined(before, after *catalog.Catalog) {
	c, b := pc.port.seat.conversation, pc.port.config()
	targets := after.DefinedSince(before, pc.port.backend)
	if b == nil || len(targets) == 0 {
		return
	}
	source := c.gateway.source(c.gateway.config.Load(), b, c.Caller, after)
	source.Setting.Live = true
	ctx, cancel := context.WithTimeout(c.gateway.closed, surveyTimeout)
	defer cancel()
	source.Survey(ctx, targets)
	for _, target := range targets {
		target.ListedAs = source.Prefix + target.Name
		if verdict, _ := source.Judge(target); verdict.Action == checks.Killed {
			_ = c.enforce(verdict, target.Event("", "")) // The calls in flight get the error.
			return
		}
	}
}
