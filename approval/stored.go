package approval

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"time"

	"github.com/caddymcpgateway/caddy-mcp-gateway/audit"
)

func binding(key Key) []byte { return []byte("approval " + key) }

// loadLocked reads all the stored requests: the first time, or again.
func (d *Desk) loadLocked(ctx context.Context, again bool) error {
	if d.loaded && !again {
		return nil
	}
	stored, err := d.host.State().All(ctx, collection)
	if err != nil {
		return err
	}
	for key := range d.entries {
		if stored[string(key)] == nil {
			stored[string(key)] = nil
		}
	}
	for key, sealed := range stored {
		err = cmp.Or(err, d.learnLocked(ctx, Key(key), sealed))
	}
	d.loaded = err == nil
	return err
}

// Reload reads all the requests again, after notices may have been missed.
func (d *Desk) Reload(ctx context.Context) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.loaded = false
	_ = d.loadLocked(ctx, true) // The next use tries again.
}

// Refresh reads a request that another node has changed.
func (d *Desk) Refresh(ctx context.Context, key Key) {
	d.mu.Lock()
	defer d.mu.Unlock()
	_ = d.refreshLocked(ctx, key) // When the store is back, all are read again.
}

func (d *Desk) refreshLocked(ctx context.Context, key Key) error {
	sealed, err := d.host.State().Get(ctx, collection, string(key))
	if err != nil {
		return err
	}
	return d.learnLocked(ctx, key, sealed)
}

// learnLocked takes what is stored under a key, which may be nothing.
func (d *Desk) learnLocked(ctx context.Context, key Key, sealed []byte) error {
	e := d.entries[key]
	if e != nil && bytes.Equal(e.sealed, sealed) {
		return nil
	}
	var r record
	data, err := d.host.Store().Keys.Open(sealed, binding(key))
	readable := err == nil && json.Unmarshal(data, &r) == nil
	if e != nil && e.ID != r.ID {
		d.endLocked(e, e.settledElsewhere())
	}
	if readable {
		d.enterLocked(key, r, sealed)
	}
	if readable || sealed == nil {
		return nil
	}
	d.host.Record(&audit.Event{Kind: audit.Error, Check: "approval", Reason: "a stored request is dropped, since the secret has changed"})
	_, err = d.host.State().Swap(ctx, collection, string(key), sealed, nil)
	return err
}

func (d *Desk) enterLocked(key Key, r record, sealed []byte) {
	e := d.entries[key]
	if e == nil {
		e = &entry{key: key, changed: make(chan struct{})}
		d.entries[key] = e
	}
	e.record, e.sealed, e.learned = r, sealed, time.Now()
	e.wakeLocked()
}

func (d *Desk) endLocked(e *entry, told error) {
	delete(d.entries, e.key)
	e.ended = told
	e.wakeLocked()
}

// swapLocked reports whether the store still had what the desk knows. If not, the desk now knows better.
func (d *Desk) swapLocked(ctx context.Context, key Key, sealed []byte) (swapped bool, err error) {
	var old []byte
	if e := d.entries[key]; e != nil {
		old = e.sealed
	}
	switch swapped, err = d.host.State().Swap(ctx, collection, string(key), old, sealed); {
	case err != nil:
		return false, err
	case !swapped:
		return false, d.refreshLocked(ctx, key)
	}
	d.host.AnnounceApproval(key)
	return true, nil
}

func (d *Desk) saveLocked(ctx context.Context, key Key, r record) (saved bool, err error) {
	data, err := encode(r)
	if err != nil {
		return false, err
	}
	sealed := d.host.Store().Keys.Seal(data, binding(key))
	if saved, err = d.swapLocked(ctx, key, sealed); saved {
		d.enterLocked(key, r, sealed)
	}
	return saved, err
}

// removeLocked ends a request. Only at the one node where it reports so may a call go on as if it had used that up.
func (d *Desk) removeLocked(ctx context.Context, e *entry, told error) (removed bool, err error) {
	if removed, err = d.swapLocked(ctx, e.key, nil); removed {
		d.endLocked(e, told)
	}
	return removed, err
}
