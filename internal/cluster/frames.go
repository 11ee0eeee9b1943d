package cluster

import (
	"encoding/binary"
	"fmt"
	"io"
	"sync"

	"github.com/hashicorp/golang-lru/v2/simplelru"

	"github.com/caddymcpgateway/caddy-mcp-gateway/store"
)

// A call and its answer are each a run of frames: a length of four bytes, and then sealed data. What a frame is sealed
// for names its call and its place, so none can be moved or repeated. That makes plain HTTP between nodes safe.

// Path is where nodes call each other, below the endpoint.
const Path = "/cluster"

const (
	contentType = "application/vnd.mcp-gateway.peer.v1"
	// sealOverhead is more than sealing adds.
	sealOverhead = 128
	maxHead      = 1 << 10
	// maxPart bounds the frames of an answer.
	maxPart = 1 << 20
)

// The first byte of a frame of an answer.
const (
	partMore byte = iota
	partLast
	// partDeclined says that nothing was done, and partRepeated that the call had come before.
	partDeclined
	partRepeated
)

// head is the first frame of a call. The second has its content.
type head struct {
	From, To string
	// Number counts the calls of the node that it is from.
	Number uint64
	Topic  string
}

func (n *Node) headBinding() []byte { return []byte("peer call " + n.gateway) }

// binding is that of the call's content, at place 0, or of a frame of its answer.
func (h *head) binding(place int) []byte {
	return fmt.Appendf(nil, "peer frame %s %d %d", h.From, h.Number, place)
}

func appendFrame(frames []byte, keys *store.Keys, data, binding []byte) []byte {
	sealed := keys.Seal(data, binding)
	return append(binary.BigEndian.AppendUint32(frames, uint32(len(sealed))), sealed...) //nolint:gosec // A message has at most 1 GiB.
}

func readFrame(r io.Reader, keys *store.Keys, binding []byte, most int) ([]byte, error) {
	var length [4]byte
	if _, err := io.ReadFull(r, length[:]); err != nil {
		return nil, err
	}
	size := int64(binary.BigEndian.Uint32(length[:]))
	if size > int64(most)+sealOverhead {
		return nil, store.ErrForged
	}
	sealed := make([]byte, size)
	if _, err := io.ReadFull(r, sealed); err != nil {
		return nil, err
	}
	return keys.Open(sealed, binding)
}

const (
	maxSenders = 1024
	// recentCalls is how many later calls of its node may overtake one.
	recentCalls = 1 << 16
)

// replayGuard lets each call in once. So its sender may send it again when it cannot tell whether it arrived.
type replayGuard struct {
	mu      sync.Mutex
	senders *simplelru.LRU[string, *callWindow]
}

type callWindow struct {
	latest uint64
	seen   [recentCalls]bool
}

func (g *replayGuard) admit(from string, number uint64) bool {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.senders == nil {
		g.senders, _ = simplelru.NewLRU[string, *callWindow](maxSenders, nil) // Only a size below one fails.
	}
	w, known := g.senders.Get(from)
	if !known {
		w = new(callWindow)
		g.senders.Add(from, w)
	}
	for ahead := min(number-min(number, w.latest), recentCalls); ahead > 0; ahead-- {
		w.seen[(number-ahead+1)%recentCalls] = false
	}
	if w.latest = max(w.latest, number); w.latest-number >= recentCalls || w.seen[number%recentCalls] {
		return false
	}
	w.seen[number%recentCalls] = true
	return true
}
