// Package console serves a gateway's pages for people: operators, reviewers and users.
package console

import (
	"errors"
	"net/http"
	"strings"

	"github.com/caddymcpgateway/caddy-mcp-gateway/auth"
	"github.com/caddymcpgateway/caddy-mcp-gateway/internal/cluster"
	"github.com/caddymcpgateway/caddy-mcp-gateway/internal/gateway"
)

// Path is where the console is, below the endpoint.
const Path = "/console"

const maxForm = 64 << 10

// Console is that of one config.
type Console struct {
	// Root is the path of its first page, with a slash at the end.
	Root    string
	Sources []auth.Source
	// Server is nil unless the gateway logs people in.
	Server auth.ServingSource
}

// access is who may have a page.
type access uint8

const (
	anyone access = iota
	users
	// reviewers review some backend's calls, and operators those of the gateway as a whole.
	reviewers
	operators
)

type route struct {
	access access
	serve  func(v *visit, subject string) error
}

// routes are keyed by method and first element of the path. The second element is the subject.
var routes = map[string]route{
	"GET ":               {users, (*visit).home},
	"GET login":          {anyone, (*visit).showLogin},
	"POST login":         {anyone, (*visit).logInByToken},
	"GET enter":          {anyone, (*visit).logInByLink},
	"GET greet":          {anyone, (*visit).logInAtProvider},
	"POST logout":        {users, (*visit).logOut},
	"GET account":        {users, (*visit).showAccount},
	"GET connect":        {users, (*visit).connect},
	"POST disconnect":    {users, (*visit).disconnect},
	"GET approvals":      {reviewers, (*visit).showApprovals},
	"POST approvals":     {reviewers, (*visit).decideApproval},
	"GET changes":        {reviewers, (*visit).showChanges},
	"POST changes":       {reviewers, (*visit).decideChange},
	"GET backends":       {operators, (*visit).showBackends},
	"POST backends":      {operators, (*visit).restart},
	"GET tools":          {operators, (*visit).showTools},
	"POST tools":         {operators, (*visit).listTools},
	"GET conversations":  {operators, (*visit).showConversations},
	"POST conversations": {operators, (*visit).endConversation},
	"GET activity":       {operators, (*visit).showActivity},
}

// visit is one request of a browser.
type visit struct {
	*Console
	*viewer
	gateway *gateway.Gateway
	w       http.ResponseWriter
	r       *http.Request
}

// problem is an error with its HTTP status.
type problem struct {
	status int
	error
}

var (
	errNoPage    = problem{http.StatusNotFound, errors.New("there is no such page")}
	errForbidden = problem{http.StatusForbidden, errors.New("this page is not for you; the config's reviewers and reviewer_token say whom it is for")}
	errForged    = problem{http.StatusForbidden, errors.New("this form is out of date or comes from another site, so nothing was done; load the page again")}

	sameOrigin = http.NewCrossOriginProtection()
)

// Serve answers a request. path is what follows [Path] in its URL.
func (c *Console) Serve(g *gateway.Gateway, w http.ResponseWriter, r *http.Request, path string) {
	r.Body = http.MaxBytesReader(w, r.Body, maxForm)
	v := &visit{Console: c, gateway: g, w: w, r: r}
	var err error
	v.viewer, err = v.identify()
	page, subject, _ := strings.Cut(strings.Trim(path, "/"), "/")
	switch route, ok := routes[r.Method+" "+page]; {
	case err != nil:
	case !ok:
		err = errNoPage
	case sameOrigin.Check(r) != nil:
		err = errForged
	case route.access > anyone && v.access == anyone:
		err = v.render(http.StatusUnauthorized, "login", "Log in", v.loginPage(""))
	case route.access > v.access:
		err = errForbidden
	case route.access > anyone && r.Method == http.MethodPost && !v.sentForm(r.PostFormValue("csrf")):
		err = errForged
	default:
		err = route.serve(v, subject)
	}
	if err == nil {
		return
	}
	status := http.StatusServiceUnavailable
	if known, ok := errors.AsType[problem](err); ok {
		status = known.status
	} else if errors.Is(err, gateway.ErrNotFound) {
		status = http.StatusNotFound
	} else if v.access < reviewers && errors.Is(err, cluster.ErrUnavailable) { // The cause names a host.
		err = cluster.ErrUnavailable
	}
	_ = v.render(status, "problem", "That did not work", err.Error()) // That page has nothing that could fail.
}

func (v *visit) home(string) error {
	if v.access >= reviewers {
		return v.goTo("approvals")
	}
	return v.goTo("account")
}
