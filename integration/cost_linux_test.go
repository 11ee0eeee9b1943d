package integration

import (
	"bytes"
	"crypto/rand"
	"fmt"
	"io"
	"maps"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/caddymcpgateway/caddy-mcp-gateway/internal/mcptest"
)

const auditToFile = "log audit {\ninclude mcp_gateway.audit\noutput file audit.log\n}"

// BenchmarkCost compares the gateway's CPU time for one request with that of a
// Caddy that carries the same traffic with reverse_proxy. Each iteration loads
// one and then the other, so that both meet the same noise.
func BenchmarkCost(b *testing.B) {
	const denyOne = "policy {\ndeny tool_7\n}"
	for _, work := range []struct{ name, revision, method, tool, checks string }{
		{"small call", mcptest.Sessions, "tools/call", "echo", denyOne},
		{"small call, stateless", mcptest.Stateless, "tools/call", "echo", denyOne},
		{"256 KiB result", mcptest.Sessions, "tools/call", "read", denyOne},
		{"256 KiB result, redacted", mcptest.Sessions, "tools/call", "read", "redact secrets pii"},
		{"small call, with CEL", mcptest.Sessions, "tools/call", "echo", "policy {\ndeny_if `tool == 'echo' && args.message.contains(' ')`\n}"},
		{"small call, with a rate", mcptest.Sessions, "tools/call", "echo", "budget {\nrate * 100000000 1m\n}"},
		{"small call, recorded", mcptest.Sessions, "tools/call", "echo", "record records"},
		{"list of 500 tools", mcptest.Sessions, "tools/list", "", denyOne},
	} {
		b.Run(work.name, func(b *testing.B) {
			server := httptest.NewServer(mcptest.NewCanned(work.revision, 500, 256<<10))
			b.Cleanup(server.Close)
			ours, proxy := newCaddy(b), newCaddy(b)
			ours.Globals = auditToFile
			ours.Start(config(ours, block("backend one http "+server.URL, "header X-Api-Key 7f3kQ9zLm2Xw8RtV"), work.checks))
			proxy.Start(proxy.Caddyfile("reverse_proxy " + server.URL))
			compare(b, "×reverse_proxy", newLoad(ours, work.revision, work.method, work.tool, ""), newLoad(proxy, work.revision, work.method, work.tool, ""))
		})
	}
}

// BenchmarkToken compares a small call that has a JWT which the gateway has seen before with one that has none.
func BenchmarkToken(b *testing.B) {
	server, issuer := httptest.NewServer(mcptest.NewCanned(mcptest.Sessions, 500, 0)), mcptest.NewIssuer(b)
	b.Cleanup(server.Close)
	token := issuer.Token(object{"padding": strings.Repeat("x", 450)}) // About 1 KB, as providers' are.
	backend := "backend one http " + server.URL
	compare(b, "×no-auth",
		newLoad(gateway(b, backend, trusting(issuer)), mcptest.Sessions, "tools/call", "echo", token),
		newLoad(gateway(b, backend), mcptest.Sessions, "tools/call", "echo", ""))
}

// BenchmarkGrant compares a small call that carries an OAuth token with one that carries a fixed header.
func BenchmarkGrant(b *testing.B) {
	server, v, caddy := httptest.NewServer(mcptest.NewCanned(mcptest.Sessions, 500, 0)), newVault(b), newCaddy(b)
	b.Cleanup(server.Close)
	backend := "backend one http " + server.URL
	caddy.Start(config(caddy, block(backend, block("credentials client_credentials", "issuer "+v.URL, "client_id mine", "client_secret "+vaultSecret))))
	compare(b, "×fixed",
		newLoad(caddy, mcptest.Sessions, "tools/call", "echo", ""),
		newLoad(gateway(b, block(backend, "header X-Api-Key 7f3kQ9zLm2Xw8RtV")), mcptest.Sessions, "tools/call", "echo", ""))
}

// BenchmarkUseTool compares a small call through use_tool with a direct one.
func BenchmarkUseTool(b *testing.B) {
	server := httptest.NewServer(mcptest.NewCanned(mcptest.Sessions, 500, 0))
	b.Cleanup(server.Close)
	backend := "backend one http " + server.URL
	compare(b, "×direct",
		newLoad(gateway(b, backend, "expose router"), mcptest.Sessions, "tools/call", "use_tool", ""),
		newLoad(gateway(b, backend), mcptest.Sessions, "tools/call", "echo", ""))
}

