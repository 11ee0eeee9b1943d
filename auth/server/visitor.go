package server

import (
	"context"
	"net/http"
	"time"

	"github.com/caddymcpgateway/caddy-mcp-gateway/auth"
	"github.com/caddymcpgateway/caddy-mcp-gateway/internal/web"
	"github.com/caddymcpgateway/caddy-mcp-gateway/store"
)

// visitors has each user as their latest login described them. Groups and claims can be too many for a cookie.
var visitors = store.Collection{Name: "visitors"}

// visitor is the cookie of a browser whose user has just logged in.
type visitor struct {
	User    string
	Expires int64
}

func (s *Server) noteVisitor(ctx context.Context, w http.ResponseWriter, caller *auth.Caller) error {
	s.site.SetCookie(w, "visitor", s.site.Seal("visitor", visitor{caller.ID, time.Now().Add(web.StepTimeout).Unix()}))
	return s.site.Store().SaveJSON(ctx, visitors, caller.ID, caller)
}

// Visitor implements [auth.ServingSource].
func (s *Server) Visitor(r *http.Request) (id string, caller *auth.Caller) {
	var v visitor
	if !s.site.Open("visitor", s.site.Cookie(r, "visitor"), &v) || time.Now().Unix() > v.Expires {
		return "", nil
	}
	_, _ = s.site.Store().LoadJSON(r.Context(), visitors, v.User, &caller) // Without it there is only the id.
	return v.User, caller
}

// Greet implements [auth.ServingSource]. It needs no consent, since no client gains anything.
func (s *Server) Greet(w http.ResponseWriter, r *http.Request, back string) {
	s.servePage(w, r, func(w http.ResponseWriter, r *http.Request) error { return s.sendUpstream(w, r, &attempt{Back: back}) })
}

// Admits implements [auth.ServingSource].
func (s *Server) Admits(caller *auth.Caller) bool {
	allowed, err := s.allow.HoldsFor(caller, nil)
	return allowed && err == nil
}

// Dismiss implements [auth.ServingSource].
func (s *Server) Dismiss(w http.ResponseWriter) { s.site.SetCookie(w, "visitor", "") }
