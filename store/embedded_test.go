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

func embeddedAt(path string, now *time.Time) *Embedded {
	return &Embedded{path: path, now: func() time.Time { return *now }}
}

func TestWindowNeverAdmitsTooManyNorWaitsTooLong(t *testing.T) {
	path, random := filepath.Join(t.TempDir(), "state"), rand.New(rand.NewPCG(1, 1))
	now := time.Now()
	state := embeddedAt(path, &now)
	limit := Limit{Name: "a", Window: time.Hour, Most: 20}
	var admitted []time.Time
	within := func(window time.Duration) int {
		return len(slices.DeleteFunc(slices.Clone(admitted), func(at time.Time) bool { return now.Sub(at) >= window }))
	}
	for i := range 2000 {
		now = now.Add(time.Duration(random.IntN(120)) * time.Second)
		exceeded, err := state.Spend(t.Context(), limit, limit)
		switch {
		case err != nil:
			t.Fatal(err)
		case exceeded == nil:
			admitted = append(admitted, now)
		case within(limit.Window+limit.Window/SlotsPerWindow) < limit.Most:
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
			state = embeddedAt(path, &now)
		}
	}
	_ = state.Close()
}

func TestEmptyWindowsAreDropped(t *testing.T) {
	now := time.Now()
	state := embeddedAt(filepath.Join(t.TempDir(), "state"), &now)
	defer func() { _ = state.Close() }()
	_, err := state.Spend(t.Context(), Limit{"a", time.Hour, 10}, Limit{"for good", 0, 10})
	now = now.Add(2 * time.Hour)
	if state.Expire(); err != nil || len(state.tallies) != 1 {
		t.Errorf("%d windows are kept: %v", len(state.tallies), err)
	}
}

func TestStateOfANewerFormatIsRefused(t *testing.T) {
	path := filepath.Join(t.TempDir(), "state")
	state := NewEmbedded(path)
	if err := errors.Join(state.Put(t.Context(), "meta", "format", []byte("2")), state.Close()); err != nil {
		t.Fatal(err)
	}
	if _, err := NewEmbedded(path).All(t.Context(), "any"); !errors.Is(err, ErrFormat) {
		t.Errorf("got %v", err)
	}
}

// afterCrash returns what a copy of the file has counted.
func afterCrash(t *testing.T, s *Embedded, now time.Time, limit Limit) int {
	t.Helper()
	content, err := os.ReadFile(s.path)
	copied := embeddedAt(filepath.Join(t.TempDir(), "state.db"), &now)
	err = errors.Join(err, os.WriteFile(copied.path, content, 0o600))
	count, countErr := copied.Spent(t.Context(), limit)
	if err := errors.Join(err, countErr, copied.Close()); err != nil {
		t.Fatal(err)
	}
	return count[0]
}

func TestCrashLosesNoCount(t *testing.T) {
	random := rand.New(rand.NewPCG(7, 7))
	for _, most := range []int{5, 300, 10_000} {
		now, limit := time.Now(), Limit{"a", time.Minute, most}
		s := embeddedAt(filepath.Join(t.TempDir(), "state.db"), &now)
		for range 40 {
			switch random.IntN(6) {
			case 0:
				_ = s.Save() // A failure shows in the count.
			case 1:
				now = now.Add(time.Duration(random.IntN(40_000)) * time.Millisecond)
			default:
				var spending sync.WaitGroup
				for range random.IntN(8) {
					spending.Go(func() { _, _ = s.Spend(t.Context(), limit) })
				}
				spending.Wait()
			}
			want, _ := s.Spent(t.Context(), limit)
			if got := afterCrash(t, s, now, limit); got < want[0] || got > want[0]+most/advancesPerLimit {
				t.Fatalf("with a limit of %d, %d events are stored as %d", most, want, got)
			}
		}
		want, _ := s.Spent(t.Context(), limit)
		if err := s.Close(); err != nil || afterCrash(t, s, now, limit) != want[0] {
			t.Errorf("with a limit of %d, an orderly end does not store exactly %d: %v", most, want, err)
		}
	}
}

func TestCountThatCannotBeSavedFailsEachTime(t *testing.T) {
	now := time.Now()
	state := embeddedAt(filepath.Join(t.TempDir(), "state"), &now)
	db, err := state.open()
	if err != nil || db.Close() != nil {
		t.Fatal("opening and closing the file:", err)
	}
	for i := range 2 {
		if _, err := state.Spend(t.Context(), Limit{Window: time.Minute}); err == nil {
			t.Errorf("event %d is taken to be stored", i+1)
		}
	}
}
