package integration

import (
	"net/http"
	"path/filepath"
	"slices"
	"syscall"
	"testing"

	"github.com/caddymcpgateway/caddy-mcp-gateway/internal/mcptest"
)

func TestRestartKeepsConversations(t *testing.T) {
	t.Parallel()
	survivesTheOwner(t, 1)
}

// survivesTheOwner ends the first node, which has the conversations. By itself it is started again.
func survivesTheOwner(t *testing.T, size int) {
	t.Helper()
	for _, signal := range []syscall.Signal{syscall.SIGTERM, syscall.SIGKILL} {
		t.Run(signal.String(), func(t *testing.T) {
			t.Parallel()
			local, remote, f := stdio(t, "local"), newBackend(t, "http", mcptest.Script{Name: "remote", Stateless: true}), newFleet(t, size)
			f.lease = fleetLease
			f.start(users(2), local.line(block("budget", "max_calls 5")), remote.line(), "drain_timeout 200ms",
				block("policy", "deny_if `tool == 'pid' && called('remote:echo')`"))
			owner, next := f.nodes[0], f.nodes[size-1]
			var clients []*mcptest.Client
			var cut []*mcptest.Stream
			for i, revision := range clientRevisions {
				c := user(i, owner, revision)
				equal(t, "the first count", c.Call("local_count", nil).Says(), "1")
				c.Call("remote_link", object{"uri": "mem://unlisted"})
				c.Call("remote_echo", nil)
				if revision == mcptest.Sessions {
					c.Result("resources/subscribe", object{"uri": "mem://own-remote"})
				}
				clients, cut = append(clients, via(next, c)), append(cut, via(next, c).StartCall("local_work", object{"ms": 600_000}))
				local.await(t, "began", i+1)
			}
			before := next.Get("/mcp_gateway/sessions").Each("id")

			if owner.Stop(signal); size == 1 {
				f.run(owner)
			}
			for i, c := range clients {
				if response := cut[i].Response(); size > 1 || signal == syscall.SIGTERM {
					fails(t, response, codeInterrupted, "may have run", "not repeated")
				}
				toldStateLost(t, c.Call("local_count", nil))
				equal(t, "the count on fresh state", c.Call("local_count", nil).Says(), "1")
				fails(t, c.Call("remote_pid", nil), codeDenied)
				contains(t, c.Request("resources/read", object{"uri": "mem://unlisted"}).Text, "remote mem://unlisted")
				c.Call("local_count", nil)
				equal(t, "the last call of the budget", c.Call("local_count", nil).Says(), "3")
				fails(t, c.Call("local_count", nil), codeDenied, "budget of 5")
			}
			equal(t, "calls that were in flight and ran", len(local.Entries("began")), 2)
			same(t, "conversations", slices.Sorted(slices.Values(next.Get("/mcp_gateway/sessions").Each("id"))), slices.Sorted(slices.Values(before))...)
			updates := clients[0].Listen()
			clients[0].Call("remote_touch", object{"uri": "mem://own-remote"})
			updates.Await("notifications/resources/updated")
			equal(t, "another user's session", holding("token-of-user-number-0001", via(next, &mcptest.Client{
				Revision: mcptest.Sessions, Session: clients[0].Session, Header: http.Header{},
			})).Start("ping", nil).Open().Status, http.StatusNotFound)
		})
	}
}

func TestWhatHasEndedStaysEndedAfterARestart(t *testing.T) {
	t.Parallel()
	f := newFleet(t, 1).start(stdio(t, "one").line(), stdio(t, "strict").line("on_exit end_session"))
	caddy := f.front
	connect := func() *mcptest.Client { return caddy.Client(mcptest.Sessions).Connect() }
	endedLater := connect()
	id := caddy.Get("/mcp_gateway/sessions").Each("id")[0]
	deleted, strict, kept := connect(), connect(), connect()
	deleted.End()
	strict.Call("strict_count", nil)
	caddy.Stop(syscall.SIGKILL)
	f.run(caddy)
	status, _ := caddy.Admin(http.MethodDelete, "/mcp_gateway/sessions/"+id, "", "")
	equal(t, "ending one that waits in the store", status, http.StatusOK)
	for name, c := range map[string]*mcptest.Client{"deleted": deleted, "ended by an operator": endedLater, "end_session": strict} {
		equal(t, name, c.Start("ping", nil).Open().Status, http.StatusNotFound)
	}
	equal(t, "one that had no state", kept.Call("one_count", nil).Says(), "1")

	caddy.Stop(syscall.SIGTERM)
	f.lines = append(f.lines, "idle_timeout 200ms")
	f.run(caddy)
	mcptest.Eventually(t, "the session that nobody came back to has ended", func() bool { return len(caddy.Audit("conversation_end")) == 1 })
	equal(t, "after the idle timeout", kept.Start("ping", nil).Open().Status, http.StatusNotFound)
}

func TestSecondCaddyOnTheSameFolderServesSessions(t *testing.T) {
	t.Parallel()
	b := stdio(t, "one")
	first, second := gateway(t, b.line()), newCaddy(t)
	first.Client(mcptest.Sessions).Connect()
	second.Globals = "storage file_system " + filepath.Join(first.Dir, "caddy")
	forEachClient(t, second.Start(config(second, b.line())), func(t *testing.T, c *mcptest.Client) {
		if c.Revision == mcptest.Stateless {
			toldStateLost(t, c.Call("count", nil))
		}
		equal(t, "count", c.Call("count", nil).Says(), "1")
	})
	contains(t, second.Log(), "only one Caddy process can use")
}
