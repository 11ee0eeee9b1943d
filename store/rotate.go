package store

import (
	"context"
	"errors"
	"io/fs"
	"path"
)

// Rotate seals every record that a retired secret has sealed under the present one, and returns how many there were.
func (s *Store) Rotate(ctx context.Context) (rotated int, err error) {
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
			moved, moveErr := s.rotate(ctx, c, location)
			if err = errors.Join(err, moveErr); moved {
				rotated++
			}
		}
	}
	return rotated, err
}

func (s *Store) rotate(ctx context.Context, c Collection, location string) (moved bool, err error) {
	s.writing.Lock()
	defer s.writing.Unlock()
	name, data, err := s.load(ctx, c, location)
	switch {
	case errors.Is(err, ErrForged): // It is plain, or under a secret that we were not given.
		return false, nil
	case err != nil || location == s.places(c, name)[0]:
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
