// Package admin adds the gateways to Caddy's admin API.
package admin

import (
	"cmp"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"sync"

	"github.com/caddyserver/caddy/v2"

	"github.com/caddymcpgateway/caddy-mcp-gateway/approval"
	"github.com/caddymcpgateway/caddy-mcp-gateway/auth"
	"github.com/caddymcpgateway/caddy-mcp-gateway/checks/webhook"
	"github.com/caddymcpgateway/caddy-mcp-gateway/internal/cluster"
	"github.com/caddymcpgateway/caddy-mcp-gateway/internal/gateway"
	"github.com/caddymcpgateway/caddy-mcp-gateway/internal/runtime"
)

func init() { caddy.RegisterModule(API{}) }

const (
	root = "/mcp_gateway/"
	// reviewerName is who decided, when that was whoever can reach the admin endpoint.
	reviewerName = "admin_api"
)

// API serves /mcp_gateway/ on the admin endpoint. It asks the runtimes and not
// a config, since the admin server of a rejected config stays.
type API struct{}

// CaddyModule returns the Caddy module information.
func (API) CaddyModule() caddy.ModuleInfo {
	return caddy.ModuleInfo{ID: "admin.api.mcp_gateway", New: func() caddy.Module { return new(API) }}
}

// Routes implements [caddy.AdminRouter].
func (API) Routes() []caddy.AdminRoute {
	return []caddy.AdminRoute{{Pattern: root, Handler: caddy.AdminHandlerFunc(serve)}}
}

// request is one for some of the gateways: all, or the one that ?gateway= names.
type request struct {
	*http.Request
	gateways []*gateway.Gateway
}

var routes = sync.OnceValue(func() *http.ServeMux {
	mux := http.NewServeMux()
	for pattern, answer := range map[string]func(request) (any, error){
		"GET status": status, "GET pins": listChanges, "POST pins/{ids}/{verb}": decideChanges,
		"GET sessions": listSessions, "DELETE sessions/{id}": endSession,
		"POST backends/{name}/restart": restart, "POST backends/{name}/login": logIn, "POST backends/{name}/logout": logOut,
		"POST explain": explain, "POST console": invite,
	} {
		mux.HandleFunc(strings.Replace(pattern, " ", " "+root, 1), func(w http.ResponseWriter, r *http.Request) {
			var value any
			chosen, err := choose(r)
			if err == nil {
				value, err = answer(chosen)
			}
			respond(w, value, err)
		})
	}
	mux.HandleFunc(root+"approvals", serveApprovals)
	mux.HandleFunc(root+"approvals/{rest...}", serveApprovals)
	return mux
})

func serve(w http.ResponseWriter, r *http.Request) error {
	r.URL.Path = strings.TrimSuffix(r.URL.Path, "/")
	routes().ServeHTTP(w, r)
	return nil
}

func respond(w http.ResponseWriter, value any, err error) {
	switch known, ok := errors.AsType[caddy.APIError](err); {
	case err == nil:
		approval.Respond(w, http.StatusOK, value)
	case ok:
		approval.Fail(w, known.HTTPStatus, known.Err)
	case errors.Is(err, gateway.ErrNotFound):
		approval.Fail(w, http.StatusNotFound, err)
	case errors.Is(err, cluster.ErrUnavailable):
		approval.Fail(w, http.StatusServiceUnavailable, err)
	default:
		approval.Fail(w, http.StatusBadRequest, err)
	}
}

var errNoGateway = fmt.Errorf("%w gateway in this Caddy", gateway.ErrNotFound)

func choose(r *http.Request) (request, error) {
	chosen, name := request{r, runtime.Gateways()}, r.URL.Query().Get("gateway")
	if name == "" {
		return chosen, nil
	}
	if chosen.gateways = slices.DeleteFunc(chosen.gateways, func(g *gateway.Gateway) bool { return g.Name() != name }); len(chosen.gateways) == 0 {
		return chosen, fmt.Errorf("%w named %q", errNoGateway, name)
	}
	return chosen, nil
}

func (r request) only() (*gateway.Gateway, error) {
	switch len(r.gateways) {
	case 0:
		return nil, errNoGateway
	case 1:
		return r.gateways[0], nil
	}
	return nil, errors.New("this Caddy has several gateways; name one, with --gateway or ?gateway=")
}

// reviewerOf returns who decides for a backend. A request needs no token, but one that has a wrong one decides nothing.
func (r request) reviewerOf(g *gateway.Gateway, backend string) *approval.Reviewer {
	if token, sent := auth.BearerToken(r.Request); sent {
		return g.Terms(backend).Admit(token, nil)
	}
	return &approval.Reviewer{Name: reviewerName}
}

// checkToken tells a wrong token from a wrong id.
func (r request) checkToken() error {
	token, sent := auth.BearerToken(r.Request)
	if !sent {
		return nil
	}
	for _, g := range r.gateways {
		if slices.ContainsFunc(g.AllTerms(), func(terms *approval.Terms) bool { return terms.Admit(token, nil) != nil }) {
			return nil
		}
	}
	return caddy.APIError{HTTPStatus: http.StatusForbidden, Err: errors.New("that is not the reviewer_token of any backend")}
}

// Status is a gateway's.
type Status struct {
	gateway.Status
	WebhookKey string `json:"webhook_public_key"`
}

func status(r request) (any, error) { //nolint:unparam // It is a route.
	statuses := []Status{}
	for _, g := range r.gateways {
		statuses = append(statuses, Status{g.WholeStatus(r.Context()), webhook.PublicKey(g)})
	}
	return statuses, nil
}

func serveApprovals(w http.ResponseWriter, r *http.Request) {
	chosen, err := choose(r)
	if err = cmp.Or(err, chosen.checkToken()); err != nil {
		respond(w, nil, err)
		return
	}
	var api approval.API
	for _, g := range chosen.gateways {
		api = append(api, approval.Seat{Desk: g.Desk(), ReviewerOf: func(backend string) *approval.Reviewer { return chosen.reviewerOf(g, backend) }})
	}
	api.Serve(w, r, r.PathValue("rest"))
}

var _ caddy.AdminRouter = API{}
