package gateway

import (
	"context"

	"github.com/caddymcpgateway/caddy-mcp-gateway/auth"
	"github.com/caddymcpgateway/caddy-mcp-gateway/sessions"
	"github.com/caddymcpgateway/caddy-mcp-gateway/wire"
)

var errVisitOver = wire.Errorf(wire.CodeInterrupted, "the operator's request has ended")

// visit returns a seat from which an operator sees the backends as a caller would. No client can reach it, and no event tells of it.
func (g *Gateway) visit(caller *auth.Caller) (s *seat, leave func()) {
	c := g.newConversation(sessions.New(caller), "", wire.NewestSessionRevision)
	c.guest = true
	s, _ = c.seatFor(wire.EmptyObject) // A first seat is never refused.
	return s, func() {
		c.End(errVisitOver)
		c.vacate()
	}
}

// Guest implements [upstream.Client].
func (pc portClient) Guest() bool { return pc.port.seat.conversation.guest }

// Try connects to the backends and lists what they have. It returns why some do not work.
// Without a caller it leaves out those that depend on one.
func (g *Gateway) Try(ctx context.Context, caller *auth.Caller) (map[string]*wire.Error, error) {
	anyone := caller == nil
	if anyone {
		caller = auth.NewCaller("operator", "")
	}
	s, leave := g.visit(caller)
	defer leave()
	config, ports, refusal := s.attach()
	if refusal != nil {
		return nil, refusal
	}
	outcomes := tryPorts(ctx, ports, func(i int) bool { return !anyone || !config.Backends[i].Traits().PerCaller })
	failures := map[string]*wire.Error{}
	for i, failure := range outcomes {
		if failure != nil {
			failures[ports[i].backend] = failure
		}
	}
	if !anyone {
		_, _ = s.glance() // That has the checks judge the lists.
	}
	return failures, nil
}
