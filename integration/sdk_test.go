package integration

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/caddymcpgateway/caddy-mcp-gateway/internal/mcptest"
)

// secureGateway serves one gateway over both HTTP and HTTPS from Caddy's
// internal CA. It returns the two URLs, and makes Caddy's client trust that CA.
func secureGateway(t *testing.T, lines ...string) (caddy *mcptest.Caddy, urls []string) {
	t.Helper()
	caddy, tlsPort := newCaddy(t), mcptest.FreePort()
	caddy.Start(caddy.WithGlobals(block(fmt.Sprintf("http://localhost:%d, https://localhost:%d", caddy.Port, tlsPort),
		"bind 127.0.0.1", block("mcp_gateway", lines...))))
	trustRoot(t, caddy)
	return caddy, []string{fmt.Sprintf("http://localhost:%d/mcp", caddy.Port), fmt.Sprintf("https://localhost:%d/mcp", tlsPort)}
}

func trustRoot(t testing.TB, caddy *mcptest.Caddy) {
	t.Helper()
	mcptest.Eventually(t, "the certificate is issued", func() bool { return strings.Contains(caddy.Log(), "certificate obtained successfully") })
	root, err := os.ReadFile(rootCertificate(caddy))
	must(t, err)
	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM(root)
	caddy.HTTP.Transport = &http.Transport{TLSClientConfig: &tls.Config{RootCAs: roots, MinVersion: tls.VersionTLS12}, ForceAttemptHTTP2: true}
}

func rootCertificate(caddy *mcptest.Caddy) string {
	return filepath.Join(caddy.Dir, "caddy", "pki", "authorities", "local", "root.crt")
}

// sdkSession is the Go SDK's client, which answers whatever it is asked.
type sdkSession struct {
	*mcp.ClientSession
	t *testing.T
}

func connectSDK(t *testing.T, caddy *mcptest.Caddy, url, revision string) sdkSession {
	t.Helper()
	client := mcp.NewClient(&mcp.Implementation{Name: "test", Version: "1"}, &mcp.ClientOptions{
		ElicitationHandler: func(context.Context, *mcp.ElicitRequest) (*mcp.ElicitResult, error) {
			return &mcp.ElicitResult{Action: "accept", Content: object{"name": "Ada"}}, nil
		},
	})
	session, err := client.Connect(t.Context(), &mcp.StreamableClientTransport{Endpoint: url, HTTPClient: caddy.HTTP},
		&mcp.ClientSessionOptions{ProtocolVersion: revision})
	must(t, err)
	t.Cleanup(func() { _ = session.Close() })
	equal(t, "revision", session.InitializeResult().ProtocolVersion, revision)
	return sdkSession{session, t}
}

// use returns all the text of a call that must succeed.
func (s sdkSession) use(tool string, arguments object) (text string) {
	s.t.Helper()
	result, err := s.CallTool(s.t.Context(), &mcp.CallToolParams{Name: tool, Arguments: arguments})
	must(s.t, err)
	for _, content := range result.Content {
		if block, ok := content.(*mcp.TextContent); ok {
			text += block.Text
		}
	}
	equal(s.t, "isError with "+text, result.IsError, false)
	return text
}

func TestGoSDKClientAndServer(t *testing.T) {
	t.Parallel()
	caddy, urls := secureGateway(t, "backend sdk stdio `"+binary("everything-server")+"`", allowAll)
	for _, url := range urls {
		for _, revision := range clientRevisions {
			equal(t, url+" "+revision, connectSDK(t, caddy, url, revision).use("test_input_required_result_elicitation", object{}), "Hello, Ada!")
		}
	}
}

// TestExample runs examples/Caddyfile as the README says, but for its ports.
func TestExample(t *testing.T) {
	t.Parallel()
	example, err := os.ReadFile("../examples/Caddyfile")
	must(t, err)
	caddy := newCaddy(t)
	cmd := caddy.Command("run", "--config", caddy.WriteFile("Caddyfile",
		caddy.WithGlobals(strings.ReplaceAll(string(example), ":8080", fmt.Sprint(":", caddy.Port)))))
	cmd.Dir = ".."
	session := connectSDK(t, caddy.Run(cmd), fmt.Sprintf("http://localhost:%d/mcp", caddy.Port), mcptest.Sessions)
	contains(t, session.use("current_time", object{"zone": "Asia/Tokyo"}), "JST")
	session.use("add_note", object{"text": "buy milk"})
	_, err = session.CallTool(t.Context(), &mcp.CallToolParams{Name: "delete_notes"})
	contains(t, fmt.Sprint(err), "policy denies")
	equal(t, "notes", session.use("read_notes", object{}), "buy milk")
}
