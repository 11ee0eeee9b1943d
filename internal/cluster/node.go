// Package cluster makes Caddy processes that share a store one gateway. It has no protocol for agreement:
// the store says who the nodes are, by leases that each renews, and decides every race.
//
// Nodes tell each other of changes by notices through the store, and make calls of each other over HTTP.
// Both are sealed under the gateway's secret.
package cluster

import (
	"context"
	"crypto/rand"
	"errors"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/caddyserver/certmagic"
	"go.uber.org/zap"

	"github.com/caddymcpgateway/caddy-mcp-gateway/backends"
	"github.com/caddymcpgateway/caddy-mcp-gateway/store"
)

const (
	// storeTimeout bounds each use of the store.
	storeTimeout = 3 * time.Second
	// beatsPerLease lets a lease outlast a few renewals that fail.
	beatsPerLease = 4
	// leastPause is between two renewals, however often one is asked for.
	leastPause = 100 * time.Millisecond
)

// ErrUnavailable is wrapped by every failure of the store's.
var ErrUnavailable = errors.New("the gateway's store is unavailable")

var errNotJoined = errors.New("this node has not joined yet")

// Host is the gateway that a node is part of.
type Host interface {
	// Notice takes another node's notice. Later ones wait for it.
	Notice(topic string, content []byte)
	// Missed says that notices may have been, or that the lease has lapsed. It must not block.
	Missed()
}

// Node is this process's part in a cluster. It lasts across reloads, and has a new id after a restart.
type Node struct {
	ID string

	gateway    string
	membership store.Membership
	shared     store.Shared
	// local is Caddy's storage, whose records move to the store once.
	local  certmagic.Storage
	logger *zap.Logger
	host   Host
	keys   atomic.Pointer[store.Keys]
	client *http.Client

	standing atomic.Pointer[standing]
	phase    atomic.Int32
	// beating is held while the standing changes, and guards vetted: the keys that the store has last been told of.
	beating sync.Mutex
	vetted  *store.Keys
	poked   chan struct{}
	// stuck has the locks whose release has failed.
	stuck chan lock

	// editions counts, by collection, the notices that have outdated it. Their names are constants.
	editions sync.Map
	// misses counts the times when notices may have been missed, and owesNotice is set if one of ours has not gone out.
	misses     atomic.Int64
	owesNotice atomic.Bool

	lastCall atomic.Uint64
	replays  replayGuard

	ctx      context.Context
	stop     context.CancelFunc
	routines sync.WaitGroup
}

// The phases of a node.
const (
	serving int32 = iota
	// draining nodes keep what they have, and are given nothing new.
	draining
	left
)

// standing is what a node knew after one renewal of its lease. It does not change.
type standing struct {
	// trouble is why that failed, if it did.
	trouble error
	until   time.Time
	// term changes whenever the lease may have lapsed, and era when the store has lost its data.
	term int64
	era  string
	// settled is when the other nodes will have had their chance to recover from the same outage.
	settled time.Time
	peers   map[string]*Peer
}

// New returns a node that has not started. It must be closed.
func New(gateway string, module store.Module, local certmagic.Storage, logger *zap.Logger) *Node {
	n := &Node{
		ID: strings.ToLower(rand.Text()[:idLength]), gateway: gateway, membership: module.Membership(), shared: module.Open(gateway),
		local: local, logger: logger, client: newClient(), poked: make(chan struct{}, 1), stuck: make(chan lock, 1024),
	}
	n.ctx, n.stop = context.WithCancel(context.Background())
	n.standing.Store(&standing{trouble: errNotJoined})
	return n
}

const idLength = 12

// Address returns the URL at which the other nodes reach this one.
func (n *Node) Address() string { return n.membership.Address }

// Lease returns how long a node that has fallen silent keeps its conversations.
func (n *Node) Lease() time.Duration { return n.membership.Lease }

// UseKeys must be called before Start, and whenever the keys change.
func (n *Node) UseKeys(keys *store.Keys) {
	n.keys.Store(keys)
	n.Poke()
}

// Start makes one try to join, and goes on in the background.
func (n *Node) Start(host Host) {
	n.host = host
	n.beat()
	n.routines.Go(n.keepLease)
	n.routines.Go(n.listen)
}

// Poke has the lease renewed soon, which also brings news of the store and of the other nodes.
func (n *Node) Poke() {
	select {
	case n.poked <- struct{}{}:
	default:
	}
}

