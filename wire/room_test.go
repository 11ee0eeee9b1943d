package wire

import (
	"context"
	"errors"
	"runtime"
	"strings"
	"sync"
	"testing"
	"time"
)

func largeMessage(size int) string {
	return `{"jsonrpc":"2.0","id":1,"result":{"text":"` + strings.Repeat("x", size) + `"}}`
}

func TestReadersShareTheRoomAndAllFinish(t *testing.T) {
	const size, message = 5 << 20, 3 << 20
	limits := Limits{MaxMessage: 4 << 20, Room: new(Room)}
	limits.Room.Resize(size)
	text := largeMessage(message)
	var reading sync.WaitGroup
	for range 30 {
		reading.Go(func() {
			data, claim, err := ReadBody(t.Context(), strings.NewReader(text), -1, limits)
			defer claim.Release()
			limits.Room.mu.Lock()
			used := limits.Room.used
			limits.Room.mu.Unlock()
			if err != nil || string(data) != text || used > size+limits.MaxMessage {
				t.Errorf("read %d bytes, with %d in the room: %v", len(data), used, err)
			}
			time.Sleep(time.Millisecond)
		})
	}
	if reading.Wait(); limits.Room.used != 0 {
		t.Errorf("%d bytes are left in the room", limits.Room.used)
	}
}

func TestMessageHasItsRoomWhileAnythingRefersToIt(t *testing.T) {
	limits := Limits{MaxMessage: 4 << 20, Room: new(Room)}
	limits.Room.Resize(1 << 20)
	read := func(size int, patience time.Duration) error {
		ctx, cancel := context.WithTimeout(t.Context(), patience)
		defer cancel()
		_, claim, err := ReadBody(ctx, strings.NewReader(largeMessage(size)), -1, limits)
		claim.Release()
		return err
	}
	m, _ := Parse([]byte(largeMessage(2 << 20)))
	m.Occupy(limits.Room)
	m = m.WithID(Int(2))
	if small, large := read(500<<10, time.Hour), read(2<<20, 300*time.Millisecond); small != nil || !errors.Is(large, context.DeadlineExceeded) {
		t.Errorf("while it is full: got %v for a small message, and %v for a large one", small, large)
	}
	runtime.KeepAlive(m)
	if err := read(2<<20, time.Minute); err != nil {
		t.Errorf("after it has been dropped: %v", err)
	}
}

func TestHalfReadMessagesCanAlwaysFinish(t *testing.T) {
	ctx, cancel := context.WithTimeout(t.Context(), 10*time.Second)
	defer cancel()
	limits := Limits{Room: new(Room)}
	claim := func(c *Claim, mib int) *Claim {
		t.Helper()
		c, err := limits.claim(ctx, c, mib<<20)
		if err != nil {
			t.Fatalf("claiming %d MiB: %v", mib, err)
		}
		return c
	}
	limits.Room.Resize(16 << 20)
	first := claim(nil, 15)
	claim(nil, 2) // It overdraws, and stays after the first has gone.
	first.Release()
	one, other := claim(nil, 7), claim(nil, 7)
	claim(one, 30).Release()

	one = claim(nil, 7)
	limits.Room.Resize(4 << 20)
	claim(one, 30).Release()
	claim(other, 30)
}
