package integration

import (
	"flag"
	"fmt"
	"io"
	"math/rand/v2"
	"net/http"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/caddymcpgateway/caddy-mcp-gateway/internal/mcptest"
)

var (
	faultSeeds = flag.Int("faults.seeds", 1, "how many seeds the fault test runs")
	faultFirst = flag.Uint64("faults.first", 1, "its first seed")
	faultCount = flag.Int("faults.count", 16, "how many faults each seed has")
)

func TestFaultsOnOneNode(t *testing.T) { testFaults(t, 1) }

// testFaults puts a gateway under load, does it harm, and then asks the backends what has run. A seed decides
// the faults and each client's calls, but not how they interleave.
func testFaults(t *testing.T, size int) {
	t.Helper()
	for seed := range uint64(*faultSeeds) {
		t.Run(fmt.Sprint("seed ", *faultFirst+seed), func(t *testing.T) {
			o := newOrdeal(t, size, *faultFirst+seed)
			o.startLoad()
			defer o.stopLoad()
			harm := newHarm(o)
			for range *faultCount {
				time.Sleep(time.Duration(50+o.random.IntN(300)) * time.Millisecond)
				harm.strike()
			}
			harm.heal()
			o.stopLoad()
			o.checkRecovery()
			o.checkLedgers()
			o.checkLeaks()
			t.Logf("%s; %d calls were answered and %d failed", strings.Join(harm.done, ", "), o.answered.Load(), o.failed.Load())
		})
	}
}

// ordeal is one run.
type ordeal struct {
	*fleet
	seed   uint64
	random *rand.Rand
	// local is a process, legacy has sessions, and remote keeps no state.
	local, legacy, remote *backend
	clients               []*mcptest.Client
	atRest                [][2]int

	load             sync.WaitGroup
	stop             atomic.Bool
	answered, failed atomic.Int64
	// approved has the tags of the calls that the reviewer may have approved. Only the reviewer writes it.
	approved map[string]bool
}

const (
	// The last two users only misbehave.
	faultUsers    = 8
	faultRate     = 25
	faultMaxCalls = 40
)

func newOrdeal(t *testing.T, size int, seed uint64) *ordeal {
	t.Helper()
	o := &ordeal{
		fleet: newFleet(t, size), seed: seed, random: rand.New(rand.NewPCG(seed, 0)), approved: map[string]bool{},
		local: stdio(t, "local"), legacy: newBackend(t, "http", mcptest.Script{Name: "legacy"}), remote: newBackend(t, "http", mcptest.Script{Name: "remote", Stateless: true}),
	}
	o.lease, o.wrap = fleetLease, onSmallDisk
	o.start(users(faultUsers), "drain_timeout 1s", "record record", o.local.line(), o.remote.line(), o.legacy.line(block("budget", fmt.Sprint("max_calls ", faultMaxCalls))),
		block("policy", "deny big"), block("approval", "require link", "timeout 2s"), block("budget", fmt.Sprint("rate peek ", faultRate, " 1h")))
	for _, node := range o.nodes {
		for _, revision := range clientRevisions {
			c := user(faultUsers-1, node, revision)
			c.Call("local_echo", nil)
			c.Call("remote_peek", nil)
		}
	}
	o.atRest = o.rest(nil)
	for i := range faultUsers {
		o.clients = append(o.clients, user(i, o.front, clientRevisions[i%2]))
	}
	return o
}

// onSmallDisk gives a node a tmpfs for its record, in a mount namespace that ends with it.
func onSmallDisk(cmd *exec.Cmd) *exec.Cmd {
	wrapped := exec.Command("unshare", append([]string{"--user", "--map-root-user", "--mount",
		"sh", "-c", `mkdir -p record && mount -t tmpfs -o size=16m tmpfs record && exec "$@"`, "sh"}, cmd.Args...)...)
	wrapped.Dir, wrapped.Env = cmd.Dir, cmd.Env
	return wrapped
}

