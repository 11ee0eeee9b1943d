package integration

import (
	"encoding/pem"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"

	"golang.org/x/oauth2"

	"github.com/caddymcpgateway/caddy-mcp-gateway/internal/mcptest"
	"github.com/caddymcpgateway/caddy-mcp-gateway/internal/web"
)

func loginGateway(t *testing.T) (*mcptest.Caddy, *company, *visitor) {
	t.Helper()
	provider, caddy := newCompany(t), newCaddy(t)
	caddy.Start(caddy.Caddyfile("log\n" + block("mcp_gateway", stdio(t, "one").line(), authServer(caddy, provider.URL))))
	return caddy, provider, newVisitor(t, caddy)
}

func TestLoginSurvivesARestartAndLeavesNoSecret(t *testing.T) {
	t.Parallel()
	caddy, provider, v := loginGateway(t)
	consent := v.authorize()
	contains(t, string(consent.JSON), "&lt;b&gt;Editor&lt;/b&gt;</bdi>", "A program on this computer")
	contains(t, consent.Header.Get("Content-Security-Policy"), "frame-ancestors 'none'")
	back := v.follow(v.follow(v.answer(consent, "allow")))
	equal(t, "state", back.sent("state"), "a&b")
	equal(t, "iss", back.sent("iss"), caddy.Client("").URL)
	first := v.redeem(back.sent("code"))
	answers(t, caddy, "the token", first.token(), http.StatusOK)
	equal(t, "caller", lastCaller(caddy), "server:"+provider.URL+"#ann")
	seen := caddy.Get("/config/").String() + caddy.Log()

	caddy.Stop(syscall.SIGKILL)
	caddy.Run(caddy.Command("run", "--config", "Caddyfile"))
	answers(t, caddy, "after a restart", first.token(), http.StatusOK)
	second := v.refresh(first)
	answers(t, caddy, "refreshed", second.token(), http.StatusOK)

	seen += everythingKept(t, caddy)
	contains(t, seen, "/mcp/oauth/token")
	lacks(t, seen, append(provider.secrets, upstreamSecret, v.verifier, back.sent("code"),
		first.token(), second.token(), first.Get("refresh_token").Text(), second.Get("refresh_token").Text())...)
}

func TestAuthorizationRefusals(t *testing.T) {
	t.Parallel()
	caddy, provider, v := loginGateway(t)
	for name, change := range map[string][3]string{
		"altered redirect":         {"redirect_uri", clientRedirect + "/more", "invalid_request"},
		"another host":             {"redirect_uri", "http://localhost:1/back", "invalid_request"},
		"plain PKCE":               {"code_challenge_method", "plain", "invalid_request"},
		"no PKCE":                  {"code_challenge", "", "invalid_request"},
		"implicit flow":            {"response_type", "token", "unsupported_response_type"},
		"another resource":         {"resource", "https://other.example/mcp", "invalid_target"},
		"a scheme as the resource": {"resource", "http:", "invalid_target"},
		"made-up client":           {"client_id", v.id[1:], "invalid_client"},
	} {
		refused(t, name, v.authorize(change[0], change[1]), change[2])
	}
	for _, resource := range []string{"", strings.ToUpper(caddy.Client("").URL), caddy.Client("").URL + "/?a=b", strings.TrimSuffix(caddy.Client("").URL, "/mcp")} {
		equal(t, "the resource "+resource, v.authorize("resource", resource).StatusCode, http.StatusOK)
	}
	equal(t, "another loopback port", v.authorize("redirect_uri", "http://127.0.0.1:2/back").StatusCode, http.StatusOK)
	for _, redirect := range []string{"http://example.com/", "javascript:alert(1)", "https://a.example/#x", "https://a.example@b.example/", "/back"} {
		refused(t, redirect, v.register(object{"redirect_uris": []string{redirect}}), "invalid_redirect_uri")
	}
	equal(t, "an app's scheme", v.register(object{"redirect_uris": []string{"editor://app/back"}}).StatusCode, http.StatusCreated)

	victim := newVisitor(t, caddy)
	victim.authorize()
	refused(t, "another browser's consent form", victim.answer(v.authorize(), "allow"), "another browser")
	refused(t, "consent from another site", v.answer(v.authorize(), "allow", "Sec-Fetch-Site", "same-site"), "access_denied")
	refused(t, "another browser's callback", victim.follow(v.toCallback()), "another browser")
	equal(t, "denied", v.answer(v.authorize(), "deny").sent("error"), "access_denied")

	callback := v.toCallback()
	v.follow(callback)
	refused(t, "replayed callback", v.follow(callback), "expired")
	callback = v.toCallback()
	callback.Header.Set("Location", strings.Replace(callback.Header.Get("Location"), "iss=", "iss=x", 1))
	refused(t, "another issuer", v.follow(callback), "temporarily_unavailable")
	for name, c := range map[string]struct {
		user object
		code string
	}{
		"not allowed":              {object{"sub": "eve"}, "access_denied"},
		"groups left out":          {object{"groups": "staff", "_claim_names": object{"groups": "elsewhere"}}, "too many"},
		"userinfo of another user": {object{"groups": "staff", "userinfo": object{"sub": "bob"}}, "temporarily_unavailable"},
		"another client's token":   {object{"groups": "staff", "aud": "other"}, "temporarily_unavailable"},
		"another login's ID token": {object{"groups": "staff", "nonce": "other"}, "temporarily_unavailable"},
	} {
		provider.set(c.user)
		refused(t, name, v.follow(v.toCallback()), c.code)
	}
	answers(t, caddy, "the provider's own token", provider.Token(object{"aud": caddy.Client("").URL, "groups": "staff"}), http.StatusUnauthorized)
}

