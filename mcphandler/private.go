package mcphandler

import (
	"os"
	"slices"
	"strings"

	"github.com/caddyserver/caddy/v2"
	"github.com/caddyserver/caddy/v2/modules/caddyhttp"
	"github.com/caddyserver/certmagic"

	"github.com/caddymcpgateway/caddy-mcp-gateway/auth"
	"github.com/caddymcpgateway/caddy-mcp-gateway/internal/private"
)

// keepFromChildren notes what of Caddy's a child must not touch. Modules add their own files.
func (h *Handler) keepFromChildren(ctx caddy.Context, server *caddyhttp.Server, sources []auth.Source) {
	private.Keep(caddy.AppDataDir(), private.HiddenFolder)
	private.Keep(caddy.AppConfigDir(), private.HiddenFolder)
	if files, ok := ctx.Storage().(*certmagic.FileStorage); ok {
		private.Keep(files.Path, private.HiddenFolder)
	}
	if binary, err := os.Executable(); err == nil {
		private.Keep(binary, private.ReadOnly)
	}
	for _, path := range configFiles(os.Args) {
		private.Keep(path, private.Hidden)
	}
	if server == nil || !slices.ContainsFunc(sources, func(source auth.Source) bool { return caddy.GetModuleName(source) == "local" }) {
		return
	}
	for _, written := range server.Listen {
		address, _ := caddy.ParseNetworkAddress(written) // Caddy refuses the config if that fails.
		for port := address.StartPort; port <= address.EndPort; port++ {
			h.releases = append(h.releases, private.KeepPort(port))
		}
	}
}

// configFiles reads Caddy's command line, since it tells modules nothing of them.
func configFiles(args []string) (paths []string) {
	for i, arg := range args {
		name, value, joined := strings.Cut(arg, "=")
		if !joined && i+1 < len(args) {
			value = args[i+1]
		}
		if name == "--config" || name == "-c" || name == "--envfile" {
			paths = append(paths, strings.Split(value, ",")...)
		}
	}
	if slices.Contains(args, "run") {
		paths = append(paths, "Caddyfile")
	}
	return paths
}
