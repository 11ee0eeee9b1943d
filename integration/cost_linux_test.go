package integration

import (
	"cmp"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"testing"

	"github.com/caddyserver/caddy/v2/caddyconfig"
	"golang.org/x/crypto/bcrypt"

	"github.com/caddymcpgateway/caddy-mcp-gateway/internal/mcptest"
	"github.com/caddymcpgateway/caddy-mcp-gateway/internal/web"
)

// workload is some traffic, and a gateway for it. What is left out is a small call of a session, to a server with sessions that answers with JSON.
type workload struct {
	name           string
	client, server string
	transport      string
	// protocol is h1 or h2, for TLS toward the client.
	protocol string
	job
	list bool
	// size is that of the server's document and image, and backends how many there are of it.
	size, tools, backends int
	lines                 []string
	// setUp, if set, returns more lines, and how a client gets in once Caddy runs.
	setUp func(b *testing.B, caddy *mcptest.Caddy) (line string, admit func(*mcptest.Client))
	// site comes before both the gateway and reverse_proxy.
	site string
}

// run compares the gateway's CPU time for one request with that of a Caddy that carries the same traffic with reverse_proxy.
func (w workload) run(b *testing.B) {
	w.client, w.server = cmp.Or(w.client, mcptest.Sessions), cmp.Or(w.server, mcptest.Sessions)
	if w.least = w.size / 2; !w.list {
		w.tool = cmp.Or(w.tool, "echo")
	} else {
		w.least = 100 * cmp.Or(w.tools, 500) * max(w.backends, 1)
	}
	canned := mcptest.Canned{Revision: w.server, Tools: cmp.Or(w.tools, 500), Size: w.size, Events: w.transport == "sse"}
	ours, proxy, lines, admit := newCaddy(b), newCaddy(b), slices.Clone(w.lines), func(*mcptest.Client) {}
	if w.setUp != nil {
		line, enter := w.setUp(b, ours)
		lines, admit = append(lines, line), enter
	}
	if !slices.ContainsFunc(lines, func(line string) bool { return strings.HasPrefix(line, "backend one") }) {
		lines = append(lines, cannedBackend(b, "one", w.transport, canned, "prefix off"))
	}
	for i := 1; i < w.backends; i++ {
		lines = append(lines, cannedBackend(b, fmt.Sprint("more", i), w.transport, canned))
	}
	ours.Globals = auditToFile
	client := w.start(ours, block("mcp_gateway", lines...))
	admit(client)
	canned.Revision, canned.Tools = w.client, canned.Tools*max(w.backends, 1)
	direct := w.start(proxy, "reverse_proxy "+cannedURL(b, canned))
	direct.Header = client.Header
	passed := w.job
	if w.tool == "use_tool" {
		passed.tool = "echo"
	}
	compare(b, "×reverse_proxy", w.load(sixteen(client), ours.PID()), passed.load(sixteen(direct), proxy.PID()))
}

func (w workload) start(caddy *mcptest.Caddy, handler string) *mcptest.Client {
	if w.protocol == "" {
		return caddy.Start(caddy.Caddyfile(w.site + "\n" + handler)).Client(w.client)
	}
	caddy.Globals += "\n" + block("servers", map[string]string{"h1": "protocols h1", "h2": "protocols h1 h2"}[w.protocol])
	caddy.Start(caddy.WithGlobals(block(fmt.Sprint("https://localhost:", caddy.Port), "bind 127.0.0.1", handler)))
	trustRoot(caddy.T, caddy)
	c := caddy.Client(w.client)
	c.URL = fmt.Sprintf("https://localhost:%d/mcp", caddy.Port)
	mcptest.Eventually(caddy.T, "Caddy has its certificate", func() bool { return c.Do(http.MethodOptions, "").Open().Status != 0 })
	response, err := c.HTTP.Get(c.URL + "/healthz")
	must(caddy.T, err)
	equal(caddy.T, "protocol", fmt.Sprint("h", response.ProtoMajor), w.protocol)
	must(caddy.T, response.Body.Close())
	return c
}