func TestCodesAndRefreshTokensWorkOnce(t *testing.T) {
	t.Parallel()
	caddy, _, v := loginGateway(t)
	code, other := v.code(), newVisitor(t, caddy)
	refused(t, "wrong verifier", v.redeem(code, "code_verifier", oauth2.GenerateVerifier()), "invalid_grant")
	refused(t, "altered redirect", v.redeem(code, "redirect_uri", "http://127.0.0.1:2/back"), "invalid_grant")
	refused(t, "another client", v.redeem(code, "client_id", other.id), "invalid_grant")
	refused(t, "a code as a refresh token", v.redeem("", "grant_type", "refresh_token", "refresh_token", code), "invalid_grant")
	tokens := v.redeem(code)
	answers(t, caddy, "the token", tokens.token(), http.StatusOK)
	answers(t, caddy, "a refresh token as an access token", tokens.Get("refresh_token").Text(), http.StatusUnauthorized)
	refused(t, "replayed code", v.redeem(code), "invalid_grant")
	answers(t, caddy, "after the replay", tokens.token(), http.StatusUnauthorized)

	first, unrelated := v.logIn(), other.logIn()
	second := v.refresh(first)
	answers(t, caddy, "refreshed", second.token(), http.StatusOK)
	refused(t, "reused refresh token", v.refresh(first), "used twice")
	refused(t, "its successor", v.refresh(second), "invalid_grant")
	answers(t, caddy, "after the reuse", second.token(), http.StatusUnauthorized)
	answers(t, caddy, "another client's login", unrelated.token(), http.StatusOK)

	var granted atomic.Int64
	var racing sync.WaitGroup
	code = v.code()
	for range 8 {
		racing.Go(func() {
			if v.redeem(code).StatusCode == http.StatusOK {
				granted.Add(1)
			}
		})
	}
	racing.Wait()
	equal(t, "grants of one code", granted.Load(), 1)
}

