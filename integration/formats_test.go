package integration

import (
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"net/http"
	"net/url"
	"os"
	"path/filepath"
	"syscall"
	"testing"

	"github.com/caddyserver/caddy/v2/caddyconfig"

	"github.com/caddymcpgateway/caddy-mcp-gateway/internal/mcptest"
)

var writeFixture = flag.String("fixture", "", "the number of a new format, to store this version's state under in testdata")

// decades keeps what a fixture has from expiring.
const decades = "18250d"

// receipt is what the clients of a fixture had. Nothing listens at its addresses any more, and nothing dials them.
type receipt struct {
	Session, PublicURL, Issuer, Vault, ClientID, SpentToken string
}

func TestStateOfEveryFormatOpens(t *testing.T) {
	t.Parallel()
	opensEveryFormat(t, 1, "embedded")
}

func fixtureBackend(t *testing.T, description string) (lines []string) {
	t.Helper()
	b := newBackend(t, "stdio", mcptest.Script{Tools: []json.RawMessage{fmt.Appendf(nil, `{"name":"pinned","description":%q,"inputSchema":{"type":"object"}}`, description)}})
	return []string{users(1), b.line(), "idle_timeout " + decades, block("budget", "max_calls 5", "rate peek 1 "+decades),
		block("approval", "require link", "timeout "+decades), block("policy", "deny_if `tool == 'pid' && called('count') || tool == 'log' && called('peek', '"+decades+"')`")}
}

func (r *receipt) logins() []string {
	return []string{"public_url " + r.PublicURL, block("backend vault http "+r.Vault, "credentials oauth"),
		block("auth server", block("upstream "+r.Issuer, "client_id gateway-client", "client_secret "+upstreamSecret), "allow true", "login_lifetime "+decades)}
}

// opensEveryFormat must go on passing, unchanged, for each folder that has been committed.
func opensEveryFormat(t *testing.T, size int, kind string) {
	t.Helper()
	if *writeFixture != "" {
		storeFixture(t, size, filepath.Join("testdata", "format-"+*writeFixture, kind))
	}
	folders, _ := filepath.Glob(filepath.Join("testdata", "format-*", kind))
	equal(t, "there is a fixture", len(folders) > 0, true)
	for _, folder := range folders {
		var r receipt
		content, err := os.ReadFile(filepath.Join(folder, "receipt.json"))
		must(t, errors.Join(err, json.Unmarshal(content, &r)))
		f := newFleet(t, size)
		if f.store == nil {
			must(t, os.CopyFS(filepath.Join(f.front.Dir, "caddy", "mcp_gateway", "default"), os.DirFS(filepath.Join(folder, "data"))))
		} else {
			f.store.Kill()
			must(t, os.CopyFS(f.store.Dir, os.DirFS(filepath.Join(folder, "data"))))
			f.store.Settings = []string{"appendonly no"}
			f.store.Start()
		}
		node := f.start(fixtureBackend(t, "Second.")...).nodes[0]
		contains(t, node.Get("/mcp_gateway/pins").String(), "First.", "Second.")
		contains(t, awaitPending(node, 1)[0].String(), "mem://pending")

		c := holding("token-of-user-number-0000", node.Client(mcptest.Sessions))
		c.Session = r.Session
		toldStateLost(t, c.Call("echo", nil))
		for _, tool := range []string{"pinned", "pid", "log", "peek"} {
			fails(t, c.Call(tool, nil), codeDenied)
		}
		contains(t, c.Call("link", object{"uri": "mem://approved"}).Text, "resource_link")
		equal(t, "the last calls of the budget", c.Call("echo", nil).Says()+c.Call("echo", nil).Says(), "{}{}")
		fails(t, c.Call("echo", nil), codeDenied, "budget of 5")

		c.End()
		f.lines = r.logins()
		node.Reload(f.config(node))
		status, answer := node.Admin(http.MethodPost, "/mcp_gateway/backends/vault/logout", "", encoded(t, object{"caller": "server:" + r.Issuer + "#ann"}))
		equal(t, "there was a grant: "+answer.String(), status, http.StatusOK)
		// Only a login that is known can be ended by reuse.
		form := url.Values{"grant_type": {"refresh_token"}, "client_id": {r.ClientID}, "refresh_token": {r.SpentToken}}
		contains(t, newBrowser(t, nil).request(http.MethodPost, node.Client("").URL+"/oauth/token", form.Encode()).String(), "used twice")
	}
}

func storeFixture(t *testing.T, size int, folder string) {
	t.Helper()
	f, provider, v := newFleet(t, size), newCompany(t), newVault(t)
	r := receipt{PublicURL: f.nodes[0].Client("").URL, Issuer: provider.URL, Vault: v.URL + "/mcp"}
	node := f.start(r.logins()...).nodes[0]
	browser := newVisitor(t, node)
	tokens := browser.logIn()
	c := holding(tokens.token(), node.Client(mcptest.Sessions)).Connect()
	v.connect(browser, linkIn(t, c.Call("vault_login", nil)), "ann", "")
	c.End()
	browser.refresh(tokens)
	r.ClientID, r.SpentToken = browser.id, tokens.Get("refresh_token").Text()

	for _, description := range []string{"First.", "Second."} {
		f.lines = fixtureBackend(t, description)
		node.Reload(f.config(node))
		c = user(0, node, mcptest.Sessions)
		c.Tools()
	}
	c.Call("count", nil)
	c.Call("peek", nil)
	startHeld(c, "link", object{"uri": "mem://approved"}).Close()
	awaitWaiting(node, 0)
	decide(node, awaitPending(node, 1)[0], "approve")
	startHeld(c, "link", object{"uri": "mem://pending"})
	r.Session = c.Session
	for _, node := range f.nodes {
		node.Stop(syscall.SIGTERM)
	}

	// Catalogs are only a cache, and are keyed by this run's paths.
	data := filepath.Join(node.Dir, "caddy", "mcp_gateway", "default")
	if f.store != nil {
		data = t.TempDir()
		f.store.Ask("del", "mcp_gateway:{default}:entries:records:catalogs")
		f.store.Ask("save")
		must(t, os.Rename(filepath.Join(f.store.Dir, "dump.rdb"), filepath.Join(data, "dump.rdb")))
	}
	must(t, os.RemoveAll(filepath.Join(data, "catalogs")))
	must(t, os.CopyFS(filepath.Join(folder, "data"), os.DirFS(data)))
	must(t, os.WriteFile(filepath.Join(folder, "receipt.json"), caddyconfig.JSON(r, nil), 0o600))
}

func TestStateOfANewerFormatIsLeftAlone(t *testing.T) {
	t.Parallel()
	const newer = "mcp_gateway record 2\nof tomorrow"
	f := newFleet(t, 1).start(stdio(t, "one").line())
	f.front.Client(mcptest.Sessions).Connect().Call("echo", nil)
	f.front.Stop(syscall.SIGTERM)
	records, _ := filepath.Glob(filepath.Join(f.front.Dir, "caddy", "mcp_gateway", "default", "*", "*"))
	for _, record := range records {
		must(t, os.WriteFile(record, []byte(newer), 0o600))
	}
	f.run(f.front)
	fails(t, f.front.Client(mcptest.Sessions).Connect().Call("echo", nil), codeDenied)
	f.front.Stop(syscall.SIGTERM)
	contains(t, f.front.Log(), "a newer version may have written it")
	equal(t, "a catalog and the pins", len(records), 2)
	for _, record := range records {
		content, _ := os.ReadFile(record)
		equal(t, record, string(content), newer)
	}
}