func compare(b *testing.B, unit string, load, baseline func() float64) {
	b.Helper()
	load()
	baseline()
	var costs, ratios []float64
	for b.Loop() {
		cost := load()
		costs, ratios = append(costs, cost), append(ratios, cost/baseline())
	}
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(median(costs), "CPU-µs/request")
	b.ReportMetric(median(ratios), unit)
}

func median(values []float64) float64 { return slices.Sorted(slices.Values(values))[len(values)/2] }

// newLoad returns a function that keeps 16 clients busy for half a second, and
// returns the microseconds of CPU that Caddy spent on each request.
func newLoad(caddy *mcptest.Caddy, revision, method, tool, token string) func() float64 {
	return loadWith(loadClients(caddy, revision, token), method, tool, caddy.PID())
}

func loadClients(caddy *mcptest.Caddy, revision, token string) []*mcptest.Client {
	clients := make([]*mcptest.Client, 16)
	for i := range clients {
		if clients[i] = caddy.Client(revision); token != "" {
			holding(token, clients[i])
		}
		clients[i].Connect().URL += fmt.Sprint("?conversation=", i)
	}
	return clients
}

// loadWith is newLoad for any clients, and the CPU of any processes.
func loadWith(clients []*mcptest.Client, method, tool string, pids ...int) func() float64 {
	t := clients[0].T
	return func() float64 {
		before, deadline := cpuTime(t, pids), time.Now().Add(500*time.Millisecond)
		done := make(chan int, len(clients))
		var running sync.WaitGroup
		for _, c := range clients {
			running.Go(func() {
				var answer bytes.Buffer
				n := 0
				for ; time.Now().Before(deadline) && !t.Failed(); n++ {
					if err := requestOnce(c, method, tool, &answer); err != nil {
						t.Error(err)
					}
				}
				done <- n
			})
		}
		running.Wait()
		total := 0
		for range clients {
			total += <-done
		}
		return float64((cpuTime(t, pids) - before).Microseconds()) / float64(total)
	}
}

// requestOnce parses nothing, since the load shares its cores with what it measures.
func requestOnce(c *mcptest.Client, method, tool string, answer *bytes.Buffer) error {
	header := http.Header{"Content-Type": {"application/json"}, "Accept": {"application/json, text/event-stream"}, "Mcp-Protocol-Version": {c.Revision}}
	params, want := []string{}, `"tools"`
	if tool != "" {
		want = rand.Text()
		arguments := fmt.Sprintf(`{"message":%q}`, want)
		if tool == "use_tool" {
			arguments = `{"package_id":"one","tool_id":"echo","args":` + arguments + "}"
		}
		params = append(params, fmt.Sprintf(`"name":%q,"arguments":%s`, tool, arguments))
	}
	if c.Revision == mcptest.Stateless {
		header["Mcp-Method"], header["Mcp-Name"] = []string{method}, []string{tool}
		params = append(params, `"_meta":{"io.modelcontextprotocol/protocolVersion":"`+c.Revision+`","io.modelcontextprotocol/clientCapabilities":{}}`)
	} else {
		header["Mcp-Session-Id"] = []string{c.Session}
	}
	body := fmt.Sprintf(`{"jsonrpc":"2.0","id":1,"method":%q,"params":{%s}}`, method, strings.Join(params, ","))
	request, err := http.NewRequest(http.MethodPost, c.URL, strings.NewReader(body))
	if err != nil {
		return err
	}
	maps.Copy(header, c.Header)
	request.Header = header
	response, err := c.HTTP.Do(request)
	if err != nil {
		return err
	}
	defer func() { _ = response.Body.Close() }()
	answer.Reset()
	if _, err := io.Copy(answer, response.Body); err != nil || !bytes.Contains(answer.Bytes(), []byte(want)) {
		return fmt.Errorf("wrong answer %.200q: %w", answer, err)
	}
	return nil
}

func cpuTime(t testing.TB, pids []int) (total time.Duration) {
	for _, pid := range pids {
		var spent unix.Timespec
		must(t, unix.ClockGettime(int32(^pid<<3|2), &spent)) // The id that clock_getcpuclockid(3) gives.
		total += time.Duration(spent.Nano())
	}
	return total
}
