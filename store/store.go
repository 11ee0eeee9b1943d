// Package store keeps a gateway's records in Caddy's storage, and its counters, held calls and
// conversations in an embedded database. In a cluster, a store that the nodes share has both.
package store

import (
	"bytes"
	"context"
	"crypto/rand"
	"crypto/sha256"
	"encoding/base64"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"path"
	"path/filepath"
	"slices"
	"strconv"
	"sync"
	"time"

	"github.com/caddyserver/certmagic"
)

// formatLine starts every record. A change to the layout of any record gets a new number.
const (
	formatName = "mcp_gateway record "
	formatLine = formatName + "1\n"
)

// ErrFormat reports a record in a format that this version does not know.
var ErrFormat = errors.New("the record is in an unknown format; a newer version may have written it")

// Store is one gateway's part of Caddy's storage.
type Store struct {
	Keys *Keys

	storage certmagic.Storage
	root    string
	// writing keeps a record from moving to another secret while it is in use.
	writing   sync.RWMutex
	successor *Store
}

// Root returns the folder of Caddy's storage that has a gateway's records.
func Root(gateway string) string { return path.Join("mcp_gateway", gateway) }

// Open returns the store of a gateway, whose name must be safe in a path. With
// keys nil it uses the stored secret, which it makes the first time.
func Open(ctx context.Context, storage certmagic.Storage, gateway string, keys *Keys) (*Store, error) {
	s := &Store{Keys: keys, storage: storage, root: Root(gateway)}
	if keys != nil {
		return s, nil
	}
	key := path.Join(s.root, "secret")
	secret, err := storage.Load(ctx, key)
	if errors.Is(err, fs.ErrNotExist) {
		secret, err = s.createSecret(ctx, key)
	}
	if err == nil {
		s.Keys, err = ParseSecret(string(secret))
	}
	if err != nil {
		return nil, fmt.Errorf("secret %s in Caddy's storage: %w", key, err)
	}
	return s, nil
}

func (s *Store) createSecret(ctx context.Context, key string) (secret []byte, err error) {
	// Several Caddy instances may share the storage and start together.
	if err := s.storage.Lock(ctx, key); err != nil {
		return nil, err
	}
	defer func() { err = errors.Join(err, s.storage.Unlock(ctx, key)) }()
	if secret, err = s.storage.Load(ctx, key); !errors.Is(err, fs.ErrNotExist) {
		return secret, err
	}
	random := make([]byte, secretSize)
	rand.Read(random)
	secret = base64.StdEncoding.AppendEncode(nil, random)
	return secret, s.storage.Store(ctx, key, secret)
}

// Collection is a kind of record. Its name is a constant that is safe in a path.
type Collection struct {
	Name string
	// Plain records are not encrypted, so they outlast a change of the secret.
	Plain bool
}

// places returns where a record belongs, and then where retired secrets would have put it.
// It digests the name, which storage would otherwise use unchecked as a path.
func (s *Store) places(c Collection, name string) (locations []string) {
	if c.Plain {
		return []string{path.Join(s.root, c.Name, fmt.Sprintf("%x", sha256.Sum256([]byte(name))))}
	}
	for _, keys := range s.Keys.All() {
		locations = append(locations, path.Join(s.root, c.Name, keys.Digest([]byte(name))))
	}
	return locations
}

// Load returns a record, or an error that wraps [fs.ErrNotExist].
func (s *Store) Load(ctx context.Context, c Collection, name string) (data []byte, err error) {
	s.writing.RLock()
	defer s.writing.RUnlock()
	if s.successor != nil {
		return s.successor.Load(ctx, c, name)
	}
	for _, location := range s.places(c, name) {
		if _, data, err = s.load(ctx, c, location); !errors.Is(err, fs.ErrNotExist) {
			break
		}
	}
	return data, err
}

// load also returns the name of a sealed record, without which it could not move to another secret.
func (s *Store) load(ctx context.Context, c Collection, location string) (name string, data []byte, err error) {
	record, err := s.storage.Load(ctx, location)
	if err != nil {
		return "", nil, err
	}
	content, ok := bytes.CutPrefix(record, []byte(formatLine))
	switch {
	case !ok:
		return "", nil, fmt.Errorf("%s: %w", location, ErrFormat)
	case c.Plain:
		return "", content, nil
	}
	if content, err = s.Keys.Open(content, []byte(location)); err != nil {
		return "", nil, err
	}
	quoted, data, _ := bytes.Cut(content, []byte("\n"))
	name, err = strconv.Unquote(string(quoted))
	return name, data, err
}

func (s *Store) locations(ctx context.Context, c Collection) ([]string, error) {
	locations, err := s.storage.List(ctx, path.Join(s.root, c.Name), false)
	// Storage may keep a write in progress beside the records.
	return slices.DeleteFunc(locations, func(location string) bool {
		_, notDigest := hex.DecodeString(path.Base(location))
		return notDigest != nil || len(path.Base(location)) < 32
	}), ignoreMissing(err)
}

// All returns the records of a collection.
func (s *Store) All(ctx context.Context, c Collection) (records [][]byte, err error) {
	locations, err := s.locations(ctx, c)
	for _, location := range locations {
		_, record, loadErr := s.load(ctx, c, location)
		if err = errors.Join(err, ignoreMissing(loadErr)); loadErr == nil {
			records = append(records, record)
		}
	}
	return records, err
}

