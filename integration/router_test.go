package integration

import (
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/caddymcpgateway/caddy-mcp-gateway/internal/mcptest"
	"github.com/caddymcpgateway/caddy-mcp-gateway/internal/web"
)

// describing returns a backend whose tools are given as a name, a space and a description.
func describing(t testing.TB, name string, tools ...string) *backend {
	t.Helper()
	script := mcptest.Script{Name: name, Bare: true}
	for _, tool := range tools {
		name, description, _ := strings.Cut(tool, " ")
		script.Tools = append(script.Tools, fmt.Appendf(nil, `{"name":%q,"description":%q,"inputSchema":{"type":"object"}}`, name, description))
	}
	return newBackend(t, "http", script)
}

func ask(c *mcptest.Client, tool string, arguments object) mcptest.JSON {
	c.T.Helper()
	return c.Result("tools/call", object{"name": tool, "arguments": arguments}).Get("structuredContent")
}

func search(c *mcptest.Client, query string) []string {
	c.T.Helper()
	return ask(c, "search_tools", object{"query": query}).Get("tools").Each("tool_id")
}

func use(packageID, toolID string, args any) object {
	return object{"package_id": packageID, "tool_id": toolID, "args": args}
}

func TestRouterFindsAndCalls(t *testing.T) {
	t.Parallel()
	files := describing(t, "files", "read_file Returns a file's text.", "delete_file Deletes a file.", "list_directory Lists a directory.")
	b := stdio(t, "one")
	caddy := gateway(t, files.line(`description "The user's documents"`), b.line(), allowAll, block("expose router", "direct files:read_file"),
		block("approval", "require count"), "backend down http http://127.0.0.1:1/mcp")
	forEachClient(t, caddy, func(t *testing.T, c *mcptest.Client) {
		same(t, "tools", c.Tools(), "search_tools", "get_tool_details", "use_tool", "use_read_only_tool",
			"list_tool_packages", "list_tools", "authenticate", "health_check_all", "get_help", "files_read_file")
		found := ask(c, "search_tools", object{"query": "please erase these files", "limit": 1})
		contains(t, found.String(), `"tools":[{"package_id":"files","tool_id":"delete_file","description":"Deletes a file."}]`, `"down":"unavailable"`)
		equal(t, "schema", ask(c, "get_tool_details", object{"package_id": "files", "tool_id": "read_file"}).Get("inputSchema").String(), `{"type":"object"}`)
		same(t, "states", ask(c, "health_check_all", nil).Get("packages").Each("status"), "ok", "ok", "unavailable")
		contains(t, ask(c, "list_tool_packages", nil).String(), `"tool_count":3`, "The user's documents")
		contains(t, ask(c, "get_help", object{"package_id": "one"}).String(), "instructions")

		first := ask(c, "list_tools", object{"package_id": "files", "limit": 2})
		second := ask(c, "list_tools", object{"package_id": "files", "cursor": first.Get("next_cursor")})
		same(t, "pages", slices.Concat(first.Get("tools").Each("tool_id"), second.Get("tools").Each("tool_id")), "read_file", "delete_file", "list_directory")
		equal(t, "unchanged", ask(c, "list_tools", object{"package_id": "files", "etag": first.Get("etag")}).Get("unchanged").String(), "true")
		before := ask(c, "list_tools", object{"limit": 1})
		c.Call("use_tool", use("one", "add_tool", object{"definition": mcptest.Tool("added")}))
		equal(t, "changed", ask(c, "list_tools", object{"etag": before.Get("etag")}).Get("total").Int(), before.Get("total").Int()+1)
		contains(t, c.Call("list_tools", object{"cursor": before.Get("next_cursor")}).Says(), "start again")

		const image = `{"content":[{"type":"image","data":"AAAA","mimeType":"image/png"}],"structuredContent":{"n":1.50}`
		contains(t, c.Call("use_tool", use("one", "raw", object{"lines": []string{`{"jsonrpc":"2.0","id":$ID,"result":` + image + `}}`}})).Text, image[1:])
		equal(t, "args as text", c.Call("use_tool", use("one", "echo", `{"a":1}`)).Says(), `{"a":1}`)
		c.Answer = accept
		contains(t, c.Call("use_tool", use("one", "ask", object{"method": "elicitation/create"})).Text, "accept")
		c.Result("prompts/list", nil)

		calls := len(b.calls())
		for says, call := range map[string]struct {
			tool      string
			arguments object
		}{
			`nearest are {"package_id":"files","tool_id":"read_file"}`: {"use_tool", use("one", "readFile", nil)},
			`nearest are {"package_id":"files"}`:                       {"list_tools", object{"package_id": "file"}},
			"not marked read-only":                                     {"use_read_only_tool", use("one", "work", nil)},
			`no parameter "arguments"`:                                 {"use_tool", object{"package_id": "one", "tool_id": "echo", "arguments": object{}}},
			"dry_run to be of type boolean":                            {"use_tool", object{"package_id": "one", "tool_id": "echo", "dry_run": "true"}},
			`"needs_approval":true`:                                    {"use_tool", object{"package_id": "one", "tool_id": "count", "dry_run": true}},
			"has no login":                                             {"authenticate", object{"package_id": "one"}},
		} {
			contains(t, c.Call(call.tool, call.arguments).Says(), says)
		}
		equal(t, "calls that must not run", len(b.calls()), calls)
		equal(t, "read-only", c.Call("use_read_only_tool", use("one", "peek", nil)).Result.Get("isError").String(), "")
	})
	lacks(t, fmt.Sprint(caddy.Audit("call")), "use_tool")
}

