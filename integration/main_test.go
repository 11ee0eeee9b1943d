// Package integration drives real Caddy processes. The tests tagged node also
// use the official conformance suite and the npm clients and servers.
package integration

import (
	"encoding/json"
	"flag"
	"fmt"
	"log"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"runtime/debug"
	"slices"
	"strings"
	"testing"

	_ "github.com/caddymcpgateway/caddy-mcp-gateway" // Makes the test cache notice changes to the gateway.
	"github.com/caddymcpgateway/caddy-mcp-gateway/internal/mcptest"
)

// binaries is the folder of the programs that are built once for all tests.
var binaries string

func TestMain(m *testing.M) { os.Exit(run(m)) }

func run(m *testing.M) int {
	// These tests mostly wait, so more can run at once than there are cores.
	_ = flag.Set("test.parallel", "6")
	flag.Parse()
	var err error
	if binaries, err = os.MkdirTemp("", "mcp-gateway-test"); err != nil {
		log.Fatal(err)
	}
	defer func() { _ = os.RemoveAll(binaries) }()
	caddyFlags := []string{}
	if build, _ := debug.ReadBuildInfo(); slices.Contains(build.Settings, debug.BuildSetting{Key: "-race", Value: "true"}) {
		caddyFlags = append(caddyFlags, "-race")
	}
	for _, args := range [][]string{
		append(caddyFlags, "../cmd/caddy"),
		{"../internal/mcptest/fixture", "github.com/modelcontextprotocol/go-sdk/conformance/everything-server"},
	} {
		if output, err := exec.Command("go", append([]string{"build", "-o", binaries}, args...)...).CombinedOutput(); err != nil {
			log.Printf("building %v: %v\n%s", args, err, output)
			return 1
		}
	}
	return m.Run()
}

func binary(name string) string { return filepath.Join(binaries, name) }

type object = mcptest.Object

// The gateway's error codes are part of its contract, so they are spelled out here.
const (
	codeDenied      = -31001
	codeKilled      = -31002
	codeUnavailable = -31010
	codeTimeout     = -31011
	codeBadMessage  = -31012
	codeAtCapacity  = -31020
	codeTooLarge    = -31021
	codeInterrupted = -31030
)

var clientRevisions = []string{mcptest.Sessions, mcptest.Stateless}

const allowAll = "server_requests {\nallow sampling elicitation roots\n}"

func newCaddy(t testing.TB) *mcptest.Caddy {
	t.Helper()
	return (&mcptest.Caddy{T: t, Binary: binary("caddy")}).Prepare()
}

func block(head string, lines ...string) string {
	if len(lines) == 0 {
		return head
	}
	return head + " {\n" + strings.Join(lines, "\n") + "\n}"
}

func config(caddy *mcptest.Caddy, lines ...string) string {
	return caddy.Caddyfile(block("mcp_gateway", lines...))
}

// gateway starts a Caddy whose mcp_gateway block has the lines.
func gateway(t testing.TB, lines ...string) *mcptest.Caddy {
	t.Helper()
	caddy := newCaddy(t)
	return caddy.Start(config(caddy, lines...))
}

// backend is a scripted server and how a Caddyfile names it.
type backend struct {
	*mcptest.Script
	remote *mcptest.Remote
	server *httptest.Server
	target string
}

// line returns the backend's directive with the options.
func (b *backend) line(options ...string) string {
	return block("backend "+b.Name+" "+b.target, options...)
}

// starts returns how many processes have run the script.
func (b *backend) starts() int { return len(b.Entries("started")) }

// calls returns the names of the tools that the backend was asked to run.
func (b *backend) calls() (names []string) {
	for _, m := range b.Received("tools/call") {
		names = append(names, m.Params.Get("name").Text())
	}
	return names
}

// await waits until the backend has noted an event so many times.
func (b *backend) await(t testing.TB, event string, times int) {
	t.Helper()
	mcptest.Eventually(t, fmt.Sprintf("%s has noted %q %d times", b.Name, event, times), func() bool { return len(b.Entries(event)) >= times })
}

// install makes the script, as it is now, the one that new processes run.
func (b *backend) install(t testing.TB) {
	t.Helper()
	content, err := json.Marshal(b.Script)
	must(t, err)
	must(t, os.WriteFile(filepath.Join(filepath.Dir(b.Ledger), "script"), content, 0o600))
}

