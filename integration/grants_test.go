package integration

import (
	"fmt"
	"io/fs"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/caddymcpgateway/caddy-mcp-gateway/internal/mcptest"
)

func publicURL(caddy *mcptest.Caddy) string { return "public_url " + caddy.Client("").URL }

// vaultGateway serves the user of this machine, whose browser it knows as it knows their client.
func vaultGateway(t *testing.T, lines ...string) (*mcptest.Caddy, *visitor) {
	t.Helper()
	caddy := newCaddy(t)
	return caddy.Start(config(caddy, append(lines, publicURL(caddy))...)), newBrowser(t, caddy.HTTP.Transport)
}

// everythingKept returns the config, the log, and every file of a Caddy's.
func everythingKept(t *testing.T, caddy *mcptest.Caddy) string {
	t.Helper()
	seen := caddy.Get("/config/").String() + caddy.Status().String()
	must(t, filepath.WalkDir(caddy.Dir, func(path string, _ fs.DirEntry, _ error) error {
		content, _ := os.ReadFile(path) // A folder has none.
		seen += string(content)
		return nil
	}))
	return seen
}

func TestTwoUsersHaveTheirOwnAccountsAndLeaveNoSecret(t *testing.T) {
	t.Parallel()
	caddy, provider, v, open := newCaddy(t), newCompany(t), newVault(t), stdio(t, "open")
	old, fresh := strings.Repeat("a", 44), strings.Repeat("b", 44)
	caddy.Env, caddy.Globals = []string{"OLD=" + old, "NEW=" + fresh}, "debug"
	lines := []string{v.line("oauth"), open.line(), authServer(caddy, provider.URL), block("record "+filepath.Join(caddy.Dir, "record"), "bodies")}
	with := func(secret string) string {
		return caddy.Caddyfile("log\n" + block("mcp_gateway", append(lines, "secret "+secret)...))
	}
	caddy.Start(with("{env.OLD}"))
	browsers, logins, clients := map[string]*visitor{}, map[string]page{}, map[string]*mcptest.Client{}
	for _, user := range []string{"ann", "bob"} {
		provider.set(object{"sub": user, "groups": []string{"staff"}})
		browsers[user] = newVisitor(t, caddy)
		logins[user] = browsers[user].logIn()
		clients[user] = holding(logins[user].token(), caddy.Client(mcptest.Sessions)).Connect()
	}
	ann, bob := clients["ann"], clients["bob"]
	changes := ann.Listen()
	contains(t, strings.Join(ann.Tools(), " "), "open_echo", "vault_login")
	link := linkIn(t, ann.Call("vault_login", nil))
	equal(t, "a name with its prefix", linkIn(t, ann.Call("vault_echo", nil)), link)

	// Ann sends Bob her link, and then the one that it leads to. He is logged in at the provider, in two browsers.
	v.change(func(s *vaultState) { s.account = "bob" })
	for _, browser := range []*visitor{browsers["bob"], newBrowser(t, nil)} {
		refused(t, "another's link", browser.consent(link, ""), "another user")
	}
	address, ticket, _ := strings.Cut(link, "?ticket=")
	refused(t, "posted straight", browsers["bob"].request(http.MethodPost, address, "answer=allow&question="+ticket), "another user")
	refused(t, "forged consent", browsers["ann"].request(http.MethodPost, address, "answer=allow&question="+ticket, "Sec-Fetch-Site", "cross-site"), "own page")
	refused(t, "the server's link", browsers["bob"].browse(browsers["ann"].consent(link, "")), "another browser")
	equal(t, "codes redeemed", v.count("authorization_code"), 0)

	provider.set(object{"sub": "ann", "groups": []string{"staff"}})
	v.connect(newBrowser(t, nil), link, "ann", "")
	changes.Await("notifications/tools/list_changed")
	contains(t, strings.Join(ann.Tools(), " "), "vault_of_ann")
	lacks(t, strings.Join(bob.Tools(), " "), "vault_of_ann", "vault_echo")
	contains(t, ann.Call("vault_login", nil).Says(), "no further login")
	v.connect(browsers["bob"], linkIn(t, bob.Call("vault_of_ann", nil)), "bob", "")
	equal(t, "logins at the backend", len(slices.DeleteFunc(caddy.Audit("login"), func(e mcptest.JSON) bool { return e.Get("backend") == nil })), 2)

	equal(t, "registrations", v.state().registrations, 2) // One attempt of Ann's never came back.

	eachIsThemselves := func(when string) {
		for user, other := range map[string]string{"ann": "bob", "bob": "ann"} {
			for _, revision := range clientRevisions {
				c := holding(logins[user].token(), caddy.Client(revision)).Connect()
				lacks(t, strings.Join(c.Tools(), " "), "vault_of_"+other, "vault_login")
				equal(t, when, c.Call("vault_of_"+user, nil).Says(), "ran of_"+user)
				contains(t, c.Call("vault_echo", object{"mine": "TOKEN"}).Says(), "-by-gateway")
			}
		}
	}
	eachIsThemselves("at first")
	stream, _ := knock(holding(logins["bob"].token(), ann))
	equal(t, "another user's session", stream.Status, http.StatusNotFound)
	lacks(t, browsers["bob"].request(http.MethodGet, bob.URL+"/healthz", "", "Authorization", "Bearer "+logins["bob"].token()).String(), "degraded")
	seen := everythingKept(t, caddy)

	caddy.Stop(syscall.SIGKILL)
	caddy.Run(caddy.Command("run", "--config", "Caddyfile"))
	for user := range logins {
		toldStateLost(t, holding(logins[user].token(), caddy.Client(mcptest.Stateless)).Connect().Call("vault_echo", nil))
	}
	eachIsThemselves("after a restart")

	given := []string{old, fresh, upstreamSecret, vaultSecret}
	caddy.Reload(with("{env.NEW} {env.OLD}"))
	mcptest.Eventually(t, "the records have moved", func() bool { return strings.Contains(caddy.Log(), "no stored record needs a retired secret") })
	eachIsThemselves("under both secrets")
	for user, login := range logins {
		provider.set(object{"sub": user, "groups": []string{"staff"}})
		logins[user] = browsers[user].refresh(login)
		given = append(given, login.token(), login.Get("refresh_token").Text(), logins[user].token(), logins[user].Get("refresh_token").Text())
	}
	caddy.Reload(with("{env.NEW}"))
	eachIsThemselves("under a new secret")

	shown := slices.Compact(slices.Sorted(slices.Values(v.state().shown)))
	equal(t, "tokens that the backend has seen, with none", len(shown), 3)
	seen += everythingKept(t, caddy)
	contains(t, seen, "/oauth/backends/vault/connect", `"mine"`)
	for _, secret := range slices.Concat(given, provider.secrets, v.state().secrets) {
		lacks(t, seen, strings.TrimSuffix(secret, "/+"))
	}
}

