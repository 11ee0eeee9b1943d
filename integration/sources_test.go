package integration

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/base64"
	"encoding/pem"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"golang.org/x/crypto/bcrypt"

	"github.com/caddymcpgateway/caddy-mcp-gateway/internal/mcptest"
	"github.com/caddymcpgateway/caddy-mcp-gateway/internal/web"
)

// counted serves a mock until the test ends, and counts its requests.
func counted(t testing.TB, serve http.HandlerFunc) (address string, requests *atomic.Int64) {
	t.Helper()
	requests = new(atomic.Int64)
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		requests.Add(1)
		serve(w, r)
	}))
	t.Cleanup(server.Close)
	return server.URL, requests
}

func lastCaller(caddy *mcptest.Caddy) string {
	lists := caddy.Audit("list")
	if len(lists) == 0 {
		caddy.T.Fatal("nobody has listed the tools")
	}
	return lists[len(lists)-1].Get("caller").Text()
}

// The mock follows GitHub's REST reference for "Get the authenticated user" and "Get an organization membership for the authenticated user".
func TestGitHubTokens(t *testing.T) {
	t.Parallel()
	api, requests := counted(t, func(w http.ResponseWriter, r *http.Request) {
		login := strings.TrimPrefix(r.Header.Get("Authorization"), "Bearer ghp_")
		switch org, _ := strings.CutPrefix(r.URL.Path, "/api/v3/user/memberships/orgs/"); {
		case login == "revoked":
			web.WriteJSON(w, http.StatusUnauthorized, object{"message": "Bad credentials"})
		case r.URL.Path == "/api/v3/user":
			web.WriteJSON(w, http.StatusOK, object{"id": len(login), "login": login})
		case login == "limited":
			web.WriteJSON(w, http.StatusForbidden, object{"message": "You have exceeded a secondary rate limit."})
		case org == "acme" && login != "outsider":
			web.WriteJSON(w, http.StatusOK, object{"state": map[string]string{"member": "active", "invited": "pending"}[login]})
		default:
			w.WriteHeader(http.StatusNotFound)
		}
	})
	lines := []string{stdio(t, "one").line(), block("auth github", "orgs other acme", "base_url "+api+"/api/v3"), twoUsers}
	caddy := gateway(t, lines...)
	answers(t, caddy, "another source's token", "token-of-ann", http.StatusOK)
	equal(t, "requests to GitHub", requests.Load(), 0)
	for range 3 {
		caddy.Reload(config(caddy, lines...))
		caddy.HTTP.CloseIdleConnections()
		answers(t, caddy, "a member", "ghp_member", http.StatusOK)
	}
	equal(t, "requests to GitHub", requests.Load(), 3)
	equal(t, "caller", lastCaller(caddy), "github:"+strings.TrimPrefix(api, "http://")+"#6")
	answers(t, caddy, "invited", "ghp_invited", http.StatusForbidden, "no organisation")
	answers(t, caddy, "an outsider", "ghp_outsider", http.StatusForbidden, "may not read memberships")
	answers(t, caddy, "revoked", "ghp_revoked", http.StatusUnauthorized)
	answers(t, caddy, "past GitHub's rate limit", "ghp_limited", http.StatusServiceUnavailable)
	lacks(t, caddy.Log(), "ghp_")
}

// mockSTS follows the STS reference for GetCallerIdentity. Its "signature" is the header that was signed.
// A token is right but for the changes, which are pairs of old and new text.
func mockSTS(t testing.TB) (line string, token func(changes ...string) string, requests *atomic.Int64) {
	t.Helper()
	endpoint, requests := counted(t, func(w http.ResponseWriter, r *http.Request) {
		if r.FormValue("X-Amz-Signature") != r.Header.Get("X-Mcp-Gateway") {
			http.Error(w, "<ErrorResponse><Error><Code>SignatureDoesNotMatch</Code></Error></ErrorResponse>", http.StatusForbidden)
			return
		}
		_, _ = fmt.Fprintf(w, `<GetCallerIdentityResponse xmlns="https://sts.amazonaws.com/doc/2011-06-15/"><GetCallerIdentityResult>`+
			`<Arn>arn:aws:sts::123456789012:assumed-role/%s/i-1</Arn></GetCallerIdentityResult></GetCallerIdentityResponse>`, r.FormValue("X-Amz-Credential"))
	})
	return block("auth aws_sts", "audience ours", "endpoint "+endpoint, "map arn:aws:sts::123456789012:assumed-role/Agent/* agent"), func(changes ...string) string {
		address := endpoint + "/?Action=GetCallerIdentity&Version=2011-06-15&X-Amz-Credential=Agent&X-Amz-Expires=900&X-Amz-Date=" +
			time.Now().UTC().Format("20060102T150405Z") + "&X-Amz-SignedHeaders=host%3Bx-mcp-gateway&X-Amz-Signature=ours"
		return "aws-sts." + base64.RawURLEncoding.EncodeToString([]byte(strings.NewReplacer(changes...).Replace(address)))
	}, requests
}

