//go:build valkey

package integration

import (
	"encoding/json"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/caddymcpgateway/caddy-mcp-gateway/internal/mcptest"
)

const codeStoreUnavailable = -31040

func statelessBackend(t testing.TB, name string) *backend {
	t.Helper()
	return newBackend(t, "http", mcptest.Script{Name: name, Stateless: true})
}

func TestClusterTakesConversationsOver(t *testing.T) {
	t.Parallel()
	survivesTheOwner(t, 3)
}

func TestClusterHasOneOwnerForState(t *testing.T) {
	t.Parallel()
	local, remote := stdio(t, "local"), statelessBackend(t, "remote")
	f := newFleet(t, 3).start(users(2), allowAll, local.line("spare off"), remote.line())
	for i, revision := range clientRevisions {
		c := holding(fmt.Sprintf("token-of-user-number-%04d", i), f.front.Client(revision))
		c.Capabilities = object{"elicitation": object{}, "extensions": object{"io.modelcontextprotocol/tasks": object{}}}
		c.Answer = func(*mcptest.Message) object { return object{"action": "accept"} }
		updates := c.Connect().Listen("mem://own-local")
		for n := 1; n <= 6; n++ {
			equal(t, "count", c.Call("local_count", nil).Says(), strconv.Itoa(n))
			contains(t, c.Call("local_ask", nil).Says()+c.Call("remote_ask", nil).Says(), `answer {"action":"accept"}answer {"action":"accept"}`)
		}
		for _, node := range f.nodes {
			there := via(node, c)
			equal(t, "a large result", len(there.Call("local_big", object{"bytes": 3 << 20}).Says()), 3<<20)
			there.Call("local_touch", object{"uri": "mem://own-local"})
			updates.Await("notifications/resources/updated")
			cancelled := len(local.Entries("cancelled"))
			slow := there.Start("tools/call", object{"name": "local_work", "arguments": object{"ms": 600_000}, "_meta": object{"progressToken": 1}})
			slow.Await("notifications/progress")
			via(f.nodes[0], c).Cancel(slow)
			local.await(t, "cancelled", cancelled+1)
		}
	}
	equal(t, "conversations", len(f.nodes[2].Get("/mcp_gateway/sessions").List()), 2)
}

func TestClusterServesStatelessCallsAtAnyNode(t *testing.T) {
	t.Parallel()
	one, two := statelessBackend(t, "one"), statelessBackend(t, "two")
	f := newFleet(t, 3).start(users(1), allowAll, one.line(), two.line(), stdio(t, "local").line(), block("budget", "rate ask 1 1h"))
	c := user(0, f.nodes[0], mcptest.Stateless)
	c.Capabilities = object{"elicitation": object{}, "extensions": object{"io.modelcontextprotocol/tasks": object{}}}
	c.Call("local_count", nil)
	a, b := via(f.nodes[1], c), via(f.nodes[2], c)
	for i, there := range []*mcptest.Client{a, b} {
		there.Call("one_echo", nil)
		equal(t, "calls in the node's own log", len(f.nodes[i+1].Audit("call")), 1)
	}

	// What a backend has issued at one node leads back to it at another, even if both backends chose one name.
	link := func(there *mcptest.Client, tool string) string {
		return there.Call(tool, object{"uri": "mem://unlisted"}).Result.Get("content").List()[0].Get("uri").Text()
	}
	for want, uri := range map[string]string{"one ": link(a, "one_link"), "two ": link(b, "two_link")} {
		contains(t, c.Request("resources/read", object{"uri": uri}).Text, want+"mem://unlisted")
	}
	for want, id := range map[string]mcptest.JSON{"one task": a.Call("one_job", nil).Result.Get("taskId"), "two task": b.Call("two_job", nil).Result.Get("taskId")} {
		contains(t, via(f.front, c).Request("tasks/get", object{"taskId": id.Text()}).Text, want)
	}
	asked := a.Call("one_ask", nil).Result
	retry := object{"name": "one_ask", "arguments": object{}, "requestState": asked.Get("requestState"), "inputResponses": object{"q": object{"action": "accept"}}}
	contains(t, b.Request("tools/call", retry).Says(), "answer")
	fails(t, b.Request("tools/call", retry), codeDenied, "1 times")
}

