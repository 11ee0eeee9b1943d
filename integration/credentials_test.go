package integration

import (
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/caddymcpgateway/caddy-mcp-gateway/internal/mcptest"
)

func TestPassthrough(t *testing.T) {
	t.Parallel()
	const annKey, bobKey, gatewayToken = "the-vault-key-of-ann", "the-vault-key-of-bob", "the-gateway-token-of-ann"
	v, other, caddy := newVault(t), newBackend(t, "http", mcptest.Script{Name: "other", Stateless: true}), newCaddy(t)
	v.admit(annKey, "ann")
	v.admit(bobKey, "bob")
	caddy.Globals = "debug"
	caddy.Start(caddy.Caddyfile("log\n" + block("mcp_gateway", other.line(), "auth anonymous", block("auth static", "ann "+gatewayToken),
		block("backend vault http "+v.URL+"/mcp", "credentials passthrough", "header X-Key {mcp.token}"))))
	for key, account := range map[string]string{annKey: "ann", "Bearer " + bobKey: "bob"} {
		c := caddy.Client(mcptest.Sessions)
		c.Header.Set("X-Token-Vault", key)
		same(t, "a stranger's tools", slices.DeleteFunc(c.Connect().Tools(), func(name string) bool { return !strings.Contains(name, "_of_") }), "vault_of_"+account)
		lacks(t, c.Call("vault_echo", object{"key": "TOKEN"}).Text, annKey, bobKey, "TOKEN")
		c.Call("other_echo", nil)
	}
	for _, revision := range clientRevisions {
		c := holding(gatewayToken, caddy.Client(revision)).Connect()
		for _, step := range [][2]string{
			{"", "X-Token-Vault"}, {gatewayToken, "X-Token-Vault"}, {"wrong", "401"}, {annKey, "ran of_ann"},
			{bobKey, "unknown tool"}, {"", "X-Token-Vault"}, {annKey, "lost the state"}, {annKey, "ran of_ann"},
		} {
			c.Header.Set("X-Token-Vault", step[0])
			contains(t, c.Call("vault_of_ann", nil).Says(), step[1])
		}
	}
	lacks(t, strings.Join(v.state().shown, " "), gatewayToken)
	contains(t, caddy.Log(), "handled request")
	lacks(t, caddy.Log()+fmt.Sprint(other.Entries("")), annKey, bobKey)
}

func TestClientCredentials(t *testing.T) {
	t.Parallel()
	v, open := newVault(t), stdio(t, "open")
	v.refusesResource = true
	caddy := gateway(t, v.line("client_credentials", "client_id mine", "client_secret "+vaultSecret, "scopes read write", "parameter audience vault"), open.line())
	c := caddy.Client(mcptest.Sessions).Connect()
	changes := c.Listen()
	for range 3 {
		lacks(t, strings.Join(c.Tools(), " "), "vault")
		fails(t, c.Call("vault_write", nil), -32602, "invalid_target", "set resource off", "try it again in")
		equal(t, "another backend", c.Call("open_echo", object{}).Says(), "{}")
		time.Sleep(300 * time.Millisecond)
	}
	v.change(func(s *vaultState) { s.refusesResource = false })
	time.Sleep(50 * time.Second)
	equal(t, "requests while it rests", v.count("client_credentials"), 1)

	changes.Await("notifications/tools/list_changed")
	forEachClient(t, caddy, func(t *testing.T, c *mcptest.Client) {
		equal(t, "call", c.Call("vault_write", nil).Says(), "ran write")
	})
	equal(t, "request", v.state().asked[1].Encode(), url.Values{
		"grant_type": {"client_credentials"}, "audience": {"vault"}, "scope": {"read write"}, "resource": {v.URL + "/mcp"},
	}.Encode())
	v.change(func(s *vaultState) { clear(s.tokens) })
	equal(t, "after a revocation", c.Call("vault_write", nil).Says(), "ran write")
	equal(t, "requests", v.count("client_credentials"), 3)

	const wrong = "a-secret-with-a-typo"
	caddy.Reload(config(caddy, v.line("client_credentials", "client_id mine", "client_secret "+wrong)))
	_, said := knock(caddy.Client(mcptest.Stateless).Connect())
	contains(t, said, "check client_id")
	lacks(t, said+caddy.Log(), wrong)
}

func TestTokenExchange(t *testing.T) {
	t.Parallel()
	v, issuer := newVault(t), mcptest.NewIssuer(t)
	caddy := gateway(t, trusting(issuer), "auth local", v.line("token_exchange", "token_url "+v.URL+"/token", "client_id mine", "client_secret "+vaultSecret))
	tokens := []string{issuer.Token(nil), issuer.Token(nil), issuer.Token(object{"sub": "bob"})}
	c := holding(tokens[0], caddy.Client(mcptest.Sessions)).Connect()
	for i, token := range tokens {
		if holding(token, c); i == 2 {
			c = holding(token, caddy.Client(mcptest.Stateless)).Connect()
		}
		for range 2 {
			equal(t, "call", c.Call("of_machine", nil).Says(), "ran of_machine")
		}
		state := v.state()
		equal(t, "exchanges", len(state.asked), i+1)
		equal(t, "subject", state.asked[i].Get("subject_token"), token)
		equal(t, "token", state.shown[len(state.shown)-1], state.secrets[2*i])
	}
	equal(t, "type", v.count("urn:ietf:params:oauth:grant-type:token-exchange"), 3)
	fails(t, caddy.Client(mcptest.Stateless).Connect().Call("of_machine", nil), codeUnavailable, "identity provider")
	lacks(t, strings.Join(v.state().shown, " ")+everythingKept(t, caddy), tokens...)
}

func TestUpstreamToken(t *testing.T) {
	t.Parallel()
	caddy, provider, v := newCaddy(t), newCompany(t), newVault(t)
	provider.issued = func(token string) { v.admit(token, "ann") }
	caddy.Start(config(caddy, v.line("upstream"), authServer(caddy, provider.URL)))
	browser := newVisitor(t, caddy)
	login := browser.logIn()
	for _, revision := range clientRevisions {
		c := holding(login.token(), caddy.Client(revision)).Connect()
		equal(t, "call", c.Call("of_ann", nil).Says(), "ran of_ann")
		v.change(func(s *vaultState) { clear(s.tokens) })
		calls := []*mcptest.Stream{c.StartCall("of_ann", nil), c.StartCall("of_ann", nil), c.StartCall("of_ann", nil)}
		lacks(t, strings.Join(v.state().shown, " "), login.token())
		login = browser.refresh(login) // It needs the provider's refresh token too, which works once.
		for _, call := range calls {
			equal(t, "with a renewed token", call.Response().Says(), "ran of_ann")
		}
	}
	provider.set(nil)
	v.change(func(s *vaultState) { clear(s.tokens) })
	fails(t, holding(login.token(), caddy.Client(mcptest.Stateless)).Connect().Call("of_ann", nil), codeUnavailable, "log in to the gateway again")
	answers(t, caddy, "a login that the provider has ended", login.token(), http.StatusUnauthorized)
}
