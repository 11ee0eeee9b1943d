package integration

import (
	"bytes"
	"cmp"
	"crypto/rand"
	"encoding/json"
	"io"
	"maps"
	"net/http"
	"net/http/cookiejar"
	"net/http/httptest"
	"net/url"
	"regexp"
	"slices"
	"strings"
	"sync"
	"testing"

	"golang.org/x/oauth2"

	"github.com/caddymcpgateway/caddy-mcp-gateway/internal/mcptest"
	"github.com/caddymcpgateway/caddy-mcp-gateway/internal/web"
)

const vaultSecret = "the-secret-of-the-gateway-at-the-vault"

// vault is a backend that wants OAuth, and its authorization server. Each account has a tool
// of its own, and echo puts the token in place of TOKEN. Codes and refresh tokens work once.
type vault struct {
	URL string

	mu sync.Mutex
	vaultState
	accounts map[string]*mcptest.Remote
}

type vaultState struct {
	// account is who logs in next, and lifetime is that of their tokens, in seconds.
	account  string
	lifetime int
	// server and resource are laid over the two metadata documents.
	server, resource object
	// refusesResource is a quirk of some providers.
	refusesResource bool
	// tickets has codes and refresh tokens, and tokens the access tokens, with what they were asked for with.
	tickets, tokens map[string]url.Values
	// secrets is all that it has given out, asked the forms at its token endpoint, and shown the tokens at its MCP endpoint.
	secrets, shown []string
	asked          []url.Values
	registrations  int
}

func newVault(t testing.TB) *vault {
	t.Helper()
	v := &vault{accounts: map[string]*mcptest.Remote{}}
	v.tickets, v.tokens, v.lifetime = map[string]url.Values{}, map[string]url.Values{}, 3600
	server := httptest.NewServer(v)
	t.Cleanup(func() {
		server.CloseClientConnections()
		server.Close()
	})
	v.URL = server.URL
	return v
}

func (v *vault) line(credentials string, options ...string) string {
	return block("backend vault http "+v.URL+"/mcp", block("credentials "+credentials, options...))
}

func (v *vault) change(change func(*vaultState)) vaultState {
	v.mu.Lock()
	defer v.mu.Unlock()
	change(&v.vaultState)
	return v.vaultState
}

func (v *vault) state() vaultState { return v.change(func(*vaultState) {}) }

// count returns how often the token endpoint has been asked with a grant type.
func (v *vault) count(grantType string) int {
	return len(slices.DeleteFunc(slices.Clone(v.state().asked), func(form url.Values) bool { return form.Get("grant_type") != grantType }))
}

func (s *vaultState) give(into map[string]url.Values, request url.Values) string {
	secret := request.Get("account") + "." + rand.Text() + "/+"
	into[secret], s.secrets = request, append(s.secrets, secret)
	return secret
}

func (v *vault) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	if r.URL.Path == "/mcp" {
		v.serveMCP(w, r)
		return
	}
	v.mu.Lock()
	defer v.mu.Unlock()
	var answer object
	switch r.URL.Path {
	case "/.well-known/oauth-protected-resource/mcp":
		answer = object{"resource": v.URL + "/mcp", "authorization_servers": []string{v.URL}, "scopes_supported": []string{"read"}}
		maps.Copy(answer, v.resource)
	case "/.well-known/oauth-authorization-server":
		answer = object{
			"issuer": "http://" + r.Host, "authorization_endpoint": v.URL + "/authorize", "token_endpoint": v.URL + "/token", "registration_endpoint": v.URL + "/register",
			"code_challenge_methods_supported": []string{"S256"}, "authorization_response_iss_parameter_supported": true,
		}
		maps.Copy(answer, v.server)
	case "/register":
		v.registrations++
		answer = object{"client_id": "registered", "client_secret": vaultSecret}
	case "/authorize":
		request, back := r.URL.Query(), url.Values{"state": {r.FormValue("state")}, "iss": {v.URL}}
		if request.Set("account", v.account); v.refusesResource && request.Has("resource") {
			back.Set("error", "invalid_target")
		} else {
			back.Set("code", v.give(v.tickets, request))
		}
		http.Redirect(w, r, r.FormValue("redirect_uri")+"?"+back.Encode(), http.StatusFound)
		return
	case "/token":
		answer = v.answerToken(r)
	default:
		http.NotFound(w, r)
		return
	}
	web.WriteJSON(w, map[bool]int{true: http.StatusOK, false: http.StatusBadRequest}[answer["error"] == nil], answer)
}

