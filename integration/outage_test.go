//go:build valkey

package integration

import (
	"crypto/rand"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"

	"github.com/caddymcpgateway/caddy-mcp-gateway/internal/mcptest"
)

func TestClusterWithoutItsStore(t *testing.T) {
	t.Parallel()
	for _, wiped := range []bool{false, true} {
		t.Run(fmt.Sprint("wiped ", wiped), func(t *testing.T) {
			local, remote, f := stdio(t, "local"), statelessBackend(t, "remote"), newFleet(t, 3)
			f.lease = fleetLease
			f.start(users(3), local.line(), remote.line(block("budget", "rate peek 100 1h"), block("approval", "require work")))
			session, stateless := user(0, f.front, mcptest.Sessions), user(1, f.nodes[0], mcptest.Stateless)
			equal(t, "count", session.Call("local_count", nil).Says(), "1")
			stateless.Call("remote_echo", nil)
			deleted := user(0, f.nodes[1], mcptest.Sessions)

			f.store.Kill()
			for _, node := range f.nodes {
				mcptest.Eventually(t, "the node has noticed, and the leases have ended", func() bool {
					return strings.Contains(newBrowser(t, nil).request(http.MethodGet, node.Client("").URL+"/healthz", "").String(), "store_unavailable") &&
						via(node, session).Request("ping", nil).Code() == codeStoreUnavailable
				})
			}
			for _, c := range []*mcptest.Client{stateless, user(2, f.nodes[0], mcptest.Stateless)} {
				equal(t, "a call that needs no store", c.Call("remote_echo", nil).Says(), "{}")
				fails(t, c.Call("remote_peek", nil), codeDenied, "store is unavailable")
				fails(t, c.Call("remote_work", nil), codeDenied, "store is unavailable")
				refusal := c.Call("local_count", nil)
				fails(t, refusal, codeStoreUnavailable, "not run")
				lacks(t, refusal.Text, strconv.Itoa(f.store.Port))
			}
			contains(t, operator{caddy: f.nodes[1]}.says(3, "status"), "the store is unavailable")
			equal(t, "health", newBrowser(t, nil).request(http.MethodGet, f.front.Client("").URL+"/healthz", "").StatusCode, http.StatusServiceUnavailable)
			equal(t, "for a balancer", newBrowser(t, nil).request(http.MethodGet, f.front.Client("").URL+"/healthz?balancer", "").StatusCode, http.StatusOK)
			equal(t, "a DELETE", deleted.Do(http.MethodDelete, "").Open().Status, http.StatusServiceUnavailable)
			f.nodes[2].Stop(syscall.SIGKILL)
			f.run(f.nodes[2])

			if wiped {
				must(t, os.RemoveAll(filepath.Join(f.store.Dir, "appendonlydir")))
			}
			f.store.Start()
			f.awaitWhole()
			mcptest.Eventually(t, "the session is stored", func() bool { return session.Request("ping", nil).Result != nil })
			for n := 2; n <= 4; n++ {
				equal(t, "count", session.Call("local_count", nil).Says(), strconv.Itoa(n))
			}
			mcptest.Eventually(t, "the deleted session is gone", func() bool { return via(f.front, deleted).Start("ping", nil).Open().Status == http.StatusNotFound })
			equal(t, "a counted call", stateless.Call("remote_peek", nil).Says(), "done ")
		})
	}
}

func TestNodeThatWakesUpLateServesNothingOfItsOld(t *testing.T) {
	t.Parallel()
	b, f := stdio(t, "one"), newFleet(t, 3)
	f.lease = fleetLease
	f.start(users(1), b.line("spare off"), "max_conversations 10 1")
	c := user(0, f.nodes[0], mcptest.Sessions)
	c.Call("count", nil)
	c.Call("count", nil)
	f.nodes[0].Signal(syscall.SIGSTOP)
	other := via(f.nodes[1], c)
	fails(t, other.Request("ping", nil), codeInterrupted, "may have run")
	toldStateLost(t, other.Call("count", nil))
	equal(t, "at the new owner", other.Call("count", nil).Says(), "1")
	f.nodes[0].Signal(syscall.SIGCONT)
	mcptest.Eventually(t, "the old owner has evicted its copy, or dropped it", func() bool {
		return holding("token-of-user-number-0000", f.nodes[0].Client(mcptest.Sessions)).Start("initialize", object{"protocolVersion": mcptest.Sessions}).Response().Result != nil
	})
	mcptest.Eventually(t, "the old owner is back", func() bool { return c.Request("ping", nil).Result != nil })
	equal(t, "through the old owner", c.Call("count", nil).Says(), "2")
	mcptest.Eventually(t, "its process has ended", func() bool { return f.nodes[0].Status().Get("backends").List()[0].Get("connections").Int() == 1 })
}

func TestRollingRestartLosesNothing(t *testing.T) {
	t.Parallel()
	const clients = 8
	local, remote := stdio(t, "local"), statelessBackend(t, "remote")
	f := newFleet(t, 3).start(users(clients), local.line(), remote.line(), block("budget", "max_calls 1000000"))
	var load sync.WaitGroup
	var stop atomic.Bool
	var calls, losses atomic.Int64
	defer load.Wait()
	defer stop.Store(true)
	for i := range clients {
		c := user(i, f.front, clientRevisions[i%2])
		load.Go(func() {
			for want := 1; !stop.Load() && !t.Failed(); calls.Add(2) {
				tag := rand.Text()
				equal(t, "work", c.Call("remote_work", object{"tag": tag, "ms": 5}).Says(), "done "+tag)
				// A second loss in a row would be one of no connection.
				if response := c.Call("local_count", nil); want > 1 && response.Result.Get("isError") != nil {
					toldStateLost(t, response)
					want = 1
					losses.Add(1)
				} else {
					equal(t, "count", response.Says(), strconv.Itoa(want))
					want++
				}
			}
		})
	}
	goOn := func() {
		before := calls.Load()
		mcptest.Eventually(t, "the load goes on", func() bool { return calls.Load() > before+200 || t.Failed() })
	}
	for _, node := range f.nodes {
		goOn()
		equal(t, "exit code", node.Stop(syscall.SIGTERM), 0)
		goOn()
		f.run(node)
	}
	goOn()
	t.Logf("%d calls, %d lost-state errors", calls.Load(), losses.Load())
	if losses.Load() < clients {
		t.Error("not every conversation has moved")
	}
	equal(t, "conversations", len(f.nodes[0].Get("/mcp_gateway/sessions").List()), clients)
}