// newBackend sets a script up behind a transport: stdio, http or sse.
func newBackend(t testing.TB, transport string, script mcptest.Script) *backend {
	t.Helper()
	dir := t.TempDir()
	script.Ledger = filepath.Join(dir, "ledger")
	if script.Name == "" {
		script.Name = "one"
	}
	b := &backend{Script: &script}
	if transport == "stdio" {
		b.install(t)
		b.target = fmt.Sprintf("stdio `%s` `%s`", binary("fixture"), filepath.Join(dir, "script"))
		return b
	}
	b.remote = &mcptest.Remote{Script: script}
	b.server = httptest.NewServer(b.remote)
	t.Cleanup(func() {
		b.remote.Forget()
		b.server.CloseClientConnections()
		b.server.Close()
	})
	b.target = transport + " " + b.server.URL + map[string]string{"http": "/mcp", "sse": "/sse"}[transport]
	return b
}

func stdio(t testing.TB, name string) *backend {
	t.Helper()
	return newBackend(t, "stdio", mcptest.Script{Name: name})
}

// listing returns a stdio backend with only the named tools.
func listing(t testing.TB, name string, tools ...string) *backend {
	t.Helper()
	script := mcptest.Script{Name: name, Bare: true}
	for _, tool := range tools {
		script.Tools = append(script.Tools, mcptest.Tool(tool))
	}
	return newBackend(t, "stdio", script)
}

// forEachServer runs a test against each transport in each era that it has.
func forEachServer(t *testing.T, test func(t *testing.T, b *backend)) {
	t.Helper()
	for _, kind := range []string{"stdio sessions", "stdio stateless", "http sessions", "http stateless", "sse sessions"} {
		t.Run(kind, func(t *testing.T) {
			t.Parallel()
			transport, era, _ := strings.Cut(kind, " ")
			test(t, newBackend(t, transport, mcptest.Script{Stateless: era == "stateless"}))
		})
	}
}

// forEachClient runs a test with a client of each era, one after the other.
func forEachClient(t *testing.T, caddy *mcptest.Caddy, test func(t *testing.T, c *mcptest.Client)) {
	t.Helper()
	for _, revision := range clientRevisions {
		t.Run("client "+revision, func(t *testing.T) {
			c := caddy.Client(revision)
			c.T = t
			c.URL += "?conversation=" + strings.ReplaceAll(t.Name(), " ", "_")
			c.Capabilities = object{"sampling": object{}, "elicitation": object{"form": object{}, "url": object{}}, "roots": object{}}
			test(t, c.Connect())
		})
	}
}

// gate is a file that a call of work waits for.
type gate string

func newGate(t testing.TB) gate {
	t.Helper()
	return gate(filepath.Join(t.TempDir(), "gate"))
}

func (g gate) open(t testing.TB) {
	t.Helper()
	must(t, os.WriteFile(string(g), nil, 0o600))
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func equal[T comparable](t testing.TB, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Errorf("%s: got %.600v, want %.600v", what, fmt.Sprint(got), fmt.Sprint(want))
	}
}

func same(t testing.TB, what string, got []string, want ...string) {
	t.Helper()
	if !slices.Equal(got, want) {
		t.Errorf("%s: got %q, want %q", what, got, want)
	}
}

func contains(t testing.TB, text string, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if !strings.Contains(text, part) {
			t.Errorf("%q is missing from %.1000s", part, text)
		}
	}
}

func lacks(t testing.TB, text string, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if i := strings.Index(text, part); i >= 0 {
			t.Errorf("%q must not be in …%.600s", part, text[max(i-200, 0):])
		}
	}
}

// fails asserts that a response is an error with the code, whose text has the parts.
func fails(t testing.TB, response *mcptest.Message, code int, parts ...string) {
	t.Helper()
	if response.Code() != code {
		t.Errorf("want error %d, got %.600s", code, response.Text)
		return
	}
	contains(t, response.Error.Get("message").Text(), parts...)
}

// toldStateLost asserts that a call was answered with the tool error for lost state.
func toldStateLost(t testing.TB, response *mcptest.Message) {
	t.Helper()
	equal(t, "isError in "+response.Text, response.Result.Get("isError").String(), "true")
	contains(t, response.Says(), "lost the state", "was not sent", "repeat it")
}
