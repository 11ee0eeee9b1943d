package integration

import (
	"fmt"
	"os/exec"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/caddymcpgateway/caddy-mcp-gateway/internal/mcptest"
)

const (
	fleetSecret = "c2VjcmV0LW9mLXRoZS10ZXN0LWNsdXN0ZXItMzItYnl0ZXM="
	fleetLease  = 2 * time.Second
)

// fleet is the processes of one gateway: a Caddy by itself, or nodes with a store and a balancer.
type fleet struct {
	t     testing.TB
	nodes []*mcptest.Caddy
	// front is what clients call.
	front *mcptest.Caddy
	store *mcptest.Valkey
	lines []string
	lease time.Duration
	// toNodes is further options of the balancer.
	toNodes []string
	// wrap, if set, changes how a node is started.
	wrap func(*exec.Cmd) *exec.Cmd
}

// newFleet starts only the store, so that the lines can name the front.
func newFleet(t testing.TB, size int) *fleet {
	t.Helper()
	// Only a test that waits for a lease to end needs a short one, which a busy machine may fail to renew.
	f := &fleet{t: t, lease: 20 * time.Second}
	for range size {
		f.nodes = append(f.nodes, newCaddy(t))
	}
	if f.front = f.nodes[0]; size > 1 {
		f.front, f.store = newCaddy(t), mcptest.StartValkey(t)
	}
	return f
}

func (f *fleet) config(node *mcptest.Caddy, more ...string) string {
	lines := slices.Concat(f.lines, more)
	if !slices.ContainsFunc(lines, func(line string) bool { return strings.HasPrefix(line, "secret ") }) {
		lines = append(lines, "secret "+fleetSecret)
	}
	if f.store != nil {
		lines = append(lines, block("store valkey "+f.store.URL(), "advertise "+node.Client("").URL, fmt.Sprint("lease ", f.lease)))
	}
	return config(node, lines...)
}

func (f *fleet) start(lines ...string) *fleet {
	f.t.Helper()
	f.lines = lines
	var upstreams []string
	for _, node := range f.nodes {
		node.Env = f.front.Env
		f.run(node)
		upstreams = append(upstreams, fmt.Sprint("127.0.0.1:", node.Port))
	}
	if f.store != nil {
		f.front.Start(f.front.Caddyfile(block("reverse_proxy "+strings.Join(upstreams, " "), append(f.toNodes, "lb_policy round_robin", "lb_retries 10")...)))
		f.awaitWhole()
	}
	return f
}

func (f *fleet) run(node *mcptest.Caddy) {
	f.t.Helper()
	cmd := node.Command("run", "--config", node.WriteFile("Caddyfile", f.config(node)))
	if f.wrap != nil {
		cmd = f.wrap(cmd)
	}
	node.Run(cmd)
}

func (f *fleet) awaitWhole() {
	f.t.Helper()
	for _, node := range f.nodes {
		mcptest.Eventually(f.t, "a node reaches the store and just the other nodes", func() bool {
			status := node.Status()
			return status.Get("store_error") == nil &&
				(f.store == nil || slices.Equal(status.Get("nodes").Each("state"), slices.Repeat([]string{"serving"}, len(f.nodes))))
		})
	}
}

// users returns the auth of so many, whom [user] can be.
func users(count int) string {
	var lines []string
	for i := range count {
		lines = append(lines, fmt.Sprintf("user%d token-of-user-number-%04d", i, i))
	}
	return block("auth static", lines...)
}

func user(number int, caddy *mcptest.Caddy, revision string) *mcptest.Client {
	return holding(fmt.Sprintf("token-of-user-number-%04d", number), caddy.Client(revision)).Connect()
}

// via returns a client of the same conversation that calls another Caddy.
func via(caddy *mcptest.Caddy, c *mcptest.Client) *mcptest.Client {
	other := caddy.Client(c.Revision)
	other.Session, other.Header, other.Capabilities, other.Answer = c.Session, c.Header, c.Capabilities, c.Answer
	return other
}
