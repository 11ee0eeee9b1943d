package gateway

import (
	"context"
	"io"
	"slices"
	"time"

	"github.com/caddyserver/caddy/v2/caddyconfig"

	"github.com/caddymcpgateway/caddy-mcp-gateway/auth"
	"github.com/caddymcpgateway/caddy-mcp-gateway/checks"
	"github.com/caddymcpgateway/caddy-mcp-gateway/internal/cluster"
	"github.com/caddymcpgateway/caddy-mcp-gateway/internal/telemetry"
)

// The topics of what one node asks the others for an operator.
const (
	askActivity      = "activity"
	askConversations = "conversations"
	askEnd           = "end"
	askLatest        = "latest"
	askStatus        = "status"
	askStore         = "store"
	askTimeline      = "timeline"
)

type endQuestion struct{ ID, Operator string }

// Answer writes the answer to another node's question, and reports whether it knows the topic.
func (g *Gateway) Answer(topic string, question []byte, w io.Writer) bool {
	var answer any
	switch topic {
	case askActivity:
		answer = g.activity.LastHour()
	case askConversations:
		answer = g.ownConversations()
	case askEnd:
		decoded(question, func(q endQuestion) { answer = g.endOwn(q) })
	case askLatest:
		decoded(question, func(q sighting) { answer = g.latestOwn(q) })
	case askStatus:
		answer = g.Status()
	case askStore:
		answer = g.node.Trouble() == nil
	case askTimeline:
		decoded(question, func(id string) { answer = g.activity.Timeline(id) })
	default:
		return false
	}
	_, _ = w.Write(caddyconfig.JSON(answer, nil)) // The other node reports a failure.
	return true
}

// sighting is what a conversation knows of its caller. As a question it has only the one id to look for.
type sighting struct {
	Conversation, CallerID string
	Caller                 *auth.Caller
	History                checks.History
	Active                 time.Time
}

func (g *Gateway) latestOwn(q sighting) (latest sighting) {
	for _, c := range g.conversations.All() {
		if (c.ID == q.Conversation || c.Caller.ID == q.CallerID) && c.Use().Active.After(latest.Active) {
			latest = sighting{Caller: new(*c.latest.Load()), History: c.history.Export(), Active: c.Use().Active}
		}
	}
	return latest
}

// latest has no caller if no process has such a conversation. One of this process's comes first, as it has the caller's tokens.
func (g *Gateway) latest(ctx context.Context, q sighting) sighting {
	latest := g.latestOwn(q)
	if latest.Caller != nil && q.Conversation == "" {
		return latest
	}
	for _, outcome := range cluster.AskAll[sighting](ctx, g.node, askLatest, q) {
		if outcome.Answer.Active.After(latest.Active) {
			latest = outcome.Answer
		}
	}
	return latest
}

// LastHour returns the calls of all nodes by minute, oldest first.
func (g *Gateway) LastHour(ctx context.Context) []telemetry.Minute {
	hour := g.activity.LastHour()
	for _, outcome := range cluster.AskAll[[]telemetry.Minute](ctx, g.node, askActivity, nil) {
		for _, theirs := range outcome.Answer {
			if i := slices.IndexFunc(hour, func(m telemetry.Minute) bool { return m.Start.Equal(theirs.Start) }); i >= 0 {
				hour[i].Add(&theirs)
			}
		}
	}
	return hour
}

// Timeline returns what the nodes still know of a conversation, oldest first.
func (g *Gateway) Timeline(ctx context.Context, id string) []telemetry.Moment {
	moments := g.activity.Timeline(id)
	for _, outcome := range cluster.AskAll[[]telemetry.Moment](ctx, g.node, askTimeline, id) {
		moments = append(moments, outcome.Answer...)
	}
	slices.SortStableFunc(moments, func(a, b telemetry.Moment) int { return a.Time.Compare(b.Time) })
	return moments
}
