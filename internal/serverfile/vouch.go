package serverfile

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"slices"

	"github.com/caddyserver/caddy/v2/caddyconfig"

	"github.com/caddymcpgateway/caddy-mcp-gateway/internal/secrets"
	"github.com/caddymcpgateway/caddy-mcp-gateway/wire"
)

const needsReload = "and a running child could have made that edit; look at the file, and reload or restart the gateway"

// Freeze makes the readings that s vouches for admit only the servers of latest, as they are there. The first call counts.
func (s *Set) Freeze(latest *Set) { s.frozen = cmp.Or(s.frozen, latest) }

// admit holds back a server that would give a child something it did not have: a variable of
// the gateway's, a file's content, or a way to act outside its sandbox rules.
func (s *Set) admit(server *Server) {
	written, trusted, why := caddyconfig.JSON(server, nil), s.vouched, "it takes values from the gateway, "
	switch {
	case s.vouched != nil && s.vouched.frozen != nil:
		trusted, why = s.vouched.frozen, "it would run outside another server's sandbox rules, "
	case s.vouched == nil || !secrets.HasPlaceholder(string(written)) && !server.fromEnvFile:
		s.Servers = append(s.Servers, server)
		return
	}
	i := slices.IndexFunc(trusted.Servers, func(earlier *Server) bool { return earlier.Name == server.Name })
	if i < 0 {
		s.Note(server.File, server.Name, errors.New(why+needsReload))
		return
	}
	if s.Servers = append(s.Servers, trusted.Servers[i]); !bytes.Equal(written, caddyconfig.JSON(trusted.Servers[i], nil)) {
		s.Problems = append(s.Problems, fmt.Sprintf("%s: the server %s stays as it was: %s", server.File, wire.Excerpt(server.Name), why+needsReload))
	}
}

func (s *Set) keepRestrictions() {
	if s.vouched == nil {
		return
	}
	before := s.vouched.Restrictions
	if slices.ContainsFunc(before.written, func(rule string) bool { return !slices.Contains(s.Restrictions.written, rule) }) {
		s.Problems = append(s.Problems, "the earlier restrictions still hold: one has been changed or removed, "+needsReload)
	}
	s.Restrictions.earlier = before
}
