package gateway

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"time"

	"github.com/caddyserver/caddy/v2/caddyconfig"

	"github.com/caddymcpgateway/caddy-mcp-gateway/audit"
	"github.com/caddymcpgateway/caddy-mcp-gateway/auth"
	"github.com/caddymcpgateway/caddy-mcp-gateway/checks"
	"github.com/caddymcpgateway/caddy-mcp-gateway/internal/cluster"
	"github.com/caddymcpgateway/caddy-mcp-gateway/internal/telemetry"
	"github.com/caddymcpgateway/caddy-mcp-gateway/internal/upstream"
	"github.com/caddymcpgateway/caddy-mcp-gateway/sessions"
	"github.com/caddymcpgateway/caddy-mcp-gateway/wire"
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

// NodeStatus is one node's part of a cluster's health.
type NodeStatus struct {
	ID      string `json:"id"`
	Address string `json:"address"`
	// State is serving, draining, store_unavailable, or unreachable, for which Error has the cause.
	State         string `json:"state"`
	Error         string `json:"error,omitempty"`
	Conversations int    `json:"conversations"`
	Connections   int    `json:"connections"`
}

// Unreachable is the state of a node that holds its lease and does not answer.
const Unreachable = "unreachable"

func nodeStatus(id, address string, draining bool, status *Status) NodeStatus {
	node := NodeStatus{ID: id, Address: address, State: "serving", Conversations: status.Conversations}
	if draining {
		node.State = "draining"
	} else if status.StoreError != "" {
		node.State = "store_unavailable"
	}
	for _, b := range status.Backends {
		node.Connections += b.Connections
	}
	return node
}

// WholeStatus returns the health of all nodes together, with this one listed first.
func (g *Gateway) WholeStatus(ctx context.Context) Status {
	whole := g.Status()
	if g.node == nil {
		return whole
	}
	whole.Nodes = []NodeStatus{nodeStatus(g.id, g.node.Address(), g.draining.Err() != nil, &whole)}
	if err := g.node.Reach(ctx, askStore); err != nil {
		whole.Nodes[0].State, whole.Nodes[0].Error = Unreachable, err.Error()
	}
	for _, outcome := range cluster.AskAll[Status](ctx, g.node, askStatus, nil) {
		peer, other := outcome.Peer, &outcome.Answer
		node := nodeStatus(peer.ID, peer.Address, peer.Draining, other)
		if outcome.Err != nil {
			node.State, node.Error = Unreachable, outcome.Err.Error()
		}
		whole.Nodes = append(whole.Nodes, node)
		whole.add(peer.Address, other)
	}
	whole.Conversations, whole.Warnings = len(g.Conversations(ctx)), slices.Concat(whole.Warnings, g.node.Warnings(ctx))
	return whole
}

// SharesOutage reports whether other nodes can be reached, if there are any, and none of them has the store either.
// Anyone can make it ask, so an answer stands for a while.
func (g *Gateway) SharesOutage() bool {
	g.outageChecks.Do(func() {
		ctx, cancel := context.WithTimeout(g.closed, time.Second/2)
		defer cancel()
		outcomes := cluster.AskAll[bool](ctx, g.node, askStore, nil)
		g.sharesOutage.Store(!slices.ContainsFunc(outcomes, func(o cluster.Outcome[bool]) bool { return o.Answer }) &&
			(len(outcomes) == 0 || slices.ContainsFunc(outcomes, func(o cluster.Outcome[bool]) bool { return o.Err == nil })))
	})
	return g.sharesOutage.Load()
}

func (s *Status) add(node string, other *Status) {
	for _, warning := range other.Warnings {
		if !slices.Contains(s.Warnings, warning) {
			s.Warnings = append(slices.Clip(s.Warnings), "at "+node+": "+warning)
		}
	}
	for _, withheld := range other.Withheld {
		if !slices.Contains(s.Withheld, withheld) {
			s.Withheld = append(s.Withheld, withheld)
		}
	}
	for _, theirs := range other.Backends {
		if theirs.Error != "" {
			theirs.Error = "at " + node + ": " + theirs.Error
		}
		if i := slices.IndexFunc(s.Backends, func(b upstream.Status) bool { return b.Name == theirs.Name }); i >= 0 {
			s.Backends[i].Add(theirs)
		} else {
			s.Backends = append(s.Backends, theirs)
		}
	}
}

