package console

import (
	"crypto/rand"
	"crypto/subtle"
	"errors"
	"net/http"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/caddyserver/caddy/v2/modules/caddyhttp"
	lru "github.com/hashicorp/golang-lru/v2"

	"github.com/caddymcpgateway/caddy-mcp-gateway/approval"
	"github.com/caddymcpgateway/caddy-mcp-gateway/auth"
	"github.com/caddymcpgateway/caddy-mcp-gateway/internal/gateway"
	"github.com/caddymcpgateway/caddy-mcp-gateway/internal/web"
)

const (
	// LinkLifetime is how long a one-time link waits to be opened.
	LinkLifetime = 5 * time.Minute
	passLifetime = 8 * time.Hour
	// A provider is not asked again about whom it has vouched for, so that lasts less long.
	vouchedLifetime = time.Hour
	maxPasses       = 16_384
	maxPassesEach   = 16

	// linkReviewer is who decided, when that was whoever had a link from the admin endpoint.
	linkReviewer = "console_link"
)

// pass is a browser's login. What it allows is decided anew for each request.
type pass struct {
	token   string
	vouched *auth.Caller
	invited bool
	expires time.Time
}

// door has the passes and the unopened links, by their secrets. They end with the process.
type door struct {
	passes, links *lru.Cache[string, pass]

	mu sync.Mutex
	// holders has each person's latest passes, so that nobody's logins push out another's.
	holders *lru.Cache[string, []string]
}

func (d *door) issue(holder string, p pass) (id string) {
	d.mu.Lock()
	defer d.mu.Unlock()
	id = rand.Text()
	held, _ := d.holders.Get(holder)
	if len(held) == maxPassesEach {
		d.passes.Remove(held[0])
		held = held[1:]
	}
	d.holders.Add(holder, append(held, id))
	d.passes.Add(id, p)
	return id
}

type doorKey struct{}

func doorOf(g *gateway.Gateway) *door {
	return g.Keep(doorKey{}, func() any { //nolint:forcetypeassert // Nothing else has the key.
		passes, _ := lru.New[string, pass](maxPasses) // Only a size below one fails.
		links, _ := lru.New[string, pass](maxPasses)
		holders, _ := lru.New[string, []string](maxPasses)
		return &door{passes: passes, links: links, holders: holders}
	}).(*door)
}

// Invite returns a link that logs one browser in as an operator.
func Invite(g *gateway.Gateway) string {
	ticket := rand.Text()
	doorOf(g).links.Add(ticket, pass{expires: time.Now().Add(LinkLifetime)})
	return strings.TrimSuffix(g.Endpoint(), "/") + Path + "/enter/" + ticket
}

// viewer is who is looking.
type viewer struct {
	pass
	access access
	// caller may be nil. passID is empty for one whom the request itself identifies, as a certificate does.
	caller *auth.Caller
	passID string
	csrf   string
}

func (v *viewer) sentForm(csrf string) bool {
	return subtle.ConstantTimeCompare([]byte(csrf), []byte(v.csrf)) == 1
}

// cookie has a name for each gateway, since browsers do not keep two ports apart.
func (v *visit) cookie(value string) *http.Cookie {
	name := "mcp-console-" + v.gateway.Store().Keys.Digest([]byte("console " + v.gateway.Name()))[:8]
	secure := v.r.TLS != nil || strings.HasPrefix(v.gateway.Endpoint(), "https:")
	//nolint:gosec // A gateway on loopback has no HTTPS.
	return &http.Cookie{Name: name, Value: value, Path: v.Root, Secure: secure, HttpOnly: true, SameSite: http.SameSiteLaxMode}
}

func (v *visit) identify() *viewer {
	if cookie, err := v.r.Cookie(v.cookie("").Name); err == nil {
		if p, ok := doorOf(v.gateway).passes.Get(cookie.Value); ok && time.Now().Before(p.expires) {
			return v.admit(cookie.Value, p)
		}
	}
	return v.admit("", pass{})
}