func TestLoginByElicitation(t *testing.T) {
	t.Parallel()
	for _, revision := range clientRevisions {
		v := newVault(t)
		caddy, browser := vaultGateway(t, v.line("oauth"), block("budget", "max_calls 3"))
		c := caddy.Client(revision)
		c.Capabilities = object{"elicitation": object{"url": object{}}}
		same(t, "tools", c.Connect().Tools(), "vault_login")
		c.Answer = func(*mcptest.Message) object { return object{"action": "decline"} }
		linkIn(t, c.Call("vault_login", nil))

		var browsing sync.WaitGroup
		asked := 0
		c.Answer = func(request *mcptest.Message) object {
			asked++
			equal(t, "mode", request.Params.Get("mode").Text(), "url")
			browsing.Go(func() {
				time.Sleep(50 * time.Millisecond) // Clients accept as they open the page.
				v.connect(browser, request.Params.Get("url").Text(), "ann", "")
			})
			return object{"action": "accept"}
		}
		equal(t, "after a login and a step up", c.Call("write", nil).Says(), "ran write")
		equal(t, "the earlier scope is kept", v.state().tokens[v.state().shown[len(v.state().shown)-1]].Get("scope"), "read write")
		fails(t, c.Call("never", nil), codeUnavailable, "403")
		equal(t, "counted once each", c.Call("of_ann", nil).Says(), "ran of_ann")
		browsing.Wait()
		equal(t, "logins", asked, 2)
		equal(t, "registrations, since one may be held to its scopes", v.state().registrations, 2)
	}
}

