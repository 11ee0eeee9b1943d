package store

import (
	"context"
	"crypto/sha256"
	"errors"
	"io/fs"
	"path"
)

// HandOver has whatever still uses s use its successor, so that nothing is saved behind a rotation's back.
func (s *Store) HandOver(successor *Store) {
	s.writing.Lock()
	defer s.writing.Unlock()
	s.successor = successor
}

// Rotate seals every record that a retired secret has sealed under the present one.
// It returns how many there were, and how many no secret opens.
func (s *Store) Rotate(ctx context.Context) (rotated, unreadable int, err error) {
	folders, err := s.storage.List(ctx, s.root, false)
	err = ignoreMissing(err)
	for _, folder := range folders {
		if info, statErr := s.storage.Stat(ctx, folder); statErr == nil && info.IsTerminal {
			continue
		}
		c := Collection{Name: path.Base(folder)}
		locations, listErr := s.locations(ctx, c)
		err = errors.Join(err, listErr)
		for _, location := range locations {
			switch moved, moveErr := s.rotate(ctx, c, location); {
			case moved:
				rotated++
			case errors.Is(moveErr, ErrForged):
				unreadable++
			default:
				err = errors.Join(err, moveErr)
			}
		}
	}
	return rotated, unreadable, err
}

func (s *Store) rotate(ctx context.Context, c Collection, location string) (moved bool, err error) {
	if isPlain := len(path.Base(location)) == 2*sha256.Size; isPlain {
		return false, nil
	}
	name, _, err := s.load(ctx, c, location)
	if err != nil || location == s.places(c, name)[0] {
		return false, ignoreMissing(err)
	}
	err = s.Exclusively(ctx, c, name, func() (err error) {
		moved, err = s.move(ctx, c, location)
		return err
	})
	return moved, err
}

func (s *Store) move(ctx context.Context, c Collection, location string) (moved bool, err error) {
	s.writing.Lock()
	defer s.writing.Unlock()
	name, data, err := s.load(ctx, c, location)
	if err != nil || s.successor != nil {
		return false, ignoreMissing(err)
	}
	// A crash may have left it beside a newer one.
	if _, _, err = s.load(ctx, c, s.places(c, name)[0]); errors.Is(err, fs.ErrNotExist) {
		err = s.save(ctx, c, name, data)
	} else if err == nil {
		err = s.storage.Delete(ctx, location)
	}
	return err == nil, err
}