func runAll(b *testing.B, workloads []workload) {
	b.Helper()
	for _, w := range workloads {
		b.Run(w.name, w.run)
	}
}

func BenchmarkPaths(b *testing.B) {
	runAll(b, []workload{
		{name: "sessions"},
		{name: "stateless", client: mcptest.Stateless, server: mcptest.Stateless},
		{name: "session to stateless", server: mcptest.Stateless},
		{name: "stateless to sessions", client: mcptest.Stateless},
		{name: "stdio", transport: "stdio"},
		{name: "SSE", transport: "sse"},
		{name: "TLS, HTTP1", protocol: "h1"},
		{name: "TLS, HTTP2", protocol: "h2"},
		{name: "use_tool", job: job{tool: "use_tool"}, lines: []string{"expose router"}},
		{name: "list", list: true, lines: []string{block("policy", "deny tool_7")}},
		{name: "list, stateless", list: true, client: mcptest.Stateless, server: mcptest.Stateless, lines: []string{block("policy", "deny tool_7")}},
	})
}

func BenchmarkSizes(b *testing.B) {
	for _, kib := range []int{25, 256, 2560} {
		size, read := kib<<10, job{tool: "read"}
		padding := string(caddyconfig.JSON(strings.Repeat("A line of a file, with \"quotes\" in it.\n", size/40), nil))
		b.Run(fmt.Sprint(kib, " KiB"), func(b *testing.B) {
			runAll(b, []workload{
				{name: "result", job: read, size: size},
				{name: "stdio", job: read, size: size, transport: "stdio"},
				{name: "SSE", job: read, size: size, transport: "sse"},
				{name: "stateless", job: read, size: size, client: mcptest.Stateless, server: mcptest.Stateless},
				{name: "HTTP2", job: read, size: size, protocol: "h2"},
				{name: "redacted", job: read, size: size, lines: []string{"redact secrets pii"}},
				{name: "image, redacted", job: job{tool: "look"}, size: size, lines: []string{"redact secrets pii"}},
				{name: "argument", job: job{padding: padding}},
			})
		})
	}
}

func BenchmarkChecks(b *testing.B) {
	service := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		_, _ = io.Copy(io.Discard, r.Body)
		_, _ = io.WriteString(w, `{"verdict":"allow"}`)
	}))
	b.Cleanup(service.Close)
	each := []workload{
		{name: "policy", lines: []string{block("policy", "deny tool_7", "deny_if `tool == 'echo' && args.message.contains(' ')`")}},
		{name: "approval", lines: []string{block("approval", "require tool_8", "require_if `!annotations.readOnlyHint && called('read')`")}},
		{name: "budget", lines: []string{block("budget", "rate * 100000000 1m", "max_calls 100000000", "max_result 1MiB")}},
		{name: "guardrails", lines: []string{block("guardrails", "deny_secrets", "deny_arguments `rm -rf`", "deny_results `ignore previous`")}},
		{name: "redact", lines: []string{"redact secrets pii"}},
		{name: "overrides", lines: []string{block("overrides", block("tool_9", "name ninth"))}},
		{name: "record", lines: []string{"record records"}},
	}
	all := workload{name: "all of those"}
	for _, w := range each {
		all.lines = append(all.lines, w.lines...)
	}
	runAll(b, append(each, all,
		workload{name: "record with bodies", lines: []string{block("record records", "bodies")}},
		workload{name: "webhook", lines: []string{block("webhook "+service.URL, "inspect calls")}},
		workload{name: "none", lines: []string{"validate off", "guardrails off", "rug_pull off"}},
	))
}