func (o *ordeal) startLoad() {
	for i, c := range o.clients[:faultUsers-2] {
		a := &agent{ordeal: o, client: c, name: fmt.Sprint("user", i), random: rand.New(rand.NewPCG(o.seed, uint64(i+1)))}
		o.load.Go(func() {
			for !o.stop.Load() && !o.t.Failed() {
				a.act()
				time.Sleep(5 * time.Millisecond)
			}
		})
	}
	o.load.Go(o.review)
}

func (o *ordeal) stopLoad() {
	o.stop.Store(true)
	o.load.Wait()
}

// agent is a client that makes one call after another, each with a tag of its own.
type agent struct {
	*ordeal
	client *mcptest.Client
	name   string
	random *rand.Rand
	calls  int
	// count is what its process last said. warned is set if it has since had reason to think that process gone.
	count  int
	warned bool
}

var anyTag = regexp.MustCompile(`user\d+-\d+\b`)

func (a *agent) act() {
	a.calls++
	tag := fmt.Sprintf("%s-%d", a.name, a.calls)
	tool := []string{"local_", "local_", "remote_", "remote_", "legacy_"}[a.random.IntN(5)] +
		[]string{"echo", "echo", "work", "work", "peek", "peek", "count", "count", "big", "link"}[a.random.IntN(10)]
	params := object{"name": tool, "arguments": object{"tag": tag, "uri": "mem://" + tag, "ms": a.random.IntN(10), "steps": 2}, "_meta": object{"progressToken": tag}}
	streams := []*mcptest.Stream{a.client.Start("tools/call", params)}
	if strings.HasSuffix(tool, "link") && a.random.IntN(2) == 0 { // One approval must not serve both.
		streams = append(streams, a.client.Start("tools/call", params))
	}
	for _, stream := range streams {
		a.judge(tool, tag, stream)
	}
}

func (a *agent) judge(tool, tag string, stream *mcptest.Stream) {
	response := stream.Response()
	for _, m := range append(stream.Before, response) {
		if slices.ContainsFunc(anyTag.FindAllString(m.Text, -1), func(seen string) bool { return seen != tag }) {
			a.t.Errorf("%s has been sent another's message: %s", tag, m.Text)
		}
	}
	switch succeeded := response.Result != nil && response.Result.Get("isError") == nil; {
	case strings.HasPrefix(response.Text, "(nothing came"):
		a.t.Errorf("%s of %s has not ended", tool, tag)
	case stream.Status == http.StatusNotFound:
		a.t.Errorf("%s has lost its session: %s", tag, response.Text)
	case !succeeded:
		a.failed.Add(1)
		broken := response.Result == nil && response.Error == nil
		a.warned = a.warned || strings.HasPrefix(tool, "local_") && (broken || strings.Contains(response.Text, "lost the state") || strings.Contains(response.Text, "may have run"))
	case tool == "local_count":
		count, _ := strconv.Atoi(response.Says())
		if count != a.count+1 && !a.warned {
			a.t.Errorf("%s has run unawares on other state: the count went from %d to %d", tag, a.count, count)
		}
		a.count, a.warned = count, false
		fallthrough
	default:
		if a.answered.Add(1); !strings.HasSuffix(tool, "count") && !strings.Contains(response.Text, tag) {
			a.t.Errorf("%s of %s has got %s", tool, tag, response.Text)
		}
	}
}