func (n *Node) keepLease() {
	for backends.Sleep(n.ctx, leastPause) {
		if n.Trouble() == nil {
			select {
			case <-n.poked:
			case <-time.After(n.Lease()/beatsPerLease - leastPause):
			case <-n.ctx.Done():
				return
			}
		}
		n.beat()
	}
}

func (n *Node) beat() {
	n.beating.Lock()
	defer n.beating.Unlock()
	ctx, cancel := context.WithTimeout(n.ctx, storeTimeout)
	defer cancel()
	last := n.standing.Load()
	next := *last
	next.trouble = n.renew(ctx, last, &next)
	if n.standing.Store(&next); next.trouble == nil && (last.trouble != nil || next.term != last.term) {
		n.host.Missed()
	}
	switch {
	case n.ctx.Err() != nil:
	case next.trouble != nil && (last.trouble == nil || errors.Is(last.trouble, errNotJoined) || isRefusal(next.trouble) != isRefusal(last.trouble)):
		n.logger.Error("the store cannot be used; whatever needs it is refused until it can", zap.Error(next.trouble))
	case next.trouble == nil && last.trouble != nil:
		n.logger.Info("joined the cluster", zap.String("node", n.ID), zap.Int("other_nodes", len(next.peers)), zap.Strings("warnings", n.Warnings(ctx)))
		n.Announce(topicNodes, nil)
	case next.trouble == nil && n.owesNotice.Swap(false):
		n.Announce(topicMissed, nil)
	}
}

func (n *Node) renew(ctx context.Context, last, next *standing) error {
	keys, asked := n.keys.Load(), time.Now()
	era, err := n.enrol(ctx, keys)
	if err == nil && last.term == 0 {
		err = n.adoptLocalRecords()
	}
	if err != nil {
		return err
	}
	life := n.Lease()
	if n.phase.Load() == left {
		life = 0
	}
	lasted, err := n.shared.Attend(ctx, n.ID, n.describe(keys), life)
	if err != nil {
		return err
	}
	// An earlier renewal may have arrived late, and its answer not at all, so the store's word is not enough.
	if lapsed := !lasted || era != last.era || time.Until(last.until) <= 0; lapsed && life > 0 {
		if next.term++; last.term > 0 {
			next.settled = time.Now().Add(n.Lease())
		}
	}
	if last.era != "" && era != last.era {
		n.logger.Error("the store has lost its data; pins, counts, held calls and logins start anew")
	}
	next.era, next.until = era, asked.Add(life)
	n.releaseStuck(ctx)
	nodes, err := n.shared.Nodes(ctx)
	if err != nil {
		return err
	}
	next.peers = n.peersOf(nodes, last.peers, time.Now().Before(next.settled))
	return nil
}

// Trouble returns why the store cannot be used, or nil. It may name the store's address.
func (n *Node) Trouble() error { return n.standing.Load().trouble }

// Warnings says how the store's own settings could lose data.
func (n *Node) Warnings(ctx context.Context) []string {
	warnings, _ := use(ctx, n, func(ctx context.Context) ([]string, error) { return n.shared.Warnings(ctx), nil }) // Trouble has any failure.
	return warnings
}

// Term reports whether the node holds its lease. What it owned in an earlier term may have been taken over.
func (n *Node) Term() (term int64, holds bool) {
	s := n.standing.Load()
	return s.term, time.Until(s.until) > 0
}

// Era returns a text that changes when the store has lost its data.
func (n *Node) Era() string { return n.standing.Load().era }

// Settling reports whether the store has been back so briefly that other nodes may not have noticed.
func (n *Node) Settling() bool { return time.Now().Before(n.standing.Load().settled) }

// Drain asks the other nodes to send nothing new.
func (n *Node) Drain() { n.enter(draining) }

// Leave gives the lease up. The node can still use the store, and pass requests on.
func (n *Node) Leave() { n.enter(left) }

func (n *Node) enter(phase int32) {
	if n.phase.Store(phase); n.Trouble() == nil {
		n.beat()
		n.Announce(topicNodes, nil)
	}
}

// Close ends the node's goroutines and connections.
func (n *Node) Close() error {
	n.stop()
	n.routines.Wait()
	n.client.CloseIdleConnections()
	return n.shared.Close()
}