func TestClusterAdmitsExactlyTheLimit(t *testing.T) {
	t.Parallel()
	for name, check := range map[string]struct {
		line string
		want int
	}{
		"rate":      {block("budget", "rate echo 100 1h"), 100},
		"max_calls": {block("budget", "max_calls 100"), 100},
		"only once": {block("policy", "deny_if `called('echo', '1h')`"), 1},
	} {
		t.Run(name, func(t *testing.T) {
			b := statelessBackend(t, "one")
			f := newFleet(t, 3).start(users(2), b.line(), check.line)
			for i, revision := range clientRevisions {
				c := user(i, f.front, revision)
				var racing sync.WaitGroup
				for n := range 300 {
					racing.Go(func() {
						if response := via(f.nodes[n%3], c).Call("echo", nil); response.Result == nil {
							fails(t, response, codeDenied)
						}
					})
				}
				racing.Wait()
				equal(t, "calls that ran", len(b.calls()), (i+1)*check.want)
			}
		})
	}
}

func TestClusterRunsOneApprovalOnce(t *testing.T) {
	t.Parallel()
	b := statelessBackend(t, "one")
	f := newFleet(t, 3).start(users(1), b.line(), block("approval", "require echo"))
	for round, revision := range clientRevisions {
		var held []*mcptest.Stream
		for _, node := range f.nodes {
			held = append(held, startHeld(user(0, node, revision), "echo", object{"round": round}))
		}
		id := awaitPending(f.nodes[0], 1)[0].Get("id").Text()
		var deciding sync.WaitGroup
		var decided atomic.Int64
		for _, node := range f.nodes {
			deciding.Go(func() {
				if status, _ := node.Admin(http.MethodPost, "/mcp_gateway/approvals/"+id+"/approve", "", ""); status == http.StatusOK {
					decided.Add(1)
				}
			})
		}
		deciding.Wait()
		equal(t, "decisions", decided.Load(), 1)
		contains(t, held[2].Response().Says(), `{"round":`)
		for _, earlier := range held[:2] {
			fails(t, earlier.Response(), codeDenied, "not run", "identical")
		}
		equal(t, "calls that ran", len(b.calls()), round+1)
	}

	// An approval that waits for its call is raced for too.
	c := user(0, f.nodes[0], mcptest.Stateless)
	startHeld(c, "echo", object{"late": true}).Close()
	awaitWaiting(f.nodes[0], 0)
	decide(f.nodes[1], awaitPending(f.nodes[2], 1)[0], "approve")
	for _, node := range f.nodes {
		via(node, c).StartCall("echo", object{"late": true})
	}
	mcptest.Eventually(t, "one has run", func() bool { return len(b.calls()) > 2 })
	rejected := startHeld(c, "echo", object{"unwanted": true})
	for _, request := range f.nodes[1].Get("/mcp_gateway/approvals").List() {
		decide(f.nodes[1], request, "reject")
	}
	fails(t, rejected.Response(), codeDenied, "rejected")
	equal(t, "calls that ran", len(b.calls()), 3)
}

func TestClusterSharesPinsAndCatalogs(t *testing.T) {
	t.Parallel()
	b := newBackend(t, "http", mcptest.Script{Stateless: true})
	f := newFleet(t, 3).start(users(1), b.line())
	c := user(0, f.nodes[0], mcptest.Stateless)
	far := user(0, f.nodes[2], mcptest.Sessions)
	far.Tools()
	changes := far.Listen()
	c.Call("add_tool", object{"name": "late"})
	c.Tools()
	changes.Await("notifications/tools/list_changed")
	contains(t, strings.Join(far.Tools(), " "), "late")

	c.Call("add_tool", object{"definition": object{"name": "late", "description": "Changed.", "inputSchema": object{"type": "object"}}})
	for _, node := range f.nodes {
		mcptest.Eventually(t, "the change is withheld", func() bool { return via(node, c).Call("late", nil).Code() == codeDenied })
	}
	pending := f.nodes[1].Get("/mcp_gateway/pins").Each("id")
	equal(t, "changes", len(pending), 1)
	f.nodes[1].Admin(http.MethodPost, "/mcp_gateway/pins/"+pending[0]+"/accept", "", "")
	for _, node := range f.nodes {
		mcptest.Eventually(t, "the change is accepted", func() bool { return via(node, c).Call("late", nil).Says() == "one late" })
	}
}

