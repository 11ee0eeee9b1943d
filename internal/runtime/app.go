package runtime

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/caddyserver/caddy/v2"
	"github.com/caddyserver/caddy/v2/modules/caddyevents"
	"github.com/caddyserver/certmagic"
	"go.uber.org/zap"

	"github.com/caddymcpgateway/caddy-mcp-gateway/internal/cluster"
	"github.com/caddymcpgateway/caddy-mcp-gateway/internal/gateway"
	"github.com/caddymcpgateway/caddy-mcp-gateway/store"
)

// AppID is the app's module id, and the name of its logger.
const AppID = "mcp_gateway"

func init() { caddy.RegisterModule(App{}) }

// App starts and stops the gateways of one config, which HTTP handlers cannot
// do for themselves. Each handler loads it; there is nothing to configure.
type App struct {
	ctx      caddy.Context
	declared map[string]*declaration
	// watchers end with ctx, which Caddy cancels before it cleans up.
	watchers *sync.WaitGroup
}

type declaration struct {
	// key is the runtime's in the pool.
	key        runtimeKey
	runtime    *Runtime
	generation *Generation
}

// runtimeKey has the store, so that a gateway whose store has changed is another, and the old one hands over as it would on exit.
type runtimeKey struct{ name, store string }

// CaddyModule returns the Caddy module information.
func (App) CaddyModule() caddy.ModuleInfo {
	return caddy.ModuleInfo{ID: AppID, New: func() caddy.Module { return new(App) }}
}

// Provision implements [caddy.Provisioner].
func (a *App) Provision(ctx caddy.Context) error {
	a.ctx, a.declared, a.watchers = ctx, map[string]*declaration{}, new(sync.WaitGroup)
	events, err := ctx.App("events")
	if err != nil {
		return err
	}
	return events.(*caddyevents.App).On("stopping", a) //nolint:forcetypeassert // Module ids are unique.
}

// Handle implements [caddyevents.Handler]. On its way out, Caddy tells of that before it closes its listeners,
// through which other nodes must still reach this one while it hands its conversations over.
func (a *App) Handle(context.Context, caddy.Event) error {
	var retiring sync.WaitGroup
	for _, d := range a.declared {
		if live := d.runtime.live.Load(); live != nil && d.runtime.node != nil && caddy.Exiting() {
			retiring.Go(func() {
				live.Gateway.Retire()
				end := d.runtime.lull.begin()
				d.runtime.lull.awaitQuiet()
				time.AfterFunc(2*settling, end)
			})
		}
	}
	retiring.Wait()
	return nil
}

// Logger returns the logger named mcp_gateway.
func (a *App) Logger() *zap.Logger { return a.ctx.Logger(a) }

// Declare makes a generation part of this config. It starts nothing, as the config may only be being validated.
func (a *App) Declare(name string, generation *Generation) (*Runtime, error) {
	if earlier, ok := a.declared[name]; ok {
		// A site with several addresses repeats its handlers.
		if earlier.generation.Config.Digest != generation.Config.Digest {
			return nil, fmt.Errorf("two different gateways are named %q; give each its own name: mcp_gateway <name> { ... }", name)
		}
		return earlier.runtime, nil
	}
	key := runtimeKey{name: name}
	if generation.Shared != nil {
		key.store = generation.Shared.Membership().Fingerprint
	}
	value, _ := runtimes.LoadOrStore(key, &Runtime{name: name, started: make(chan struct{})})
	rt := value.(*Runtime) //nolint:forcetypeassert // The pool holds nothing else.
	a.declared[name] = &declaration{key, rt, generation}
	return rt, nil
}

// Start implements [caddy.App].
func (a *App) Start() error {
	for name, d := range a.declared {
		if err := a.openStores(name, d); err != nil {
			return fmt.Errorf("gateway %s: %w", name, err)
		}
		if d.runtime.add(d.generation); d.generation.Watch != nil {
			a.watchers.Go(func() {
				d.generation.Watch(a.ctx, func(next *Generation) {
					d.runtime.replace(d.generation, next)
					d.generation = next
				})
			})
		}
	}
	for _, d := range a.declared {
		d.runtime.lull.awaitQuiet()
	}
	return nil
}

func (a *App) openStores(name string, d *declaration) (err error) {
	storage, config := a.ctx.Storage(), d.generation.Config
	if shared := d.generation.Shared; shared != nil {
		if d.runtime.node == nil {
			d.runtime.node = cluster.New(name, shared, storage, config.Pool.Logger)
		}
		// A mistake in a reload must not take a gateway that works away from its store.
		replaces := d.runtime.live.Load() == nil && slices.ContainsFunc(Gateways(), func(g *gateway.Gateway) bool { return g.Name() == name })
		if err := d.runtime.node.Vet(a.ctx, d.generation.Keys, replaces); err != nil {
			return fmt.Errorf("not joining the cluster: %w", err)
		}
		storage, config.Node = d.runtime.node.Records(), d.runtime.node
	}
	if config.Pool.Store, err = store.Open(a.ctx, storage, name, d.generation.Keys); err == nil {
		config.StatePath = config.Pool.Store.StatePath(caddy.AppDataDir())
	}
	return err
}

// Rehearse starts the gateways of a config that is only being looked at. They serve nobody, record
// nothing and keep their state in a folder of their own, so a running Caddy loses nothing by it. Each must be closed.
func (a *App) Rehearse(folder string) (gateways []*gateway.Gateway, err error) {
	for _, name := range slices.Sorted(maps.Keys(a.declared)) {
		config := a.declared[name].generation.Config
		if config.Pool.Store, err = store.Open(a.ctx, &certmagic.FileStorage{Path: folder}, name, nil); err != nil {
			return gateways, err
		}
		config.Sinks, config.StatePath = nil, config.Pool.Store.StatePath(folder)
		gateways = append(gateways, gateway.New(name, config))
	}
	return gateways, nil
}

// Stop implements [caddy.App].
func (a *App) Stop() error {
	var closing sync.WaitGroup
	for _, d := range a.declared {
		if d.runtime.node == nil { // A node passes requests on for as long as its servers take any.
			closing.Go(d.runtime.closeIfExiting)
		}
	}
	closing.Wait()
	return nil
}

// Cleanup implements [caddy.CleanerUpper].
func (a *App) Cleanup() (err error) {
	a.watchers.Wait()
	for _, d := range a.declared {
		d.runtime.remove(d.generation)
		_, deleteErr := runtimes.Delete(d.key)
		err = errors.Join(err, deleteErr)
	}
	clear(a.declared)
	return err
}

var (
	_ caddy.App          = (*App)(nil)
	_ caddy.Provisioner  = (*App)(nil)
	_ caddy.CleanerUpper = (*App)(nil)
)