// Save writes a record. Its name may be any text.
func (s *Store) Save(ctx context.Context, c Collection, name string, data []byte) error {
	if len(s.Keys.retired) > 0 { // Saving then moves the record too.
		s.writing.Lock()
		defer s.writing.Unlock()
	} else {
		s.writing.RLock()
		defer s.writing.RUnlock()
	}
	if s.successor != nil {
		return s.successor.Save(ctx, c, name, data)
	}
	return s.save(ctx, c, name, data)
}

func (s *Store) save(ctx context.Context, c Collection, name string, data []byte) error {
	places := s.places(c, name)
	if !c.Plain {
		data = s.Keys.Seal(fmt.Appendf(nil, "%q\n%s", name, data), []byte(places[0]))
	}
	if err := s.spareOtherFormat(ctx, places[0]); err != nil {
		return err
	}
	if err := s.storage.Store(ctx, places[0], append([]byte(formatLine), data...)); err != nil {
		return err
	}
	return s.deleteAll(ctx, places[1:])
}

// LoadJSON decodes a record, and reports whether there is one.
func (s *Store) LoadJSON(ctx context.Context, c Collection, name string, into any) (found bool, err error) {
	data, err := s.Load(ctx, c, name)
	if err != nil {
		return false, ignoreMissing(err)
	}
	return true, json.Unmarshal(data, into)
}

// SaveJSON writes a value as a record.
func (s *Store) SaveJSON(ctx context.Context, c Collection, name string, value any) error {
	data, err := json.Marshal(value)
	if err != nil {
		return err
	}
	return s.Save(ctx, c, name, data)
}

// Delete removes a record, if there is one.
func (s *Store) Delete(ctx context.Context, c Collection, name string) error {
	s.writing.RLock()
	defer s.writing.RUnlock()
	if s.successor != nil {
		return s.successor.Delete(ctx, c, name)
	}
	return s.deleteAll(ctx, s.places(c, name))
}

func (s *Store) deleteAll(ctx context.Context, locations []string) (err error) {
	for _, location := range locations {
		if refusal := s.spareOtherFormat(ctx, location); refusal != nil {
			err = errors.Join(err, refusal)
		} else {
			err = errors.Join(err, ignoreMissing(s.storage.Delete(ctx, location)))
		}
	}
	return err
}

// spareOtherFormat keeps what a newer version has written from being overwritten or deleted. A record that is only damaged may be.
func (s *Store) spareOtherFormat(ctx context.Context, location string) error {
	record, err := s.storage.Load(ctx, location)
	if bytes.HasPrefix(record, []byte(formatName)) && !bytes.HasPrefix(record, []byte(formatLine)) {
		return fmt.Errorf("%s: %w", location, ErrFormat)
	}
	return ignoreMissing(err)
}

// sharedStorage is storage whose nodes can tell each other of changes.
type sharedStorage interface {
	Outdate(collection string)
	Edition(collection string) int64
}

// Among is Exclusively for a change that a mutex already guards within each process. By itself, a gateway then needs no lock in storage.
func (s *Store) Among(ctx context.Context, c Collection, name string, change func() error) error {
	if _, shared := s.storage.(sharedStorage); shared {
		return s.Exclusively(ctx, c, name, change)
	}
	return change()
}

// Outdate tells the other nodes that what they remember of a collection's records may be wrong.
func (s *Store) Outdate(c Collection) {
	if shared, ok := s.storage.(sharedStorage); ok {
		shared.Outdate(c.Name)
	}
}

// Edition returns a number that changes when another node has outdated a collection, or may have.
func (s *Store) Edition(c Collection) int64 {
	if shared, ok := s.storage.(sharedStorage); ok {
		return shared.Edition(c.Name)
	}
	return 0
}

// Exclusively runs change while no other, in any process that shares the storage, does so for the record.
func (s *Store) Exclusively(ctx context.Context, c Collection, name string, change func() error) error {
	c.Plain = true // The lock must be the same under any secret.
	lock := s.places(c, name)[0]
	if err := s.storage.Lock(ctx, lock); err != nil {
		return err
	}
	defer func() { _ = s.storage.Unlock(context.WithoutCancel(ctx), lock) }() // A lock that is left goes stale by itself.
	return change()
}

// StatePath returns the file of the gateway's [State]: beside its records if
// those are files, and otherwise under the given folder.
func (s *Store) StatePath(otherwise string) string {
	if files, ok := s.storage.(*certmagic.FileStorage); ok {
		otherwise = files.Path
	}
	return filepath.Join(otherwise, filepath.FromSlash(s.root), "state.db")
}

// Prune removes the records of a collection that were last saved before the given time.
func (s *Store) Prune(ctx context.Context, c Collection, before time.Time) error {
	locations, err := s.locations(ctx, c)
	for _, location := range locations {
		if info, statErr := s.storage.Stat(ctx, location); statErr == nil && info.Modified.Before(before) {
			if failure := s.deleteAll(ctx, []string{location}); !errors.Is(failure, ErrFormat) {
				err = errors.Join(err, failure)
			}
		}
	}
	return err
}

func ignoreMissing(err error) error {
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	return err
}