// review approves the calls with even tags, each at most once, and rejects all else. Its node may be down.
func (o *ordeal) review() {
	client := &http.Client{Timeout: time.Second, Transport: &http.Transport{DisableKeepAlives: true}}
	ask := func(method string, node *mcptest.Caddy, path string) mcptest.JSON {
		request, _ := http.NewRequest(method, fmt.Sprintf("http://127.0.0.1:%d/mcp_gateway/approvals%s", node.AdminPort, path), nil)
		response, err := client.Do(request)
		if err != nil {
			return nil
		}
		defer func() { _ = response.Body.Close() }()
		answer, _ := io.ReadAll(response.Body)
		return answer
	}
	for round := 0; !o.stop.Load(); round++ {
		for _, request := range ask(http.MethodGet, o.nodes[round%len(o.nodes)], "").List() {
			tag, verb := request.Get("arguments", "tag").Text(), "/reject"
			if tag[len(tag)-1]%2 == 0 && !o.approved[tag] {
				o.approved[tag], verb = true, "/approve"
			}
			ask(http.MethodPost, o.nodes[(round+1)%len(o.nodes)], "/"+request.Get("id").Text()+verb)
		}
		time.Sleep(20 * time.Millisecond)
	}
}

// checkRecovery wants every client served again, in the conversation that it began with.
func (o *ordeal) checkRecovery() {
	for _, c := range o.clients {
		for _, tool := range []string{"local_echo", "remote_echo"} {
			mcptest.Eventually(o.t, tool+" works again", func() bool { return c.Call(tool, nil).Says() == "{}" })
		}
	}
	equal(o.t, "conversations", len(o.nodes[0].Get("/mcp_gateway/sessions").List()), faultUsers)
}

func (o *ordeal) checkLedgers() {
	ran, counts := map[string]bool{}, map[string]int{}
	for _, b := range []*backend{o.local, o.legacy, o.remote} {
		for _, m := range b.Received("tools/call") {
			tool, tag := m.Params.Get("name").Text(), m.Params.Get("arguments", "tag").Text()
			caller, _, _ := strings.Cut(tag, "-")
			switch {
			case tag == "":
				continue
			case ran[tag]:
				o.t.Errorf("%s of %s has run twice", tool, tag)
			case tool == "big":
				o.t.Errorf("%s has run although it is denied", tag)
			case tool == "link" && !o.approved[tag]:
				o.t.Errorf("%s has run without approval", tag)
			}
			ran[tag] = true
			counts[tool]++
			if counts[caller+b.Name+tool]++; tool == "peek" && counts[caller+b.Name+tool] > faultRate {
				o.t.Errorf("%s is past its rate", tag)
			}
			if counts[caller+b.Name]++; b == o.legacy && counts[caller+b.Name] > faultMaxCalls {
				o.t.Errorf("%s is past max_calls", tag)
			}
		}
	}
	for _, tool := range []string{"echo", "work", "peek", "count", "link"} {
		if counts[tool] == 0 {
			o.t.Errorf("no call of %s has run, so the run shows nothing about those", tool)
		}
	}
}

// rest ends every conversation, and returns each node's goroutines and descriptors once they are within the limits, or else steady.
func (o *ordeal) rest(limits [][2]int) (used [][2]int) {
	for _, id := range o.nodes[0].Get("/mcp_gateway/sessions").Each("id") {
		o.nodes[0].Admin(http.MethodDelete, "/mcp_gateway/sessions/"+id, "", "")
	}
	script := filepath.Join(filepath.Dir(o.local.Ledger), "script")
	mcptest.Eventually(o.t, "no process of the backend's is left", func() bool { return processesWith(script) == nil })
	for _, node := range o.nodes { // A reload closes the connections that others keep for later.
		node.Reload(o.config(node))
	}
	o.legacy.server.CloseClientConnections()
	o.remote.server.CloseClientConnections()
	for i, node := range o.nodes {
		var now [2]int
		for deadline := time.Now().Add(mcptest.Patience); ; time.Sleep(100 * time.Millisecond) {
			before := now
			if now[0], now[1] = resources(node); limits == nil && now == before || limits != nil && now[0] <= limits[i][0] && now[1] <= limits[i][1] {
				break
			}
			if time.Now().After(deadline) {
				o.t.Fatalf("goroutines and descriptors: %v, and at first %v\n%s", now, limits, node.Get("/debug/pprof/goroutine?debug=1"))
			}
		}
		used = append(used, now)
	}
	return used
}

func (o *ordeal) checkLeaks() { o.rest(o.atRest) }
