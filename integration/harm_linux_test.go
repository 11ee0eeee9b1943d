package integration

import (
	"errors"
	"fmt"
	"maps"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/caddymcpgateway/caddy-mcp-gateway/internal/mcptest"
)

// harm is the faults of an ordeal. A full disk and a dead store last while others strike.
type harm struct {
	*ordeal
	faults map[string]func(node *mcptest.Caddy)
	// deck has the faults that are still to come in this round, so that each kind has its turn.
	deck, done []string
	mend       []func()
	stalled    []net.Conn
}

func newHarm(o *ordeal) *harm {
	h := &harm{ordeal: o}
	h.faults = map[string]func(*mcptest.Caddy){
		"kill a child":   h.killChild,
		"kill a node":    func(node *mcptest.Caddy) { h.restart(node, syscall.SIGKILL) },
		"stop a node":    func(node *mcptest.Caddy) { h.restart(node, syscall.SIGTERM) },
		"reload":         func(node *mcptest.Caddy) { node.Reload(h.config(node, fmt.Sprint("max_processes ", 200+len(h.done)))) },
		"cut streams":    h.cutStreams,
		"stall a reader": h.stallReader,
		"fill the disk":  h.fillDisk,
	}
	if o.store != nil {
		h.faults["freeze a node"] = h.freeze
		h.faults["kill the store"] = func(*mcptest.Caddy) {
			h.store.Kill()
			time.Sleep(time.Duration(h.random.IntN(2)) * fleetLease)
			h.mend = append(h.mend, h.store.Start)
		}
	}
	return h
}

func (h *harm) strike() {
	if len(h.deck) == 0 {
		h.deck = slices.Sorted(maps.Keys(h.faults))
		h.random.Shuffle(len(h.deck), func(i, j int) { h.deck[i], h.deck[j] = h.deck[j], h.deck[i] })
	}
	due := h.mend
	h.mend, h.done, h.deck = nil, append(h.done, h.deck[0]), h.deck[1:]
	h.faults[h.done[len(h.done)-1]](h.nodes[h.random.IntN(len(h.nodes))])
	for _, mend := range due {
		mend()
	}
}

func (h *harm) heal() {
	for _, mend := range h.mend {
		mend()
	}
	for _, conn := range h.stalled {
		_ = conn.Close()
	}
	h.awaitWhole()
	before := h.answered.Load()
	mcptest.Eventually(h.t, "the load goes on", func() bool { return h.answered.Load() > before+200 || h.t.Failed() })
}

func (h *harm) killChild(node *mcptest.Caddy) {
	servers := processesWith(filepath.Dir(h.local.Ledger))
	chosen := h.random.Int()
	if own := slices.DeleteFunc(children(node), func(pid string) bool { return !slices.Contains(servers, pid) }); len(own) > 0 {
		pid, _ := strconv.Atoi(own[chosen%len(own)])
		_ = syscall.Kill(pid, syscall.SIGKILL) // It may have just ended.
	}
}

func (h *harm) restart(node *mcptest.Caddy, signal syscall.Signal) {
	if code := node.Stop(signal); signal == syscall.SIGTERM {
		equal(h.t, "exit code", code, 0)
	}
	time.Sleep(time.Duration(h.random.IntN(300)) * time.Millisecond)
	h.run(node)
}

// freeze has a node wake up to find its conversations taken, or about to be.
func (h *harm) freeze(node *mcptest.Caddy) {
	node.Signal(syscall.SIGSTOP)
	time.Sleep(fleetLease/2 + time.Duration(h.random.Int64N(int64(fleetLease))))
	node.Signal(syscall.SIGCONT)
}

// cutStreams leaves calls and listeners in the middle, and breaks the connections to the remote backends.
func (h *harm) cutStreams(*mcptest.Caddy) {
	for i, c := range h.clients[faultUsers-2:] {
		arguments := object{"tag": fmt.Sprintf("user%d-%d", faultUsers-2+i, len(h.done)), "ms": 20, "steps": 20}
		defer c.Start("tools/call", object{"name": "local_work", "arguments": arguments, "_meta": object{"progressToken": 1}}).Close()
		if c.Revision == mcptest.Stateless {
			defer c.Start("subscriptions/listen", object{"notifications": object{"toolsListChanged": true}}).Close()
		} else {
			defer c.Do(http.MethodGet, "").Close()
		}
	}
	time.Sleep(100 * time.Millisecond)
	h.legacy.server.CloseClientConnections()
	h.remote.server.CloseClientConnections()
}

// stallReader asks for more than the sockets hold, and reads none of it until the end.
func (h *harm) stallReader(node *mcptest.Caddy) {
	c := h.clients[faultUsers-2]
	conn, err := net.Dial("tcp", fmt.Sprint("127.0.0.1:", node.Port))
	must(h.t, err)
	h.stalled = append(h.stalled, conn)
	request, err := http.NewRequest(http.MethodPost, via(node, c).URL,
		strings.NewReader(`{"jsonrpc":"2.0","id":0,"method":"tools/call","params":{"name":"local_flood","arguments":{"count":200,"bytes":65536}}}`))
	must(h.t, err)
	request.Header = http.Header{"Content-Type": {"application/json"}, "Mcp-Session-Id": {c.Session}, "Authorization": c.Header["Authorization"]}
	must(h.t, request.Write(conn))
}

func (h *harm) fillDisk(node *mcptest.Caddy) {
	filler := fmt.Sprintf("/proc/%d/cwd/record/filler", node.PID())
	if err := os.WriteFile(filler, make([]byte, 32<<20), 0o600); !errors.Is(err, syscall.ENOSPC) {
		h.t.Fatalf("the disk is not full: %v", err)
	}
	h.mend = append(h.mend, func() { _ = os.Remove(filler) }) // It may have gone with its node.
}
