package integration

import (
	"bytes"
	"crypto/rand"
	"fmt"
	"io"
	"maps"
	"net/http"
	"net/http/httptest"
	"os"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/caddyserver/caddy/v2/caddyconfig"
	"golang.org/x/sys/unix"

	"github.com/caddymcpgateway/caddy-mcp-gateway/internal/mcptest"
)

const auditToFile = "log audit {\ninclude mcp_gateway.audit\noutput file audit.log\n}"

// cannedURL serves over HTTP until the test ends.
func cannedURL(t testing.TB, canned mcptest.Canned) string {
	t.Helper()
	server := httptest.NewServer(canned.Prepare())
	t.Cleanup(server.Close)
	return server.URL
}

// cannedBackend returns the line of a server that answers with json, with sse or over stdio. It has a credential, which every answer is searched for.
func cannedBackend(t testing.TB, name, transport string, canned mcptest.Canned, options ...string) string {
	t.Helper()
	if canned.Events = transport == "sse"; transport == "stdio" {
		return block(fmt.Sprintf("backend %s stdio `%s` `%s`", name, binary("fixture"), caddyconfig.JSON(canned, nil)), append(options, "env API_KEY 7f3kQ9zLm2Xw8RtV")...)
	}
	return block("backend "+name+" http "+cannedURL(t, canned), append(options, "header X-Api-Key 7f3kQ9zLm2Xw8RtV")...)
}

// job is one request, whose answer must have the request's own text.
type job struct {
	// tool is empty for a list.
	tool string
	// least is the size of the smallest right answer, and padding is a further argument, in JSON.
	least   int
	padding string
}

// do parses nothing, since the load shares its cores with what it measures.
func (j job) do(c *mcptest.Client, answer *bytes.Buffer) error {
	header := http.Header{"Content-Type": {"application/json"}, "Accept": {"application/json, text/event-stream"}, "Mcp-Protocol-Version": {c.Revision}}
	method, params, want := "tools/list", []string{}, `"tools"`
	if j.tool != "" {
		method, want = "tools/call", rand.Text()
		arguments := `{"message":"` + want + `"}`
		if j.tool == "use_tool" {
			arguments = `{"package_id":"one","tool_id":"echo","args":` + arguments + "}"
		} else if j.padding != "" {
			arguments = `{"content":` + j.padding + "," + arguments[1:]
		}
		params = append(params, `"name":"`+j.tool+`","arguments":`+arguments)
	}
	if c.Revision == mcptest.Stateless {
		header["Mcp-Method"], header["Mcp-Name"] = []string{method}, []string{j.tool}
		params = append(params, `"_meta":{"io.modelcontextprotocol/protocolVersion":"`+c.Revision+`","io.modelcontextprotocol/clientCapabilities":{}}`)
	} else {
		header["Mcp-Session-Id"] = []string{c.Session}
	}
	request, err := http.NewRequest(http.MethodPost, c.URL, strings.NewReader(`{"jsonrpc":"2.0","id":1,"method":"`+method+`","params":{`+strings.Join(params, ",")+`}}`))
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
	if _, err := io.Copy(answer, response.Body); err != nil || answer.Len() < j.least || !bytes.Contains(answer.Bytes(), []byte(`"result"`)) || !bytes.Contains(answer.Bytes(), []byte(want)) {
		return fmt.Errorf("wrong answer %.200q: %w", answer, err)
	}
	return nil
}

// sixteen returns that many clients like the given one, each in a conversation of its own.
func sixteen(like *mcptest.Client) (clients []*mcptest.Client) {
	for i := range 16 {
		c := &mcptest.Client{T: like.T, URL: fmt.Sprint(like.URL, "?conversation=", i), Revision: like.Revision, HTTP: like.HTTP, Header: like.Header}
		clients = append(clients, c.Connect())
	}
	return clients
}

// load returns a function that keeps the clients busy for half a second, and returns the microseconds of CPU that the processes spent on each request.
func (j job) load(clients []*mcptest.Client, pids ...int) func() float64 {
	t, answers := clients[0].T, make([]bytes.Buffer, len(clients))
	return func() float64 {
		before, deadline := cpuTime(t, pids), time.Now().Add(500*time.Millisecond)
		var done atomic.Int64
		var running sync.WaitGroup
		for i, c := range clients {
			running.Go(func() {
				for ; time.Now().Before(deadline) && !t.Failed(); done.Add(1) {
					if err := j.do(c, &answers[i]); err != nil {
						t.Error(err)
					}
				}
			})
		}
		running.Wait()
		return float64((cpuTime(t, pids) - before).Microseconds()) / float64(done.Load())
	}
}

func cpuTime(t testing.TB, pids []int) (total time.Duration) {
	for _, pid := range pids {
		var spent unix.Timespec
		must(t, unix.ClockGettime(int32(^pid<<3|2), &spent)) // The id that clock_getcpuclockid(3) gives.
		total += time.Duration(spent.Nano())
	}
	return total
}

// compare runs one load and then the other in each iteration, so that both meet the same noise.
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

// resident returns a field of a process's status in bytes, such as VmHWM for the most memory that it has had.
func resident(caddy *mcptest.Caddy, field string) int {
	status, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", caddy.PID()))
	must(caddy.T, err)
	_, rest, _ := strings.Cut(string(status), field+":")
	kib, err := strconv.Atoi(strings.Fields(rest)[0])
	must(caddy.T, err)
	return kib << 10
}
