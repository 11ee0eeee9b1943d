package mcphandler

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"net/url"
	"reflect"
	"slices"
	"strings"
	"time"

	lru "github.com/hashicorp/golang-lru/v2"

	"github.com/caddyserver/caddy/v2"
	"github.com/caddyserver/caddy/v2/caddyconfig"
	"github.com/caddyserver/caddy/v2/modules/caddyhttp"
	"go.uber.org/zap"

	"github.com/caddymcpgateway/caddy-mcp-gateway/auth"
	_ "github.com/caddymcpgateway/caddy-mcp-gateway/auth/inbound" // The default source.
	"github.com/caddymcpgateway/caddy-mcp-gateway/backends"
	"github.com/caddymcpgateway/caddy-mcp-gateway/internal/catalog"
	"github.com/caddymcpgateway/caddy-mcp-gateway/internal/console"
	"github.com/caddymcpgateway/caddy-mcp-gateway/internal/gateway"
	"github.com/caddymcpgateway/caddy-mcp-gateway/internal/runtime"
	"github.com/caddymcpgateway/caddy-mcp-gateway/internal/secrets"
	"github.com/caddymcpgateway/caddy-mcp-gateway/internal/serverfile"
	"github.com/caddymcpgateway/caddy-mcp-gateway/internal/upstream"
	"github.com/caddymcpgateway/caddy-mcp-gateway/sessions"
	"github.com/caddymcpgateway/caddy-mcp-gateway/store"
)

// Provision builds a generation from the config. It starts, dials and writes
// nothing: "caddy validate" runs it too, often beside a live server.
func (h *Handler) Provision(ctx caddy.Context) error {
	name := cmp.Or(h.Name, "default")
	loaded, err := ctx.App(runtime.AppID)
	if err != nil {
		return err
	}
	app := loaded.(*runtime.App) //nolint:forcetypeassert // Module ids are unique.
	h.provisioned = ctx
	h.site = auth.Site{PublicURL: h.PublicURL, NoteLogin: func(login auth.Login) { h.runtime.Live(context.Background()).Gateway.NoteLogin(login) }}
	var generation *runtime.Generation
	if logger := app.Logger().With(zap.String("gateway", name)); len(h.ServersFrom) > 0 {
		generation, err = h.generationFromFiles(ctx, logger)
	} else {
		generation, err = h.generation(ctx, logger, nil)
	}
	if err != nil {
		return fmt.Errorf("gateway %s: %w", name, err)
	}
	if h.runtime, err = app.Declare(name, generation); err != nil {
		return err
	}
	server, ok := ctx.Value(caddyhttp.ServerCtxKey).(*caddyhttp.Server)
	if ok {
		h.runtime.Watch(server)
	}
	h.keepFromChildren(ctx, server, generation.Front.(*front).sources) //nolint:forcetypeassert // We have made it.
	return nil
}

// generation adds to the problems of the files, which are nil if there are none.
func (h *Handler) generation(ctx caddy.Context, logger *zap.Logger, files *serverfile.Set) (*runtime.Generation, error) {
	if err := h.validate(); err != nil {
		return nil, err
	}
	// Loading modules clears their fields, so this comes first.
	written, err := json.Marshal(h) //nolint:gosec // Only a digest of it is kept.
	if err != nil {
		return nil, err
	}
	config := &gateway.Config{
		Pool: upstream.Config{
			Logger:                logger,
			MaxMessage:            cmp.Or(h.MaxMessage, 32<<20),
			MaxBuffered:           cmp.Or(h.MaxBuffered, 256<<20),
			MaxProcesses:          cmp.Or(h.MaxProcesses, 256),
			MaxProcessesPerCaller: cmp.Or(h.MaxProcessesPerCaller, 64),
			IdleTimeout:           cmp.Or(time.Duration(h.IdleTimeout), 30*time.Minute),
		},
		Conversations: sessions.Limits{Total: cmp.Or(h.MaxConversations, 50_000), PerCaller: cmp.Or(h.MaxConversationsPerCaller, 1000)},
		MaxName:       cmp.Or(h.MaxNameLength, catalog.DefaultMaxName),
		DrainTimeout:  cmp.Or(time.Duration(h.DrainTimeout), 10*time.Second),
	}
	if config.Expose = h.Expose; h.Expose != nil {
		if err := h.Expose.Provision(ctx, logger); err != nil {
			return nil, fmt.Errorf("expose: %w", err)
		}
	}
	if config.Sinks, err = h.sinks(ctx); err != nil {
		return nil, fmt.Errorf("audit: %w", err)
	}
	common, err := loadGatewayChecks(ctx, h, logger, files)
	if err != nil {
		return nil, err
	}
	front, err := h.front(ctx, config)
	if err != nil {
		return nil, err
	}
	config.Checks = common.chain
	add := func(b *Backend) error {
		loaded, err := b.load(ctx, common)
		if err == nil {
			err = front.bindCredentials(&loaded.Spec)
		}
		if err == nil {
			config.Backends, written = append(config.Backends, loaded), fmt.Appendf(written, "%q %s", b.Name, loaded.Traits().Fingerprint)
		}
		return err
	}
	for _, b := range h.Backends {
		if err := add(b); err != nil {
			return nil, fmt.Errorf("backend %s: %w", b.Name, err)
		}
	}
	if files != nil {
		for _, server := range files.Servers {
			b, err := h.backendOf(server)
			if err == nil {
				err = add(b)
			}
			if err != nil {
				files.Note(server.File, server.Name, err)
			}
		}
		written = fmt.Appendf(written, "%s %s", caddyconfig.JSON(files.Servers, nil), files.Restrictions)
	}
	config.Digest = fmt.Sprintf("%x", sha256.Sum256(written))
	if public, unfit := url.Parse(h.PublicURL); unfit == nil && strings.TrimSuffix(public.Path, "/") != front.path && (front.resource.documents != nil || len(front.logins) > 0) {
		logger.Warn("the path of public_url is not the gateway's; logins fail unless something in front rewrites it", zap.String("path", front.path))
	}

	generation := &runtime.Generation{Config: config, Front: front}
	if generation.Keys, err = h.keys(); err != nil {
		return nil, fmt.Errorf("secret: %w", err)
	}
	if h.StoreRaw != nil {
		stores, err := loadModules[store.Module](ctx, h, "StoreRaw")
		if err != nil {
			return nil, fmt.Errorf("store: %w", err)
		}
		generation.Shared = stores[0]
	}
	return generation, nil
}

