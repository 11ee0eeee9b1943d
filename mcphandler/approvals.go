package mcphandler

import (
	"errors"
	"net/http"
	"slices"

	"github.com/caddymcpgateway/caddy-mcp-gateway/approval"
	"github.com/caddymcpgateway/caddy-mcp-gateway/auth"
)

// serveApprovals lets reviewers at the held calls of the backends that they review. The caller may be nil.
func (v *visit) serveApprovals(path string) {
	token, _ := auth.BearerToken(v.r)
	all := v.gateway.AllTerms()
	switch {
	case !slices.ContainsFunc(all, (*approval.Terms).Open):
		approval.Fail(v.w, http.StatusForbidden, errors.New("this API is closed, since the config names no reviewers"))
	case slices.ContainsFunc(all, func(terms *approval.Terms) bool { return terms.Admit(token, v.caller) != nil }):
		approval.API{{Desk: v.gateway.Desk(), ReviewerOf: func(backend string) *approval.Reviewer {
			return v.gateway.Terms(backend).Admit(token, v.caller)
		}}}.Serve(v.w, v.r, path)
	default:
		status, err := http.StatusForbidden, errors.New("only a reviewer may use the approvals API")
		if v.gateway.Reject(v.caller, err.Error()); v.caller == nil || v.caller.Ambient {
			status = http.StatusUnauthorized
			v.w.Header().Set("WWW-Authenticate", "Bearer")
		}
		approval.Fail(v.w, status, err)
	}
}
