package cluster

import (
	"cmp"
	"context"
	"encoding/json"
	"maps"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/caddymcpgateway/caddy-mcp-gateway/store"
)

// lastAnswers is how long the answers of a node that has gone may still be arriving.
const lastAnswers = 2 * time.Second

// description is what a node says of itself.
type description struct {
	Address  string   `json:"address"`
	Secrets  []string `json:"secrets"`
	Draining bool     `json:"draining,omitempty"`
}

func (n *Node) describe(keys *store.Keys) []byte {
	text, _ := json.Marshal(description{n.Address(), fingerprints(keys), n.phase.Load() != serving}) // Texts always encode.
	return text
}

func readDescription(text []byte) (d description) {
	_ = json.Unmarshal(text, &d) // A node without an address fails each call.
	return d
}

// Peer is another node.
type Peer struct {
	ID string
	description
	// present ends a little after its lease, and with it the calls that it has not answered.
	present context.Context
	dismiss context.CancelFunc
}

// peersOf keeps those who are missing while the cluster settles, since they may only be slower to notice that the store is back.
func (n *Node) peersOf(nodes map[string][]byte, last map[string]*Peer, settling bool) map[string]*Peer {
	peers := map[string]*Peer{}
	for id, described := range nodes {
		peer := &Peer{ID: id, description: readDescription(described)}
		if known := last[id]; known != nil {
			peer.present, peer.dismiss = known.present, known.dismiss
		} else {
			peer.present, peer.dismiss = context.WithCancel(context.Background()) //nolint:gosec // It is called below, once the peer has gone.
		}
		peers[id] = peer
	}
	delete(peers, n.ID)
	for id, peer := range last {
		if peers[id] == nil && settling {
			peers[id] = peer
		} else if peers[id] == nil {
			time.AfterFunc(lastAnswers, peer.dismiss)
		}
	}
	return peers
}

// Peer returns another node that held its lease when that was last looked at, or nil.
func (n *Node) Peer(id string) *Peer { return n.standing.Load().peers[id] }

// Peers returns all of those, by id.
func (n *Node) Peers() []*Peer {
	return slices.SortedFunc(maps.Values(n.standing.Load().peers), func(a, b *Peer) int { return cmp.Compare(a.ID, b.ID) })
}

// AnyPeer returns one that takes new work, or nil.
func (n *Node) AnyPeer() *Peer {
	serving := slices.DeleteFunc(n.Peers(), func(p *Peer) bool { return p.Draining })
	if len(serving) == 0 {
		return nil
	}
	return serving[rand.IntN(len(serving))] //nolint:gosec // It only spreads the load.
}

// IsGone reports whether another node's lease has ended. Only the store's word, asked for now, makes it say so.
func (n *Node) IsGone(ctx context.Context, id string) (bool, error) {
	if n.Peer(id) != nil || n.Settling() {
		return false, nil
	}
	nodes, err := use(ctx, n, n.shared.Nodes)
	if nodes[id] != nil {
		n.Poke()
	}
	return err == nil && nodes[id] == nil, err
}
