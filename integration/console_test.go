package integration

import (
	"fmt"
	"net/http"
	"regexp"
	"strings"
	"testing"

	"github.com/caddymcpgateway/caddy-mcp-gateway/internal/mcptest"
)

// open gets a page, after any redirects.
func (v *visitor) open(address string) page { return v.browse(v.request(http.MethodGet, address, "")) }

// submit posts a form with the proof that a page has in it.
func (v *visitor) submit(from page, address, fields string, header ...string) page {
	return v.request(http.MethodPost, address, fields+"&csrf="+string(regexp.MustCompile(`name="csrf" value="(.*?)"`).FindSubmatch(from.JSON)[1]), header...)
}

func consoleOf(caddy *mcptest.Caddy) string { return caddy.Client("").URL + "/console/" }

func withToken(t *testing.T, caddy *mcptest.Caddy, token string) (*visitor, page) {
	t.Helper()
	browser := newBrowser(t, nil)
	return browser, browser.browse(browser.request(http.MethodPost, consoleOf(caddy)+"login", "token="+token))
}

var consolePages = []string{"", "approvals", "changes", "backends", "tools", "conversations", "activity", "account"}

func TestConsoleIsClosedToThisMachine(t *testing.T) {
	t.Parallel()
	b := stdio(t, "one")
	caddy := gateway(t, b.line(), block("approval", "require echo", "reviewers `true`", "self_approval"))
	held := startHeld(caddy.Client(mcptest.Sessions).Connect(), "echo", object{"text": "hello"})
	root, browser := consoleOf(caddy), newBrowser(t, nil)
	approve := root + "approvals/" + awaitPending(caddy, 1)[0].Get("id").Text()
	for _, path := range consolePages {
		equal(t, "the status of "+path, browser.open(root+path).StatusCode, http.StatusUnauthorized)
	}
	equal(t, "approving", browser.request(http.MethodPost, approve, "decision=approved").StatusCode, http.StatusUnauthorized)
	for _, token := range []string{"", "a-guess"} {
		_, refusal := withToken(t, caddy, token)
		equal(t, "a login", refusal.StatusCode, http.StatusUnauthorized)
	}

	link := operator{caddy: caddy}.json(0, "console").Get("url").Text()
	queue := browser.open(link)
	contains(t, queue.Header.Get("Content-Security-Policy"), "default-src 'none'", "frame-ancestors 'none'")
	contains(t, string(newBrowser(t, nil).open(link).JSON), "has been used")
	for _, path := range consolePages {
		equal(t, "the status of "+path, browser.open(root+path).StatusCode, http.StatusOK)
	}
	refused(t, "no proof", browser.request(http.MethodPost, approve, "decision=approved"), "another site")
	refused(t, "another port", browser.submit(queue, approve, "decision=approved", "Sec-Fetch-Site", "same-site"), "another site")
	same(t, "calls", b.calls())
	browser.submit(queue, approve, "decision=approved")
	contains(t, held.Response().Says(), "hello")

	id := caddy.Audit("call")[0].Get("conversation").Text()
	browser.submit(queue, root+"backends/one", "")
	browser.submit(queue, root+"conversations/"+id, "")
	contains(t, string(browser.open(root+"conversations/"+id).JSON), "has ended", "result ok", "by <bdi>console_link")
	contains(t, string(browser.open(root+"activity").JSON), "1 succeeded, 0 failed, 0 denied")
	stolen := queue.Request.Header.Get("Cookie")
	browser.submit(queue, root+"logout", "")
	equal(t, "a copy of the cookie", newBrowser(t, nil).request(http.MethodGet, root+"tools", "", "Cookie", stolen).StatusCode, http.StatusUnauthorized)
}

