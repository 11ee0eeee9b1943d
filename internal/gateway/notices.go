package gateway

import (
	"encoding/json"
	"errors"

	"github.com/caddymcpgateway/caddy-mcp-gateway/approval"
	"github.com/caddymcpgateway/caddy-mcp-gateway/auth"
	"github.com/caddymcpgateway/caddy-mcp-gateway/internal/cluster"
)

// The topics of what nodes announce to each other.
const (
	topicApproval = "approval"
	topicCatalog  = "catalog"
	topicEnded    = "ended"
	topicLogin    = "login"
	topicLogout   = "logout"
	topicRejudge  = "rejudge"
	topicRestart  = "restart"
)

type endedNotice struct{ Caller, Key string }

type loginNotice struct {
	Caller, Backend string
	Failed          bool
}

// Node returns nil unless the gateway is part of a cluster.
func (g *Gateway) Node() *cluster.Node { return g.node }

// Shared implements [approval.Host].
func (g *Gateway) Shared() bool { return g.node != nil }

// AnnounceApproval implements [approval.Host].
func (g *Gateway) AnnounceApproval(key approval.Key) { g.node.Announce(topicApproval, key) }

// decoded calls take with what another node has sent, unless a newer version has changed its form.
func decoded[T any](content []byte, take func(T)) {
	var value T
	if json.Unmarshal(content, &value) == nil {
		take(value)
	}
}

// Notice implements [cluster.Host].
func (g *Gateway) Notice(topic string, content []byte) {
	switch topic {
	case topicApproval:
		decoded(content, func(key approval.Key) { g.desk.Refresh(g.closed, key) })
	case topicCatalog:
		decoded(content, g.pool.NoteChange)
	case topicEnded:
		decoded(content, func(n endedNotice) {
			if c, ok := g.conversations.Hold(n.Caller, n.Key); ok {
				defer c.Release()
				_ = c.refresh(g.closed) // Its next write finds out too.
			}
		})
	case topicLogin:
		decoded(content, func(n loginNotice) {
			login := auth.Login{Caller: n.Caller, Backend: n.Backend}
			if n.Failed {
				login.Failure = errors.New("it failed at another node")
			}
			g.pool.NoteLogin(login)
		})
	case topicLogout:
		decoded(content, func(n loginNotice) { g.pool.NoteLogout(n.Backend, n.Caller) })
	case topicRejudge:
		g.rejudge()
	case topicRestart:
		decoded(content, func(backend string) { g.pool.Restart(backend) })
	}
}

// Missed implements [cluster.Host].
func (g *Gateway) Missed() {
	g.missed.Store(true)
	nudge(g.untended)
}
