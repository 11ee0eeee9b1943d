package gateway

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/caddymcpgateway/caddy-mcp-gateway/audit"
	"github.com/caddymcpgateway/caddy-mcp-gateway/internal/cluster"
	"github.com/caddymcpgateway/caddy-mcp-gateway/sessions"
	"github.com/caddymcpgateway/caddy-mcp-gateway/wire"
)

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
