// Package runtime keeps each named gateway alive across Caddy's config reloads.
//
// Every reload provisions all modules anew, and may still be rejected after
// they have started. So a config only adds a generation to its gateway's
// runtime, and takes it away when it is cleaned up. The oldest generation left
// is in force: a new one applies when the old config is gone, a rejected one never.
package runtime

import (
	"cmp"
	"context"
	"net/http"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/caddyserver/caddy/v2"
	"github.com/caddyserver/caddy/v2/modules/caddyhttp"

	"github.com/caddymcpgateway/caddy-mcp-gateway/auth"
	"github.com/caddymcpgateway/caddy-mcp-gateway/internal/cluster"
	"github.com/caddymcpgateway/caddy-mcp-gateway/internal/gateway"
	"github.com/caddymcpgateway/caddy-mcp-gateway/store"
)

var runtimes = caddy.NewUsagePool()

// Front is the HTTP side of a generation.
type Front interface {
	Serve(live *Live, w http.ResponseWriter, r *http.Request, next caddyhttp.Handler) error
	Identify(r *http.Request) (*auth.Caller, *auth.Refusal)
}

// Generation is one config of a gateway.
type Generation struct {
	Config *gateway.Config
	Front  Front
	// Keys is nil if the stored secret is to be used.
	Keys *store.Keys
	// Shared is nil unless the gateway is part of a cluster.
	Shared store.Module
	// Watch, if set, runs for as long as the config does, and may put other generations in this one's place.
	Watch func(ctx context.Context, replace func(*Generation))
}

// Live is a gateway and the front in force.
type Live struct {
	Gateway *gateway.Gateway
	Front   Front
	// Superseded ends when another generation is in force.
	Superseded context.Context

	supersede context.CancelFunc
	runtime   *Runtime
}

// Current returns what is in force now.
func (live *Live) Current() *Live { return live.runtime.live.Load() }

// Runtime is what a gateway's name stands for, for as long as some config uses it.
type Runtime struct {
	name    string
	live    atomic.Pointer[Live]
	started chan struct{}
	lull    lull
	// node is made by the first config that starts, if that has a shared store.
	node *cluster.Node

	mu          sync.Mutex
	generations []*Generation
	endLull     func()
}

// Live returns the gateway. Caddy may start its servers first, so it waits a little for one; then it returns nil.
func (rt *Runtime) Live(ctx context.Context) *Live {
	if live := rt.live.Load(); live != nil {
		return live
	}
	select {
	case <-rt.started:
	case <-ctx.Done():
	case <-time.After(5 * time.Second):
	}
	return rt.live.Load()
}

func (rt *Runtime) add(generation *Generation) {
	rt.mu.Lock()
	defer rt.mu.Unlock()
	if rt.generations = append(rt.generations, generation); len(rt.generations) == 1 {
		rt.enforceLocked(generation)
	} else {
		rt.endLull = rt.lull.begin()
	}
}

// replace keeps a generation's place in line, and its store.
func (rt *Runtime) replace(old, next *Generation) {
	rt.mu.Lock()
	defer rt.mu.Unlock()
	next.Config.Pool.Store, next.Config.StatePath, next.Config.Node = old.Config.Pool.Store, old.Config.StatePath, old.Config.Node
	if i := slices.Index(rt.generations, old); i >= 0 {
		if rt.generations[i] = next; i == 0 {
			rt.enforceLocked(next)
		}
	}
}

func (rt *Runtime) remove(generation *Generation) {
	rt.mu.Lock()
	defer rt.mu.Unlock()
	if i := slices.Index(rt.generations, generation); i >= 0 {
		if rt.generations = slices.Delete(rt.generations, i, i+1); i == 0 && len(rt.generations) > 0 {
			rt.enforceLocked(rt.generations[0])
		}
		if rt.endLull != nil { // Either the old config is gone or the new one was rejected.
			time.AfterFunc(settling, rt.endLull)
		}
	}
}

func (rt *Runtime) enforceLocked(generation *Generation) {
	next := &Live{Front: generation.Front, runtime: rt}
	next.Superseded, next.supersede = context.WithCancel(context.Background())
	if previous := rt.live.Load(); previous != nil {
		next.Gateway = previous.Gateway
		next.Gateway.Apply(generation.Config)
		defer previous.supersede()
	} else {
		next.Gateway = gateway.New(rt.name, generation.Config)
		defer close(rt.started)
	}
	rt.live.Store(next)
}

// Watch lets the runtime act when a server that it is served by shuts down.
func (rt *Runtime) Watch(server *caddyhttp.Server) {
	server.RegisterOnShutdown(rt.closeIfExiting)
	closeUnusedOnShutdown(server)
}

// closeIfExiting drains and ends the gateway if Caddy is on its way out. Caddy
// waits for open requests before it cleans modules up, so streams must end first.
func (rt *Runtime) closeIfExiting() {
	if live := rt.live.Load(); live != nil && caddy.Exiting() {
		live.Gateway.Close()
	}
}

// Destruct implements [caddy.Destructor]. A gateway that a reload has removed
// drains in the background, for at most its drain timeout, so that the reload need not wait.
func (rt *Runtime) Destruct() error {
	if rt.closeIfExiting(); rt.live.Load() != nil {
		go rt.live.Load().Gateway.Close()
	} else if rt.node != nil {
		return rt.node.Close()
	}
	return nil
}

// Gateways returns the gateways that are running, by name.
func Gateways() (gateways []*gateway.Gateway) {
	runtimes.Range(func(_, value any) bool {
		if rt, ok := value.(*Runtime); ok && rt.live.Load() != nil {
			gateways = append(gateways, rt.live.Load().Gateway)
		}
		return true
	})
	slices.SortFunc(gateways, func(a, b *gateway.Gateway) int { return cmp.Compare(a.Name(), b.Name()) })
	return gateways
}
