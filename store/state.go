package store

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"sync"
	"time"

	"go.etcd.io/bbolt"
)

const stateFormat = "1"

var (
	metaBucket = []byte("meta")
	formatKey  = []byte("format")

	errStateClosed = errors.New("the gateway has stopped")
)

// State is the embedded store, for what changes too often for Caddy's storage
// or must change atomically. One process can have its file open, so it is opened
// only when first used: gateways that never need it can share a data folder.
type State struct {
	path string

	mu      sync.Mutex
	db      *bbolt.DB
	closed  bool
	tallies map[tallyKey]*tally
	unsaved map[tallyKey]struct{}

	// saving keeps an older copy of a tally from being written over a newer.
	saving sync.Mutex
}

// NewState returns the store in a file. It must be closed.
func NewState(path string) *State { return &State{path: path} }

// Exists reports whether the store has ever been used.
func (s *State) Exists() bool {
	_, err := os.Stat(s.path)
	return !errors.Is(err, os.ErrNotExist)
}

func (s *State) open() (*bbolt.DB, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	err := s.openLocked()
	return s.db, err
}

func (s *State) openLocked() error {
	switch {
	case s.closed:
		return errStateClosed
	case s.db != nil:
		return nil
	}
	if err := os.MkdirAll(filepath.Dir(s.path), 0o700); err != nil {
		return err
	}
	db, err := bbolt.Open(s.path, 0o600, &bbolt.Options{Timeout: 200 * time.Millisecond})
	if err != nil {
		return fmt.Errorf("opening %s, which only one Caddy process can use: %w", s.path, err)
	}
	if err := db.Update(s.loadLocked); err != nil {
		return errors.Join(fmt.Errorf("%s: %w", s.path, err), db.Close())
	}
	s.db = db
	return nil
}

func (s *State) loadLocked(tx *bbolt.Tx) error {
	meta, err := tx.CreateBucketIfNotExists(metaBucket)
	if err != nil {
		return err
	}
	if format := meta.Get(formatKey); format != nil && string(format) != stateFormat {
		return ErrFormat
	}
	return errors.Join(meta.Put(formatKey, []byte(stateFormat)), s.loadTalliesLocked(tx))
}

// Put writes a value, or deletes it if that is nil. It is on disk when Put returns.
func (s *State) Put(collection, name string, value []byte) error {
	db, err := s.open()
	if err != nil {
		return err
	}
	return db.Update(func(tx *bbolt.Tx) error { return put(tx, collection, []byte(name), value) })
}

func put(tx *bbolt.Tx, collection string, name, value []byte) error {
	bucket, err := tx.CreateBucketIfNotExists([]byte(collection))
	switch {
	case err != nil:
		return err
	case value == nil:
		return bucket.Delete(name)
	}
	return bucket.Put(name, value)
}

// All returns a collection's values by name.
func (s *State) All(collection string) (map[string][]byte, error) {
	db, err := s.open()
	if err != nil {
		return nil, err
	}
	values := map[string][]byte{}
	return values, db.View(func(tx *bbolt.Tx) error {
		return each(tx, collection, func(name, value []byte) error {
			values[string(name)] = bytes.Clone(value)
			return nil
		})
	})
}

func each(tx *bbolt.Tx, collection string, visit func(name, value []byte) error) error {
	if bucket := tx.Bucket([]byte(collection)); bucket != nil {
		return bucket.ForEach(visit)
	}
	return nil
}

// Close saves the counts and lets go of the file.
func (s *State) Close() error {
	err := s.save(time.Now(), false)
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.closed = true; s.db != nil {
		err = errors.Join(err, s.db.Close())
	}
	return err
}
