package server

import (
	"net/http"
	"time"

	"github.com/caddymcpgateway/caddy-mcp-gateway/internal/web"
)

// visitor is the cookie of a browser whose user has just logged in.
type visitor struct {
	User    string
	Expires int64
}

func (s *Server) noteVisitor(w http.ResponseWriter, user string) {
	s.site.SetCookie(w, "visitor", s.site.Seal("visitor", visitor{user, time.Now().Add(web.StepTimeout).Unix()}))
}

// Visitor implements [auth.ServingSource].
func (s *Server) Visitor(r *http.Request) string {
	var v visitor
	if !s.site.Open("visitor", s.site.Cookie(r, "visitor"), &v) || time.Now().Unix() > v.Expires {
		return ""
	}
	return v.User
}

// Greet implements [auth.ServingSource]. It needs no consent, since no client gains anything.
func (s *Server) Greet(w http.ResponseWriter, r *http.Request, back string) {
	s.servePage(w, r, func(w http.ResponseWriter, r *http.Request) error { return s.sendUpstream(w, r, &attempt{Back: back}) })
}
