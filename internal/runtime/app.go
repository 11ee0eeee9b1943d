package runtime

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"

	"github.com/caddyserver/caddy/v2"
	"github.com/caddyserver/certmagic"
	"go.uber.org/zap"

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
	runtime    *Runtime
	generation *Generation
}

// CaddyModule returns the Caddy module information.
func (App) CaddyModule() caddy.ModuleInfo {
	return caddy.ModuleInfo{ID: AppID, New: func() caddy.Module { return new(App) }}
}

// Provision implements [caddy.Provisioner].
func (a *App) Provision(ctx caddy.Context) error {
	a.ctx, a.declared, a.watchers = ctx, map[string]*declaration{}, new(sync.WaitGroup)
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
	value, _ := runtimes.LoadOrStore(name, &Runtime{name: name, started: make(chan struct{})})
	rt := value.(*Runtime) //nolint:forcetypeassert // The pool holds nothing else.
	a.declared[name] = &declaration{rt, generation}
	return rt, nil
}

// Start implements [caddy.App].
func (a *App) Start() (err error) {
	for name, d := range a.declared {
		if d.generation.Config.Pool.Store, err = store.Open(a.ctx, a.ctx.Storage(), name, d.generation.Keys); err != nil {
			return fmt.Errorf("gateway %s: %w", name, err)
		}
		d.generation.Config.StatePath = d.generation.Config.Pool.Store.StatePath(caddy.AppDataDir())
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
		closing.Go(d.runtime.closeIfExiting)
	}
	closing.Wait()
	return nil
}

// Cleanup implements [caddy.CleanerUpper].
func (a *App) Cleanup() (err error) {
	a.watchers.Wait()
	for name, d := range a.declared {
		d.runtime.remove(d.generation)
		_, deleteErr := runtimes.Delete(name)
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
