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

	"github.com/caddyserver/caddy/v2"
	"github.com/caddyserver/caddy/v2/modules/caddyhttp"
	"go.uber.org/zap"

	"github.com/caddymcpgateway/caddy-mcp-gateway/auth"
	_ "github.com/caddymcpgateway/caddy-mcp-gateway/auth/inbound" // The default source.
	"github.com/caddymcpgateway/caddy-mcp-gateway/backends"
	"github.com/caddymcpgateway/caddy-mcp-gateway/internal/catalog"
	"github.com/caddymcpgateway/caddy-mcp-gateway/internal/gateway"
	"github.com/caddymcpgateway/caddy-mcp-gateway/internal/runtime"
	"github.com/caddymcpgateway/caddy-mcp-gateway/internal/secrets"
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
	generation, err := h.generation(ctx, app.Logger().With(zap.String("gateway", name)))
	if err != nil {
		return fmt.Errorf("gateway %s: %w", name, err)
	}
	if h.runtime, err = app.Declare(name, generation); err != nil {
		return err
	}
	if server, ok := ctx.Value(caddyhttp.ServerCtxKey).(*caddyhttp.Server); ok {
		h.runtime.Watch(server)
	}
	return nil
}

func (h *Handler) generation(ctx caddy.Context, logger *zap.Logger) (*runtime.Generation, error) {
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
			MaxProcesses:          cmp.Or(h.MaxProcesses, 256),
			MaxProcessesPerCaller: cmp.Or(h.MaxProcessesPerCaller, 64),
			IdleTimeout:           cmp.Or(time.Duration(h.IdleTimeout), 30*time.Minute),
		},
		Conversations: sessions.Limits{Total: cmp.Or(h.MaxConversations, 50_000), PerCaller: cmp.Or(h.MaxConversationsPerCaller, 1000)},
		MaxName:       cmp.Or(h.MaxNameLength, catalog.DefaultMaxName),
		DrainTimeout:  cmp.Or(time.Duration(h.DrainTimeout), 10*time.Second),
	}
	if config.Sinks, err = h.sinks(ctx); err != nil {
		return nil, fmt.Errorf("audit: %w", err)
	}
	common, err := loadGatewayChecks(ctx, h, logger)
	if err != nil {
		return nil, err
	}
	config.Checks = common.chain
	for _, b := range h.Backends {
		loaded, err := b.load(ctx, common)
		if err != nil {
			return nil, fmt.Errorf("backend %s: %w", b.Name, err)
		}
		config.Backends = append(config.Backends, loaded)
		written = append(written, loaded.Traits().Fingerprint...)
	}
	config.Digest = fmt.Sprintf("%x", sha256.Sum256(written))

	generation := &runtime.Generation{Config: config}
	if generation.Front, err = h.front(ctx, config); err != nil {
		return nil, err
	}
	if generation.Keys, err = h.keys(); err != nil {
		return nil, fmt.Errorf("secret: %w", err)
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
	f := &front{path: path, maxMessage: config.Pool.MaxMessage, logins: map[string]auth.LoginCredentials{}, passed: map[string]string{}}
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
	site := auth.Site{
		PublicURL: h.PublicURL, Store: func() *store.Store { return config.Pool.Store },
		NoteLogin: func(login auth.Login) { h.runtime.Live(context.Background()).Gateway.NoteLogin(login) },
	}
	for _, b := range config.Backends {
		if b.Credentials != nil {
			if err := f.bindCredentials(site, &b.Spec); err != nil {
				return nil, fmt.Errorf("backend %s: credentials %s: %w", b.Name, caddy.GetModuleName(b.Credentials), err)
			}
		}
	}
	for _, source := range f.sources {
		if bound, ok := source.(auth.BoundSource); ok {
			if err := bound.Bind(site); err != nil {
				return nil, fmt.Errorf("auth %s: %w", caddy.GetModuleName(source), err)
			}
		}
	}
	f.resource, err = newResource(h.PublicURL, f.sources, config.Pool.Logger)
	if public, unfit := url.Parse(h.PublicURL); unfit == nil && strings.TrimSuffix(public.Path, "/") != path && (f.resource.documents != nil || len(f.logins) > 0) {
		config.Pool.Logger.Warn("the path of public_url is not the gateway's; logins fail unless something in front rewrites it", zap.String("path", path))
	}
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
