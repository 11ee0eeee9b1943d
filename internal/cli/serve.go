package cli

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"time"

	"github.com/caddyserver/caddy/v2"
	"github.com/caddyserver/caddy/v2/caddyconfig"
	"github.com/spf13/cobra"

	"github.com/caddymcpgateway/caddy-mcp-gateway/internal/router"
	"github.com/caddymcpgateway/caddy-mcp-gateway/internal/serverfile"
	"github.com/caddymcpgateway/caddy-mcp-gateway/mcphandler"
)

func serveCommand() *cobra.Command {
	var (
		gateway = local{handler: &mcphandler.Handler{Expose: new(router.Expose)}, level: "INFO"}
		expose  string
		allow   []string
	)
	cmd := &cobra.Command{
		Use:   "serve <files...>",
		Short: "Serves the MCP servers of a client's config files",
		Long: "Runs a gateway for the servers in files such as claude_desktop_config.json, .mcp.json or mcp.json.\n" +
			"It serves programs on this machine, or with --stdio the client that started it. Edits to the files apply at once.",
		Args: cobra.MinimumNArgs(1),
		RunE: func(cmd *cobra.Command, files []string) error {
			h := gateway.handler
			if h.Expose.Mode = router.Mode(expose); !h.Expose.Is(router.Router) && !h.Expose.Is(router.AllTools) {
				return errors.New("--expose takes router or tools")
			}
			if gateway.loginsOnly && !cmd.Flags().Changed("listen") {
				gateway.listen = anyPort
			}
			if allow != nil {
				h.ChecksRaw = append(h.ChecksRaw, caddyconfig.JSON(map[string]any{"check": "server_requests", "allow": allow}, nil))
			}
			if !cmd.Flags().Changed("admin") {
				gateway.admin = ownSocket()
			}
			for _, file := range files {
				h.ServersFrom = append(h.ServersFrom, serverfile.Abs(file, ""))
			}
			h.Name = cmp.Or(h.Name, nameFor("files", h.ServersFrom...))
			return serve(cmd, gateway)
		},
	}
	flags := cmd.Flags()
	flags.BoolVar(&gateway.loginsOnly, "stdio", false, "Speak MCP on standard input and output")
	flags.StringVar(&gateway.listen, "listen", "127.0.0.1:8080", "The loopback address to serve on")
	flags.StringVar(&expose, "expose", string(router.Router), "router for a few meta-tools, or tools for all")
	flags.StringVar(&gateway.handler.Name, "name", "", "The name under which pins and logins are stored (default: one for these files)")
	flags.StringVar(&gateway.admin, "admin", "", "An address for Caddy's admin API, or \"\" for none (default: a socket in Caddy's data folder)")
	flags.StringSliceVar(&allow, "allow", nil, "What servers may ask of the client: sampling, elicitation, roots")
	return cmd
}

const anyPort = "127.0.0.1:0"

// forever is the idle timeout of a conversation that ends with its process.
const forever = caddy.Duration(100 * 365 * 24 * time.Hour)

func serve(cmd *cobra.Command, l local) error {
	if l.loginsOnly {
		l.handler.IdleTimeout = forever
	}
	g, err := l.start(cmd.Context())
	if err != nil {
		return err
	}
	if l.loginsOnly {
		return serveStdio(g, os.Stdin, os.Stdout)
	}
	fmt.Fprintln(os.Stderr, "Serving MCP at", l.handler.PublicURL)
	select {} // Caddy exits on a signal.
}
