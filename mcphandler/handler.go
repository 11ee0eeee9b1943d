// Package mcphandler is the HTTP handler http.handlers.mcp_gateway: its config, and the endpoint that clients talk to.
package mcphandler

import (
	"encoding/json"
	"errors"
	"net/http"

	"github.com/caddyserver/caddy/v2"
	"github.com/caddyserver/caddy/v2/caddyconfig/caddyfile"
	"github.com/caddyserver/caddy/v2/modules/caddyhttp"

	"github.com/caddymcpgateway/caddy-mcp-gateway/auth"
	"github.com/caddymcpgateway/caddy-mcp-gateway/backends"
	"github.com/caddymcpgateway/caddy-mcp-gateway/internal/router"
	"github.com/caddymcpgateway/caddy-mcp-gateway/internal/runtime"
)

func init() { caddy.RegisterModule(Handler{}) }

// Handler is an MCP gateway: one endpoint in front of many MCP servers, which
// checks every message that passes. It answers its own paths and hands all
// other requests on.
type Handler struct {
	// Names the gateway's sessions, processes and stored state, which last for as
	// long as some config has a gateway of this name. Default: "default".
	Name string `json:"name,omitempty"`

	// The endpoint's path. Health is at <path>/healthz, held calls at <path>/approvals/, and the console at <path>/console/. Default: /mcp.
	Path string `json:"path,omitempty"`

	// The URL at which clients reach the endpoint. Browser pages of its origin may call it.
	PublicURL string `json:"public_url,omitempty"`

	// Origins of browser pages that may call, beyond the site's own.
	Origins []string `json:"origins,omitempty"`

	// How long a conversation lasts with no request or stream open. Default: 30m.
	IdleTimeout caddy.Duration `json:"idle_timeout,omitempty"`

	// How long calls in flight get to finish when Caddy stops or the gateway is removed. Default: 10s.
	DrainTimeout caddy.Duration `json:"drain_timeout,omitempty"`

	// The largest message from either side, in bytes. Default: 32 MiB.
	MaxMessage int `json:"max_message,omitempty"`

	// The most bytes of messages over 1 MiB that are held at once from backends, and likewise
	// from clients. Past it the gateway reads on only when there is room. Default: 256 MiB.
	MaxBuffered int `json:"max_buffered,omitempty"`

	// The most conversations. Default: 50000.
	MaxConversations int `json:"max_conversations,omitempty"`

	// The most conversations of one caller. Default: 1000.
	MaxConversationsPerCaller int `json:"max_conversations_per_caller,omitempty"`

	// The most backend processes. Default: 256.
	MaxProcesses int `json:"max_processes,omitempty"`

	// The most backend processes of one caller. Default: 64.
	MaxProcessesPerCaller int `json:"max_processes_per_caller,omitempty"`

	// The length of the longest name that the gateway composes, from 16 to 64. Default: 64.
	MaxNameLength int `json:"max_name_length,omitempty"`

	// At least 32 random bytes in base64, best given as {env.NAME} or {file./path}.
	// It encrypts and signs. Default: one is made and kept in Caddy's storage.
	Secret string `json:"secret,omitempty"`

	// Earlier secrets. What they sealed still opens, and stored records move to the present one.
	RetiredSecrets []string `json:"retired_secrets,omitempty"`

	// The servers behind the gateway.
	Backends []*Backend `json:"backends,omitempty"`

	// Files in which MCP clients keep their servers. Each usable entry becomes a backend, and edits apply at once.
	ServersFrom []string `json:"servers_from,omitempty"`

	// What clients see of the tools. Default: all of them.
	Expose *router.Expose `json:"expose,omitempty"`

	// How callers are identified. Default: only direct callers on this machine are served.
	AuthRaw []json.RawMessage `json:"auth,omitempty" caddy:"namespace=mcp_gateway.auth inline_key=source"`

	// Checks for every backend. Their order here does not matter.
	ChecksRaw []json.RawMessage `json:"checks,omitempty" caddy:"namespace=mcp_gateway.checks inline_key=check"`

	// Where audit events go, besides Caddy's log, metrics and events.
	AuditRaw []json.RawMessage `json:"audit,omitempty" caddy:"namespace=mcp_gateway.audit inline_key=sink"`

	// A store that makes several Caddy processes one gateway. They must have the same secret.
	// Default: Caddy's storage, and an embedded database.
	StoreRaw json.RawMessage `json:"store,omitempty" caddy:"namespace=mcp_gateway.stores inline_key=type"`

	runtime *runtime.Runtime
	// provisioned is the context that Caddy knows the handler by. One that derives from it has other metrics, and events without an origin.
	provisioned caddy.Context
	// site lacks its store, which is a generation's.
	site auth.Site
	// releases undo what Provision has begun.
	releases []func()
}

// Backend is one server behind the gateway.
type Backend struct {
	// The name that prefixes, patterns and logs use.
	Name string `json:"name"`

	// How to reach the server.
	TransportRaw json.RawMessage `json:"transport,omitempty" caddy:"namespace=mcp_gateway.backends inline_key=type"`

	// Where the token that the server is given comes from, unless the transport's config has it.
	CredentialsRaw json.RawMessage `json:"credentials,omitempty" caddy:"namespace=mcp_gateway.credentials inline_key=type"`

	backends.Settings

	// Checks for this backend. One that the gateway has too is laid over that, field by field.
	ChecksRaw []json.RawMessage `json:"checks,omitempty" caddy:"namespace=mcp_gateway.checks inline_key=check"`
}

// CaddyModule returns the Caddy module information.
func (Handler) CaddyModule() caddy.ModuleInfo {
	return caddy.ModuleInfo{ID: "http.handlers.mcp_gateway", New: func() caddy.Module { return new(Handler) }}
}

// ServeHTTP serves by the config in force, which during a reload may not be this handler's own.
func (h *Handler) ServeHTTP(w http.ResponseWriter, r *http.Request, next caddyhttp.Handler) error {
	live := h.runtime.Live(r.Context())
	if live == nil {
		return caddyhttp.Error(http.StatusServiceUnavailable, errors.New("the MCP gateway has not started"))
	}
	return live.Front.Serve(live, w, r, next)
}

// Cleanup implements [caddy.CleanerUpper].
func (h *Handler) Cleanup() error {
	for _, release := range h.releases {
		release()
	}
	return nil
}

var (
	_ caddy.CleanerUpper          = (*Handler)(nil)
	_ caddy.Provisioner           = (*Handler)(nil)
	_ caddyfile.Unmarshaler       = (*Handler)(nil)
	_ caddyhttp.MiddlewareHandler = (*Handler)(nil)
)
