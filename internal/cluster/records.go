package cluster

import (
	"context"
	"crypto/rand"
	"encoding/binary"
	"fmt"
	"io/fs"
	"maps"
	"path"
	"slices"
	"sync"
	"time"

	"github.com/caddyserver/certmagic"

	"github.com/caddymcpgateway/caddy-mcp-gateway/backends"
	"github.com/caddymcpgateway/caddy-mcp-gateway/store"
)

const (
	foldersCollection = "folders"
	locksCollection   = "locks"
	// lockLife is longer than anything is done under a lock, even by clocks that differ. It frees one whose release has failed.
	lockLife = 2 * time.Minute
	// stampSize is that of the time, in Unix milliseconds, that starts each record.
	stampSize = 8
)

var present = []byte("1")

// records takes the place of Caddy's storage for a gateway's records. A folder is a collection.
type records struct {
	node *Node
	// held has the value of each lock that has been taken through it.
	held sync.Map
}

// Records returns the storage that the nodes share.
func (n *Node) Records() certmagic.Storage { return &records{node: n} }

func placeOf(location string) (collection, name string) {
	return "records:" + path.Base(path.Dir(location)), path.Base(location)
}

func stamped(content []byte) []byte {
	return append(binary.BigEndian.AppendUint64(nil, uint64(time.Now().UnixMilli())), content...)
}

func unstamped(value []byte) (written time.Time, content []byte) {
	if len(value) < stampSize {
		return time.Time{}, nil
	}
	return time.UnixMilli(int64(binary.BigEndian.Uint64(value))), value[stampSize:] //nolint:gosec // As it was written.
}

func (r *records) Store(ctx context.Context, location string, record []byte) error {
	collection, name := placeOf(location)
	if err := r.node.Put(ctx, foldersCollection, path.Dir(location), present); err != nil {
		return err
	}
	return r.node.Put(ctx, collection, name, stamped(record))
}

func (r *records) load(ctx context.Context, location string) (written time.Time, record []byte, err error) {
	collection, name := placeOf(location)
	value, err := r.node.Get(ctx, collection, name)
	if err == nil && value == nil {
		err = fs.ErrNotExist
	}
	written, record = unstamped(value)
	return written, record, err
}

func (r *records) Load(ctx context.Context, location string) ([]byte, error) {
	_, record, err := r.load(ctx, location)
	return record, err
}

func (r *records) Stat(ctx context.Context, location string) (certmagic.KeyInfo, error) {
	written, record, err := r.load(ctx, location)
	return certmagic.KeyInfo{Key: location, Modified: written, Size: int64(len(record)), IsTerminal: true}, err
}

func (r *records) Exists(ctx context.Context, location string) bool {
	_, err := r.Load(ctx, location)
	return err == nil
}

func (r *records) Delete(ctx context.Context, location string) error {
	collection, name := placeOf(location)
	return r.node.Put(ctx, collection, name, nil)
}

// List gives the folders of the gateway, or the records of one of them.
func (r *records) List(ctx context.Context, folder string, _ bool) (locations []string, err error) {
	if folder == store.Root(r.node.gateway) {
		folders, err := r.node.All(ctx, foldersCollection)
		return slices.Collect(maps.Keys(folders)), err
	}
	collection, _ := placeOf(path.Join(folder, "any"))
	all, err := r.node.All(ctx, collection)
	for name := range all {
		locations = append(locations, path.Join(folder, name))
	}
	return locations, err
}

// Lock waits until the lock is free, or its holder's lease has ended.
func (r *records) Lock(ctx context.Context, name string) error {
	n := r.node
	var seen []byte
	if err := n.Trouble(); err != nil {
		return fmt.Errorf("%w: %w", ErrUnavailable, err)
	}
	for pause := time.Millisecond; ; pause = min(2*pause, leastPause) {
		own := stamped([]byte(n.ID + rand.Text()))
		switch taken, err := n.Swap(ctx, locksCollection, name, seen, own); {
		case taken:
			r.held.Store(name, own)
			return nil
		case err != nil: // It may have been taken all the same.
			r.releaseLater(name, own)
			return err
		case !backends.Sleep(ctx, pause):
			return context.Cause(ctx)
		}
		var err error
		if seen, err = r.abandoned(ctx, name); err != nil {
			return err
		}
	}
}

// abandoned returns the value of a lock that nobody will release, or nil.
func (r *records) abandoned(ctx context.Context, name string) ([]byte, error) {
	value, err := r.node.Get(ctx, locksCollection, name)
	if value == nil {
		return nil, err
	}
	taken, content := unstamped(value)
	holder := string(content[:min(len(content), idLength)])
	gone := time.Since(taken) > lockLife
	if !gone && holder != r.node.ID {
		gone, err = r.node.IsGone(ctx, holder)
	}
	if !gone {
		return nil, err
	}
	return value, nil
}

func (r *records) Unlock(ctx context.Context, name string) error {
	held, _ := r.held.LoadAndDelete(name)
	own, _ := held.([]byte)
	_, err := r.node.Swap(ctx, locksCollection, name, own, nil)
	if err != nil {
		r.releaseLater(name, own)
	}
	return err
}

// releaseLater spares others the wait for a lock's life to end, once the store is back.
func (r *records) releaseLater(name string, own []byte) {
	select {
	case r.node.stuck <- lock{name, own}:
	default:
	}
}

// lock is one that may be held.
type lock struct {
	name  string
	value []byte
}

// releaseStuck is for a renewal that has worked.
func (n *Node) releaseStuck(ctx context.Context) {
	for range len(n.stuck) {
		l := <-n.stuck
		_, _ = n.shared.Swap(ctx, locksCollection, l.name, l.value, nil) // Its life is the last resort.
	}
}

// Outdate serves [store.Store.Outdate].
func (r *records) Outdate(collection string) { r.node.Announce(topicOutdated, collection) }

// Edition serves [store.Store.Edition].
func (r *records) Edition(collection string) int64 {
	return r.node.editionOf(collection).Load() + r.node.misses.Load()
}
