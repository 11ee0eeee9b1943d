package integration

import (
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/caddymcpgateway/caddy-mcp-gateway/internal/mcptest"
)

// The exit codes are part of the commands' contract.
const (
	exitError       = 1
	exitUnreachable = 2
	exitNo          = 3
	exitNeedsPerson = 4
)

const (
	reviewerToken = "the-token-of-the-reviewer"
	// hostile would clear a terminal, hide a word and be markup.
	hostile = "<img src=x onerror=alert(1)>\x1b[2J\u009b\u202e\u200b"
)

// operator runs "caddy mcp" for a Caddy.
type operator struct {
	caddy *mcptest.Caddy
	env   []string
}

func (o operator) command(args ...string) *exec.Cmd {
	cmd := o.caddy.Command(append([]string{"mcp"}, args...)...)
	cmd.Env = append(append(cmd.Env, fmt.Sprint("CADDY_ADMIN=127.0.0.1:", o.caddy.AdminPort)), o.env...)
	return cmd
}

func (o operator) finish(cmd *exec.Cmd, code int) (stdout, both string) {
	t := o.caddy.T
	t.Helper()
	var output, stderr strings.Builder
	cmd.Stdout, cmd.Stderr = &output, &stderr
	_ = cmd.Run() // The exit code tells.
	both = output.String() + stderr.String()
	equal(t, fmt.Sprintf("the exit code of %q, which said %.2000s", cmd.Args[1:], both), cmd.ProcessState.ExitCode(), code)
	lacks(t, both, "\x1b", "\u009b", "\u202e", "\u200b")
	return output.String(), both
}

// says returns all that a command prints, with single spaces.
func (o operator) says(code int, args ...string) string {
	o.caddy.T.Helper()
	_, both := o.finish(o.command(args...), code)
	return regexp.MustCompile(" +").ReplaceAllString(both, " ")
}

func (o operator) json(code int, args ...string) mcptest.JSON {
	o.caddy.T.Helper()
	stdout, _ := o.finish(o.command(append(args, "--json")...), code)
	equal(o.caddy.T, "JSON in "+stdout, json.Valid([]byte(stdout)), true)
	return mcptest.JSON(stdout)
}

func TestStatusSessionsAndRestart(t *testing.T) {
	t.Parallel()
	one := stdio(t, "one")
	caddy := gateway(t, one.line(), block("policy", "deny big"))
	o, c := operator{caddy: caddy}, caddy.Client(mcptest.Sessions).Connect()
	pid := c.Call("pid", nil).Says()
	contains(t, o.says(0, "status"), "conversations: 1", "one running "+mcptest.Sessions, "withheld: one: tool big, by policy: deny big")
	contains(t, o.says(0, "restart", "one"), "restarted one")
	toldStateLost(t, c.Call("pid", nil))
	equal(t, "the same process", c.Call("pid", nil).Says() == pid, false)
	contains(t, o.says(exitError, "stat"), "unknown command")
	contains(t, o.says(exitError, "restart", "other"), `there is no backend "other"`)
	contains(t, o.says(exitError, "status", "--gateway", "other"), `named "other"`)

	c.Call("stderr", object{"text": hostile})
	c.Call("crash", nil)
	contains(t, o.says(exitNo, "status"), "one failing", "out of cheese", "<U+202E>")
	equal(t, "the state", o.json(exitNo, "status").List()[0].Get("backends").List()[0].Get("state").Text(), "failing")
	o.says(0, "restart", "one")
	o.says(0, "status")

	id := o.json(0, "sessions").List()[0].Get("id").Text()
	contains(t, o.says(0, "sessions", "list"), id, "local:")
	o.says(0, "sessions", "end", id)
	equal(t, "the ended session", c.Start("ping", nil).Open().Status, http.StatusNotFound)
	contains(t, o.says(exitError, "sessions", "end", id), "no conversation")
	contains(t, o.says(exitUnreachable, "status", "--address", fmt.Sprint("127.0.0.1:", mcptest.FreePort())), "no Caddy answers")
}

