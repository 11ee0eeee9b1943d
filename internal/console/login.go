package console

import (
	"context"
	"crypto/subtle"
	"errors"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/caddyserver/caddy/v2/modules/caddyhttp"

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
	// linkReviewer is who decided, when that was whoever had a link from the admin endpoint.
	linkReviewer = "console_link"
)

// Invite returns a link that logs one browser in as an operator.
func Invite(ctx context.Context, g *gateway.Gateway) (string, error) {
	ticket, err := issue(ctx, g.Store(), linksHolder, pass{Expires: time.Now().Add(LinkLifetime)})
	return strings.TrimSuffix(g.Endpoint(), "/") + Path + "/enter/" + ticket, err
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

func (v *visit) identify() (*viewer, error) {
	cookie, absent := v.r.Cookie(v.cookie("").Name)
	if absent != nil {
		return v.admit("", pass{}), nil //nolint:nilerr // A stranger has none.
	}
	p, err := find(v.r.Context(), v.gateway.Store(), cookie.Value)
	if p == nil || strings.HasPrefix(cookie.Value, linksHolder) {
		return v.admit("", pass{}), err
	}
	return v.admit(cookie.Value, *p), nil
}

func (v *visit) admit(passID string, p pass) *viewer {
	who, request := &viewer{pass: p, passID: passID}, v.r
	all := append(v.gateway.AllTerms(), v.gateway.Terms(""))
	reviews := func(terms *approval.Terms) bool { return terms.Admit(p.Token, who.caller) != nil }
	// A reviewer's token must not be shown to a source, which may ask a third party about it.
	if p.Token != "" && !slices.ContainsFunc(all, reviews) {
		request = request.Clone(request.Context())
		request.Header.Set("Authorization", "Bearer "+p.Token)
	}
	if p.Vouched != nil && v.Server != nil && v.Server.Admits(p.Vouched) {
		who.caller = p.Vouched
	} else {
		who.caller, _ = auth.Identify(v.Sources, request)
	}
	// Being on this machine opens nothing. Whoever has a link from it gets its user's accounts.
	if c := who.caller; c != nil && (c.Indistinct || c.Ambient && !p.Invited) {
		who.caller = nil
	}
	switch {
	case p.Invited || reviews(v.gateway.Terms("")):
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
	case v.Invited:
		return linkReviewer
	case v.caller != nil:
		return v.caller.ID
	}
	return "reviewer_token"
}

// reviewerOf returns who the viewer is to a backend, or nil if they do not review it.
func (v *visit) reviewerOf(backend string) *approval.Reviewer {
	if v.Invited {
		return &approval.Reviewer{Name: linkReviewer}
	}
	return v.gateway.Terms(backend).Admit(v.Token, v.caller)
}

func (v *visit) letIn(p pass, lifetime time.Duration) error {
	p.Expires = time.Now().Add(lifetime)
	ctx, records := v.r.Context(), v.gateway.Store()
	_, err := revoke(ctx, records, v.passID)
	if err != nil {
		return err
	}
	id, err := issue(ctx, records, records.Keys.Digest([]byte("console holder "+v.admit("", p).name())), p)
	if err != nil {
		return err
	}
	http.SetCookie(v.w, v.cookie(id))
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
	p := pass{Token: strings.TrimPrefix(strings.TrimSpace(v.r.PostFormValue("token")), "Bearer ")}
	if v.admit("", p).access == anyone {
		return v.refuseLogin("The gateway does not know that token.")
	}
	return v.letIn(p, passLifetime)
}

func (v *visit) logInByLink(ticket string) error {
	caddyhttp.SetVar(v.r.Context(), caddyhttp.LogSkipVar, true) // The path has the secret.
	if !strings.HasPrefix(ticket, linksHolder) {
		ticket = ""
	}
	if unused, err := revoke(v.r.Context(), v.gateway.Store(), ticket); err != nil {
		return err
	} else if !unused {
		return v.refuseLogin("That link has been used, or has expired.")
	}
	return v.letIn(pass{Invited: true}, passLifetime)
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
		return v.letIn(pass{Vouched: caller}, vouchedLifetime)
	}
	return problem{http.StatusUnauthorized, errors.New("the login has expired; try again, with cookies allowed")}
}

func (v *visit) logOut(string) error {
	if _, err := revoke(v.r.Context(), v.gateway.Store(), v.passID); err != nil {
		return err
	}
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
