package store

import (
	"crypto/sha256"
	"fmt"
	"slices"
	"time"
)

const (
	tallyCollection = "tallies"
	maxTallies      = 500_000
	// slotsPerWindow bounds a tally's size. An event may count for this fraction of the window too long, never too short.
	slotsPerWindow = 64
	// A busy window is stored with this fraction of its limit counted in advance, for events
	// of the next advanceLife. Those need not wait for the disk, and a crash loses none of them.
	advancesPerLimit = 100
	advanceLife      = 2 * time.Second
)

// Limit is a sliding window over the events that are counted under a name.
type Limit struct {
	// Name may be any text. Limits share their count if both name and window are the same.
	Name   string
	Window time.Duration
	// Most is how many events the window admits; zero only counts.
	Most int
}

// Exceeded says which limit is full, and for how much longer.
type Exceeded struct {
	Index int
	Wait  time.Duration
}

type tallyKey [sha256.Size]byte

func (l Limit) key() tallyKey {
	return sha256.Sum256(fmt.Appendf(make([]byte, 0, 128), "%d %s", l.Window, l.Name))
}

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
	if n := len(t.Slots); n == 0 || until-t.Slots[n-1].From > int64(window/slotsPerWindow) {
		t.Slots = append(t.Slots, slot{From: until})
	}
	last := &t.Slots[len(t.Slots)-1]
	last.Until, last.Count = max(last.Until, until), last.Count+1
}

// Spend counts one event under every limit, or under none if one is full.
// When it returns, the disk has at least that count. Of a limit that only counts, it has at least one event.
func (s *State) Spend(now time.Time, limits ...Limit) (*Exceeded, error) {
	exceeded, uncovered, err := s.spend(now, limits)
	if uncovered {
		err = s.Save(now)
	}
	return exceeded, err
}

func (s *State) spend(now time.Time, limits []Limit) (exceeded *Exceeded, uncovered bool, err error) {
	keys := make([]tallyKey, len(limits))
	for i, limit := range limits {
		keys[i] = limit.key()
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
			uncovered = uncovered || len(t.Slots) == 0
		} else {
			uncovered = uncovered || t.covered <= 0 || !now.Before(t.coveredUntil)
		}
		t.add(now, limits[i].Window)
		t.limit, t.fresh, t.covered = Limit{Window: limits[i].Window, Most: limits[i].Most}, t.fresh+1, t.covered-1
		s.unsaved[key] = struct{}{}
	}
	return nil, uncovered, nil
}

// Spent returns how many events are in a limit's window.
func (s *State) Spent(now time.Time, limit Limit) (int, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	err := s.openLocked()
	return s.tallies[limit.key()].count(now), err
}

// Expire forgets the windows that have emptied.
func (s *State) Expire(now time.Time) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for key, t := range s.tallies {
		if t.count(now) == 0 {
			delete(s.tallies, key)
			s.unsaved[key] = struct{}{}
		}
	}
}