func TestCommandsFindTheirGateway(t *testing.T) {
	t.Parallel()
	caddy := gateway(t, stdio(t, "one").line())
	contains(t, operator{caddy, []string{"CADDY_ADMIN="}}.says(0, "status", "--config", "Caddyfile"), "one idle")

	served := newCaddy(t)
	short, err := os.MkdirTemp("", "mcp") // A socket's path is.
	must(t, err)
	t.Cleanup(func() { _ = os.RemoveAll(short) })
	served.Env = []string{"XDG_DATA_HOME=" + short}
	pipe(t, served, "mcp", "serve", "--stdio", served.WriteFile("mcp.json", encoded(t, object{"mcpServers": object{"notes": stdio(t, "notes").entry()}})))
	o := operator{served, []string{"CADDY_ADMIN="}}
	mcptest.Eventually(t, "it serves", func() bool {
		sockets, _ := filepath.Glob(filepath.Join(short, "caddy/mcp_admin/*"))
		return len(sockets) == 1 && o.command("status").Run() == nil
	})
	contains(t, o.says(0, "status"), "\nnotes ")
	browser := newBrowser(t, nil)
	contains(t, string(browser.open(o.json(0, "console").Get("url").Text()).JSON), "No call is waiting")
}

func TestApprovingTakesAReviewer(t *testing.T) {
	t.Parallel()
	const key = "the-key-of-the-backend"
	b := acting(t, "stdio", false)
	caddy := gateway(t, b.line("catalog_ttl 1ms", "spare off", "env API_KEY "+key), block("approval", "require echo", "reviewer_token "+reviewerToken))
	agent, reviewer := operator{caddy: caddy}, operator{caddy, []string{"MCP_REVIEWER_TOKEN=" + reviewerToken}}
	impostor := operator{caddy, []string{"MCP_REVIEWER_TOKEN=a-guess"}}
	c := caddy.Client(mcptest.Sessions).Connect()
	held := startHeld(c, "echo", object{"text": "hello", "more": hostile})
	id := agent.json(0, "approvals").List()[0].Get("id").Text()
	contains(t, agent.says(0, "approvals", "list"), id, "require echo", "one echo")
	typed := agent.command("approvals", "approve", id)
	typed.Stdin = strings.NewReader("yes\n")
	agent.finish(typed, exitNeedsPerson)
	contains(t, impostor.says(exitError, "approvals", "approve", id), "not the reviewer_token")
	same(t, "calls", b.calls())
	contains(t, reviewer.says(0, "approvals", "approve", id), "approved echo")
	contains(t, held.Response().Says(), "hello")
	equal(t, "the reviewer", caddy.Audit("approval")[1].Get("reviewer").Text(), "reviewer_token")

	held = startHeld(c, "echo", nil)
	agent.says(0, "approvals", "reject", awaitPending(caddy, 1)[0].Get("id").Text(), "--comment", "not today")
	fails(t, held.Response(), codeDenied, "not today")
	c.End()

	b.Tools[0] = json.RawMessage(encoded(t, object{"name": "act", "description": "New. " + key + hostile, "inputSchema": object{"type": "object"}}))
	b.install(t)
	caddy.Client(mcptest.Sessions).Connect()
	id = agent.json(0, "pins").List()[0].Get("id").Text()
	contains(t, agent.says(0, "pins", "diff", id), `- "description": "Acts."`, `+ "description": "New. [masked`)
	browser := newBrowser(t, nil)
	browser.open(agent.json(0, "console").Get("url").Text())
	contains(t, string(browser.open(consoleOf(caddy)+"tools").JSON), "New. [masked")
	agent.says(exitNeedsPerson, "pins", "accept", id)
	impostor.says(exitError, "pins", "accept", id)
	contains(t, agent.says(0, "pins", "reject", id), "rejected")
	contains(t, reviewer.says(0, "pins", "accept", id), "approved")
	contains(t, agent.says(0, "pins", "list"), "No definition has changed")
	lacks(t, caddy.Log(), reviewerToken)
}

func TestLoginAndLogout(t *testing.T) {
	t.Parallel()
	v := newVault(t)
	caddy, browser := vaultGateway(t, v.line("oauth"))
	o := operator{caddy: caddy}
	v.connect(browser, o.json(0, "login", "vault").Get("url").Text(), "ann", "")
	c := caddy.Client(mcptest.Sessions).Connect()
	contains(t, c.Call("echo", object{"text": "hello"}).Says(), "hello")
	contains(t, o.says(exitError, "logout", "vault", "--caller", "static:bob"), "no login")
	o.says(0, "logout", "vault")
	linkIn(t, caddy.Client(mcptest.Stateless).Connect().Call("echo", nil))
	toldStateLost(t, c.Call("echo", nil))
	linkIn(t, c.Call("echo", nil))
	equal(t, "logout events", len(caddy.Audit("logout")), 1)
}