func (v *visit) admit(passID string, p pass) *viewer {
	who, request := &viewer{pass: p, passID: passID}, v.r
	all := append(v.gateway.AllTerms(), v.gateway.Terms(""))
	reviews := func(terms *approval.Terms) bool { return terms.Admit(p.token, who.caller) != nil }
	// A reviewer's token must not be shown to a source, which may ask a third party about it.
	if p.token != "" && !slices.ContainsFunc(all, reviews) {
		request = request.Clone(request.Context())
		request.Header.Set("Authorization", "Bearer "+p.token)
	}
	if p.vouched != nil && v.Server != nil && v.Server.Admits(p.vouched) {
		who.caller = p.vouched
	} else {
		who.caller, _ = auth.Identify(v.Sources, request)
	}
	// Being on this machine opens nothing. Whoever has a link from it gets its user's accounts.
	if c := who.caller; c != nil && (c.Indistinct || c.Ambient && !p.invited) {
		who.caller = nil
	}
	switch {
	case p.invited || reviews(v.gateway.Terms("")):
		who.access = operators
	case slices.ContainsFunc(all, reviews):
		who.access = reviewers
	case who.caller != nil:
		who.access = users
	}
	who.csrf = v.gateway.Store().Keys.Digest([]byte("console form " + passID + " " + who.name()))
	return who
}

func (v *viewer) name() string {
	switch {
	case v.invited:
		return linkReviewer
	case v.caller != nil:
		return v.caller.ID
	}
	return "reviewer_token"
}

// reviewerOf returns who the viewer is to a backend, or nil if they do not review it.
func (v *visit) reviewerOf(backend string) *approval.Reviewer {
	if v.invited {
		return &approval.Reviewer{Name: linkReviewer}
	}
	return v.gateway.Terms(backend).Admit(v.token, v.caller)
}

func (v *visit) letIn(p pass, lifetime time.Duration) error {
	p.expires = time.Now().Add(lifetime)
	doorOf(v.gateway).passes.Remove(v.passID)
	http.SetCookie(v.w, v.cookie(doorOf(v.gateway).issue(v.admit("", p).name(), p)))
	return v.goTo("")
}

type loginPage struct {
	Problem     string
	HasProvider bool
}

func (v *visit) loginPage(problem string) loginPage { return loginPage{problem, v.Server != nil} }

func (v *visit) showLogin(string) error {
	return v.render(http.StatusOK, "login", "Log in", v.loginPage(""))
}

func (v *visit) refuseLogin(why string) error {
	v.gateway.Reject(nil, "a login to the console failed")
	return v.render(http.StatusUnauthorized, "login", "Log in", v.loginPage(why))
}

func (v *visit) logInByToken(string) error {
	p := pass{token: strings.TrimPrefix(strings.TrimSpace(v.r.PostFormValue("token")), "Bearer ")}
	if v.admit("", p).access == anyone {
		return v.refuseLogin("The gateway does not know that token.")
	}
	return v.letIn(p, passLifetime)
}

func (v *visit) logInByLink(ticket string) error {
	caddyhttp.SetVar(v.r.Context(), caddyhttp.LogSkipVar, true) // The path has the secret.
	links := doorOf(v.gateway).links
	if link, _ := links.Peek(ticket); !links.Remove(ticket) || time.Now().After(link.expires) {
		return v.refuseLogin("That link has been used, or has expired.")
	}
	return v.letIn(pass{invited: true}, passLifetime)
}

func (v *visit) logInAtProvider(step string) error {
	if v.Server == nil {
		return errNoPage
	}
	if step != "back" {
		v.Server.Greet(v.w, v.r, strings.TrimSuffix(v.gateway.Endpoint(), "/")+Path+"/greet/back")
		return nil
	}
	if _, caller := v.Server.Visitor(v.r); caller != nil {
		return v.letIn(pass{vouched: caller}, vouchedLifetime)
	}
	return problem{http.StatusUnauthorized, errors.New("the login has expired; try again, with cookies allowed")}
}

func (v *visit) logOut(string) error {
	doorOf(v.gateway).passes.Remove(v.passID)
	if v.Server != nil {
		v.Server.Dismiss(v.w)
	}
	gone := v.cookie("") //nolint:gosec // As any other of ours.
	gone.MaxAge = -1
	http.SetCookie(v.w, gone)
	return v.goTo("login")
}

func (v *visit) goTo(page string) error {
	web.SeeOther(v.w, v.Root+page)
	return nil
}
