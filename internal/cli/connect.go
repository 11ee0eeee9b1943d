package cli

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"os"
	"strings"
	"time"

	"github.com/caddyserver/caddy/v2"
	"github.com/caddyserver/caddy/v2/caddyconfig"
	"github.com/pkg/browser"
	"github.com/spf13/cobra"

	"github.com/caddymcpgateway/caddy-mcp-gateway/auth/inbound"
	"github.com/caddymcpgateway/caddy-mcp-gateway/backends"
	"github.com/caddymcpgateway/caddy-mcp-gateway/internal/post"
	"github.com/caddymcpgateway/caddy-mcp-gateway/internal/serverfile"
	"github.com/caddymcpgateway/caddy-mcp-gateway/mcphandler"
)

const (
	remoteName = "gateway"
	// loginHeadStart is how long the client waits for a login. Some give a server only 30 s to start.
	loginHeadStart = 25 * time.Second
)

// remoteChecks leaves all judgement to the remote gateway, where an operator can act on it.
var remoteChecks = []json.RawMessage{
	[]byte(`{"check":"guardrails","enabled":false}`), []byte(`{"check":"rug_pull","mode":"off"}`), []byte(`{"check":"validate","enabled":false}`),
	[]byte(`{"check":"server_requests","allow":["sampling","elicitation","roots"]}`),
}

func connectCommand() *cobra.Command {
	var (
		gateway   = local{loginsOnly: true, level: "WARN"}
		headers   []string
		noBrowser bool
		login     = serverfile.OAuth{Type: "oauth"}
	)
	cmd := &cobra.Command{
		Use:   "connect <url>",
		Short: "Connects a client that only launches commands to a remote gateway",
		Long:  "Speaks MCP on standard input and output, and passes it on to the URL. If that wants a login, it opens a browser.",
		Args:  cobra.ExactArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			b, err := remoteBackend(args[0], headers, login)
			if err != nil {
				return err
			}
			gateway.handler = &mcphandler.Handler{Name: nameFor("connect", args[0]), Backends: []*mcphandler.Backend{b}, ChecksRaw: remoteChecks, IdleTimeout: forever}
			g, err := gateway.start(cmd.Context())
			if err != nil {
				return err
			}
			if b.CredentialsRaw != nil {
				headStart, done := context.WithTimeout(cmd.Context(), loginHeadStart)
				go func() { // The gateway's end ends it.
					defer done()
					g.LogIn(inbound.LocalCaller(), remoteName, func(link string) { show(link, !noBrowser) })
				}()
				<-headStart.Done()
			}
			return serveStdio(g, os.Stdin, os.Stdout)
		},
	}
	flags := cmd.Flags()
	flags.StringArrayVarP(&headers, "header", "H", nil, "A header to send, such as 'Authorization: Bearer {env.TOKEN}'")
	flags.BoolVar(&noBrowser, "no-browser", false, "Only print the link of a login")
	flags.StringVar(&login.ClientID, "client-id", "", "A client that is registered at the authorization server")
	flags.StringVar(&gateway.listen, "listen", anyPort, "The loopback address that a login comes back to")
	return cmd
}

func parseHeaders(written []string) (map[string]string, error) {
	headers := map[string]string{}
	for _, header := range written {
		name, value, ok := strings.Cut(header, ":")
		if !ok {
			return nil, errors.New("--header takes a name, a colon and a value")
		}
		headers[http.CanonicalHeaderKey(strings.TrimSpace(name))] = strings.TrimSpace(value)
	}
	return headers, nil
}

func remoteBackend(address string, headers []string, login serverfile.OAuth) (_ *mcphandler.Backend, err error) {
	transport := serverfile.Transport{Type: "http", URL: address}
	if transport.Headers, err = parseHeaders(headers); err != nil {
		return nil, err
	}
	parsed, err := post.ExpandURL(address)
	if err != nil {
		return nil, err
	}
	// The remote gateway has its own lists, queues and timeouts.
	b := &mcphandler.Backend{Name: remoteName, TransportRaw: caddyconfig.JSON(transport, nil), Settings: backends.Settings{
		Start: backends.Eager, CatalogTTL: caddy.Duration(time.Millisecond), MaxConcurrent: 1024, Timeout: forever,
	}}
	if transport.Headers["Authorization"] == "" && parsed.User == nil {
		b.CredentialsRaw = caddyconfig.JSON(login, nil)
	}
	return b, nil
}

func show(link string, open bool) {
	fmt.Fprintln(os.Stderr, "To log in, open", link)
	if open {
		browser.Stdout = os.Stderr                // Standard output is the client's.
		go func() { _ = browser.OpenURL(link) }() // It may run for as long as the browser does, and the link is shown anyway.
	}
}
