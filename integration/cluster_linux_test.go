//go:build valkey

package integration

import (
	"bufio"
	"fmt"
	"io"
	"net"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/caddymcpgateway/caddy-mcp-gateway/internal/mcptest"
)

func TestFaultsOnThreeNodes(t *testing.T) { testFaults(t, 3) }

// roundTrips returns how many commands clients have sent the store, apart from those of its scripts, and of the nodes' leases.
func roundTrips(f *fleet, during func()) (commands []string) {
	conn, err := net.Dial("tcp", fmt.Sprint("127.0.0.1:", f.store.Port))
	must(f.t, err)
	defer func() { _ = conn.Close() }()
	lines := bufio.NewReader(conn)
	_, _ = io.WriteString(conn, "MONITOR\r\n")
	_, err = lines.ReadString('\n')
	must(f.t, err)
	during()
	f.store.Ask("echo", "the end")
	upkeep := regexp.MustCompile(` lua\]|:nodes"|"charter"|"PING"|"HELLO"|"CLIENT"|"COMMAND"`)
	for {
		line, err := lines.ReadString('\n')
		if must(f.t, err); strings.Contains(line, "the end") {
			return commands
		}
		if !upkeep.MatchString(line) {
			commands = append(commands, strings.Fields(line)[3])
		}
	}
}

func TestClusterRoundTrips(t *testing.T) {
	t.Parallel()
	const calls = 30
	for _, c := range []struct {
		name, checks string
		each         int
	}{
		{"no counter", block("policy", "deny_if `called('pid')`"), 0},
		{"default checks", "", 0},
		{"a rate", block("budget", "rate * 1000 1m"), 1},
		{"rates and max_calls", block("budget", "rate * 1000 1m", "rate echo 1000 1h", "max_calls 1000"), 1},
		{"called within a time", block("policy", "deny_if `called('pid', '1h')`"), 1},
		{"called within a time, of this tool", block("policy", "deny_if `tool == 'pid' && called('echo', '1h')`"), 2},
	} {
		t.Run(c.name, func(t *testing.T) {
			f := newFleet(t, 3).start(users(2), stdio(t, "local").line("spare off"), statelessBackend(t, "remote").line(), c.checks)
			for i, revision := range clientRevisions {
				client := user(i, f.front, revision)
				load := func() {
					for n := range calls {
						equal(t, "echo", client.Call([]string{"local_echo", "remote_echo"}[n%2], nil).Says(), "{}")
					}
				}
				load()
				// A background write may fall into one try, and does not into the next.
				var commands []string
				for range 3 {
					if commands = roundTrips(f, load); len(commands) == c.each*calls {
						break
					}
				}
				equal(t, fmt.Sprint("commands for ", revision, commands), len(commands), c.each*calls)
			}
		})
	}
}

// BenchmarkCluster compares the CPU time of a small call at a node with that at a gateway by itself, and measures the store's.
func BenchmarkCluster(b *testing.B) {
	const rate = "budget {\nrate * 100000000 1m\n}"
	for _, work := range []struct {
		name, revision, checks string
		forwarded              bool
	}{
		{"stateless", mcptest.Stateless, "", false},
		{"stateless, with a rate", mcptest.Stateless, rate, false},
		{"session, at its owner", mcptest.Sessions, "", false},
		{"session, forwarded", mcptest.Sessions, "", true},
	} {
		b.Run(work.name, func(b *testing.B) {
			f, alone := newFleet(b, 2), newFleet(b, 1)
			for _, node := range slices.Concat(f.nodes, alone.nodes) {
				node.Globals = auditToFile
			}
			f.start(cannedBackend(b, "one", "json", mcptest.Canned{Revision: work.revision, Tools: 500}), work.checks)
			echo, clients := job{tool: "echo"}, sixteen(f.nodes[0].Client(work.revision))
			for _, c := range clients {
				if work.forwarded {
					c.URL = f.nodes[1].Client("").URL
				}
			}
			single := alone.start(f.lines...).front
			compare(b, "×alone", echo.load(clients, f.nodes[0].PID(), f.nodes[1].PID()), echo.load(sixteen(single.Client(work.revision)), single.PID()))
			turn := echo.load(clients, f.store.PID())
			b.ReportMetric(median([]float64{turn(), turn(), turn(), turn(), turn()}), "store-µs/request")
		})
	}
}