// keys returns nil if the config has no secret.
func (h *Handler) keys() (*store.Keys, error) {
	if h.Secret == "" && len(h.RetiredSecrets) == 0 {
		return nil, nil //nolint:nilnil // The stored secret is used.
	}
	var all []*store.Keys
	for _, written := range append([]string{h.Secret}, h.RetiredSecrets...) {
		secret, err := new(secrets.Expander).Expand(written)
		if err != nil {
			return nil, err
		}
		keys, err := store.ParseSecret(secret)
		if err != nil {
			return nil, err
		}
		all = append(all, keys)
	}
	all[0].Succeed(all[1:]...)
	return all[0], nil
}

func (h *Handler) front(ctx caddy.Context, config *gateway.Config) (*front, error) {
	path := strings.TrimSuffix(cmp.Or(h.Path, "/mcp"), "/")
	f := &front{path: path, logins: map[string]auth.LoginCredentials{}, passed: map[string]string{}}
	f.vouched, _ = lru.New[[sha256.Size]byte, *auth.Caller](10_000) // Only a size below one fails.
	for _, written := range append(slices.Clone(h.Origins), h.PublicURL) {
		if origin, ok := originOf(written); ok {
			f.origins = append(f.origins, origin)
		}
	}
	if len(h.AuthRaw) == 0 {
		h.AuthRaw = []json.RawMessage{json.RawMessage(`{"source":"local"}`)}
	}
	var err error
	if f.sources, err = loadModules[auth.Source](ctx, h, "AuthRaw"); err != nil {
		return nil, fmt.Errorf("auth: %w", err)
	}
	f.site = h.site
	f.site.Store = func() *store.Store { return config.Pool.Store }
	for _, source := range f.sources {
		if bound, ok := source.(auth.BoundSource); ok {
			if err := bound.Bind(f.site); err != nil {
				return nil, fmt.Errorf("auth %s: %w", caddy.GetModuleName(source), err)
			}
		}
	}
	f.resource, err = newResource(h.PublicURL, f.sources, config.Pool.Logger)
	f.console = &console.Console{Root: h.publicPath(path) + console.Path + "/", Sources: f.sources, Server: f.resource.server}
	server, _ := ctx.Value(caddyhttp.ServerCtxKey).(*caddyhttp.Server)
	config.Endpoint = func() string { return h.endpointURL(server, path) }
	return f, err
}

func (b *Backend) load(ctx caddy.Context, common *gatewayChecks) (*gateway.Backend, error) {
	settings, err := b.WithDefaults()
	if err != nil {
		return nil, err
	}
	if b.TransportRaw == nil {
		return nil, errors.New(`no transport; add one, such as {"type": "stdio", "command": "..."}`)
	}
	modules, err := loadModules[backends.Backend](ctx, b, "TransportRaw")
	if err != nil {
		return nil, err
	}
	spec := upstream.Spec{Name: b.Name, Module: modules[0], Settings: settings}
	if err := b.loadCredentials(ctx, &spec); err != nil {
		return nil, err
	}
	if spec.Traits().PerCaller && settings.Isolation == backends.Shared {
		return nil, errors.New("with isolation shared one connection serves everybody, so it cannot depend on the caller; use isolation user")
	}
	chain, err := common.forBackend(ctx, b)
	if err != nil {
		return nil, err
	}
	return &gateway.Backend{Spec: spec, Checks: chain}, nil
}

// loadModules loads a field of one module or a list of them, each of which must be a T.
func loadModules[T any](ctx caddy.Context, holder any, field string) ([]T, error) {
	loaded, err := ctx.LoadModule(holder, field)
	if err != nil {
		return nil, err
	}
	list, isList := loaded.([]any)
	if !isList {
		list = []any{loaded}
	}
	modules := make([]T, len(list))
	for i, module := range list {
		var ok bool
		if modules[i], ok = module.(T); !ok {
			return nil, fmt.Errorf("module %s does not implement %s", caddy.GetModuleID(module), reflect.TypeFor[T]())
		}
	}
	return modules, nil
}
