package gateway

import (
	"context"
	"slices"
	"time"

	"github.com/caddymcpgateway/caddy-mcp-gateway/internal/cluster"
	"github.com/caddymcpgateway/caddy-mcp-gateway/internal/upstream"
)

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
