package admin

import (
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"

	"github.com/caddyserver/caddy/v2"

	"github.com/caddymcpgateway/caddy-mcp-gateway/audit"
	"github.com/caddymcpgateway/caddy-mcp-gateway/checks/rugpull"
	"github.com/caddymcpgateway/caddy-mcp-gateway/internal/gateway"
)

func listChanges(r request) (any, error) { return r.changes() }

func (r request) changes() ([]rugpull.Change, error) {
	changes := []rugpull.Change{}
	for _, g := range r.gateways {
		found, err := rugpull.PinsOf(g).Changes(r.Context())
		if err != nil {
			return nil, caddy.APIError{HTTPStatus: http.StatusServiceUnavailable, Err: err}
		}
		changes = append(changes, slices.DeleteFunc(found, func(c rugpull.Change) bool { return r.reviewerOf(g, c.Backend) == nil })...)
	}
	return changes, r.checkToken()
}

// decideChanges takes ids that are separated by commas.
func decideChanges(r request) (any, error) {
	decision, ok := map[string]audit.Outcome{"accept": audit.Approved, "reject": audit.Rejected}[r.PathValue("verb")]
	if !ok {
		return nil, fmt.Errorf("%w such verb; use accept or reject", gateway.ErrNotFound)
	}
	changes, err := r.changes()
	if err != nil {
		return nil, err
	}
	ids := strings.Split(r.PathValue("ids"), ",")
	for _, id := range ids {
		if !slices.ContainsFunc(changes, func(c rugpull.Change) bool { return c.ID == id }) {
			return nil, fmt.Errorf("%w change %q, so nothing was decided", gateway.ErrNotFound, id)
		}
	}
	changes = slices.DeleteFunc(changes, func(c rugpull.Change) bool { return !slices.Contains(ids, c.ID) })
	for i, change := range changes {
		g := r.gateways[slices.IndexFunc(r.gateways, func(g *gateway.Gateway) bool { return g.Name() == change.Gateway })]
		reviewer := r.reviewerOf(g, change.Backend)
		if reviewer == nil { // A reload has come between.
			return nil, errors.New("the reviewers have changed; try again")
		}
		if err := rugpull.PinsOf(g).Decide(r.Context(), &changes[i], decision, reviewer.Name); err != nil {
			return nil, caddy.APIError{HTTPStatus: http.StatusServiceUnavailable, Err: err}
		}
	}
	return changes, nil
}
