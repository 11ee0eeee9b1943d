//go:build node

package integration

import (
	"context"
	"fmt"
	"net/url"
	"os"
	"os/exec"
	"strconv"
	"strings"
	"testing"

	"github.com/modelcontextprotocol/go-sdk/auth"
	"github.com/modelcontextprotocol/go-sdk/mcp"
	"github.com/modelcontextprotocol/go-sdk/oauthex"
	"golang.org/x/oauth2"

	"github.com/caddymcpgateway/caddy-mcp-gateway/internal/mcptest"
)

func TestRealClientsLogInWithABrowser(t *testing.T) {
	chromium, err := exec.LookPath("chromium")
	must(t, err)
	caddy, port := newCaddy(t), mcptest.FreePort()
	site, issuer := fmt.Sprint("https://localhost:", caddy.Port), fmt.Sprint("http://127.0.0.1:", port)
	endpoint, redirect := site+"/mcp", fmt.Sprintf("http://127.0.0.1:%d/back", mcptest.FreePort())
	serveOn(t, port, exec.Command("node", "node/provider.mjs", strconv.Itoa(port), endpoint+"/oauth/callback", upstreamSecret))
	caddy.Start(caddy.WithGlobals(block(site, "bind 127.0.0.1", block("mcp_gateway",
		fmt.Sprintf("backend everything stdio node `%s` stdio", npmProgram(t, "server-everything")),
		strings.Replace(authServer(caddy, issuer), caddy.Client("").URL, endpoint, 1)))))
	trustRoot(t, caddy)

	cmd := exec.CommandContext(t.Context(), "node", "node/login.mjs", endpoint, redirect, chromium, "ann")
	cmd.Env = append(os.Environ(), "NODE_EXTRA_CA_CERTS="+rootCertificate(caddy))
	output, _ := cmd.CombinedOutput()
	contains(t, string(output), "logged in")

	handler, err := auth.NewAuthorizationCodeHandler(&auth.AuthorizationCodeHandlerConfig{
		Client: caddy.HTTP,
		DynamicClientRegistrationConfig: &auth.DynamicClientRegistrationConfig{
			Metadata: &oauthex.ClientRegistrationMetadata{ClientName: "Go SDK", RedirectURIs: []string{redirect}},
		},
		AuthorizationCodeFetcher: func(ctx context.Context, args *auth.AuthorizationArgs) (*auth.AuthorizationResult, error) {
			output, err := exec.CommandContext(ctx, "node", "node/browser.mjs", chromium, "bob", args.URL).CombinedOutput()
			if err != nil {
				return nil, fmt.Errorf("%w: %s", err, output)
			}
			_, query, _ := strings.Cut(strings.TrimSpace(string(output)), "?")
			answer, err := url.ParseQuery(query)
			return &auth.AuthorizationResult{Code: answer.Get("code"), State: answer.Get("state"), Iss: answer.Get("iss")}, err
		},
	})
	must(t, err)
	session, err := mcp.NewClient(&mcp.Implementation{Name: "test", Version: "1"}, nil).Connect(t.Context(),
		&mcp.StreamableClientTransport{Endpoint: endpoint, HTTPClient: caddy.HTTP, OAuthHandler: handler}, nil)
	must(t, err)
	defer func() { _ = session.Close() }()
	contains(t, sdkSession{session, t}.use("echo", object{"message": "hello"}), "hello")

	var callers []string
	for _, call := range caddy.Audit("call") {
		callers = append(callers, strings.TrimPrefix(call.Get("caller").Text(), "server:"+issuer+"#"))
	}
	same(t, "callers", callers, "ann", "ann", "bob")
}

func TestRealClientConnectsAnAccountWithABrowser(t *testing.T) {
	const token = "the-gateway-token-of-ann"
	chromium, err := exec.LookPath("chromium")
	must(t, err)
	caddy, port, b := newCaddy(t), mcptest.FreePort(), stdio(t, "one")
	endpoint := caddy.Client("").URL
	serveOn(t, port, exec.Command("node", "node/provider.mjs", strconv.Itoa(port), endpoint+"/oauth/backends/one/callback", upstreamSecret))
	caddy.Start(config(caddy, publicURL(caddy), block("auth static", "ann "+token), b.line("env KEY {mcp.token}",
		block("credentials oauth", fmt.Sprint("issuer http://127.0.0.1:", port), "client_id gateway-client", "client_secret "+upstreamSecret, "scopes openid"))))
	client := mcp.NewClient(&mcp.Implementation{Name: "test", Version: "1"}, &mcp.ClientOptions{
		Capabilities: &mcp.ClientCapabilities{Elicitation: &mcp.ElicitationCapabilities{URL: new(mcp.URLElicitationCapabilities)}},
		ElicitationHandler: func(ctx context.Context, request *mcp.ElicitRequest) (*mcp.ElicitResult, error) {
			output, err := exec.CommandContext(ctx, "node", "node/browser.mjs", chromium, "ann", request.Params.URL, token).CombinedOutput()
			contains(t, string(output), "Your account is connected to one")
			return &mcp.ElicitResult{Action: "accept"}, err
		},
	})
	session, err := client.Connect(t.Context(), &mcp.StreamableClientTransport{
		Endpoint: endpoint, HTTPClient: oauth2.NewClient(t.Context(), oauth2.StaticTokenSource(&oauth2.Token{AccessToken: token})),
	}, nil)
	must(t, err)
	defer func() { _ = session.Close() }()
	contains(t, sdkSession{session, t}.use("one_login", object{}), "no further login")
	contains(t, sdkSession{session, t}.use("echo", object{"message": "hello"}), "hello")
}