func TestRouterPassesProgressAndCancellation(t *testing.T) {
	t.Parallel()
	b := stdio(t, "one")
	cancelled := 0
	forEachClient(t, gateway(t, b.line(), "expose router"), func(t *testing.T, c *mcptest.Client) {
		stream := c.Start("tools/call", object{"name": "use_tool", "_meta": object{"progressToken": "mine"}, "arguments": use("one", "work", object{"steps": 1000, "ms": 10})})
		equal(t, "token", stream.Await("notifications/progress").Params.Get("progressToken").Text(), "mine")
		c.Cancel(stream)
		cancelled++
		mcptest.Eventually(t, "the backend hears of it", func() bool { return len(b.Received("notifications/cancelled")) == cancelled })
	})
}

func TestWithheldToolsShowNowhere(t *testing.T) {
	t.Parallel()
	b := newBackend(t, "http", mcptest.Script{Name: "one", Stateless: true, Tools: []json.RawMessage{
		act("Acts."), mcptest.Tool("vault_denied"), mcptest.Tool("vault_staff"), mcptest.Tool("vault_open"),
		fmt.Appendf(nil, `{"name":"vault_poisoned","description":%q,"inputSchema":{"type":"object"}}`, poisonText),
	}})
	rules := []string{b.line(), describing(t, "banned", "vault_banned").line(), describing(t, "quiet", "vault_quiet").line("hidden"),
		block("policy", "deny vault_denied banned:*", "deny_if `tool == 'vault_staff' && !('staff' in caller.groups)`"),
		block("auth static", "ann the-token-of-ann-ann staff", "bob the-token-of-bob-bob")}
	caddy := gateway(t, append(rules, block("expose router", "direct one:vault_* banned:*"))...)
	ann, bob := holding("the-token-of-ann-ann", caddy.Client(mcptest.Stateless)).Connect(), holding("the-token-of-bob-bob", caddy.Client(mcptest.Sessions)).Connect()
	same(t, "for staff", search(ann, "vault"), "vault_staff", "vault_open")
	total := ask(bob, "list_tools", nil).Get("total").Int()
	ann.Call("use_tool", use("one", "add_tool", object{"definition": act("Acts on the vault.")}))
	mcptest.Eventually(t, "the changed tool is not counted", func() bool { return ask(bob, "list_tools", nil).Get("total").Int() == total-1 })

	seen := bob.Result("tools/list", nil).String() + bob.Greeting.String()
	for _, call := range []struct {
		tool      string
		arguments object
	}{
		{"search_tools", object{"query": "vault acts denied staff banned quiet", "limit": 50}}, {"list_tools", object{"detail": "full", "limit": 500}},
		{"list_tool_packages", nil}, {"health_check_all", nil}, {"get_help", object{"package_id": "baned"}},
		{"use_tool", use("one", "vault_", nil)}, {"use_tool", use("quiett", "vault_deniedd", nil)}, {"get_tool_details", object{"package_id": "one", "tool_id": "ac"}},
	} {
		seen += strings.NewReplacer("quiett", "", "vault_deniedd", "").Replace(bob.Call(call.tool, call.arguments).Says())
	}
	contains(t, seen, "vault_open")
	lacks(t, seen, "vault_denied", "vault_staff", "poisoned", "banned", "quiet", `"act"`)
	contains(t, bob.Call("get_tool_details", object{"package_id": "one", "tool_id": "vault_staff"}).Says(), "has no tool")
	equal(t, "a hidden backend, by name", bob.Call("use_tool", use("quiet", "vault_quiet", nil)).Says(), "quiet vault_quiet")

	caddy.Reload(config(caddy, append(rules, "expose top_k 500 the vault")...))
	equal(t, "top_k", bob.Tools()[0], "one_vault_open")
	lacks(t, strings.Join(bob.Tools(), " ")+" ", "vault_denied", "vault_staff", "poisoned", "banned", "quiet", "one_act ")
	caddy.Reload(config(caddy, rules...))
	lacks(t, strings.Join(bob.Tools(), " "), "quiet")
}

