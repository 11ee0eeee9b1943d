//go:build node && valkey

package integration

import (
	"testing"

	"github.com/caddymcpgateway/caddy-mcp-gateway/internal/mcptest"
)

func TestClusterConformance(t *testing.T) {
	for _, c := range [][2]string{{mcptest.Sessions, "stdio"}, {mcptest.Sessions, "sessions"}, {mcptest.Stateless, "stateless"}, {mcptest.Stateless, "stdio"}} {
		t.Run(c[0]+" to "+c[1], func(t *testing.T) {
			// The suite sends no token. Through a balancer it would be a stranger, who gets no process without a session.
			f := newFleet(t, 3)
			f.toNodes = []string{"header_up Authorization `Bearer token-of-user-number-0000`"}
			conforms(t, f.start(users(1), everythingServer(t, c[1]), allowAll).front, c[0], nil)
		})
	}
}
