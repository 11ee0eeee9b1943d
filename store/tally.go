package store

import (
	"context"
	"fmt"
	"slices"
	"time"
)

const (
	tallyCollection = "tallies"
	maxTallies      = 500_000
	// A busy window is stored with this fraction of its limit counted in advance, for events
	// of the next advanceLife. Those need not wait for the disk, and a crash loses none of them.
	advancesPerLimit = 100
	advanceLife      = 2 * time.Second
)

// tally is the events of one window, oldest first.
type tally struct {
	Slots []slot `json:"slots"`

	// limit is that of the latest event, and fresh how many have come since the tally was last copied for saving.
	limit Limit
	fresh int
	// covered is how many more events the disk has counted already, if they come before coveredUntil.
	covered      int
	coveredUntil time.Time
}

// slot is events that came close together. Times are in Unix nanoseconds.
type slot struct {
	// From is when its first event leaves the window, and Until its last.
	From  int64 `json:"from"`
	Until int64 `json:"until"`
	Count int   `json:"count"`
}

// count drops the events that have left the window, and returns how many remain.
func (t *tally) count(now time.Time) (events int) {
	if t == nil {
		return 0
	}
	t.Slots = slices.DeleteFunc(t.Slots, func(s slot) bool { return s.Until <= now.UnixNano() })
	for _, s := range t.Slots {
		events += s.Count
	}
	return events
}

// wait returns how long it will be until so many events have left.
func (t *tally) wait(now time.Time, events int) time.Duration {
	i := slices.IndexFunc(t.Slots, func(s slot) bool {
		events -= s.Count
		return events <= 0
	})
	return time.Duration(t.Slots[i].Until - now.UnixNano())
}

func (t *tally) add(now time.Time, window time.Duration) {
	until := now.Add(window).UnixNano()
	if n := len(t.Slots); n == 0 || until-t.Slots[n-1].From > int64(window/SlotsPerWindow) {
		t.Slots = append(t.Slots, slot{From: until})
	}
	last := &t.Slots[len(t.Slots)-1]
	last.Until, last.Count = max(last.Until, until), last.Count+1
}

// Spend implements [State]. When it returns, the disk has at least that count. Of a limit that only counts, it has at least one event.
func (s *Embedded) Spend(_ context.Context, limits ...Limit) (*Exceeded, error) {
	exceeded, mustSave, err := s.spend(s.now(), limits)
	if mustSave {
		err = s.save(uncovered)
	}
	return exceeded, err
}

func (s *Embedded) spend(now time.Time, limits []Limit) (exceeded *Exceeded, mustSave bool, err error) {
	keys := make([]Key, len(limits))
	for i, limit := range limits {
		keys[i] = limit.Key()
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if err := s.openLocked(); err != nil {
		return nil, false, err
	}
	for i, limit := range limits {
		t := s.tallies[keys[i]]
		if t == nil && len(s.tallies) >= maxTallies {
			return nil, false, fmt.Errorf("%d windows are being counted, which is the limit", maxTallies)
		}
		if over := t.count(now) - limit.Most; limit.Most > 0 && over >= 0 {
			if wait := t.wait(now, over+1); exceeded == nil || wait > exceeded.Wait {
				exceeded = &Exceeded{Index: i, Wait: wait}
			}
		}
	}
	if exceeded != nil {
		return exceeded, false, nil
	}
	for i, key := range keys {
		if slices.Contains(keys[:i], key) {
			continue
		}
		if s.tallies[key] == nil {
			s.tallies[key] = new(tally)
		}
		t := s.tallies[key]
		if limits[i].Most == 0 {
			if len(t.Slots) == 0 {
				t.coveredUntil = time.Time{}
			}
			mustSave = mustSave || t.coveredUntil.IsZero() // Until a write has succeeded, the file has nothing of it.
		} else {
			mustSave = mustSave || t.covered <= 0 || !now.Before(t.coveredUntil)
		}
		t.add(now, limits[i].Span())
		t.limit, t.fresh, t.covered = Limit{Window: limits[i].Window, Most: limits[i].Most}, t.fresh+1, t.covered-1
		s.unsaved[key] = struct{}{}
	}
	return nil, mustSave, nil
}

// Spent implements [State].
func (s *Embedded) Spent(_ context.Context, limits ...Limit) ([]int, error) {
	counts := make([]int, len(limits))
	s.mu.Lock()
	defer s.mu.Unlock()
	err := s.openLocked()
	for i, limit := range limits {
		counts[i] = s.tallies[limit.Key()].count(s.now())
	}
	return counts, err
}

// Forget implements [State]. The disk follows with the next save.
func (s *Embedded) Forget(_ context.Context, limits ...Limit) error {
	if len(limits) == 0 {
		return nil
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if err := s.openLocked(); err != nil {
		return err
	}
	for _, limit := range limits {
		delete(s.tallies, limit.Key())
		s.unsaved[limit.Key()] = struct{}{}
	}
	return nil
}

// Expire forgets the windows that have emptied.
func (s *Embedded) Expire() {
	now := s.now()
	s.mu.Lock()
	defer s.mu.Unlock()
	for key, t := range s.tallies {
		if t.count(now) == 0 {
			delete(s.tallies, key)
			s.unsaved[key] = struct{}{}
		}
	}
}