func (v *vault) answerToken(r *http.Request) object {
	presented := r.FormValue("code") + r.FormValue("refresh_token")
	request, known := v.tickets[presented]
	delete(v.tickets, presented)
	v.asked = append(v.asked, r.Form)
	if presented == "" {
		request, known = url.Values{"account": {"machine"}, "scope": r.Form["scope"], "resource": r.Form["resource"]}, true
	}
	switch _, secret, _ := r.BasicAuth(); {
	case secret != vaultSecret && !strings.HasPrefix(r.FormValue("client_id"), "https://"):
		return object{"error": "invalid_client", "error_description": "not " + secret}
	case v.refusesResource && r.Form.Has("resource"), known && r.FormValue("resource") != request.Get("resource"):
		return object{"error": "invalid_target"}
	case !known, r.Form.Has("code") && oauth2.S256ChallengeFromVerifier(r.FormValue("code_verifier")) != request.Get("code_challenge"):
		return object{"error": "invalid_grant"}
	}
	return object{"token_type": "Bearer", "expires_in": v.lifetime, "access_token": v.give(v.tokens, request), "refresh_token": v.give(v.tickets, request)}
}

func (v *vault) serveMCP(w http.ResponseWriter, r *http.Request) {
	token := cmp.Or(r.Header.Get("X-Key"), strings.TrimPrefix(r.Header.Get("Authorization"), "Bearer "))
	body, _ := io.ReadAll(r.Body)
	r.Body = io.NopCloser(bytes.NewReader(bytes.ReplaceAll(body, []byte("TOKEN"), []byte(strings.ReplaceAll(token, "/", `\/`)))))
	v.mu.Lock()
	request, known := v.tokens[token]
	name := request.Get("account")
	if v.shown = append(v.shown, token); v.accounts[name] == nil {
		v.accounts[name] = &mcptest.Remote{Script: mcptest.Script{Name: "ran", Tools: append(v.tools(), mcptest.Tool("of_"+name))}}
	}
	account := v.accounts[name]
	v.mu.Unlock()
	switch called := mcptest.ParseMessage(body).Params.Get("name").Text(); {
	case !known:
		w.Header().Set("WWW-Authenticate", "Bearer")
		w.WriteHeader(http.StatusUnauthorized)
	case called == "never", called == "write" && !strings.Contains(request.Get("scope"), "write"):
		w.Header().Set("WWW-Authenticate", `Bearer error="insufficient_scope", scope="write"`)
		w.WriteHeader(http.StatusForbidden)
	default:
		account.ServeHTTP(w, r)
	}
}

func (*vault) tools() []json.RawMessage {
	return []json.RawMessage{mcptest.Tool("write"), mcptest.Tool("never")}
}

// admit makes a token valid for an account.
func (v *vault) admit(token, account string) {
	v.change(func(s *vaultState) { s.tokens[token] = url.Values{"account": {account}} })
}

func newBrowser(t testing.TB, transport http.RoundTripper) *visitor {
	t.Helper()
	jar, err := cookiejar.New(nil)
	must(t, err)
	return &visitor{t: t, browser: &http.Client{Jar: jar, Transport: transport, CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse }}}
}

var linkInText = regexp.MustCompile(`https?://\S+/connect\?ticket=\w+`)

// linkIn returns the link of a call that has failed for want of a login.
func linkIn(t *testing.T, response *mcptest.Message) string {
	t.Helper()
	link := linkInText.FindString(response.Says())
	if link == "" || response.Result.Get("isError").String() != "true" {
		t.Fatalf("no tool error with a link: %s", response.Text)
	}
	return link
}

// browse follows every redirect.
func (v *visitor) browse(p page) page {
	for p.Header.Get("Location") != "" {
		p = v.follow(p)
	}
	return p
}

// consent opens a link and allows it, with a token if the page asks for one.
func (v *visitor) consent(link, token string) page {
	if p := v.browse(v.request(http.MethodGet, link, "")); p.StatusCode != http.StatusOK {
		return p
	}
	address, ticket, _ := strings.Cut(link, "?ticket=")
	return v.request(http.MethodPost, address, url.Values{"question": {ticket}, "answer": {"allow"}, "token": {token}}.Encode())
}

// connect logs an account in.
func (v *vault) connect(browser *visitor, link, account, token string) {
	browser.t.Helper()
	v.change(func(s *vaultState) { s.account = account })
	contains(browser.t, string(browser.browse(browser.consent(link, token)).JSON), "Your account is connected")
}
