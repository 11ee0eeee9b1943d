package server

import (
	"net/http"
	"time"

	"github.com/caddymcpgateway/caddy-mcp-gateway/auth"
	"github.com/caddymcpgateway/caddy-mcp-gateway/internal/web"
)

const maxVisitors = 1024

// visitor is the cookie of a browser whose user has just logged in.
type visitor struct {
	User    string
	Expires int64
}

func (s *Server) noteVisitor(w http.ResponseWriter, caller *auth.Caller) {
	s.visitors.Add(caller.ID, caller) // Groups and claims can be too many for a cookie.
	s.site.SetCookie(w, "visitor", s.site.Seal("visitor", visitor{caller.ID, time.Now().Add(web.StepTimeout).Unix()}))
}

// Visitor implements [auth.ServingSource].
func (s *Server) Visitor(r *http.Request) (id string, caller *auth.Caller) {
	var v visitor
	if !s.site.Open("visitor", s.site.Cookie(r, "visitor"), &v) || time.Now().Unix() > v.Expires {
		return "", nil
	}
	caller, _ = s.visitors.Get(v.User)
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