func TestOneRefreshAtATime(t *testing.T) {
	t.Parallel()
	v := newVault(t)
	caddy, browser := vaultGateway(t, v.line("oauth"))
	c := caddy.Client(mcptest.Stateless).Connect()
	race := func(what string, refreshes int) {
		var calls []*mcptest.Stream
		for range 5 {
			calls = append(calls, c.StartCall("of_ann", nil))
		}
		for _, call := range calls {
			equal(t, what, call.Response().Says(), "ran of_ann")
		}
		equal(t, "refreshes when "+what, v.count("refresh_token"), refreshes)
	}
	v.change(func(s *vaultState) { s.lifetime = 1 })
	v.connect(browser, linkIn(t, c.Call("of_ann", nil)), "ann", "")
	v.change(func(s *vaultState) { s.lifetime = 3600 })
	time.Sleep(time.Second)
	race("expired", 1)
	v.change(func(s *vaultState) { clear(s.tokens) })
	race("refused", 2)

	v.change(func(s *vaultState) { clear(s.tokens); clear(s.tickets) })
	link := linkIn(t, c.Call("of_ann", nil))
	requests := len(v.state().shown)
	linkIn(t, c.Call("of_ann", nil))
	linkIn(t, c.Call("vault_login", nil))
	equal(t, "requests while it rests", len(v.state().shown), requests)
	v.connect(browser, link, "ann", "")
	race("logged in again", 3)
}

func TestLoginsThatCannotWorkSayWhy(t *testing.T) {
	t.Parallel()
	v := newVault(t)
	elsewhere := strings.Replace(v.URL, "127.0.0.1", "localhost", 1)
	caddy, browser := vaultGateway(t, v.line("oauth"))
	c := caddy.Client(mcptest.Sessions).Connect()
	for says, documents := range map[string][2]object{
		"set client_id":    {{"registration_endpoint": nil}},
		"PKCE":             {{"code_challenge_methods_supported": nil}},
		"another issuer":   {{"issuer": v.URL + "/other"}},
		"must be absolute": {{"authorization_endpoint": "javascript:alert(1)"}},
		"another resource": {1: {"resource": v.URL + "/mc"}},
		"trusted_hosts":    {1: {"authorization_servers": []string{elsewhere}}},
	} {
		v.change(func(s *vaultState) { s.server, s.resource = documents[0], documents[1] })
		said := c.Call("vault_login", nil).Says()
		contains(t, said, "cannot start", says)
		lacks(t, said, "ticket=")
	}

	v.change(func(s *vaultState) { s.server, s.resource, s.refusesResource = nil, nil, true })
	refused(t, "a resource", browser.browse(browser.consent(linkIn(t, c.Call("vault_login", nil)), "")), "set resource off")
	caddy.Reload(config(caddy, publicURL(caddy), v.line("oauth", "resource off", "client_id mine", "client_secret "+vaultSecret, "trusted_hosts localhost")))
	link := linkIn(t, c.Call("vault_login", nil))
	for _, change := range [][2]string{{"iss=", "iss=x"}, {"iss=", "x="}, {"code=", "code=x"}} {
		back := browser.follow(browser.consent(link, "")).Header.Get("Location")
		refused(t, change[1], browser.request(http.MethodGet, strings.Replace(back, change[0], change[1], 1), ""), "cannot go on")
		refused(t, "a second answer", browser.request(http.MethodGet, back, ""), "expired")
	}
	v.connect(browser, link, "ann", "")
	equal(t, "without a resource", c.Call("of_ann", nil).Says(), "ran of_ann")

	v.change(func(s *vaultState) { s.resource = object{"authorization_servers": []string{elsewhere}} })
	contains(t, c.Call("write", nil).Says(), "its client_id was used at")
}