func TestClusterLogsPeopleIn(t *testing.T) {
	t.Parallel()
	f, provider, v := newFleet(t, 3), newCompany(t), newVault(t)
	f.start(v.line("oauth"), stdio(t, "open").line(), authServer(f.front, provider.URL))
	browser := newVisitor(t, f.front)
	code := browser.code()
	tokens := browser.redeem(code)
	session := holding(tokens.token(), f.front.Client(mcptest.Sessions)).Connect()
	stateless := holding(tokens.token(), f.front.Client(mcptest.Stateless)).Connect()
	for _, node := range f.nodes {
		linkIn(t, via(node, stateless).Call("vault_login", nil))
	}
	changes := session.Listen()
	v.connect(newBrowser(t, nil), linkIn(t, session.Call("vault_login", nil)), "ann", "")
	changes.Await("notifications/tools/list_changed")
	for _, node := range f.nodes {
		for _, c := range []*mcptest.Client{session, stateless} {
			equal(t, "with the grant", via(node, c).Call("vault_of_ann", nil).Says(), "ran of_ann")
		}
	}
	f.nodes[1].Admin(http.MethodPost, "/mcp_gateway/backends/vault/logout", "", encoded(t, object{"caller": "server:" + provider.URL + "#ann"}))
	for _, node := range f.nodes {
		mcptest.Eventually(t, "the grant is gone", func() bool { return linkInText.MatchString(via(node, stateless).Call("vault_echo", nil).Says()) })
	}

	for range 3 {
		tokens = browser.refresh(tokens)
		for _, node := range f.nodes {
			answers(t, node, "a refreshed token", tokens.token(), http.StatusOK)
		}
	}
	refused(t, "the code again", browser.redeem(code), "invalid_grant")
	for _, node := range f.nodes {
		mcptest.Eventually(t, "the login has ended", func() bool {
			stream, _ := knock(holding(tokens.token(), node.Client(mcptest.Sessions)))
			return stream.Status == http.StatusUnauthorized
		})
	}
	f.store.Ask("config", "set", "rdbcompression", "no")
	f.store.Ask("save")
	dump, err := os.ReadFile(filepath.Join(f.store.Dir, "dump.rdb"))
	must(t, err)
	contains(t, string(dump), "records:visitors")
	lacks(t, string(dump), slices.Concat(provider.secrets, v.state().secrets, []string{session.Session, tokens.token(), fleetSecret})...)
}

func TestClusterIsOneToItsOperators(t *testing.T) {
	t.Parallel()
	f := newFleet(t, 3)
	f.start(users(3), stdio(t, "one").line("spare off"), publicURL(f.front))
	var clients []*mcptest.Client
	for i, node := range f.nodes {
		clients = append(clients, user(i, node, mcptest.Sessions))
		clients[i].Call("count", nil)
	}
	far, op := f.nodes[2], operator{caddy: f.nodes[0]}
	contains(t, op.says(0, "status"), "conversations: 3", far.Client("").URL)
	equal(t, "processes", f.nodes[0].Status().Get("backends").List()[0].Get("connections").Int(), 3)
	id := far.Audit("conversation_start")[0].Get("conversation").Text()
	contains(t, op.says(0, "sessions"), id, "static:user2", far.Client("").URL)
	contains(t, op.says(0, "explain", "--session", id, "count"), "static:user2")

	_, invitation := f.nodes[1].Admin(http.MethodPost, "/mcp_gateway/console", "", "")
	browser, console := newBrowser(t, nil), f.front.Client("").URL+"/console/"
	browser.request(http.MethodGet, invitation.Get("url").Text(), "")
	equal(t, "the link again", newBrowser(t, nil).request(http.MethodGet, invitation.Get("url").Text(), "").StatusCode, http.StatusUnauthorized)
	for range f.nodes {
		contains(t, browser.request(http.MethodGet, console+"backends", "").String(), far.Client("").URL, f.nodes[0].Client("").URL)
		contains(t, browser.request(http.MethodGet, console+"conversations/"+id, "").String(), "static:user2", "count")
	}

	op.says(0, "restart", "one")
	mcptest.Eventually(t, "the processes of every node have ended", func() bool { return f.nodes[0].Status().Get("backends").List()[0].Get("connections").Int() == 0 })
	op.says(0, "sessions", "end", id)
	for _, node := range f.nodes {
		equal(t, "an ended session", via(node, clients[2]).Start("ping", nil).Open().Status, http.StatusNotFound)
	}
}

