package cluster

import (
	"context"
	"encoding/json"
	"sync/atomic"

	"github.com/caddyserver/caddy/v2/caddyconfig"

	"github.com/caddymcpgateway/caddy-mcp-gateway/backends"
)

// The topics of the notices that nodes take themselves.
const (
	topicNodes    = "nodes"
	topicMissed   = "missed"
	topicOutdated = "outdated"
)

// notice only says where to look. The store has the truth, so one that comes twice does no harm.
type notice struct {
	From    string          `json:"from"`
	Topic   string          `json:"topic"`
	Content json.RawMessage `json:"content"`
}

// noticeBinding has the era, since the databases of one server share their channels.
func (n *Node) noticeBinding() []byte { return []byte("notice " + n.gateway + " " + n.Era()) }

// Announce tells the other nodes of a change. If that fails, they are told later that they have missed something.
// The nil Node has nobody to tell.
func (n *Node) Announce(topic string, content any) {
	if n == nil {
		return
	}
	text, err := json.Marshal(notice{n.ID, topic, caddyconfig.JSON(content, nil)})
	if err != nil || n.change(n.ctx, func(ctx context.Context) error {
		return n.shared.Publish(ctx, n.keys.Load().Seal(text, n.noticeBinding()))
	}) != nil {
		n.owesNotice.Store(true)
	}
}

func (n *Node) listen() {
	for n.ctx.Err() == nil {
		if n.Trouble() == nil {
			_ = n.shared.Subscribe(n.ctx, n.missed, n.take) // The next renewal reports what is wrong.
			n.Poke()
		}
		backends.Sleep(n.ctx, leastPause)
	}
}

func (n *Node) take(sealed []byte) {
	var heard notice
	if text, err := n.keys.Load().Open(sealed, n.noticeBinding()); err != nil || json.Unmarshal(text, &heard) != nil || heard.From == n.ID {
		return
	}
	switch heard.Topic {
	case topicNodes:
		n.beat()
	case topicMissed:
		n.missed()
	case topicOutdated:
		var collection string
		if json.Unmarshal(heard.Content, &collection) == nil {
			n.editionOf(collection).Add(1)
		}
	default:
		n.host.Notice(heard.Topic, heard.Content)
	}
}

func (n *Node) missed() {
	n.misses.Add(1)
	n.Poke()
	n.host.Missed()
}

func (n *Node) editionOf(collection string) *atomic.Int64 {
	edition, ok := n.editions.Load(collection)
	if !ok {
		edition, _ = n.editions.LoadOrStore(collection, new(atomic.Int64))
	}
	return edition.(*atomic.Int64) //nolint:forcetypeassert // Stored just above.
}
