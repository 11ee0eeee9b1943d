package integration

import (
	"fmt"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/caddymcpgateway/caddy-mcp-gateway/internal/mcptest"
)

func TestReloadKeepsEverythingThatDidNotChange(t *testing.T) {
	t.Parallel()
	a, added := stdio(t, "a"), stdio(t, "added")
	for _, revision := range clientRevisions {
		caddy, release := gateway(t, a.line("prefix a")), newGate(t)
		c := caddy.Client(revision).Connect()
		pid, stream, began := c.Call("a_pid", nil).Says(), c.Listen(), len(a.Entries("began"))
		inFlight := c.StartCall("a_work", object{"until": release})
		a.await(t, "began", began+1)

		caddy.Reload(config(caddy, a.line("timeout 1m", block("policy", "deny echo")), added.line()))
		stream.Await("notifications/tools/list_changed")
		tools := c.Tools()
		equal(t, "the new backend is listed", slices.Contains(tools, "added_count"), true)
		equal(t, "the denied tool is listed", slices.Contains(tools, "a_echo"), false)
		fails(t, c.Call("a_echo", nil), codeDenied)
		equal(t, "the new backend", c.Call("added_count", nil).Says(), "1")
		release.open(t)
		equal(t, "the call in flight", inFlight.Response().Says(), "done ")
		equal(t, "the process", c.Call("a_pid", nil).Says(), pid)
	}
}

func TestChangedBackendRestartsAfterItsCallsDrain(t *testing.T) {
	t.Parallel()
	changed, removed, release := stdio(t, "changed"), stdio(t, "removed"), newGate(t)
	caddy := gateway(t, changed.line(), removed.line())
	c := caddy.Client(mcptest.Sessions).Connect()
	inFlight := []*mcptest.Stream{c.StartCall("changed_work", object{"until": release}), c.StartCall("removed_work", object{"until": release})}
	changed.await(t, "began", 1)
	removed.await(t, "began", 1)
	caddy.Reload(config(caddy, changed.line("prefix changed", "env NEW value")))
	release.open(t)
	for _, stream := range inFlight {
		equal(t, "a call in flight", stream.Response().Says(), "done ")
	}
	toldStateLost(t, c.Call("changed_count", nil))
	contains(t, c.Call("changed_surroundings", nil).Text, "NEW=value")
	fails(t, c.Call("removed_count", nil), -32602)
}

func TestSharedServerIsNotStartedBesideItsPredecessor(t *testing.T) {
	t.Parallel()
	b := newBackend(t, "stdio", mcptest.Script{Lock: filepath.Join(t.TempDir(), "lock")})
	caddy, release := gateway(t, b.line("isolation shared")), newGate(t)
	inFlight := caddy.Client(mcptest.Sessions).Connect().StartCall("work", object{"until": release})
	b.await(t, "began", 1)
	caddy.Reload(config(caddy, b.line("isolation shared", "env NEW value")))
	next := caddy.Client(mcptest.Stateless).Connect().StartCall("count", nil)
	mcptest.Eventually(t, "the successor is due", func() bool { return strings.Contains(caddy.Status().String(), "starting") })
	release.open(t)
	equal(t, "the call in flight", inFlight.Response().Says(), "done ")
	equal(t, "the next call", next.Response().Says(), "1")
}

func TestAdminAPIEdits(t *testing.T) {
	t.Parallel()
	caddy := gateway(t, stdio(t, "one").line(), block("policy", "deny crash"))
	c := caddy.Client(mcptest.Sessions).Connect()
	stream := c.Listen()
	c.Call("count", nil)
	status, answer := caddy.Admin(http.MethodPost, "/config/apps/http/servers/srv0/routes/0/handle/0/checks/0/deny", "application/json", `"echo"`)
	equal(t, answer.String(), status, http.StatusOK)
	stream.Await("notifications/tools/list_changed")
	fails(t, c.Call("echo", nil), codeDenied)
	equal(t, "the state", c.Call("count", nil).Says(), "2")
}

