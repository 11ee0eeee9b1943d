package store

import (
	"errors"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"testing"
	"time"
)

func TestWindowNeverAdmitsTooManyNorWaitsTooLong(t *testing.T) {
	path, random := filepath.Join(t.TempDir(), "state"), rand.New(rand.NewPCG(1, 1))
	state, now := NewState(path), time.Now()
	limit := Limit{Name: "a", Window: time.Hour, Most: 20}
	var admitted []time.Time
	within := func(window time.Duration) int {
		return len(slices.DeleteFunc(slices.Clone(admitted), func(at time.Time) bool { return now.Sub(at) >= window }))
	}
	for i := range 2000 {
		now = now.Add(time.Duration(random.IntN(120)) * time.Second)
		exceeded, err := state.Spend(now, limit, limit)
		switch {
		case err != nil:
			t.Fatal(err)
		case exceeded == nil:
			admitted = append(admitted, now)
		case within(limit.Window+limit.Window/slotsPerWindow) < limit.Most:
			t.Fatalf("step %d: refused with room to spare", i)
		case random.IntN(4) == 0:
			if now = now.Add(exceeded.Wait); within(limit.Window) >= limit.Most {
				t.Fatalf("step %d: the window is still full after the wait", i)
			}
		}
		if within(limit.Window) > limit.Most {
			t.Fatalf("step %d: too many were admitted", i)
		}
		if i%200 == 0 {
			_ = state.Close()
			state = NewState(path)
		}
	}
	_ = state.Close()
}

func TestRefusedEventIsCountedUnderNoLimit(t *testing.T) {
	state, now := NewState(filepath.Join(t.TempDir(), "state")), time.Now()
	defer func() { _ = state.Close() }()
	wide, narrow := Limit{"a", time.Hour, 10}, Limit{"a", time.Minute, 1}
	for range 3 {
		_, _ = state.Spend(now, wide, narrow)
	}
	if spent, err := state.Spent(now, wide); spent != 1 || err != nil {
		t.Errorf("got %d, %v", spent, err)
	}
	if state.Expire(now.Add(2 * time.Hour)); len(state.tallies) != 0 {
		t.Error("empty windows are kept")
	}
}

func TestStateOfANewerFormatIsRefused(t *testing.T) {
	path := filepath.Join(t.TempDir(), "state")
	state := NewState(path)
	if err := errors.Join(state.Put("meta", "format", []byte("2")), state.Close()); err != nil {
		t.Fatal(err)
	}
	if _, err := NewState(path).All("any"); !errors.Is(err, ErrFormat) {
		t.Errorf("got %v", err)
	}
}

// afterCrash returns what a copy of the file has counted.
func afterCrash(t *testing.T, s *State, now time.Time, limit Limit) int {
	t.Helper()
	content, err := os.ReadFile(s.path)
	copied := NewState(filepath.Join(t.TempDir(), "state.db"))
	err = errors.Join(err, os.WriteFile(copied.path, content, 0o600))
	count, countErr := copied.Spent(now, limit)
	if err := errors.Join(err, countErr, copied.Close()); err != nil {
		t.Fatal(err)
	}
	return count
}

func TestCrashLosesNoCount(t *testing.T) {
	random := rand.New(rand.NewPCG(7, 7))
	for _, most := range []int{5, 300, 10_000} {
		s, now, limit := NewState(filepath.Join(t.TempDir(), "state.db")), time.Now(), Limit{"a", time.Minute, most}
		for range 40 {
			switch random.IntN(6) {
			case 0:
				_ = s.Save(now) // A failure shows in the count.
			case 1:
				now = now.Add(time.Duration(random.IntN(40_000)) * time.Millisecond)
			default:
				var spending sync.WaitGroup
				for range random.IntN(8) {
					spending.Go(func() { _, _ = s.Spend(now, limit) })
				}
				spending.Wait()
			}
			want, _ := s.Spent(now, limit)
			if got := afterCrash(t, s, now, limit); got < want || got > want+most/advancesPerLimit {
				t.Fatalf("with a limit of %d, %d events are stored as %d", most, want, got)
			}
		}
		want, _ := s.Spent(now, limit)
		if err := s.Close(); err != nil || afterCrash(t, s, now, limit) != want {
			t.Errorf("with a limit of %d, an orderly end does not store exactly %d: %v", most, want, err)
		}
	}
}
