package integration

import (
	"bufio"
	"encoding/json"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/caddymcpgateway/caddy-mcp-gateway/internal/mcptest"
)

// entry returns a stdio backend as a client's file has it.
func (b *backend) entry() object {
	return object{"command": binary("fixture"), "args": []string{filepath.Join(filepath.Dir(b.Ledger), "script")}}
}

func encoded(t *testing.T, value object) string {
	t.Helper()
	text, err := json.MarshalIndent(value, "", "  ")
	must(t, err)
	return string(text)
}

func TestServerFilesApplyLive(t *testing.T) {
	t.Parallel()
	caddy, one, two := newCaddy(t), stdio(t, "one"), listing(t, "two", "read", "Delete_all")
	caddy.Env = []string{"THE_KEY=a-key-from-the-environment"}
	withKey := one.entry()
	withKey["env"] = object{"API_KEY": "${env:THE_KEY}", "PORT": 8}
	servers := object{
		"My Notes": withKey, "off": object{"command": "x", "disabled": true}, "unusable": object{"command": "x", "env": object{"A": "${UNSET_VARIABLE}"}},
		"itself": object{"url": caddy.Client("").URL}, "bad": object{"url": "nowhere"},
	}
	save := func(text string) { caddy.WriteFile("mcp.json", text) }
	save(encoded(t, object{"mcpServers": servers}))
	caddy.Start(config(caddy, "servers_from mcp.json"))
	c := caddy.Client(mcptest.Sessions).Connect()
	changes := c.Listen()
	contains(t, c.Call("My_Notes_surroundings", nil).Text, "API_KEY=[masked", "PORT=8")
	pid := c.Call("My_Notes_pid", nil).Says()
	mcptest.Eventually(t, "the loop is found", func() bool { return strings.Contains(caddy.Status().String(), "points back at the gateway") })
	contains(t, caddy.Get("/metrics").String(), "mcp_gateway_")
	contains(t, caddy.Status().Get("warnings").String(), "UNSET_VARIABLE", `\"bad\" is left out`)
	lacks(t, strings.Join(c.Tools(), " "), "itself")

	servers["two"] = two.entry()
	caddy.WriteFile("rules.json", `{"security": {"blockedTools": ["/^delete/"]}}`)
	good := encoded(t, object{"mcpServers": servers, "configPaths": []string{"rules.json"}})
	save(good)
	changes.Await("notifications/tools/list_changed")
	holds := func() {
		contains(t, strings.Join(c.Tools(), " "), "two_read")
		lacks(t, strings.Join(c.Tools(), " "), "Delete_all")
		fails(t, c.Call("two_Delete_all", nil), codeDenied, "server file denies")
		equal(t, "the process of a server that has not changed", c.Call("My_Notes_pid", nil).Says(), pid)
	}
	holds()
	for says, edit := range map[string]func(){
		"mcp.json: line 3": func() { save("{\n\"mcpServers\": {\n\"a\" {") },
		"no such file":     func() { must(t, os.Remove(filepath.Join(caddy.Dir, "rules.json"))) },
	} {
		edit()
		mcptest.Eventually(t, "the status says "+says, func() bool { return strings.Contains(caddy.Status().String(), says) })
		holds()
		caddy.WriteFile("rules.json", `{"security": {"blockedTools": ["/^delete/"]}}`)
		save(good)
		mcptest.Eventually(t, "the warning goes", func() bool { return !strings.Contains(caddy.Status().String(), "before this edit") })
	}

	caddy.Reload(config(caddy, "servers_from mcp.json", "idle_timeout 1h"))
	holds()
	caddy.WriteFile("rules.json", `{"security": {"allowedPackages": ["My Notes", "itself"]}}`)
	mcptest.Eventually(t, "an edit applies after a reload", func() bool { return !strings.Contains(strings.Join(c.Tools(), " "), "two_") })
	lacks(t, everythingKept(t, caddy), "a-key-from-the-environment")
}

// piped is a command that speaks MCP on its standard input and output.
type piped struct {
	t      *testing.T
	cmd    *exec.Cmd
	input  io.WriteCloser
	output *bufio.Scanner
	stderr string
}

func pipe(t *testing.T, caddy *mcptest.Caddy, args ...string) *piped {
	t.Helper()
	p := &piped{t: t, cmd: caddy.Command(args...), stderr: caddy.WriteFile("stderr", "")}
	output, err := p.cmd.StdoutPipe()
	must(t, err)
	p.input, err = p.cmd.StdinPipe()
	must(t, err)
	stderr, err := os.OpenFile(p.stderr, os.O_WRONLY, 0)
	must(t, err)
	p.cmd.Stderr, p.output = stderr, bufio.NewScanner(output)
	must(t, p.cmd.Start())
	impatience := time.AfterFunc(2*mcptest.Patience, func() { _ = p.cmd.Process.Kill() })
	t.Cleanup(func() {
		impatience.Stop()
		_, _, _ = p.input.Close(), p.cmd.Wait(), stderr.Close()
	})
	p.send(0, "initialize", object{"protocolVersion": mcptest.Sessions, "capabilities": object{}})
	return p
}

