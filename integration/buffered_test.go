package integration

import (
	"fmt"
	"net/http"
	"strings"
	"testing"

	"github.com/caddymcpgateway/caddy-mcp-gateway/internal/mcptest"
)

func TestLargeRequestIsRefusedWhileThereIsNoRoom(t *testing.T) {
	t.Parallel()
	b := listing(t, "one", "pay", "free")
	caddy := gateway(t, b.line(), "max_buffered 1MiB", block("approval", "require pay"))
	large := object{"text": strings.Repeat("x", 2<<20)}
	held := startHeld(caddy.Client(mcptest.Sessions).Connect(), "pay", large)
	other := caddy.Client(mcptest.Sessions).Connect()
	refused := other.StartCall("free", large)
	fails(t, refused.Next(), codeAtCapacity, "max_buffered", "not run")
	equal(t, "status", refused.Status, http.StatusServiceUnavailable)
	equal(t, "a small call", other.Call("free", nil).Code(), 0)

	decide(caddy, caddy.Get("/mcp_gateway/approvals").List()[0], "approve")
	equal(t, "the held call", held.Response().Code(), 0)
	mcptest.Eventually(t, "there is room again", func() bool { return other.StartCall("free", large).Next().Code() == 0 })
	same(t, "calls", b.calls(), "free", "pay", "free")
}

func TestStalledReaderGetsNobodysProcessKilled(t *testing.T) {
	t.Parallel()
	remote, local := newBackend(t, "http", mcptest.Script{Name: "remote"}), stdio(t, "local")
	caddy := gateway(t, remote.line(), local.line("timeout 2s"), "max_buffered 1MiB")
	stalled, other := caddy.Client(mcptest.Sessions).Connect(), caddy.Client(mcptest.Sessions).Connect()
	equal(t, "count", other.Call("local_count", nil).Says(), "1")

	request, err := http.NewRequestWithContext(t.Context(), http.MethodPost, stalled.URL,
		strings.NewReader(fmt.Sprintf(`{"jsonrpc":"2.0","id":"big","method":"tools/call","params":{"name":"remote_big","arguments":{"bytes":%d}}}`, 30<<20)))
	must(t, err)
	request.Header = http.Header{"Content-Type": {"application/json"}, "Accept": {"application/json"}, "Mcp-Session-Id": {stalled.Session}}
	unread, err := stalled.HTTP.Do(request)
	must(t, err)
	for range 3 { // The later ones outlast the ping that follows the first.
		fails(t, other.Call("local_big", object{"bytes": 2 << 20}), codeTimeout, "max_buffered")
	}
	must(t, unread.Body.Close())
	mcptest.Eventually(t, "the child is heard again", func() bool { return other.Call("local_pid", nil).Code() == 0 })
	equal(t, "count", other.Call("local_count", nil).Says(), "2")
}

func TestBackendHearsThatThereWasNoRoomForItsAnswer(t *testing.T) {
	t.Parallel()
	for _, size := range []int{2 << 20, 5 << 20} { // They are read in different ways.
		c, large := gateway(t, stdio(t, "one").line(), "max_buffered 1MiB", block("server_requests", "allow elicitation")).Client(mcptest.Sessions), strings.Repeat("x", size)
		c.Capabilities = object{"elicitation": object{}}
		call := c.Connect().StartCall("ask", object{"method": "elicitation/create", "padding": large, "params": object{"message": "Why?", "requestedSchema": object{"type": "object", "properties": object{}}}})
		reply := fmt.Sprintf(`{"jsonrpc":"2.0","result":{"action":"accept","content":{"why":"%s"}},"id":%s}`, large, call.Await("elicitation/create").ID)
		fails(t, c.Post(reply).Next(), codeAtCapacity, "max_buffered")
		contains(t, call.Response().Text, "max_buffered")
	}
}