func TestExplain(t *testing.T) {
	t.Parallel()
	b := stdio(t, "one")
	service := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) { t.Error("the webhook was asked") }))
	t.Cleanup(service.Close)
	caddy := gateway(t, b.line(), stdio(t, "hooked").line("webhook "+service.URL), block("approval", "require count"), block("budget", "rate echo 1 1h"), block("policy", "allow echo count pid",
		"deny_if `tool == 'echo' && args.text == 'secret'`", "deny_if `'guests' in caller.groups`", "deny_if `tool == 'pid' && called('echo')`"))
	o := operator{caddy: caddy}
	for range 2 {
		contains(t, o.says(0, "explain", "one_echo", `{"text":"hi"}`), "policy allow allow echo", "budget allow", "allow: one:echo for local:")
	}
	contains(t, o.says(exitNo, "explain", "one:echo", `{"text":"secret"}`), "policy deny deny_if tool == 'echo'", "approval allow")
	contains(t, o.says(exitNo, "explain", "one_count", "--caller", "static:ann", "--group", "guests"), "deny (policy deny_if 'guests'", "approval hold")
	contains(t, o.says(exitNeedsPerson, "explain", "one_pid", "--caller", "static:ann"), "policy unknown", "the caller's groups")
	o.says(0, "explain", "one_pid", "--caller", "static:ann", "--group", "")
	equal(t, "the rule", o.json(exitNeedsPerson, "explain", "one_count").Get("rule").Text(), "require count")
	contains(t, o.says(exitNo, "explain", "one_big"), "policy deny allow")
	contains(t, o.says(exitNeedsPerson, "explain", "hooked_pid"), "webhook unknown")
	contains(t, o.says(exitError, "explain", "nothing"), `no tool "nothing"`)
	contains(t, o.says(exitError, "explain", "one_echo", "[]"), "JSON object")
	same(t, "calls", b.calls())
	equal(t, "events", strings.Count(caddy.Log(), "mcp_gateway.audit"), 0)

	contains(t, caddy.Client(mcptest.Sessions).Connect().Call("one_echo", object{"text": "hi"}).Says(), "hi")
	contains(t, o.says(exitNo, "explain", "one_echo", `{"text":"hi"}`), "budget deny rate echo")
	o.says(0, "explain", "one_pid")
	o.says(exitNo, "explain", "one_pid", "--session", o.json(0, "sessions").List()[0].Get("id").Text())
}

func TestCheck(t *testing.T) {
	t.Parallel()
	caddy, b := newCaddy(t), stdio(t, "one")
	o := operator{caddy: caddy}
	check := func(code int, lines []string, flags ...string) string {
		return o.says(code, append([]string{"check", "--config", caddy.WriteFile("Caddyfile", config(caddy, lines...))}, flags...)...)
	}
	typo := []string{b.line(), "record records", block("policy", "deny dleete_*")}
	contains(t, check(0, typo), "is valid")
	equal(t, "starts", b.starts(), 0)
	contains(t, check(exitNo, typo, "--connect"), "one ok", "dleete_* of policy matches no tool")
	contains(t, check(0, []string{b.line(), newVault(t).line("oauth"), publicURL(caddy)}, "--connect"), "one ok", "vault untried")
	contains(t, check(exitNo, append(typo, "backend gone stdio /no/such/program"), "--connect"), "one ok", "gone failing", "/no/such/program", "dleete_*")
	contains(t, check(exitError, []string{"bakend one"}), "Caddyfile:", "bakend")
	contains(t, check(exitError, []string{b.line("env KEY {env.NOT_SET}")}), "NOT_SET")
	kept, _ := filepath.Glob(filepath.Join(caddy.Dir, "[cr]*/[md][ce]*"))
	same(t, "what the gateway has kept", kept)
}

func TestToolsAndCall(t *testing.T) {
	t.Parallel()
	caddy := gateway(t, stdio(t, "one").line(), block("auth static", "ann "+reviewerToken), block("policy", "deny big"))
	o, url := operator{caddy, []string{"TOKEN=" + reviewerToken}}, caddy.Client("").URL
	contains(t, o.says(exitUnreachable, "tools", url), "HTTP 401")
	for _, era := range []string{"sessions", "stateless"} {
		with := func(args ...string) []string {
			return append(args, "--era", era, "-H", "Authorization: Bearer {env.TOKEN}")
		}
		contains(t, o.says(0, with("tools", url)...), "\necho ")
		equal(t, "the answer", o.says(0, with("call", url, "echo", `{"text":"a\u202eb"}`)...), `{"text":"a\u202eb"}`+"\n")
		equal(t, "the code", o.json(exitNo, with("call", url, "big")...).Get("code").Int(), codeDenied)

		direct := strings.TrimPrefix(newBackend(t, "http", mcptest.Script{Stateless: era == "stateless", PageSize: 2}).target, "http ")
		contains(t, strings.Join(o.json(0, "tools", direct).Each("name"), " "), "echo", "work")
		piped := o.command("call", direct, "echo", "-")
		piped.Stdin = strings.NewReader("\uFEFF" + encoded(t, object{"text": hostile}))
		stdout, _ := o.finish(piped, 0)
		contains(t, stdout, "<U+009B><U+202E>")
		o.says(exitUnreachable, "tools", direct, "--era", map[string]string{"sessions": "stateless", "stateless": "sessions"}[era])
	}
}

