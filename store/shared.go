package store

import (
	"context"
	"time"
)

// Module is a store that makes several Caddy processes one gateway. Its namespace is mcp_gateway.stores.
type Module interface {
	// Open returns one gateway's part of the store, which outlives the config. It dials nothing.
	Open(gateway string) Shared
	// Membership is called after Provision.
	Membership() Membership
}

// Membership is how a node takes part.
type Membership struct {
	// Address is the URL at which the other nodes reach this one's endpoint.
	Address string
	// Lease is how long after a node's last word its conversations can be taken over.
	Lease time.Duration
	// Fingerprint differs whenever the module's config does.
	Fingerprint string
}

// Shared is a [State] that several nodes use.
type Shared interface {
	State
	// Attend enters a node, with a description, for so long by the store's clock; zero removes it.
	// It reports whether an earlier entry had lasted until now.
	Attend(ctx context.Context, node string, description []byte, life time.Duration) (lasted bool, err error)
	// Nodes returns the descriptions of those whose entries last, by node.
	Nodes(ctx context.Context) (map[string][]byte, error)
	// Publish gives a message to those who are subscribed now.
	Publish(ctx context.Context, message []byte) error
	// Subscribe calls begun, which must not block, once messages will arrive, and then take for each in turn, until ctx ends or one may have been missed.
	Subscribe(ctx context.Context, begun func(), take func(message []byte)) error
	// Warnings says how the store's own settings could lose data.
	Warnings(ctx context.Context) []string
}