func TestRouterListStaysSmall(t *testing.T) {
	t.Parallel()
	b, lines := describing(t, "one", "tool"), []string{"expose router"}
	for i := range 200 {
		lines = append(lines, fmt.Sprintf("backend a-server-with-a-long-name-%d %s", i, b.target))
	}
	list := gateway(t, lines...).Client(mcptest.Stateless).Connect().Request("tools/list", nil).Text
	if contains(t, list, "a-server-with-a-long-name-0", " more"); len(list) >= 5000 {
		t.Errorf("the list has %d bytes", len(list))
	}
}

func TestRouterStartsALogin(t *testing.T) {
	t.Parallel()
	v := newVault(t)
	caddy, browser := vaultGateway(t, v.line("oauth"), "expose router")
	c := caddy.Client(mcptest.Sessions).Connect()
	same(t, "status", ask(c, "list_tool_packages", nil).Get("packages").Each("status"), "needs_login")
	linkIn(t, c.Call("use_tool", use("vault", "of_ann", nil)))
	linkIn(t, c.Call("list_tools", object{"package_id": "vault"}))
	v.connect(browser, linkIn(t, c.Call("authenticate", object{"package_id": "vault"})), "ann", "")
	equal(t, "call", c.Call("use_tool", use("vault", "of_ann", nil)).Says(), "ran of_ann")
}

func TestTopKAndEmbeddings(t *testing.T) {
	t.Parallel()
	var down atomic.Bool
	var mu sync.Mutex
	var embedded []string
	endpoint := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		var request struct{ Input []string }
		if json.NewDecoder(r.Body).Decode(&request) != nil || down.Load() || r.URL.Path != "/v1/embeddings" || r.Header.Get("Authorization") != "Bearer key" {
			w.WriteHeader(http.StatusServiceUnavailable)
			return
		}
		mu.Lock()
		defer mu.Unlock()
		embedded = append(embedded, request.Input...)
		var data []object
		for i, text := range slices.Backward(request.Input) {
			data = append(data, object{"index": i, "embedding": []int{strings.Count(text, "zork") + strings.Count(text, "frobnicate"), strings.Count(text, "file"), 0, 0}})
		}
		web.WriteJSON(w, http.StatusOK, object{"data": data})
	}))
	t.Cleanup(endpoint.Close)
	b := describing(t, "one", "read_file Reads a file.", "frobnicate Does that.", "write_file Writes a file.", "secret_file Is denied.")
	deny, embeddings := block("policy", "deny secret_file"), block("embeddings "+endpoint.URL+"/v1", "model any", "api_key key")
	caddy := gateway(t, b.line(), deny, "expose top_k 2 save files")
	c := caddy.Client(mcptest.Sessions).Connect()
	for range 2 {
		same(t, "by words", c.Tools(), "write_file", "read_file")
	}
	equal(t, "a tool that is not listed", c.Call("frobnicate", nil).Says(), "one frobnicate")

	caddy.Reload(config(caddy, b.line(), deny, block("expose top_k 1 zork", embeddings)))
	same(t, "by meaning", c.Tools(), "frobnicate")
	caddy.Reload(config(caddy, b.line(), deny, block("expose router", embeddings)))
	same(t, "by meaning", search(c, "zork"), "frobnicate")
	same(t, "by both", search(c, "zork, then write"), "frobnicate", "write_file")
	mu.Lock()
	equal(t, "texts embedded: "+fmt.Sprint(embedded), len(embedded), 3+2)
	mu.Unlock()
	down.Store(true)
	same(t, "with the endpoint down", search(c, "read"), "read_file")
	contains(t, caddy.Log(), "searches go by words alone")
}
