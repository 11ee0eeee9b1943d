//go:build !race

package integration

import (
	"bytes"
	"fmt"
	"slices"
	"sync"
	"testing"

	"github.com/caddymcpgateway/caddy-mcp-gateway/internal/mcptest"
)

func TestLargeResultsStayWithinTheirMemory(t *testing.T) {
	const size, buffered, maxMessage = 30 << 20, 256 << 20, 32 << 20
	for _, transport := range []string{"json", "sse", "stdio"} {
		t.Run(transport, func(t *testing.T) {
			caddy := gateway(t, cannedBackend(t, "one", transport, mcptest.Canned{Revision: mcptest.Sessions, Tools: 2, Size: size - size/20}))
			clients := make([]*mcptest.Client, 50)
			for i := range clients {
				clients[i] = caddy.Client(clientRevisions[i%2]).Connect()
				clients[i].URL += fmt.Sprint("?conversation=", i)
			}
			if transport == "stdio" { // Fifty processes would each hold a document.
				clients = slices.Repeat(clients[:10], 5)
			}
			for _, c := range clients {
				must(t, job{tool: "echo"}.do(c, new(bytes.Buffer)))
			}
			read := job{tool: "read", least: size * 9 / 10}
			before := resident(caddy, "VmRSS")
			var answer bytes.Buffer
			must(t, read.do(clients[0], &answer))
			one := resident(caddy, "VmHWM") - before
			var reading sync.WaitGroup
			for _, c := range clients {
				reading.Go(func() {
					if err := read.do(c, new(bytes.Buffer)); err != nil {
						t.Error(err)
					}
				})
			}
			reading.Wait()
			all := resident(caddy, "VmHWM") - before
			t.Logf("a result of %d MiB takes %d MiB, and 50 at once %d MiB", answer.Len()>>20, one>>20, all>>20)
			if one > 3*answer.Len() || all > 3*buffered+12*maxMessage {
				t.Error("that is too much")
			}
		})
	}
}
