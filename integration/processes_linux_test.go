package integration

import (
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"

	"github.com/caddymcpgateway/caddy-mcp-gateway/internal/mcptest"
)

// These tests read /proc.

// processesWith returns the live processes whose command line has the text.
func processesWith(text string) (pids []string) {
	files, _ := filepath.Glob("/proc/[0-9]*/cmdline")
	for _, file := range files {
		if line, _ := os.ReadFile(file); strings.Contains(string(line), text) {
			pids = append(pids, filepath.Base(filepath.Dir(file)))
		}
	}
	return pids
}

// children returns a process's children, zombies included.
func children(caddy *mcptest.Caddy) (pids []string) {
	files, _ := filepath.Glob("/proc/[0-9]*/status")
	for _, file := range files {
		if status, _ := os.ReadFile(file); strings.Contains(string(status), fmt.Sprintf("\nPPid:\t%d\n", caddy.PID())) {
			pids = append(pids, filepath.Base(filepath.Dir(file)))
		}
	}
	return pids
}

// forking makes a backend start through a shell, beside a grandchild that ignores
// both the end of its input and SIGTERM. It returns what all their command lines have.
func forking(b *backend) (marker string) {
	marker = filepath.Dir(b.Ledger)
	b.target = fmt.Sprintf("stdio sh -c `(trap '' TERM; while :; do sleep 1; done) & %s %s/script; wait`", binary("fixture"), marker)
	return marker
}

func TestNoProcessOutlivesItsConversation(t *testing.T) {
	t.Parallel()
	b := stdio(t, "one")
	marker := forking(b)
	caddy := gateway(t, b.line())
	c := caddy.Client(mcptest.Sessions).Connect()
	var streams []*mcptest.Stream
	for range 500 {
		streams = append(streams, c.StartCall("count", nil))
	}
	counts := map[string]bool{}
	for _, stream := range streams {
		counts[stream.Response().Says()] = true
	}
	equal(t, "distinct results", len(counts) == 500 && counts["500"], true)
	b.await(t, "started", 2)
	equal(t, "processes, with the spare", b.starts(), 2)
	equal(t, "the grandchild runs", len(processesWith(marker)) >= 3, true)
	c.End()
	mcptest.Eventually(t, "all are gone", func() bool { return len(processesWith(marker))+len(children(caddy)) == 0 })
}

func TestNoProcessOutlivesCaddy(t *testing.T) {
	t.Parallel()
	for _, signal := range []syscall.Signal{syscall.SIGKILL, syscall.SIGTERM} {
		b := stdio(t, "one")
		marker := forking(b)
		caddy := gateway(t, b.line())
		caddy.Client(mcptest.Sessions).Connect().Call("count", nil)
		b.await(t, "started", 2)
		equal(t, "the grandchildren run", len(processesWith(marker)) >= 6, true)
		caddy.Stop(signal)
		mcptest.Eventually(t, "all are gone after "+signal.String(), func() bool { return len(processesWith(marker)) == 0 })
	}
}

func TestAbandonedSessionsAreCappedAndReaped(t *testing.T) {
	t.Parallel()
	b := stdio(t, "one")
	caddy := gateway(t, b.line(), "max_processes 10", "max_conversations 50", "idle_timeout 3s")
	for range 200 {
		equal(t, "a call", caddy.Client(mcptest.Sessions).Connect().Call("count", nil).Says(), "1")
		if running, conversations := len(processesWith(filepath.Dir(b.Ledger))), caddy.Status().Get("conversations").Int(); running > 10 || conversations > 50 {
			t.Fatalf("%d processes and %d conversations", running, conversations)
		}
	}
	mcptest.Eventually(t, "all are reaped", func() bool { return len(children(caddy))+caddy.Status().Get("conversations").Int() == 0 })
}

func TestSIGTERMDrainsAndExits(t *testing.T) {
	t.Parallel()
	b, release := stdio(t, "one"), newGate(t)
	caddy := gateway(t, b.line(), "drain_timeout 4s")
	session, stateless := caddy.Client(mcptest.Sessions).Connect(), caddy.Client(mcptest.Stateless).Connect()
	older := session.Listen()
	caddy.HTTP.CloseIdleConnections()
	caddy.Reload(config(caddy, b.line(), "drain_timeout 4s"))
	stall(t, caddy, caddy.Client(mcptest.Sessions).Connect().Session, flood)
	stall(t, caddy, caddy.Client(mcptest.Sessions).Connect().Session,
		`{"jsonrpc":"2.0","id":1,"method":"tools/call","params":{"name":"big","arguments":{"bytes":12000000}}}`)
	b.await(t, "flooded", 1)
	listen := stateless.Listen()
	finishing, endless := session.StartCall("work", object{"until": release}), stateless.StartCall("work", object{"until": newGate(t)})
	b.await(t, "began", 2)

	caddy.Signal(syscall.SIGTERM)
	equal(t, "a stream of an earlier config", older.Next().Text, mcptest.Ended)
	equal(t, "the end of a listen", listen.Response().Result.Get("_meta", "io.modelcontextprotocol/subscriptionId").Int(), int(listen.ID))
	release.open(t)
	equal(t, "a call that finishes in time", finishing.Response().Says(), "done ")
	fails(t, endless.Response(), codeInterrupted, "shutting down")
	equal(t, "exit code", caddy.Wait(), 0)
	equal(t, "processes left", len(processesWith(filepath.Dir(b.Ledger))), 0)
}

