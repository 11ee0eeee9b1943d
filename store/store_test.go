package store

import (
	"bytes"
	"errors"
	"io/fs"
	"strings"
	"testing"
	"time"

	"github.com/caddyserver/certmagic"
)

var things = Collection{Name: "things"}

func TestRecords(t *testing.T) {
	ctx, storage := t.Context(), &certmagic.FileStorage{Path: t.TempDir()}
	open := func() *Store {
		s, err := Open(ctx, storage, "test", nil)
		if err != nil {
			t.Fatal(err)
		}
		return s
	}
	s := open()
	if err := s.Save(ctx, things, "../secret", []byte("plain text")); err != nil {
		t.Fatal(err)
	}
	if data, err := open().Load(ctx, things, "../secret"); err != nil || string(data) != "plain text" {
		t.Errorf("after a restart: got %q, %v", data, err)
	}
	record, _ := storage.Load(ctx, s.places(things, "../secret")[0])
	if bytes.Contains(record, []byte("plain")) {
		t.Error("the record is not encrypted")
	}
	for want, content := range map[error][]byte{ErrForged: record, ErrFormat: []byte("mcp_gateway record 2\n")} {
		_ = storage.Store(ctx, s.places(things, "other")[0], content)
		if _, err := s.Load(ctx, things, "other"); !errors.Is(err, want) {
			t.Errorf("got %v, want %v", err, want)
		}
	}
	for before, want := range []error{nil, fs.ErrNotExist} {
		if err := s.Prune(ctx, things, time.Now().Add(time.Duration(2*before-1)*time.Hour)); err != nil {
			t.Fatal(err)
		}
		if _, err := s.Load(ctx, things, "../secret"); !errors.Is(err, want) {
			t.Errorf("after pruning: got %v, want %v", err, want)
		}
	}
}

func TestDamagedSecretIsNotReplaced(t *testing.T) {
	storage := &certmagic.FileStorage{Path: t.TempDir()}
	_ = storage.Store(t.Context(), "mcp_gateway/test/secret", []byte("damaged"))
	if _, err := Open(t.Context(), storage, "test", nil); err == nil {
		t.Error("a damaged secret was accepted or replaced")
	}
}

func TestRotation(t *testing.T) {
	ctx, storage := t.Context(), &certmagic.FileStorage{Path: t.TempDir()}
	open := func(letters ...string) *Store {
		var keys []*Keys
		for _, letter := range letters {
			parsed, _ := ParseSecret(strings.Repeat(letter, 44))
			keys = append(keys, parsed)
		}
		keys[0].Succeed(keys[1:]...)
		s, _ := Open(ctx, storage, "test", keys[0])
		return s
	}
	old, both, plain := open("a"), open("b", "a"), Collection{Name: "plain", Plain: true}
	err := errors.Join(old.Save(ctx, plain, "kept", []byte("old")), storage.Store(ctx, "mcp_gateway/test/secret", []byte("unused")))
	for _, name := range []string{"kept", "two\nlines", "replaced", "deleted"} {
		err = errors.Join(err, old.Save(ctx, things, name, []byte("old")))
	}
	if err = errors.Join(err, both.Save(ctx, things, "replaced", []byte("new")), both.Delete(ctx, things, "deleted")); err != nil {
		t.Fatal(err)
	}
	holds := func(when string, s *Store) {
		for name, want := range map[string]string{"kept": "old", "two\nlines": "old", "replaced": "new", "deleted": ""} {
			if data, err := s.Load(ctx, things, name); string(data) != want {
				t.Errorf("%s, %q: got %q, %v", when, name, data, err)
			}
		}
	}
	holds("before", both)
	if _, unreadable, _ := open("b", "c").Rotate(ctx); unreadable != 2 {
		t.Errorf("with the wrong secret, %d are unreadable", unreadable)
	}
	if rotated, unreadable, err := both.Rotate(ctx); rotated != 2 || unreadable != 0 || err != nil {
		t.Errorf("rotated %d, not %d, %v", rotated, unreadable, err)
	}
	late := open("a")
	if late.HandOver(both); late.Save(ctx, things, "replaced", []byte("new")) != nil {
		t.Error("a late write has failed")
	}
	holds("after", open("b"))
	if _, err := old.Load(ctx, things, "kept"); !errors.Is(err, fs.ErrNotExist) {
		t.Errorf("the old secret still opens a record: %v", err)
	}
}