func TestConsoleShowsEachPersonTheirPart(t *testing.T) {
	t.Parallel()
	const ann, bob, payments = "the-token-of-ann-the-admin", "the-token-of-bob-the-user", "the-token-for-payments"
	caddy, v := newCaddy(t), newVault(t)
	with := func(reviewers string) string {
		return config(caddy, publicURL(caddy), block("auth static", "ann "+ann, "bob "+bob), v.line("oauth"), stdio(t, "one").line(),
			stdio(t, "pay").line(block("approval", "reviewer_token "+payments)), block("approval", "require one_echo pay_echo", "reviewers `caller.name == '"+reviewers+"'`"))
	}
	caddy.Start(with("ann"))
	root, c := consoleOf(caddy), holding(ann, caddy.Client(mcptest.Sessions)).Connect()
	startHeld(c, "one_echo", object{"text": "her own"})
	startHeld(c, "pay_echo", object{"text": strings.Repeat("x", 9000) + "the money"})
	pending := awaitPending(caddy, 2)
	own, payment := root+"approvals/"+pending[0].Get("id").Text(), root+"approvals/"+pending[1].Get("id").Text()

	admin, queue := withToken(t, caddy, ann)
	contains(t, string(queue.JSON), "her own", "Someone else must approve")
	lacks(t, string(queue.JSON), "pay")
	refused(t, "her own call", admin.submit(queue, own, "decision=approved"), "their own call")
	refused(t, "another reviewer's call", admin.submit(queue, payment, "decision=approved"), "no such request")

	treasurer, queue := withToken(t, caddy, payments)
	lacks(t, string(queue.JSON), "her own", "the money", `value="approved"`)
	contains(t, string(treasurer.open(payment).JSON), "the money", `value="approved"`)
	equal(t, "a reviewer of one backend", treasurer.open(root+"conversations").StatusCode, http.StatusForbidden)

	user, account := withToken(t, caddy, bob)
	contains(t, string(account.JSON), "not connected", c.URL, "YOUR_TOKEN")
	lacks(t, string(account.JSON), bob)
	for _, path := range consolePages[1:7] {
		equal(t, "the status of "+path, user.open(root+path).StatusCode, http.StatusForbidden)
	}
	v.connect(user, user.request(http.MethodGet, root+"connect/vault", "").Header.Get("Location"), "bob", bob)
	contains(t, string(user.open(root).JSON), "Disconnect")
	contains(t, string(admin.open(root+"account").JSON), "not connected")
	contains(t, string(user.browse(user.submit(account, root+"disconnect/vault", "")).JSON), "not connected")

	for range 20 {
		withToken(t, caddy, bob)
	}
	equal(t, "his oldest login", user.open(root).StatusCode, http.StatusUnauthorized)
	equal(t, "hers", admin.open(root).StatusCode, http.StatusOK)

	caddy.Reload(with("nobody"))
	equal(t, "one who no longer reviews", newBrowser(t, nil).request(http.MethodGet, root+"tools", "", "Authorization", "Bearer "+ann).StatusCode, http.StatusForbidden)
	admin.browser.CloseIdleConnections()
	equal(t, "her browser", admin.open(root+"tools").StatusCode, http.StatusForbidden)
}

func TestConsoleLoginAtTheProvider(t *testing.T) {
	t.Parallel()
	caddy, provider := newCaddy(t), newCompany(t)
	caddy.Start(config(caddy, stdio(t, "one").line(), authServer(caddy, provider.URL), block("approval", "reviewers `'admins' in caller.groups`")))
	equal(t, "coming back without a login", newBrowser(t, nil).open(consoleOf(caddy)+"greet/back").StatusCode, http.StatusUnauthorized)
	for group, status := range map[string]int{"admins": http.StatusOK, "others": http.StatusForbidden} {
		provider.set(object{"sub": group, "groups": []string{"staff", group}})
		browser := newBrowser(t, nil)
		equal(t, "the first page", browser.open(consoleOf(caddy)+"greet").StatusCode, http.StatusOK)
		equal(t, "an operator's page for "+group, browser.open(consoleOf(caddy)+"backends").StatusCode, status)
		browser.submit(browser.open(consoleOf(caddy)), consoleOf(caddy)+"logout", "")
		equal(t, "coming back after a logout", browser.open(consoleOf(caddy)+"greet/back").StatusCode, http.StatusUnauthorized)
	}
	browser := newBrowser(t, &http.Transport{DisableKeepAlives: true})
	browser.open(consoleOf(caddy) + "greet")
	caddy.Reload(config(caddy, stdio(t, "one").line(), strings.Replace(authServer(caddy, provider.URL), "'staff'", "'nobody'", 1)))
	equal(t, "one who may no longer log in", browser.open(consoleOf(caddy)).StatusCode, http.StatusUnauthorized)
}

func TestConsoleLinkLeadsToTheGateway(t *testing.T) {
	t.Parallel()
	caddy, one := newCaddy(t), stdio(t, "one").line()
	site := func(host string, lines ...string) string {
		return block(fmt.Sprintf("http://%s:%d", host, caddy.Port), append(lines, "bind 127.0.0.1")...) + "\n"
	}
	caddy.Start(caddy.WithGlobals(site("www.example.localhost", "respond other") + site("mcp.localhost", block("mcp_gateway plain", one)) +
		site("127.0.0.1", block("handle_path /team/*", block("mcp_gateway team", one, fmt.Sprintf("public_url http://127.0.0.1:%d/team/mcp", caddy.Port))))))
	o := operator{caddy: caddy}
	contains(t, o.says(exitError, "console"), "several gateways")
	contains(t, o.says(0, "console", "--gateway", "plain"), "http://mcp.localhost:")
	contains(t, string(newBrowser(t, nil).open(o.json(0, "console", "--gateway", "team").Get("url").Text()).JSON), "No call is waiting")
}

func TestDeepArgumentsMakeNoLargePage(t *testing.T) {
	t.Parallel()
	caddy := gateway(t, stdio(t, "one").line(), block("approval", "require echo"))
	startHeld(caddy.Client(mcptest.Sessions).Connect(), "echo", object{"a": mcptest.JSON(strings.Repeat("[", 900) + strings.Repeat("1,", 3000) + "1" + strings.Repeat("]", 900))})
	o := operator{caddy: caddy}
	if size := len(newBrowser(t, nil).open(o.json(0, "console").Get("url").Text()).JSON) + len(o.json(0, "approvals")); size > 64<<10 {
		t.Errorf("8 KB of arguments are shown in %d bytes", size)
	}
}