func TestWaysThatALoginEnds(t *testing.T) {
	t.Parallel()
	caddy, provider, v := loginGateway(t)
	for _, kind := range []string{"access_token", "refresh_token"} {
		tokens := v.logIn()
		answers(t, caddy, "before", tokens.token(), http.StatusOK)
		equal(t, "revoking", v.request(http.MethodPost, v.base+"revoke", v.form("token", tokens.Get(kind).Text())).StatusCode, http.StatusOK)
		answers(t, caddy, "revoked by its "+kind, tokens.token(), http.StatusUnauthorized)
	}
	demoted, regrouped, dismissed, ruledOut := v.logIn(), v.logIn(), v.logIn(), v.logIn()
	provider.Down.Store(true)
	refused(t, "while the provider is down", v.refresh(demoted), "temporarily_unavailable")
	provider.Down.Store(false)
	demoted = v.refresh(demoted)
	answers(t, caddy, "once it is back", demoted.token(), http.StatusOK)
	provider.set(object{"sub": "ann"})
	refused(t, "out of the group", v.refresh(demoted), "may not use")
	provider.set(object{"no ID token": true, "userinfo": object{"sub": "ann", "groups": "guests"}})
	refused(t, "out of the group by the userinfo alone", v.refresh(regrouped), "may not use")
	provider.set(nil)
	refused(t, "disabled at the provider", v.refresh(dismissed), "no longer stands")
	answers(t, caddy, "after that", dismissed.token(), http.StatusUnauthorized)

	answers(t, caddy, "under the old rule", ruledOut.token(), http.StatusOK)
	caddy.Reload(config(caddy, stdio(t, "one").line(), strings.Replace(authServer(caddy, provider.URL), "staff", "board", 1)))
	answers(t, caddy, "under the new rule", ruledOut.token(), http.StatusForbidden)
}

func TestOverlappingRefreshesAreNoReuse(t *testing.T) {
	t.Parallel()
	caddy, provider, v := loginGateway(t)
	tokens, revoked, refreshed := v.logIn(), v.logIn(), make(chan page)
	provider.mu.Lock() // It hangs.
	for range 4 {
		go func() { refreshed <- v.refresh(tokens) }()
	}
	mcptest.Eventually(t, "all four wait", func() bool {
		return strings.Count(caddy.Get("/debug/pprof/goroutine?debug=2").String(), "server.(*Server).grant(") == 4
	})
	equal(t, "revoking meanwhile", v.request(http.MethodPost, v.base+"revoke", v.form("token", revoked.token())).StatusCode, http.StatusOK)
	provider.mu.Unlock()
	for range 4 {
		answers(t, caddy, "refreshed", (<-refreshed).token(), http.StatusOK)
	}
}

func TestConfidentialClient(t *testing.T) {
	t.Parallel()
	_, _, v := loginGateway(t)
	registered := v.register(object{"redirect_uris": []string{clientRedirect}})
	v.id = registered.Get("client_id").Text()
	code := v.code()
	refused(t, "without its secret", v.redeem(code), "invalid_client")
	equal(t, "with it", v.redeem(code, "client_secret", registered.Get("client_secret").Text()).StatusCode, http.StatusOK)
}

func TestClientMetadataDocuments(t *testing.T) {
	t.Parallel()
	var fetches atomic.Int64
	documents := httptest.NewTLSServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		fetches.Add(1)
		web.WriteJSON(w, http.StatusOK, object{"client_id": "https://" + r.Host + "/client.json", "client_name": "Editor", "redirect_uris": []string{clientRedirect}})
	}))
	t.Cleanup(documents.Close)
	provider, caddy, b := newCompany(t), newCaddy(t), stdio(t, "one")
	caddy.Env = []string{"SSL_CERT_FILE=" + caddy.WriteFile("roots.pem", string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: documents.Certificate().Raw})))}
	v := newVisitor(t, caddy.Start(config(caddy, b.line(), authServer(caddy, provider.URL))))
	v.id = documents.URL + "/client.json"
	refused(t, "on a private address", v.authorize(), "invalid_client")
	equal(t, "fetches", fetches.Load(), 0)

	caddy.Reload(config(caddy, b.line(), authServer(caddy, provider.URL, "client_hosts "+documents.Listener.Addr().String())))
	caddy.HTTP.CloseIdleConnections()
	contains(t, string(v.authorize().JSON), v.id)
	refused(t, "about another client", v.authorize("client_id", documents.URL+"/other.json"), "invalid_client")
	refused(t, "a redirect that it does not list", v.authorize("redirect_uri", "https://other.example/"), "invalid_request")
	answers(t, caddy, "its token", v.logIn().token(), http.StatusOK)
}
