package integration

import (
	"cmp"
	"crypto/rand"
	"encoding/json"
	"fmt"
	"io"
	"maps"
	"net/http"
	"net/url"
	"regexp"
	"strings"
	"sync"
	"testing"

	"golang.org/x/oauth2"

	"github.com/caddymcpgateway/caddy-mcp-gateway/internal/mcptest"
	"github.com/caddymcpgateway/caddy-mcp-gateway/internal/web"
)

const (
	clientRedirect = "http://127.0.0.1:1/back"
	upstreamSecret = "the-gateways-client-secret"
)

// company is a provider at which whoever is set logs in without a word. Its refresh tokens work once.
type company struct {
	*mcptest.Issuer
	mu     sync.Mutex
	user   object
	grants map[string]url.Values
	// secrets is every code and token that it has given out.
	secrets []string
	// issued, if set, is told of each access token.
	issued func(token string)
}

func newCompany(t testing.TB) *company {
	t.Helper()
	c := &company{Issuer: mcptest.NewIssuer(t), user: object{"sub": "ann", "groups": []string{"staff"}}, grants: map[string]url.Values{}}
	give := func(request url.Values) string {
		secret := rand.Text()
		c.grants[secret], c.secrets = request, append(c.secrets, secret)
		return secret
	}
	c.Mux.HandleFunc("/authorize", func(w http.ResponseWriter, r *http.Request) {
		c.mu.Lock()
		defer c.mu.Unlock()
		answer := url.Values{"code": {give(r.URL.Query())}, "state": {r.FormValue("state")}, "iss": {c.URL}}
		http.Redirect(w, r, r.FormValue("redirect_uri")+"?"+answer.Encode(), http.StatusFound)
	})
	c.Mux.HandleFunc("/token", func(w http.ResponseWriter, r *http.Request) {
		c.mu.Lock()
		defer c.mu.Unlock()
		presented := r.FormValue("code") + r.FormValue("refresh_token")
		request, known := c.grants[presented]
		delete(c.grants, presented)
		if _, secret, _ := r.BasicAuth(); !known || c.user == nil || secret != upstreamSecret ||
			r.Form.Has("code") && oauth2.S256ChallengeFromVerifier(r.FormValue("code_verifier")) != request.Get("code_challenge") {
			web.WriteJSON(w, http.StatusBadRequest, object{"error": "invalid_grant"})
			return
		}
		claims := object{"aud": "gateway-client", "nonce": request.Get("nonce")}
		maps.Copy(claims, c.user)
		access := give(nil)
		if c.issued != nil {
			c.issued(access)
		}
		tokens := object{"token_type": "Bearer", "access_token": access, "refresh_token": give(request)}
		if c.user["no ID token"] == nil {
			tokens["id_token"] = c.Token(claims)
		}
		web.WriteJSON(w, http.StatusOK, tokens)
	})
	c.Mux.HandleFunc("/userinfo", func(w http.ResponseWriter, _ *http.Request) {
		c.mu.Lock()
		defer c.mu.Unlock()
		info := c.user["userinfo"]
		if info == nil {
			info = object{"sub": cmp.Or[any](c.user["sub"], "ann")}
		}
		web.WriteJSON(w, http.StatusOK, info)
	})
	return c
}

func (c *company) set(user object) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.user = user
}

func authServer(caddy *mcptest.Caddy, issuer string, options ...string) string {
	caddy.Env = append(caddy.Env, "UPSTREAM_SECRET="+upstreamSecret)
	return "public_url " + caddy.Client("").URL + "\n" + block("auth server", append(options,
		block("upstream "+issuer, "client_id gateway-client", "client_secret {env.UPSTREAM_SECRET}"), "allow `'staff' in caller.groups`")...)
}

// visitor is an OAuth client and its user's browser, which follows no redirect by itself.
type visitor struct {
	t                  testing.TB
	browser            *http.Client
	base, id, verifier string
}

// page is an answer, read whole.
type page struct {
	*http.Response
	mcptest.JSON
}