func TestAWSPrincipals(t *testing.T) {
	t.Parallel()
	line, token, requests := mockSTS(t)
	caddy := gateway(t, stdio(t, "one").line(), line)
	answers(t, caddy, "unbound", token("%3Bx-mcp-gateway", ""), http.StatusUnauthorized, "not bound")
	answers(t, caddy, "another action", token("GetCallerIdentity", "AssumeRole"), http.StatusUnauthorized, "action")
	equal(t, "requests to STS", requests.Load(), 0)
	answers(t, caddy, "for another gateway", token("=ours", "=theirs"), http.StatusUnauthorized, "SignatureDoesNotMatch")
	answers(t, caddy, "another role", token("=Agent", "=AgentX"), http.StatusForbidden, "assumed-role/AgentX")
	answers(t, caddy, "the role", token(), http.StatusOK)
	equal(t, "caller", lastCaller(caddy), "aws_sts:agent")
}

func TestCaddysOwnUser(t *testing.T) {
	t.Parallel()
	hash, err := bcrypt.GenerateFromPassword([]byte("sesame"), bcrypt.MinCost)
	must(t, err)
	caddy := newCaddy(t)
	caddy.Start(caddy.Caddyfile("@guarded header Authorization *\n" + block("basic_auth @guarded", "ann "+string(hash)) + "\n" +
		block("mcp_gateway", stdio(t, "one").line(), "auth caddy")))
	c := caddy.Client(mcptest.Stateless).Connect()
	stream, _ := knock(c)
	equal(t, "past Caddy's authentication", stream.Status, http.StatusForbidden)
	c.Header.Set("Authorization", "Basic "+base64.StdEncoding.EncodeToString([]byte("ann:sesame")))
	c.Tools()
	equal(t, "caller", lastCaller(caddy), "caddy:ann")
}

func selfSigned(t *testing.T, name string) (tls.Certificate, string) {
	t.Helper()
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	must(t, err)
	template := &x509.Certificate{Subject: pkix.Name{CommonName: name}, NotAfter: time.Now().Add(time.Hour)}
	der, err := x509.CreateCertificate(rand.Reader, template, template, key.Public(), key)
	must(t, err)
	return tls.Certificate{Certificate: [][]byte{der}, PrivateKey: key}, string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: der}))
}

func TestClientCertificateCountsOnlyIfVerified(t *testing.T) {
	t.Parallel()
	certificate, trusted := selfSigned(t, "ann")
	for mode, status := range map[string]int{"require_and_verify": http.StatusOK, "require": http.StatusForbidden} {
		caddy := newCaddy(t)
		caddy.Start(caddy.WithGlobals(block(fmt.Sprint("https://localhost:", caddy.Port), "bind 127.0.0.1",
			block("tls internal", block("client_auth", "mode "+mode, "trust_pool file "+caddy.WriteFile("trusted.pem", trusted))),
			block("mcp_gateway", stdio(t, "one").line(), "auth caddy"))))
		mcptest.Eventually(t, "the site has a certificate", func() bool { return strings.Contains(caddy.Log(), "certificate obtained") })
		caddy.HTTP.Transport = &http.Transport{TLSClientConfig: &tls.Config{InsecureSkipVerify: true, Certificates: []tls.Certificate{certificate}}}
		c := caddy.Client(mcptest.Stateless).Connect()
		c.URL = fmt.Sprintf("https://localhost:%d/mcp", caddy.Port)
		mcptest.Eventually(t, "the site answers", func() bool { stream, _ := knock(c); return stream.Status != 0 })
		stream, text := knock(c)
		if equal(t, mode+": "+text, stream.Status, status); status == http.StatusOK {
			equal(t, "caller", lastCaller(caddy), "certificate:CN=ann")
		}
	}
}