func TestReplay(t *testing.T) {
	t.Parallel()
	for _, bodies := range []string{"bodies on", "bodies off"} {
		b, before := stdio(t, "one"), []string{block("policy", "deny big"), block("approval", "require count")}
		caddy := gateway(t, append(before, b.line(), block("record records", bodies))...)
		o, c := operator{caddy: caddy}, caddy.Client(mcptest.Sessions).Connect()
		c.Call("echo", object{"text": hostile})
		c.Call("big", nil)
		c.Call("pid", nil)
		held := startHeld(c, "count", nil)
		decide(caddy, awaitPending(caddy, 1)[0], "approve")
		held.Response()
		c.End()
		files, _ := filepath.Glob(filepath.Join(caddy.Dir, "records/default/*"))
		head := o.json(0, "replay", files[0]).List()[0].Get("head").Text()
		contains(t, caddy.Log(), head)
		contains(t, o.says(0, "replay", files[0], "--head", head), "call one echo", "denial one big (policy deny big)", "the chain holds")

		starts := b.starts()
		under := func(code int, lines ...string) string {
			return o.says(code, "replay", files[0], "--config", caddy.WriteFile("Caddyfile.new", config(caddy, append(lines, b.line())...)))
		}
		contains(t, under(0, before...), "Calls: 4. Decided differently: 0. Cannot be judged: 0.")
		contains(t, under(exitNo, block("policy", "deny_if `tool == 'pid' && called('echo')`")), "big deny allow", "pid allow deny", "count hold allow")
		byArguments := []string{before[1], block("policy", "deny big", "deny_if `tool == 'echo' && args.text.contains('img')`")}
		if bodies == "bodies on" {
			contains(t, under(exitNo, byArguments...), "echo allow deny")
		} else {
			contains(t, under(exitNeedsPerson, byArguments...), "depends on the arguments", "Cannot be judged: 1.")
		}
		contains(t, under(exitNo, block("policy", "deny_if `!annotations.readOnlyHint`", "deny pid")), "depends on the tool's annotations", "Cannot be judged: 3.")
		equal(t, "starts", b.starts(), starts)

		content, err := os.ReadFile(files[0])
		must(t, err)
		contains(t, o.says(exitNo, "replay", caddy.WriteFile("forged", strings.Replace(string(content), `"pid"`, `"other"`, 1))), "BROKEN")
		first, _, _ := strings.Cut(string(content), "\n")
		contains(t, o.says(exitNo, "replay", caddy.WriteFile("cut", first), "--head", head), "does not end in")
		o.says(exitError, "replay", "Caddyfile")
	}
}

func TestReplayAgreesWithTheConfigThatRecorded(t *testing.T) {
	t.Parallel()
	caddy := gateway(t, stdio(t, "one").line(), block("record records", "bodies"),
		block("approval", "require_if `tool == 'echo' && args.n > 1`"), block("policy", "deny_if `tool == 'pid' && called('echo')`"))
	c := caddy.Client(mcptest.Sessions).Connect()
	rejected := startHeld(c, "echo", object{"n": 2})
	decide(caddy, awaitPending(caddy, 1)[0], "reject")
	rejected.Response()
	fails(t, c.Call("echo", nil), codeDenied, "cannot be evaluated")
	c.Call("pid", nil)
	startHeld(c, "echo", object{"n": 3})
	c.End()
	decide(caddy, awaitPending(caddy, 1)[0], "approve")
	contains(t, caddy.Client(mcptest.Sessions).Connect().Call("echo", object{"n": 3}).Says(), "3")
	files, _ := filepath.Glob(filepath.Join(caddy.Dir, "records/default/*"))
	contains(t, operator{caddy: caddy}.says(0, append([]string{"replay", "--config", "Caddyfile"}, files...)...), "Calls: 3.", "Calls: 1.")
}

func TestLookingStopsNobodysProcess(t *testing.T) {
	t.Parallel()
	caddy := gateway(t, stdio(t, "one").line("spare off", "catalog_ttl 1ms"), "max_processes 1 1")
	c := caddy.Client(mcptest.Sessions).Connect()
	c.Call("count", nil)
	operator{caddy: caddy}.says(0, "explain", "count")
	equal(t, "the state", c.Call("count", nil).Says(), "2")
}