func newVisitor(t testing.TB, caddy *mcptest.Caddy) *visitor {
	t.Helper()
	v := newBrowser(t, caddy.HTTP.Transport)
	v.base, v.verifier = caddy.Client("").URL+"/oauth/", oauth2.GenerateVerifier()
	v.id = v.register(object{"client_name": "<b>Editor</b>\u202e", "redirect_uris": []string{clientRedirect}, "token_endpoint_auth_method": "none"}).Get("client_id").Text()
	return v
}

func (v *visitor) request(method, address, body string, header ...string) page {
	request, err := http.NewRequest(method, address, strings.NewReader(body))
	must(v.t, err)
	request.Header.Set("Content-Type", "application/x-www-form-urlencoded")
	for i := 0; i < len(header); i += 2 {
		request.Header.Set(header[i], header[i+1])
	}
	response, err := v.browser.Do(request)
	must(v.t, err)
	defer func() { _ = response.Body.Close() }()
	content, err := io.ReadAll(response.Body)
	must(v.t, err)
	return page{response, content}
}

func (v *visitor) register(metadata object) page {
	encoded, err := json.Marshal(metadata)
	must(v.t, err)
	return v.request(http.MethodPost, v.base+"register", string(encoded), "Content-Type", "application/json")
}

// form has the client's id and the pairs, of which a later one replaces an earlier.
func (v *visitor) form(pairs ...string) string {
	values := url.Values{"client_id": {v.id}}
	for i := 0; i < len(pairs); i += 2 {
		values.Set(pairs[i], pairs[i+1])
	}
	return values.Encode()
}

func (v *visitor) authorize(changes ...string) page {
	return v.request(http.MethodGet, v.base+"authorize?"+v.form(append([]string{
		"response_type", "code", "redirect_uri", clientRedirect, "state", "a&b", "resource", strings.TrimSuffix(v.base, "/oauth/"),
		"code_challenge_method", "S256", "code_challenge", oauth2.S256ChallengeFromVerifier(v.verifier),
	}, changes...)...), "")
}

func (v *visitor) answer(consent page, answer string, header ...string) page {
	question := regexp.MustCompile(`name="question" value="(.*?)"`).FindSubmatch(consent.JSON)
	if question == nil {
		v.t.Fatalf("no consent form in %s", consent.JSON)
	}
	return v.request(http.MethodPost, v.base+"authorize", fmt.Sprintf("question=%s&answer=%s", question[1], answer), header...)
}

func (v *visitor) follow(p page) page {
	address, err := p.Location()
	must(v.t, err)
	return v.request(http.MethodGet, address.String(), "")
}

// toCallback goes as far as the provider's redirect to the gateway.
func (v *visitor) toCallback() page { return v.follow(v.answer(v.authorize(), "allow")) }

func (p page) sent(parameter string) string {
	address, _ := url.Parse(p.Header.Get("Location"))
	return address.Query().Get(parameter)
}

func (v *visitor) code() string { return v.follow(v.toCallback()).sent("code") }

func (v *visitor) redeem(code string, changes ...string) page {
	return v.request(http.MethodPost, v.base+"token",
		v.form(append([]string{"grant_type", "authorization_code", "code", code, "code_verifier", v.verifier, "redirect_uri", clientRedirect}, changes...)...))
}

func (v *visitor) refresh(tokens page) page {
	return v.request(http.MethodPost, v.base+"token", v.form("grant_type", "refresh_token", "refresh_token", tokens.Get("refresh_token").Text()))
}

func (v *visitor) logIn() page { return v.redeem(v.code()) }

func (p page) token() string { return p.Get("access_token").Text() }

// refused asserts that a page has the OAuth error, and sends nobody anywhere.
func refused(t *testing.T, what string, p page, code string) {
	t.Helper()
	if p.StatusCode < http.StatusBadRequest || p.Header.Get("Location") != "" || !strings.Contains(string(p.JSON), code) {
		t.Errorf("%s: want %s, got HTTP %d %.2000s", what, code, p.StatusCode, p.JSON)
	}
}
