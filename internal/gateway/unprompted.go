package gateway

import (
	"context"

	"github.com/caddymcpgateway/caddy-mcp-gateway/auth"
	"github.com/caddymcpgateway/caddy-mcp-gateway/checks"
	"github.com/caddymcpgateway/caddy-mcp-gateway/internal/catalog"
	"github.com/caddymcpgateway/caddy-mcp-gateway/wire"
)

// portClient takes what a backend sends a seat outside any call.
type portClient struct{ port *port }

func (pc portClient) Caller() *auth.Caller { return pc.port.seat.conversation.latest.Load() }

func (pc portClient) CatalogChanged(announce catalog.Set) {
	pc.port.seat.changes.Add(1)
	pc.port.seat.conversation.announce(announce)
}

func (pc portClient) BackendLost(reason string) {
	pc.port.seat.conversation.end(reason)
}

// destination returns the backend as the source of a message about target, or nil if it has been removed.
func (pc portClient) destination(target checks.Target) *destination {
	config := pc.port.seat.conversation.gateway.config.Load()
	if target.Backend = pc.port.backend; config.backend(target.Backend) == nil {
		return nil
	}
	return &destination{Route: &catalog.Route{Target: target}, outlook: &outlook{config: config}, port: pc.port}
}

func (pc portClient) Notification(m *wire.Message) {
	c := pc.port.seat.conversation
	var target checks.Target
	switch m.Method {
	case wire.NotifyResourceUpdated:
		target = checks.Target{Kind: checks.Resource, Name: m.Body.Get("uri").Text()}
	case wire.NotifyTask, wire.NotifyTaskStatus:
		if t := c.tasks.of(pc.port, m.Body.Get("taskId").Text()); t != nil {
			target = t.target
		} else if !pc.port.Private() {
			return
		}
	case wire.NotifyProgress:
		if !c.tasks.anyRunning(pc.port) {
			return
		}
	}
	if d := pc.destination(target); d != nil {
		(&relay{d, unprompted(pc), context.Background()}).Notification(m)
	}
}

func (pc portClient) Request(ctx context.Context, m *wire.Message) *wire.Message {
	d := pc.destination(checks.Target{})
	if d == nil {
		return wire.Errorf(wire.CodeInterrupted, "this server has been removed from the gateway").Response(nil)
	}
	return (&relay{d, unprompted(pc), ctx}).Request(ctx, m)
}

// unprompted is the client when no request of its own is open to carry a message.
type unprompted struct{ port *port }

func (u unprompted) notify(m *wire.Message) {
	c := u.port.seat.conversation
	switch {
	case m.Method == wire.NotifyResourceUpdated, m.Method == wire.NotifyTask:
		c.notifyWatchers(u.port, m)
	case !c.revision.Stateless() && c.wantsAtLevel(m, c.sessionLevel()):
		c.Streams.Standalone().Push(m)
	}
}

func (u unprompted) ask(ctx context.Context, p *port, request *wire.Message) (*wire.Message, error) {
	c := p.seat.conversation
	if c.revision.Stateless() {
		return nil, wire.Errorf(wire.CodeInvalidRequest, "the client speaks MCP %s, so it can only be asked during one of its calls", c.revision)
	}
	return c.askSession(ctx, p, request, c.Streams.Standalone().Push)
}

// wantsAtLevel filters log messages. Without a level a session gets all that a backend sends, and a stateless client none.
func (c *Conversation) wantsAtLevel(m *wire.Message, level wire.LogLevel) bool {
	if m.Method != wire.NotifyLog {
		return true
	}
	return level == 0 && !c.revision.Stateless() || level != 0 && wire.ParseLogLevel(m.Body.Get("level")) >= level
}