// Summary is a conversation, for an operator.
type Summary struct {
	ID       string        `json:"id"`
	Gateway  string        `json:"gateway"`
	Caller   string        `json:"caller"`
	Revision wire.Revision `json:"revision"`
	// Node is the address of its owner in a cluster, if it has one.
	Node string `json:"node,omitempty"`
	sessions.Use
}

// liveSummary is that of a conversation which a process has.
type liveSummary struct {
	Summary
	Dossier string
}

func (g *Gateway) ownConversations() []liveSummary {
	all := g.conversations.All()
	summaries := make([]liveSummary, len(all))
	for i, c := range all {
		if summaries[i] = (liveSummary{Summary{c.ID, g.name, c.Caller.ID, c.revision, "", c.Use()}, c.kept.name}); g.node != nil && c.owned() {
			summaries[i].Node = g.node.Address()
		}
	}
	return summaries
}

// Conversations returns those of all nodes, and those that wait in the store for their clients, the most recently active first.
func (g *Gateway) Conversations(ctx context.Context) []Summary {
	live := g.ownConversations()
	for _, outcome := range cluster.AskAll[[]liveSummary](ctx, g.node, askConversations, nil) {
		live = append(live, outcome.Answer...) // The store has those of a node that does not answer.
	}
	stored, _ := g.state.All(ctx, dossiers) // The status tells of a failure.
	summaries, places := make([]Summary, 0, len(live)), make(map[string]int, len(live))
	for _, one := range live {
		delete(stored, one.Dossier)
		if i, seen := places[one.ID]; seen {
			summaries[i].Node = cmp.Or(summaries[i].Node, one.Node)
			summaries[i].Add(one.Use)
		} else {
			places[one.ID], summaries = len(summaries), append(summaries, one.Summary)
		}
	}
	for name, sealed := range stored {
		if d := g.openDossier(name, sealed); d != nil && !d.Ended && d.Owner != g.id {
			summaries = append(summaries, Summary{d.ID, g.name, d.Caller, d.Revision, "", sessions.Use{Started: d.Started, Active: d.Active, Requests: d.Requests}})
		}
	}
	slices.SortFunc(summaries, func(a, b Summary) int { return cmp.Or(b.Active.Compare(a.Active), cmp.Compare(a.ID, b.ID)) })
	return summaries
}

// endAnswer is how ending a conversation went at one node.
type endAnswer struct{ Found, Stored bool }

func (g *Gateway) endOwn(q endQuestion) endAnswer {
	all := g.conversations.All()
	i := slices.IndexFunc(all, func(c *Conversation) bool { return c.ID == q.ID })
	return endAnswer{i >= 0, i >= 0 && all[i].endBy(q.Operator, endedByOperator) == nil}
}

var errEndNotStored = fmt.Errorf("the conversation has ended, but could come back if its node stops now: %w", cluster.ErrUnavailable)

const endedByOperator = "an operator ended it"

// End ends a conversation for an operator, with its calls and processes, wherever it is.
func (g *Gateway) End(ctx context.Context, id, operator string) error {
	q := endQuestion{id, operator}
	answer := g.endOwn(q)
	if !answer.Found {
		for _, outcome := range cluster.AskAll[endAnswer](ctx, g.node, askEnd, q) {
			answer = endAnswer{answer.Found || outcome.Answer.Found, answer.Stored || outcome.Answer.Stored}
		}
	}
	if answer.Stored {
		return nil
	} else if answer.Found {
		return errEndNotStored
	}
	s, err := g.findStored(ctx, id)
	if err != nil {
		return err
	}
	if g.yieldTo(ctx, address{}, s.Owner) != nil {
		return errors.New("the node that has the conversation does not answer; try again once it does, or its lease has ended")
	}
	return g.endStored(ctx, s.name, s.sealed, s.dossier, &audit.Event{Reason: endedByOperator, Reviewer: operator})
}

func (g *Gateway) findStored(ctx context.Context, id string) (*storedDossier, error) {
	all, err := g.state.All(ctx, dossiers)
	for name, sealed := range all {
		if d := g.openDossier(name, sealed); d != nil && d.ID == id && !d.Ended {
			return &storedDossier{name, sealed, d}, nil
		}
	}
	return nil, cmp.Or(err, notFound("conversation", id))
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