func TestAdminAPIAddsABackend(t *testing.T) {
	t.Parallel()
	caddy := gateway(t, stdio(t, "one").line(), stdio(t, "two").line())
	c := caddy.Client(mcptest.Sessions).Connect()
	stream := c.Listen()
	added := object{"name": "docs", "transport": object{"type": "http", "url": strings.TrimPrefix(newBackend(t, "http", mcptest.Script{}).target, "http ")}}
	status, answer := caddy.Admin(http.MethodPost, "/config/apps/http/servers/srv0/routes/0/handle/0/backends", "application/json", encoded(t, added))
	equal(t, answer.String(), status, http.StatusOK)
	stream.Await("notifications/tools/list_changed")
	equal(t, "the new backend", c.Call("docs_count", nil).Says(), "1")
}

func TestRejectedConfigChangesNothing(t *testing.T) {
	t.Parallel()
	b := stdio(t, "one")
	caddy := gateway(t, b.line("spare off"))
	c := caddy.Client(mcptest.Sessions).Connect()
	c.Call("count", nil)
	occupied, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	defer func() { _ = occupied.Close() }()
	different := []string{b.line("env NEW value"), block("policy", "deny count"), twoUsers}
	// Caddy starts apps in random order, so the second kind fails both before and after ours has started.
	for i := range 8 {
		rejected := config(caddy, append(different, "secret {env.NOT_SET}")...)
		if i > 0 {
			rejected = config(caddy, different...) + fmt.Sprintf("http://%s {\nbind 127.0.0.1\n}\n", occupied.Addr())
		}
		_, answer := caddy.Admin(http.MethodPost, "/load", "text/caddyfile", rejected)
		contains(t, answer.String(), "error")
		mcptest.Eventually(t, "the old admin server stops", func() bool { return strings.Count(caddy.Log(), "stopped previous server") > i })
		equal(t, "the state", c.Call("count", nil).Says(), fmt.Sprint(i+2))
	}
	equal(t, "processes", b.starts(), 1)
}

func TestValidateStartsAndWritesNothing(t *testing.T) {
	t.Parallel()
	caddy, local, remote := newCaddy(t), stdio(t, "local"), newBackend(t, "http", mcptest.Script{Name: "remote"})
	file := caddy.WriteFile("Caddyfile", config(caddy, local.line("start eager"), remote.line("start eager")))
	output, err := caddy.Command("validate", "--config", file).CombinedOutput()
	must(t, err)
	contains(t, string(output), "Valid configuration")
	equal(t, "signs of life", len(local.Entries(""))+len(remote.Entries("")), 0)
	_, err = os.Stat(filepath.Join(caddy.Dir, "caddy", "mcp_gateway"))
	equal(t, "nothing was stored", os.IsNotExist(err), true)
}

func TestSecretsStayOutOfConfigLogsAndStorage(t *testing.T) {
	t.Parallel()
	const fromEnv, fromFile, key = "s3cret-from-env", "s3cret-from-file", "s3cretKEYs3cretKEYs3cretKEYs3cretKEYs3cretKEY000"
	caddy, local, remote := newCaddy(t), stdio(t, "local"), newBackend(t, "http", mcptest.Script{Name: "remote"})
	caddy.Globals, caddy.Env = "debug", []string{"TOKEN=" + fromEnv, "KEY=" + key}
	file := filepath.Join(t.TempDir(), "token")
	must(t, os.WriteFile(file, []byte("\uFEFF"+fromFile+"\r\n\r\n"), 0o600))
	caddy.Start(config(caddy, "secret {env.KEY}",
		local.line("env TOKEN {env.TOKEN}"),
		remote.line("header X-Key {file."+file+"}"),
		fmt.Sprintf("backend down http http://user:{env.TOKEN}@127.0.0.1:%d/{env.TOKEN}?key={env.TOKEN}", mcptest.FreePort()),
		"backend missing stdio /no/such/{env.TOKEN}",
	))
	c := caddy.Client(mcptest.Sessions).Connect()
	c.Call("local_stderr", object{"text": "my token is $TOKEN"})
	crash := c.Call("local_crash", nil)
	contains(t, remote.Entries("http POST")[0].Detail, `"X-Key":["`+fromFile+`"]`)
	contains(t, caddy.Log(), "my token is [secret]")
	lacks(t, crash.Text+c.Call("down_tool", nil).Text+caddy.Get("/config/").String()+caddy.Status().String(), "s3cret")
	autosaves := 0
	must(t, filepath.WalkDir(caddy.Dir, func(path string, entry os.DirEntry, _ error) error {
		content, _ := os.ReadFile(path)
		lacks(t, string(content), "s3cret")
		autosaves += strings.Count(entry.Name(), "autosave")
		return nil
	}))
	equal(t, "autosaves searched", autosaves, 1)
}

