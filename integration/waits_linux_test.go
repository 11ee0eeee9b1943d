package integration

import (
	"bytes"
	"fmt"
	"net/http"
	"strconv"
	"testing"
	"time"

	"github.com/caddymcpgateway/caddy-mcp-gateway/internal/mcptest"
)

// elapsed reports the median of the milliseconds that do says it has taken.
func elapsed(b *testing.B, do func() time.Duration) float64 {
	b.Helper()
	var all []float64
	for b.Loop() {
		all = append(all, do().Seconds()*1000)
	}
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(median(all), "ms")
	return median(all)
}

func timed(do func()) time.Duration {
	began := time.Now()
	do()
	return time.Since(began)
}

func twelveProcesses(b *testing.B) *mcptest.Caddy {
	b.Helper()
	lines := []string{"max_conversations 20000 20000"}
	for i := range 12 {
		lines = append(lines, cannedBackend(b, fmt.Sprint("backend", i), "stdio", mcptest.Canned{Revision: mcptest.Sessions, Tools: 20}))
	}
	caddy := newCaddy(b)
	caddy.Globals = auditToFile
	first := caddy.Start(config(caddy, lines...)).Client(mcptest.Sessions).Connect()
	equal(b, "tools", len(first.Tools()), 12*20)
	first.End()
	return caddy
}

// BenchmarkNewSession is initialize and a list, with backends that have been seen before.
func BenchmarkNewSession(b *testing.B) {
	caddy := twelveProcesses(b)
	var answer bytes.Buffer
	elapsed(b, func() time.Duration {
		return timed(func() { must(b, job{least: 100_000}.do(caddy.Client(mcptest.Sessions).Connect(), &answer)) })
	})
}

// BenchmarkIdleSessions holds 10,000 that have each listed those backends.
func BenchmarkIdleSessions(b *testing.B) {
	const sessions = 10_000
	caddy := twelveProcesses(b)
	before := resident(caddy, "VmRSS")
	var answer bytes.Buffer
	for range sessions {
		must(b, job{}.do(caddy.Client(mcptest.Sessions).Connect(), &answer))
	}
	for b.Loop() {
		equal(b, "sessions", caddy.Status().Get("conversations").Int(), sessions)
	}
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(float64(resident(caddy, "VmRSS")-before)/sessions/1024, "KiB/session")
}

// BenchmarkReload is a reload that changes a rule, and the first list after it, which judges every tool again.
func BenchmarkReload(b *testing.B) {
	for _, size := range []struct{ backends, tools, rules int }{{10, 100, 100}, {100, 100, 100}, {10, 100, 1000}} {
		b.Run(fmt.Sprintf("%d backends of %d tools, %d rules", size.backends, size.tools, size.rules), func(b *testing.B) {
			var lines []string
			for i := range size.backends {
				lines = append(lines, cannedBackend(b, fmt.Sprint("backend", i), "json", mcptest.Canned{Revision: mcptest.Stateless, Tools: size.tools}))
			}
			caddy := gateway(b, lines...)
			c, answer, round := caddy.Client(mcptest.Sessions).Connect(), new(bytes.Buffer), 0
			c.HTTP = &http.Client{Transport: &http.Transport{DisableKeepAlives: true}}
			var lists []float64
			elapsed(b, func() time.Duration {
				round++
				reload := timed(func() {
					caddy.Load(config(caddy, append(lines, block("policy", rules(size.rules, "deny drop_%d_*_"+strconv.Itoa(round))...))...))
				})
				time.Sleep(100 * time.Millisecond) // Responses are held back until the old server has closed.
				lists = append(lists, timed(func() { must(b, job{}.do(c, answer)) }).Seconds()*1000)
				return reload
			})
			b.ReportMetric(median(lists), "first-list-ms")
		})
	}
}

// firstCall returns how long that of a new conversation takes, with a spare ready or with none.
func firstCall(caddy *mcptest.Caddy, spare bool) time.Duration {
	if spare {
		mcptest.Eventually(caddy.T, "there is a spare", func() bool { return spares(caddy) == 1 })
		time.Sleep(time.Second) // Nothing tells when it has started.
	}
	c := caddy.Client(mcptest.Sessions).Connect()
	defer c.End()
	return timed(func() { must(caddy.T, job{tool: "echo"}.do(c, new(bytes.Buffer))) })
}

func benchmarkFirstCall(b *testing.B, backend func(options ...string) string) {
	b.Helper()
	warm, cold := gateway(b, backend()), gateway(b, backend("spare off"))
	warm.Client(mcptest.Sessions).Connect().Call("echo", object{"message": "The backend is in use."})
	firstCall(cold, false)
	var starts []float64
	ready := elapsed(b, func() time.Duration {
		defer func() {
			time.Sleep(time.Second) // The next spare is starting.
			starts = append(starts, firstCall(cold, false).Seconds()*1000)
		}()
		return firstCall(warm, true)
	})
	b.ReportMetric(median(starts), "cold-ms")
	b.ReportMetric(ready/median(starts), "×cold")
}

func BenchmarkFirstCall(b *testing.B) {
	benchmarkFirstCall(b, func(options ...string) string {
		return cannedBackend(b, "one", "stdio", mcptest.Canned{Revision: mcptest.Sessions, Tools: 20}, options...)
	})
}
