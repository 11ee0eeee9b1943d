package store

import (
	"bytes"
	"context"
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

// Embedded is the [State] of a gateway that is one process. Only one can have its file open,
// so that is not made until something is written: gateways that never need it can share a data folder.
type Embedded struct {
	path string
	now  func() time.Time

	mu     sync.Mutex
	db     *bbolt.DB
	closed bool
	// failure is why the file did not open at failedAt. Each try can take a while, so not every call makes one.
	failure  error
	failedAt time.Time
	tallies  map[Key]*tally
	unsaved  map[Key]struct{}
	// waiting is the writes that the next transaction will make.
	waiting *batch

	// saving keeps an older copy of a tally from being written over a newer.
	saving, committing sync.Mutex
}

// NewEmbedded returns the store in a file. It must be closed.
func NewEmbedded(path string) *Embedded { return &Embedded{path: path, now: time.Now} }

// unused reports whether there is nothing to read.
func (s *Embedded) unused() bool {
	_, err := os.Stat(s.path)
	return errors.Is(err, os.ErrNotExist)
}

func (s *Embedded) open() (*bbolt.DB, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	err := s.openLocked()
	return s.db, err
}

func (s *Embedded) openLocked() error {
	switch {
	case s.closed:
		return errStateClosed
	case s.db != nil:
		return nil
	case time.Since(s.failedAt) > time.Second:
		if s.failure = s.openFileLocked(); s.failure != nil {
			s.failedAt = time.Now()
		}
	}
	return s.failure
}

func (s *Embedded) openFileLocked() error {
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

func (s *Embedded) loadLocked(tx *bbolt.Tx) error {
	meta, err := tx.CreateBucketIfNotExists(metaBucket)
	if err != nil {
		return err
	}
	if format := meta.Get(formatKey); format != nil && string(format) != stateFormat {
		return ErrFormat
	}
	return errors.Join(meta.Put(formatKey, []byte(stateFormat)), s.loadTalliesLocked(tx))
}

// batch is writes that share a transaction, and so one wait for the disk.
type batch struct {
	writes []func(*bbolt.Tx) error
	commit sync.Once
	err    error
}

func (s *Embedded) update(write func(*bbolt.Tx) error) error {
	db, err := s.open()
	if err != nil {
		return err
	}
	s.mu.Lock()
	if s.waiting == nil {
		s.waiting = new(batch)
	}
	b := s.waiting
	b.writes = append(b.writes, write)
	s.mu.Unlock()
	b.commit.Do(func() {
		s.committing.Lock()
		defer s.committing.Unlock()
		s.mu.Lock()
		s.waiting = nil
		s.mu.Unlock()
		b.err = db.Update(func(tx *bbolt.Tx) (err error) {
			for _, write := range b.writes {
				err = errors.Join(err, write(tx))
			}
			return err
		})
	})
	return b.err
}

func (s *Embedded) view(read func(*bbolt.Tx) error) error {
	if s.unused() {
		return nil
	}
	db, err := s.open()
	if err != nil {
		return err
	}
	return db.View(read)
}

// Put implements [State].
func (s *Embedded) Put(_ context.Context, collection, name string, value []byte) error {
	return s.update(func(tx *bbolt.Tx) error { return put(tx, collection, []byte(name), value) })
}

// Swap implements [State].
func (s *Embedded) Swap(_ context.Context, collection, name string, old, value []byte) (swapped bool, err error) {
	err = s.update(func(tx *bbolt.Tx) error {
		if swapped = bytes.Equal(get(tx, collection, name), old); !swapped {
			return nil
		}
		return put(tx, collection, []byte(name), value)
	})
	return swapped && err == nil, err
}

// Get implements [State].
func (s *Embedded) Get(_ context.Context, collection, name string) (value []byte, err error) {
	err = s.view(func(tx *bbolt.Tx) error {
		value = bytes.Clone(get(tx, collection, name))
		return nil
	})
	return value, err
}

func get(tx *bbolt.Tx, collection, name string) []byte {
	if bucket := tx.Bucket([]byte(collection)); bucket != nil {
		return bucket.Get([]byte(name))
	}
	return nil
}

func put(tx *bbolt.Tx, collection string, name, value []byte) error {
	bucket, err := tx.CreateBucketIfNotExists([]byte(collection))
	switch {
	case err != nil:
		return err
	case len(value) == 0:
		return bucket.Delete(name)
	}
	return bucket.Put(name, value)
}

// All implements [State].
func (s *Embedded) All(_ context.Context, collection string) (map[string][]byte, error) {
	values := map[string][]byte{}
	return values, s.view(func(tx *bbolt.Tx) error {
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
func (s *Embedded) Close() error {
	err := s.save(final)
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.closed = true; s.db != nil {
		err = errors.Join(err, s.db.Close())
	}
	return err
}