func TestSharedGrantIsMadeByWhoMay(t *testing.T) {
	t.Parallel()
	v := newVault(t)
	const annToken, bobToken = "the-gateway-token-of-ann", "the-gateway-token-of-bob"
	caddy, browser := vaultGateway(t, v.line("oauth", "shared `caller.name == 'ann'`"), block("auth static", "ann "+annToken, "bob "+bobToken))
	ann, bob := holding(annToken, caddy.Client(mcptest.Stateless)).Connect(), holding(bobToken, caddy.Client(mcptest.Sessions)).Connect()
	link := linkIn(t, ann.Call("vault_login", nil))
	contains(t, bob.Call("vault_login", nil).Says(), "may not make it")
	contains(t, browser.request(http.MethodGet, link, "").String(), "Everybody", `type="password"`)
	for token, says := range map[string]string{"": "does not know", bobToken: "another user"} {
		refused(t, "another's token", browser.consent(link, token), says)
	}
	v.connect(browser, link, "team", annToken)
	equal(t, "for another caller", bob.Call("of_team", nil).Says(), "ran of_team")
}

// rerouted sends what is meant for a public address to a Caddy.
type rerouted struct{ caddy *mcptest.Caddy }

func (r rerouted) RoundTrip(request *http.Request) (*http.Response, error) {
	if request.URL.Scheme == "https" {
		request = request.Clone(request.Context())
		request.URL.Scheme, request.URL.Host = "http", fmt.Sprint("127.0.0.1:", r.caddy.Port)
		request.Host = request.URL.Host
	}
	return r.caddy.HTTP.Transport.RoundTrip(request)
}

func TestClientMetadataDocument(t *testing.T) {
	t.Parallel()
	v := newVault(t)
	v.server = object{"client_id_metadata_document_supported": true}
	caddy := gateway(t, v.line("oauth"), "public_url https://gateway.example/mcp")
	c, browser := caddy.Client(mcptest.Sessions).Connect(), newBrowser(t, rerouted{caddy})
	link := linkIn(t, c.Call("vault_login", nil))
	sent := browser.consent(link, "")
	document := browser.request(http.MethodGet, sent.sent("client_id"), "")
	equal(t, "its id", document.Get("client_id").Text(), "https://gateway.example/mcp/oauth/backends/vault/client.json")
	equal(t, "its redirect", document.Get("redirect_uris").List()[0].Text(), sent.sent("redirect_uri"))
	v.connect(browser, link, "ann", "")
	equal(t, "call", c.Call("of_ann", nil).Says(), "ran of_ann")
	equal(t, "registrations", v.state().registrations, 0)
}

func TestProcessGetsItsUsersToken(t *testing.T) {
	t.Parallel()
	v, b := newVault(t), stdio(t, "one")
	v.lifetime = 3
	caddy, browser := vaultGateway(t, b.line("env KEY key={mcp.token}", "spare off", block("credentials oauth", "issuer "+v.URL)))
	c := caddy.Client(mcptest.Sessions).Connect()
	link := linkIn(t, c.Call("one_login", nil))
	equal(t, "processes before the login", b.starts(), 0)
	v.connect(browser, link, "ann", "")
	contains(t, c.Call("surroundings", nil).Text, "KEY=key=[masked-by-gateway:credential]")
	token := v.state().secrets[1]
	c.Call("stderr", object{"text": "it is " + token})
	mcptest.Eventually(t, "the line is logged", func() bool { return strings.Contains(caddy.Log(), "it is [masked") })

	v.change(func(s *vaultState) { s.lifetime = 3600 })
	mcptest.Eventually(t, "the token expires", func() bool { return strings.Contains(c.Call("pid", nil).Says(), "to give it a new token") })
	contains(t, c.Call("surroundings", nil).Text, "KEY=key=[masked-by-gateway:credential]")
	lacks(t, caddy.Log(), token)
}
