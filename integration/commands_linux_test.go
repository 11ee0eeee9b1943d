package integration

import (
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/caddymcpgateway/caddy-mcp-gateway/internal/mcptest"
)

// terminal returns one at which a line has been typed.
func terminal(t *testing.T, typed string) *os.File {
	t.Helper()
	keyboard, err := os.OpenFile("/dev/ptmx", os.O_RDWR|unix.O_NOCTTY, 0)
	must(t, err)
	number, err := unix.IoctlGetInt(int(keyboard.Fd()), unix.TIOCGPTN)
	must(t, errors.Join(err, unix.IoctlSetPointerInt(int(keyboard.Fd()), unix.TIOCSPTLCK, 0)))
	device, err := os.OpenFile(fmt.Sprint("/dev/pts/", number), os.O_RDWR|unix.O_NOCTTY, 0)
	must(t, err)
	t.Cleanup(func() { must(t, errors.Join(device.Close(), keyboard.Close())) })
	_, err = fmt.Fprintln(keyboard, typed)
	must(t, err)
	return device
}

func TestAPersonConfirmsAtATerminal(t *testing.T) {
	t.Parallel()
	caddy := gateway(t, stdio(t, "one").line(), block("approval", "require echo"))
	o := operator{caddy: caddy}
	held := startHeld(caddy.Client(mcptest.Sessions).Connect(), "echo", object{"text": "hello", "more": hostile})
	id := awaitPending(caddy, 1)[0].Get("id").Text()
	for _, answer := range []struct {
		typed string
		code  int
	}{{"", exitNeedsPerson}, {"no", exitNeedsPerson}, {"yes", 0}} {
		cmd := o.command("approvals", "approve", id)
		cmd.Stdin = terminal(t, answer.typed)
		_, shown := o.finish(cmd, answer.code)
		contains(t, shown, `"text": "hello"`, `\u202e`, "Approve this call?")
	}
	contains(t, held.Response().Says(), "hello")
}

// BenchmarkOperate times each page and command, with 10,000 conversations and 2,000 tools.
func BenchmarkOperate(b *testing.B) {
	caddy := newCaddy(b)
	lines := []string{"max_conversations 20000 20000", "record records", block("policy", "deny *7"), block("approval", "require tool_1", "reviewer_token "+reviewerToken)}
	for i := range 20 {
		script := mcptest.Script{Name: fmt.Sprint("backend", i), Bare: true, Stateless: true}
		for j := range 100 {
			script.Tools = append(script.Tools, json.RawMessage(fmt.Sprintf(`{"name":"tool_%d","description":%q,"inputSchema":{"type":"object"}}`, j, strings.Repeat("It does its job. ", 25))))
		}
		lines = append(lines, newBackend(b, "http", script).line())
	}
	caddy.Start(config(caddy, lines...))
	var c *mcptest.Client
	for range 10_000 {
		c = caddy.Client(mcptest.Sessions).Connect()
	}
	for i := range 100 {
		c.Call("backend0_tool_0", nil)
		startHeld(c, "backend0_tool_1", object{"n": i})
	}
	o, url := operator{caddy, []string{"MCP_REVIEWER_TOKEN=" + reviewerToken}}, c.URL
	id := awaitPending(caddy, 100)[0].Get("conversation").Text()
	browser := newBrowser(b, nil)
	browser.open(o.json(0, "console").Get("url").Text())
	for _, page := range []string{"approvals", "changes", "backends", "tools", "tools?q=job+99", "conversations", "conversations?q=abc", "conversations/" + id, "activity", "account"} {
		b.Run("page "+strings.Replace(page, id, "one", 1), func(b *testing.B) {
			for b.Loop() {
				equal(b, "the status", browser.open(url+"/console/"+page).StatusCode, http.StatusOK)
			}
		})
	}
	for _, args := range [][]string{
		{"--help"}, {"status"}, {"sessions"}, {"sessions", "--json"}, {"approvals"}, {"pins"}, {"console"}, {"explain", "backend0_tool_0"}, {"check"},
		{"tools", url}, {"call", url, "backend0_tool_0"}, {"replay", filepath.Join("records/default", id+".jsonl")}, {"restart", "backend19"},
	} {
		b.Run("command "+args[0], func(b *testing.B) {
			for b.Loop() {
				must(b, o.command(args...).Run())
			}
		})
	}
}