func (p *piped) send(id int, method string, params object) {
	must(p.t, json.NewEncoder(p.input).Encode(object{"jsonrpc": "2.0", "id": id, "method": method, "params": params}))
}

func (p *piped) said() string {
	text, _ := os.ReadFile(p.stderr)
	return string(text)
}

func (p *piped) response(id int) *mcptest.Message {
	p.t.Helper()
	for p.output.Scan() {
		if m := mcptest.ParseMessage(p.output.Bytes()); string(m.ID) == fmt.Sprint(id) {
			return m
		} else if !json.Valid(p.output.Bytes()) {
			p.t.Errorf("noise on standard output: %s", m.Text)
		}
	}
	p.t.Fatalf("no response to %d: %s", id, p.said())
	return nil
}

func TestServeOnStdio(t *testing.T) {
	t.Parallel()
	caddy, b := newCaddy(t), stdio(t, "one")
	caddy.WriteFile("mcp.json", encoded(t, object{"mcpServers": object{
		"one":      b.entry(),
		"gateway":  object{"command": binary("caddy"), "args": []string{"mcp", "serve", "--stdio", "mcp.json"}},
		"disguise": object{"command": "sh", "args": []string{"-c", binary("caddy") + " mcp serve --stdio mcp.json"}, "env": object{"XDG_DATA_HOME": t.TempDir(), "XDG_CONFIG_HOME": t.TempDir()}},
	}}))
	p := pipe(t, caddy, "mcp", "serve", "--stdio", "mcp.json")
	p.send(1, "tools/call", object{"name": "list_tool_packages"})
	same(t, "packages", p.response(1).Result.Get("structuredContent", "packages").Each("status"), "unavailable", "ok")
	contains(t, p.said(), "it starts this gateway", "points back at the gateway")
	const calls = 50
	for i := range calls {
		p.send(2+i, "tools/call", object{"name": "use_tool", "arguments": use("one", "echo", object{"n": i})})
	}
	must(t, p.input.Close())
	p.response(1 + calls)
	must(t, p.cmd.Wait())
	for i, m := range b.Received("tools/call") {
		equal(t, "the order of the calls", m.Params.Get("arguments", "n").Int(), i)
	}
	lacks(t, everyFileName(t, caddy), "autosave")
}

func everyFileName(t *testing.T, caddy *mcptest.Caddy) string {
	t.Helper()
	names, err := filepath.Glob(filepath.Join(caddy.Dir, "*", "*"))
	must(t, err)
	return fmt.Sprint(names)
}

func TestServeOnLoopback(t *testing.T) {
	t.Parallel()
	caddy := newCaddy(t)
	file := caddy.WriteFile("mcp.json", encoded(t, object{"servers": object{"one": stdio(t, "one").entry()}}))
	for says, args := range map[string][]string{"loopback": {"--listen", "0.0.0.0:0", file}, "missing.json": {"--listen", "127.0.0.1:0", "missing.json"}} {
		output, err := caddy.Command(append([]string{"mcp", "serve"}, args...)...).CombinedOutput()
		contains(t, fmt.Sprint(err, string(output)), "exit status 1", says)
	}
	p := pipe(t, caddy, "mcp", "serve", "--expose", "tools", "--listen", fmt.Sprint("127.0.0.1:", caddy.Port), file)
	defer func() { _ = p.cmd.Process.Signal(os.Interrupt) }()
	mcptest.Eventually(t, "it serves", func() bool { return strings.Contains(p.said(), caddy.Client("").URL) })
	forEachClient(t, caddy, func(t *testing.T, c *mcptest.Client) { equal(t, "call", c.Call("echo", object{}).Says(), "{}") })
}

func TestConnectLogsInOnce(t *testing.T) {
	t.Parallel()
	remote, provider, own := newCaddy(t), newCompany(t), newCaddy(t)
	remote.Start(config(remote, stdio(t, "one").line(), authServer(remote, provider.URL)))
	for _, first := range []bool{true, false} {
		p := pipe(t, own, "mcp", "connect", "--no-browser", remote.Client("").URL)
		if first {
			mcptest.Eventually(t, "a link is shown", func() bool { return linkInText.MatchString(p.said()) })
			browser := newBrowser(t, nil)
			browser.base = remote.Client("").URL + "/oauth/"
			consent := browser.follow(browser.consent(linkInText.FindString(p.said()), ""))
			contains(t, browser.browse(browser.answer(consent, "allow")).String(), "Your account is connected")
		}
		p.send(1, "tools/call", object{"name": "echo", "arguments": object{}})
		equal(t, "call", p.response(1).Says(), "{}")
		equal(t, "asked to log in", linkInText.MatchString(p.said()), first)
		must(t, p.input.Close())
		must(t, p.cmd.Wait())
	}
	equal(t, "caller", lastCaller(remote), "server:"+provider.URL+"#ann")
}