func TestEvictionAtOneNodeTakesNothingFromAnother(t *testing.T) {
	t.Parallel()
	f := newFleet(t, 2).start(users(1), stdio(t, "one").line(), "max_conversations 10 2")
	at := func(node int, key string) *mcptest.Client {
		c := user(0, f.nodes[node], mcptest.Stateless)
		c.URL += "?conversation=" + key
		return c
	}
	at(0, "kept").Call("count", nil)
	at(1, "kept").Call("count", nil)
	for i := range 5 {
		at(1, strconv.Itoa(i)).Call("count", nil)
	}
	equal(t, "count", at(0, "kept").Call("count", nil).Says(), "3")
	equal(t, "conversations", len(f.nodes[0].Get("/mcp_gateway/sessions").List()), 3)
}

func TestNodesMustShareTheSecret(t *testing.T) {
	t.Parallel()
	f := newFleet(t, 2).start(users(1), stdio(t, "one").line())
	c := user(0, f.front, mcptest.Sessions)
	other := strings.Repeat("b", 44)
	refuses := func(why, caddyfile string) {
		t.Helper()
		newcomer := newCaddy(t)
		output, err := newcomer.Command("run", "--config", newcomer.WriteFile("Caddyfile", strings.ReplaceAll(
			strings.ReplaceAll(caddyfile, strconv.Itoa(f.nodes[0].Port), strconv.Itoa(newcomer.Port)),
			strconv.Itoa(f.nodes[0].AdminPort), strconv.Itoa(newcomer.AdminPort)))).CombinedOutput()
		equal(t, "it has failed", err != nil, true)
		contains(t, string(output), why)
	}
	refuses("without its secret", strings.Replace(f.config(f.nodes[0]), "secret "+fleetSecret, "", 1))
	refuses("secret is not the cluster's", f.config(f.nodes[0], "secret "+other))
	refuses("first give every node", f.config(f.nodes[0], "secret "+other+" "+fleetSecret))

	status, answer := f.nodes[0].Admin(http.MethodPost, "/load", "text/caddyfile", strings.Replace(f.config(f.nodes[0]), "redis://", "redis://nobody:wrong@", 1))
	contains(t, fmt.Sprint(status, answer), "WRONGPASS")
	mcptest.Eventually(t, "the old admin server stops", func() bool { return strings.Contains(f.nodes[0].Log(), "stopped previous server") })

	count := 0
	for _, secrets := range []string{fleetSecret + " " + other, other + " " + fleetSecret, other} {
		for _, node := range f.nodes {
			node.Reload(f.config(node, "secret "+secrets))
			for _, entry := range f.nodes {
				count++
				equal(t, "count", via(entry, c).Call("count", nil).Says(), strconv.Itoa(count))
			}
		}
	}
	refuses("secret is not the cluster's", f.config(f.nodes[0]))

	const meta, newer = "mcp_gateway:{default}:entries:meta", `{"format":2}`
	f.store.Ask("hset", meta, "charter", newer)
	refuses("newer version", f.config(f.nodes[0], "secret "+other))
	equal(t, "the newer format", f.store.Ask("hget", meta, "charter"), newer)
	equal(t, "a stranger at the nodes' door", newBrowser(t, nil).request(http.MethodPost, f.front.Client("").URL+"/cluster", "hello").StatusCode, http.StatusForbidden)
}

func TestNodeThatAdvertisesAWrongAddressSaysSo(t *testing.T) {
	t.Parallel()
	f := newFleet(t, 2)
	node := f.nodes[0]
	node.Start(strings.Replace(f.config(node, stdio(t, "one").line()), "/mcp\n", "/elsewhere\n", 1))
	contains(t, operator{caddy: node}.says(3, "status"), "unreachable", "check the path")
}

func TestGatewayBringsItsPinsIntoACluster(t *testing.T) {
	t.Parallel()
	b, f := listing(t, "one", "tool"), newFleet(t, 2)
	alone := f.nodes[0].Start(config(f.nodes[0], b.line(), "secret "+fleetSecret))
	equal(t, "alone", alone.Client(mcptest.Sessions).Connect().Call("tool", nil).Says(), "one tool")
	b.Tools = []json.RawMessage{json.RawMessage(`{"name":"tool","description":"Changed.","inputSchema":{"type":"object"}}`)}
	b.install(t)
	f.lines = []string{b.line()}
	alone.Reload(f.config(alone))
	f.run(f.nodes[1])
	fails(t, f.nodes[1].Client(mcptest.Sessions).Connect().Call("tool", nil), codeDenied, "has changed the definition")
}

func TestClusterOpensEveryFormat(t *testing.T) {
	t.Parallel()
	opensEveryFormat(t, 2, "valkey")
}