// resources returns how many goroutines and descriptors Caddy has.
func resources(caddy *mcptest.Caddy) (goroutines, descriptors int) {
	total := regexp.MustCompile(`total (\d+)`).FindStringSubmatch(caddy.Get("/debug/pprof/goroutine?debug=1").String())
	goroutines, _ = strconv.Atoi(total[1])
	open, _ := os.ReadDir(fmt.Sprintf("/proc/%d/fd", caddy.PID()))
	return goroutines, len(open)
}

func TestHundredReloadsUnderLoad(t *testing.T) {
	for name, choose := range map[string]func(*http.Protocols, bool){
		"HTTP1": (*http.Protocols).SetHTTP1, "HTTP2": (*http.Protocols).SetUnencryptedHTTP2,
	} {
		t.Run(name, func(t *testing.T) {
			transport := &http.Transport{Protocols: new(http.Protocols), MaxIdleConnsPerHost: 64}
			choose(transport.Protocols, true)
			reloadUnderLoad(t, transport)
		})
	}
}

func reloadUnderLoad(t *testing.T, transport http.RoundTripper) {
	const sessions, reloads = 50, 100
	local, remote, caddy := stdio(t, "local"), newBackend(t, "http", mcptest.Script{Name: "remote"}), newCaddy(t)
	caddy.Globals = "servers {\nprotocols h1 h2c\n}"
	caddy.HTTP = &http.Client{Transport: transport}
	numbered := func(n int) string {
		return config(caddy, local.line("spare off"), remote.line(), block("policy", fmt.Sprint("deny unused_", n)))
	}
	caddy.Start(numbered(0))
	goroutines, descriptors := resources(caddy)
	descriptors++ // The first session opens the embedded store.

	var load sync.WaitGroup
	var stop atomic.Bool
	var calls atomic.Int64
	defer load.Wait()
	defer stop.Store(true)
	var clients []*mcptest.Client
	var streams []*mcptest.Stream
	for range sessions {
		c := caddy.Client(mcptest.Sessions).Connect()
		clients, streams = append(clients, c), append(streams, c.Listen())
	}
	for _, c := range clients {
		load.Go(func() {
			// The count shows a call that was lost or ran twice, and a backend that was restarted.
			for n := 1; !stop.Load() && !t.Failed(); n++ {
				equal(t, "local count", c.Call("local_count", nil).Says(), strconv.Itoa(n))
				equal(t, "remote count", c.Call("remote_count", nil).Says(), strconv.Itoa(n))
				calls.Add(2)
			}
		})
	}
	local.await(t, "started", sessions)
	for n := 1; n <= reloads && !t.Failed(); n++ {
		caddy.Load(numbered(n))
		for _, stream := range streams {
			stream.Await("notifications/resources/list_changed")
		}
	}
	stop.Store(true)
	load.Wait()
	t.Logf("%d calls", calls.Load())
	equal(t, "processes", local.starts(), sessions)

	for _, c := range clients {
		c.End()
	}
	mcptest.Eventually(t, fmt.Sprintf("Caddy is back to %d goroutines and %d descriptors", goroutines, descriptors), func() bool {
		caddy.HTTP.CloseIdleConnections()
		g, d := resources(caddy)
		return g <= goroutines && d <= descriptors
	})
}

func TestHungProcessIsReplaced(t *testing.T) {
	t.Parallel()
	caddy := gateway(t, stdio(t, "one").line("timeout 500ms", "spare off"))
	c := caddy.Client(mcptest.Sessions).Connect()
	pid, _ := strconv.Atoi(c.Call("pid", nil).Says())
	must(t, syscall.Kill(-pid, syscall.SIGSTOP))
	fails(t, c.Call("count", nil), codeTimeout)
	mcptest.Eventually(t, "the status says so", func() bool { return strings.Contains(caddy.Status().String(), "it hung") })
	toldStateLost(t, c.Call("count", nil))
	equal(t, "the call repeated", c.Call("count", nil).Says(), "1")
}
