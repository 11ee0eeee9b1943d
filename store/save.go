package store

import (
	"encoding/json"
	"errors"
	"slices"
	"time"

	"go.etcd.io/bbolt"
)

// Save writes the counts that have changed. Its owner calls it every second or so.
func (s *Embedded) Save() error { return s.save(periodic) }

// occasion is why counts are saved.
type occasion uint8

const (
	periodic occasion = iota
	// uncovered is for an event that the disk has not counted. Tallies that have had none since their last save keep their advance.
	uncovered
	// final leaves no advance.
	final
)

// copied is a tally as it is being saved.
type copied struct {
	text    []byte
	advance int
}

func (t *tally) copy(now time.Time, inAdvance bool) (c copied) {
	if t.count(now) == 0 {
		if t != nil {
			t.fresh, t.covered = 0, 0
		}
		return c
	}
	stored := tally{Slots: t.Slots}
	if inAdvance && t.fresh > 0 {
		c.advance = t.limit.Most / advancesPerLimit
	}
	if until := now.Add(advanceLife + t.limit.Span()).UnixNano(); c.advance > 0 {
		stored.Slots = append(slices.Clip(t.Slots), slot{From: until, Until: until, Count: c.advance})
	}
	// Until the write has ended, an event must be covered by both the old copy and the new.
	t.fresh, t.covered = 0, min(t.covered, c.advance)
	c.text, _ = json.Marshal(stored) // Integers always encode.
	return c
}

func (s *Embedded) save(why occasion) error {
	s.saving.Lock()
	defer s.saving.Unlock()
	now := s.now()
	s.mu.Lock()
	changed := make(map[Key]copied, len(s.unsaved))
	for key := range s.unsaved {
		if t := s.tallies[key]; why != uncovered || t == nil || t.fresh > 0 {
			changed[key] = t.copy(now, why != final)
			delete(s.unsaved, key)
		}
	}
	if s.mu.Unlock(); len(changed) == 0 {
		return nil
	}
	err := s.update(func(tx *bbolt.Tx) (err error) {
		for key, c := range changed {
			err = errors.Join(err, put(tx, tallyCollection, key[:], c.text))
		}
		return err
	})
	s.mu.Lock()
	defer s.mu.Unlock()
	for key, c := range changed {
		if t := s.tallies[key]; err == nil && t != nil {
			t.covered, t.coveredUntil = c.advance-t.fresh, now.Add(advanceLife)
		} else if t != nil {
			t.fresh++ // Another event may have counted on this write.
		}
		if err != nil || c.advance > 0 { // The next periodic save takes back an advance that has not been used.
			s.unsaved[key] = struct{}{}
		}
	}
	return err
}

func (s *Embedded) loadTalliesLocked(tx *bbolt.Tx) error {
	s.tallies, s.unsaved = map[Key]*tally{}, map[Key]struct{}{}
	return each(tx, tallyCollection, func(name, value []byte) error {
		var key Key
		copy(key[:], name)
		s.tallies[key] = new(tally)
		return json.Unmarshal(value, s.tallies[key])
	})
}
