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
	"github.com/caddymcpgateway/caddy-mcp-gateway/internal/upstream"
	"github.com/caddymcpgateway/caddy-mcp-gateway/wire"
)

const (
	// maxViews bounds the merged catalogs that a config keeps ready.
	maxViews = 64
	// surveyTimeout bounds the time that checks spend on storage for one view.
	surveyTimeout = 10 * time.Second
)

type viewCache struct {
	mu    sync.Mutex
	views *simplelru.LRU[string, *catalog.View]

	// findingsMu guards what follows, so that the status need not wait for a view to be built.
	findingsMu sync.Mutex
	latest     *catalog.View
	// matched has the patterns that some view has had a use for.
	matched  map[string]bool
	warnings []string
}

func newViewCache() *viewCache {
	return &viewCache{views: newLRU[string, *catalog.View](maxViews), matched: map[string]bool{}}
}

func (g *Gateway) source(config *Config, b *Backend, caller *auth.Caller, listed *catalog.Catalog) catalog.Source {
	setting := checks.Listing{Host: g, Personal: b.Traits().PerCaller}
	if config.perCaller {
		setting.Caller = caller
	}
	return catalog.Source{Name: b.Name, Prefix: config.prefix(b), Description: b.Settings.Description, Checks: b.Checks, Catalog: listed, Setting: setting}
}

// view returns the merge of the backends' catalogs, which is built once for all who see the same ones.
func (g *Gateway) view(config *Config, gathered []upstream.Gathered, caller *auth.Caller, stateless bool) *catalog.View {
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
	if view, ok := cache.views.Get(string(key)); ok {
		return view
	}
	sources := make([]catalog.Source, len(config.Backends))
	for i, b := range config.Backends {
		sources[i] = g.source(config, b, caller, gathered[i].Catalog)
	}
	ctx, cancel := context.WithTimeout(g.closed, surveyTimeout)
	defer cancel()
	view := catalog.NewView(ctx, sources, stateless, config.MaxName)
	if !view.Provisional {
		cache.views.Add(string(key), view)
	}
	cache.noteFindings(config, view, complete)
	return view
}

// noteFindings reports the patterns that match nothing. Until every backend has answered, that cannot be known.
func (cache *viewCache) noteFindings(config *Config, view *catalog.View, complete bool) {
	cache.findingsMu.Lock()
	defer cache.findingsMu.Unlock()
	if cache.latest = view; !complete {
		return
	}
	byBackend := map[string][]*catalog.Route{}
	for route := range view.Routes() {
		byBackend[route.Target.Backend] = append(byBackend[route.Target.Backend], route)
	}
	var warnings []string
	for _, b := range config.Backends {
		for name, check := range checks.With[checks.Patterned](b.Checks) {
			for _, pattern := range check.Patterns() {
				warning := fmt.Sprintf("the pattern %s of %s matches no %s", pattern, name, pattern.Kind)
				if cache.matched[warning] || slices.ContainsFunc(byBackend[b.Name], func(r *catalog.Route) bool { return pattern.Matches(&r.Target) }) {
					cache.matched[warning] = true
				} else {
					warnings = append(warnings, warning)
				}
			}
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

type filteredLists [catalog.Templates + 1]atomic.Pointer[filteredList]

func (o *outlook) list(kind catalog.Kind, caller *auth.Caller) (list wire.Value, tag string) {
	if !o.config.filters {
		return o.view.List(kind, nil)
	}
	filtered := o.filtered[kind].Load()
	if filtered == nil || filtered.caller != caller {
		filtered = &filteredList{caller: caller}
		filtered.list, filtered.tag = o.view.List(kind, func(target *checks.Target) bool {
			return o.config.backend(target.Backend).Checks.Shows(caller, target)
		})
		o.filtered[kind].Store(filtered)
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
