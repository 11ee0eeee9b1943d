package mcphandler

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/caddyserver/caddy/v2"
	"github.com/caddyserver/caddy/v2/caddyconfig"
	"go.uber.org/zap"

	"github.com/caddymcpgateway/caddy-mcp-gateway/auth"
	"github.com/caddymcpgateway/caddy-mcp-gateway/backends"
	"github.com/caddymcpgateway/caddy-mcp-gateway/internal/post"
	"github.com/caddymcpgateway/caddy-mcp-gateway/internal/provider"
	"github.com/caddymcpgateway/caddy-mcp-gateway/internal/runtime"
	"github.com/caddymcpgateway/caddy-mcp-gateway/internal/sandbox"
	"github.com/caddymcpgateway/caddy-mcp-gateway/internal/secrets"
	"github.com/caddymcpgateway/caddy-mcp-gateway/internal/serverfile"
)

const pollInterval = 500 * time.Millisecond

// files makes the generations of a handler with servers_from: one now, and one for each edit, just as a reload would.
type files struct {
	ctx     caddy.Context
	logger  *zap.Logger
	handler *Handler
	// written is the handler's JSON, from before its modules were loaded.
	written json.RawMessage
	paths   []string

	// mu keeps an edit from being loaded while the config ends.
	mu     sync.Mutex
	stamps serverfile.Stamps
	// vouched, if set, is the last that no child can have had a hand in.
	latest, vouched *serverfile.Set
	// said is what the latest generation was made from, and unload ends that one's modules.
	said   string
	unload context.CancelFunc
	// problems is those of that generation, and warnings adds what is wrong with a later edit.
	problems []string
	warnings atomic.Pointer[[]string]
}

func (h *Handler) generationFromFiles(ctx caddy.Context, logger *zap.Logger) (*runtime.Generation, error) {
	f := &files{ctx: ctx, logger: logger, handler: h, written: caddyconfig.JSON(h, nil), unload: func() {}}
	for _, written := range h.ServersFrom {
		path, err := new(secrets.Expander).Expand(written)
		if err != nil {
			return nil, fmt.Errorf("servers_from: %w", err)
		}
		f.paths = append(f.paths, path)
	}
	var first *runtime.Generation
	h.releases = append(h.releases, f.close)
	err := f.load(func(generation *runtime.Generation) { first = generation })
	return first, err
}

// load gives enforce a new generation, unless the files say what they did.
func (f *files) load(enforce func(*runtime.Generation)) error {
	f.mu.Lock()
	defer f.mu.Unlock()
	if err := f.ctx.Err(); err != nil {
		return err
	}
	watched := slices.Collect(maps.Keys(f.stamps))
	if f.vouched == nil && slices.ContainsFunc(watched, sandbox.Exposed) {
		f.vouched = f.latest
	}
	if f.vouched != nil && slices.ContainsFunc(watched, sandbox.ExposedToRuled) {
		f.vouched.Freeze(f.latest)
	}
	set, err := serverfile.Read(f.paths, f.vouched)
	if f.stamps = set.Stamps; err != nil {
		return fmt.Errorf("servers_from: %w", err)
	}
	said, known := fmt.Sprint(string(caddyconfig.JSON(set.Servers, nil)), set.Restrictions, set.Problems), len(set.Problems)
	if said == f.said { // Some clients write their file all the time.
		f.warn(f.problems)
		return nil
	}
	fresh := &Handler{site: f.handler.site, provisioned: f.ctx}
	if err := json.Unmarshal(f.written, fresh); err != nil {
		return err
	}
	ctx, unload := caddy.NewContext(f.ctx)
	generation, err := fresh.generation(ctx, f.logger, set)
	if err != nil {
		unload()
		return err
	}
	generation.Watch, generation.Config.Warnings = f.watch, func() []string { return *f.warnings.Load() }
	f.warn(set.Problems)
	enforce(generation)
	f.unload()
	if f.said, f.unload, f.problems, f.latest = said, unload, set.Problems, set; len(set.Problems) > known {
		f.said = "" // What a server failed for may be mended outside the files.
	}
	return nil
}

func (f *files) close() {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.unload()
}

func (f *files) warn(warnings []string) {
	before := f.warnings.Swap(&warnings)
	for _, warning := range warnings {
		if before == nil || !slices.Contains(*before, warning) {
			f.logger.Warn("problem in a server file", zap.String("problem", warning))
		}
	}
}

func (f *files) watch(ctx context.Context, replace func(*runtime.Generation)) {
	for backends.Sleep(ctx, pollInterval) {
		if !f.stamps.Changed() {
			continue
		}
		if err := f.load(replace); err != nil && ctx.Err() == nil {
			f.warn(append(slices.Clone(f.problems), err.Error()+"; the servers stay as they were before this edit"))
		}
	}
}

// backendOf returns the config of a file's server, or why it cannot be one.
func (h *Handler) backendOf(server *serverfile.Server) (*Backend, error) {
	switch {
	case slices.ContainsFunc(h.Backends, func(b *Backend) bool { return strings.EqualFold(b.Name, server.Name) }):
		return nil, errors.New("the gateway's own config has a backend of that name")
	case slices.ContainsFunc(append([]string{server.Transport.URL}, server.Transport.Args...), h.isOwnURL):
		return nil, errors.New("it points back at this gateway")
	}
	b := &Backend{Name: server.Name, TransportRaw: caddyconfig.JSON(server.Transport, nil)}
	b.Description, b.Hidden, b.Timeout = server.Description, &server.Hidden, caddy.Duration(server.Timeout)
	if _, unfit := provider.ParseURL(h.PublicURL); server.OAuth != nil && unfit == nil {
		b.CredentialsRaw = caddyconfig.JSON(server.OAuth, nil)
	}
	return b, validBackendName(b.Name, nil)
}

func (h *Handler) isOwnURL(text string) bool {
	own, unfit := post.ParseURL(h.PublicURL)
	other, err := post.ParseURL(text)
	return unfit == nil && err == nil && strings.TrimSuffix(own.Path, "/") == strings.TrimSuffix(other.Path, "/") &&
		(strings.EqualFold(own.Host, other.Host) || own.Port() == other.Port() && auth.IsLoopbackHost(own.Host) && auth.IsLoopbackHost(other.Host))
}