func TestGatewaysAreToldApartByName(t *testing.T) {
	t.Parallel()
	caddy, a, b := newCaddy(t), listing(t, "a", "of_a"), listing(t, "b", "of_b")
	caddy.Start(caddy.Caddyfile(block("mcp_gateway first", a.line()) + "\n" + block("mcp_gateway second", "path /second", b.line())))
	first, second := caddy.Client(mcptest.Sessions).Connect(), caddy.Client(mcptest.Sessions)
	second.URL = strings.Replace(second.URL, "/mcp", "/second", 1)
	same(t, "tools", append(first.Tools(), second.Connect().Tools()...), "of_a", "of_b")

	stream := second.Listen()
	caddy.Reload(caddy.Caddyfile(block("mcp_gateway first", a.line())))
	equal(t, "a stream of the removed gateway", stream.Next().Text, mcptest.Ended)
	same(t, "tools of the other", first.Tools(), "of_a")

	_, answer := caddy.Admin(http.MethodPost, "/load", "text/caddyfile",
		caddy.Caddyfile(block("mcp_gateway", a.line())+"\n"+block("mcp_gateway", "path /second", b.line())))
	contains(t, answer.String(), "give each its own name")
}

func TestSubscriptionsFollowAChangeOfIsolation(t *testing.T) {
	t.Parallel()
	b := stdio(t, "one")
	caddy := gateway(t, b.line("isolation shared"), "idle_timeout 2s")
	c := caddy.Client(mcptest.Sessions).Connect()
	updates := c.Listen("mem://common")
	caddy.Reload(config(caddy, b.line("isolation user", "dir `"+t.TempDir()+"/{mcp.caller}`"), "idle_timeout 2s"))
	mcptest.Eventually(t, "the new process is subscribed to", func() bool { return len(b.Received("resources/subscribe")) == 2 })
	c.Call("touch", object{"uri": "mem://common"})
	updates.Await("notifications/resources/updated")
	equal(t, "processes", b.starts(), 2)
}

func TestRevokedTokenLosesItsStreams(t *testing.T) {
	t.Parallel()
	b := stdio(t, "one")
	caddy := gateway(t, b.line(), twoUsers)
	ann := as("ann", caddy.Client(mcptest.Sessions)).Connect().Listen()
	bobs := []*mcptest.Stream{as("bob", caddy.Client(mcptest.Sessions)).Connect().Listen(), as("bob", caddy.Client(mcptest.Stateless)).Connect().Listen()}
	caddy.Reload(config(caddy, b.line(), twoUsers))
	caddy.Reload(config(caddy, b.line(), "auth static {\nann token-of-ann\n}"))
	for _, stream := range bobs {
		equal(t, "bob's stream", stream.Response().Text, mcptest.Ended)
	}
	ann.Await("notifications/tools/list_changed")
	caddy.Reload(config(caddy, b.line("prefix x"), "auth static {\nann token-of-ann\n}"))
	ann.Await("notifications/tools/list_changed")
}
