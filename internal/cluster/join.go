package cluster

import (
	"cmp"
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"path"
	"slices"

	"github.com/caddyserver/caddy/v2/caddyconfig"

	"github.com/caddymcpgateway/caddy-mcp-gateway/store"
)

// format is that of everything in the store. A change to the layout of any of it gets a new number.
const format = 1

const charterCollection, charterName = "meta", "charter"

// charter is what the first node writes to an empty store, and the others must agree with.
type charter struct {
	Format int `json:"format"`
	// Era is random, so that a store which has lost its data is noticed.
	Era string `json:"era"`
	// Fingerprint is that of a secret which every node must have.
	Fingerprint string `json:"secret"`
}

// refusal is a reason not to join that waiting will not mend.
type refusal struct{ error }

func (r refusal) Unwrap() error { return r.error }

func isRefusal(err error) bool { return errors.As(err, new(refusal)) }

var (
	errOtherSecret = refusal{errors.New("this node's secret is not the cluster's; give every node the same secret")}
	errEarlySecret = refusal{errors.New("another node could not read what this one's secret seals; " +
		"first give every node the new secret after the old one, and only then put it first")}
)

// fingerprints returns that of the present secret first.
func fingerprints(keys *store.Keys) (all []string) {
	for _, secret := range keys.All() {
		all = append(all, secret.Digest([]byte("cluster secret")))
	}
	return all
}

// Vet returns why a node with these keys could not join. It writes nothing. A store that cannot be reached is a reason only if it must be.
func (n *Node) Vet(ctx context.Context, keys *store.Keys, mustReach bool) error {
	ctx, cancel := context.WithTimeout(ctx, storeTimeout)
	defer cancel()
	if _, _, err := n.readCharter(ctx, keys, true); isRefusal(err) || mustReach {
		return err
	}
	return nil
}

func (n *Node) readCharter(ctx context.Context, keys *store.Keys, newKeys bool) (c charter, stored []byte, err error) {
	if stored, err = n.shared.Get(ctx, charterCollection, charterName); err != nil || stored == nil {
		return c, nil, err
	}
	own := fingerprints(keys)
	switch {
	case json.Unmarshal(stored, &c) != nil || c.Format != format:
		return c, nil, refusal{fmt.Errorf("the store: %w", store.ErrFormat)}
	case !slices.Contains(own, c.Fingerprint):
		return c, nil, errOtherSecret
	case !newKeys:
		return c, stored, nil
	}
	nodes, err := n.shared.Nodes(ctx)
	for id, described := range nodes {
		if theirs := readDescription(described).Secrets; id != n.ID && len(theirs) > 0 && (!slices.Contains(theirs, own[0]) || !slices.Contains(own, theirs[0])) {
			return c, nil, errEarlySecret
		}
	}
	return c, stored, err
}

// enrol agrees with the charter, or writes one, and returns its era.
func (n *Node) enrol(ctx context.Context, keys *store.Keys) (era string, err error) {
	for {
		c, stored, err := n.readCharter(ctx, keys, keys != n.vetted)
		if err != nil || stored != nil && keys == n.vetted {
			return c.Era, err
		}
		c = charter{Format: format, Era: cmp.Or(c.Era, rand.Text()), Fingerprint: fingerprints(keys)[0]}
		next := caddyconfig.JSON(c, nil)
		if swapped, err := n.shared.Swap(ctx, charterCollection, charterName, stored, next); err != nil {
			return "", err
		} else if swapped {
			n.vetted = keys
			return c.Era, nil
		}
	}
}

// adoptLocalRecords brings along the pins, grants and logins of a gateway that has run by itself.
// It does so once, or a record that the cluster has deleted since would come back.
func (n *Node) adoptLocalRecords() error {
	root := store.Root(n.gateway)
	mark := path.Join(root, "moved")
	if n.local.Exists(n.ctx, mark) {
		return nil
	}
	locations, err := n.local.List(n.ctx, root, true)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	for _, location := range locations {
		if info, statErr := n.local.Stat(n.ctx, location); err == nil && statErr == nil && info.IsTerminal && path.Dir(location) != root {
			err = n.adoptRecord(location)
		}
	}
	if err != nil {
		return fmt.Errorf("moving the records of Caddy's storage to the store: %w", err)
	}
	return n.local.Store(n.ctx, mark, []byte("The records here have been copied to the cluster's store.\n"))
}

func (n *Node) adoptRecord(location string) error {
	ctx, cancel := context.WithTimeout(n.ctx, storeTimeout)
	defer cancel()
	record, err := n.local.Load(ctx, location)
	if err != nil {
		return err
	}
	collection, name := placeOf(location)
	_, err = n.shared.Swap(ctx, collection, name, nil, stamped(record))
	return errors.Join(err, n.shared.Put(ctx, foldersCollection, path.Dir(location), present))
}