func BenchmarkAuth(b *testing.B) {
	bearing := func(token string) func(*mcptest.Client) { return func(c *mcptest.Client) { holding(token, c) } }
	hash, err := bcrypt.GenerateFromPassword([]byte("secret"), bcrypt.MinCost)
	must(b, err)
	runAll(b, []workload{
		{name: "anonymous", lines: []string{"auth anonymous"}},
		{name: "static", setUp: func(*testing.B, *mcptest.Caddy) (string, func(*mcptest.Client)) {
			return twoUsers, bearing("token-of-ann")
		}},
		{name: "caddy", site: block("basic_auth", "ann "+string(hash)), setUp: func(*testing.B, *mcptest.Caddy) (string, func(*mcptest.Client)) {
			return "auth caddy", func(c *mcptest.Client) { c.Header.Set("Authorization", "Basic YW5uOnNlY3JldA==") }
		}},
		{name: "oidc", setUp: func(b *testing.B, _ *mcptest.Caddy) (string, func(*mcptest.Client)) {
			issuer := mcptest.NewIssuer(b)
			return trusting(issuer), bearing(issuer.Token(object{"padding": strings.Repeat("x", 450)})) // About 1 KB, as providers' are.
		}},
		{name: "github", setUp: func(b *testing.B, _ *mcptest.Caddy) (string, func(*mcptest.Client)) {
			api, _ := counted(b, func(w http.ResponseWriter, _ *http.Request) {
				web.WriteJSON(w, http.StatusOK, object{"id": 1, "login": "ann", "state": "active"})
			})
			return block("auth github", "orgs acme", "base_url "+api), bearing("ghp_ann")
		}},
		{name: "aws_sts", setUp: func(b *testing.B, _ *mcptest.Caddy) (string, func(*mcptest.Client)) {
			line, token, _ := mockSTS(b)
			return line, bearing(token())
		}},
		{name: "server", setUp: func(b *testing.B, caddy *mcptest.Caddy) (string, func(*mcptest.Client)) {
			return authServer(caddy, newCompany(b).URL), func(c *mcptest.Client) { holding(newVisitor(b, caddy).logIn().token(), c) }
		}},
		{name: "OAuth at the backend", setUp: func(b *testing.B, _ *mcptest.Caddy) (string, func(*mcptest.Client)) {
			credentials := block("credentials client_credentials", "issuer "+newVault(b).URL, "client_id mine", "client_secret "+vaultSecret)
			return cannedBackend(b, "one", "json", mcptest.Canned{Revision: mcptest.Sessions, Tools: 500}, credentials), func(*mcptest.Client) {}
		}},
	})
}

func rules(count int, format string) (lines []string) {
	for i := range count {
		lines = append(lines, fmt.Sprintf(format, i))
	}
	return lines
}

func BenchmarkScale(b *testing.B) {
	var all []workload
	for _, n := range []int{1, 10, 100} {
		all = append(all, workload{name: fmt.Sprint(n, " backends, call"), backends: n, tools: 20}, workload{name: fmt.Sprint(n, " backends, list"), backends: n, tools: 20, list: true})
	}
	for _, n := range []int{1000, 10_000} {
		all = append(all, workload{name: fmt.Sprint(n, " tools, call"), tools: n}, workload{name: fmt.Sprint(n, " tools, list"), tools: n, list: true})
	}
	for _, n := range []int{100, 1000} {
		all = append(all,
			workload{name: fmt.Sprint(n, " deny"), lines: []string{block("policy", rules(n, "deny drop_%d_*")...)}},
			workload{name: fmt.Sprint(n, " require"), lines: []string{block("approval", rules(n, "require drop_%d_*")...)}},
			workload{name: fmt.Sprint(n, " rate"), lines: []string{block("budget", rules(n, "rate drop_%d_* 10 1m")...)}},
			workload{name: fmt.Sprint(n, " deny_if"), lines: []string{block("policy", rules(n, "deny_if `tool == 'tool_%d' && args.message.contains(' ')`")...)}})
	}
	runAll(b, all)
}
