package serverfile

import (
	"bytes"
	"errors"
	"fmt"
	"slices"

	"github.com/caddyserver/caddy/v2/caddyconfig"

	"github.com/caddymcpgateway/caddy-mcp-gateway/internal/secrets"
	"github.com/caddymcpgateway/caddy-mcp-gateway/wire"
)

const needsReload = "and a running child could have made that edit; look at the file, and reload or restart the gateway"

// admit holds back a server that would get something of the gateway's which it did not have: a variable, or a file's content.
func (s *Set) admit(server *Server) {
	written := caddyconfig.JSON(server, nil)
	if s.vouched == nil || !secrets.HasPlaceholder(string(written)) && !server.fromEnvFile {
		s.Servers = append(s.Servers, server)
		return
	}
	i := slices.IndexFunc(s.vouched.Servers, func(earlier *Server) bool { return earlier.Name == server.Name })
	if i < 0 {
		s.Note(server.File, server.Name, errors.New("it takes values from the gateway, "+needsReload))
		return
	}
	if s.Servers = append(s.Servers, s.vouched.Servers[i]); !bytes.Equal(written, caddyconfig.JSON(s.vouched.Servers[i], nil)) {
		s.Problems = append(s.Problems, fmt.Sprintf("%s: the server %s stays as it was: it takes values from the gateway, %s", server.File, wire.Excerpt(server.Name), needsReload))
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
