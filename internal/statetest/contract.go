// Package statetest is the contract that every store must keep.
package statetest

import (
	"bytes"
	"fmt"
	"reflect"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/caddymcpgateway/caddy-mcp-gateway/store"
)

// Run tests a store. Each call of open returns the same data, as another node would see it if the store can have several.
func Run(t *testing.T, open func() store.State) {
	t.Helper()
	for name, test := range map[string]func(*testing.T, func() store.State){
		"entries": entries, "swaps race": swapsRace, "limits": limits, "limits race": limitsRace, "windows slide": windowsSlide,
	} {
		t.Run(name, func(t *testing.T) { test(t, open) })
	}
}

func expect[T any](t *testing.T, what string, want T) func(T, error) {
	return func(got T, err error) {
		t.Helper()
		if err != nil || !reflect.DeepEqual(got, want) {
			t.Errorf("%s: got %.200v, %v; want %.200v", what, fmt.Sprint(got), err, fmt.Sprint(want))
		}
	}
}

func entries(t *testing.T, open func() store.State) {
	ctx, s, other := t.Context(), open(), open()
	name, value := "any {text}\x00\xff", bytes.Repeat([]byte("\x00\r\n\xff"), 1<<18)
	expect(t, "nothing", []byte(nil))(s.Get(ctx, "things", name))
	expect(t, "no collection", map[string][]byte{})(s.All(ctx, "things"))
	expect(t, "a swap of what is not there", false)(s.Swap(ctx, "things", name, []byte("x"), value))
	expect(t, "the first swap", true)(s.Swap(ctx, "things", name, nil, value))
	expect(t, "the second", false)(other.Swap(ctx, "things", name, nil, []byte("y")))
	expect(t, "the value", value)(other.Get(ctx, "things", name))
	expect(t, "another collection", []byte(nil))(other.Get(ctx, "others", name))
	expect(t, "a deletion", true)(other.Swap(ctx, "things", name, value, nil))
	all := map[string][]byte{}
	var putting sync.WaitGroup
	for i := range 1500 {
		name := strconv.Itoa(i)
		all[name] = []byte(name)
		putting.Go(func() { expect(t, "put", 0)(0, s.Put(ctx, "things", name, []byte(name))) })
	}
	putting.Wait()
	delete(all, "7")
	expect(t, "a put of nothing", 0)(0, s.Put(ctx, "things", "7", nil))
	expect(t, "all", all)(other.All(ctx, "things"))
}

// race makes 300 tries from three handles, and returns how many succeed.
func race(open func() store.State, try func(store.State) bool) int64 {
	var racing sync.WaitGroup
	var won atomic.Int64
	for range 3 {
		s := open()
		for range 100 {
			racing.Go(func() {
				if try(s) {
					won.Add(1)
				}
			})
		}
	}
	racing.Wait()
	return won.Load()
}

func swapsRace(t *testing.T, open func() store.State) {
	expect(t, "winners", int64(1))(race(open, func(s store.State) bool {
		swapped, err := s.Swap(t.Context(), "prizes", "one", nil, []byte("mine"))
		return swapped || err != nil
	}), nil)
}

func limitsRace(t *testing.T, open func() store.State) {
	for _, window := range []time.Duration{0, time.Hour} {
		expect(t, "admitted", int64(100))(race(open, func(s store.State) bool {
			exceeded, _ := s.Spend(t.Context(), store.Limit{Name: "raced", Window: window, Most: 100})
			return exceeded == nil
		}), nil)
	}
}

func limits(t *testing.T, open func() store.State) {
	ctx, s := t.Context(), open()
	wide, short, long := store.Limit{Name: "a", Window: time.Minute, Most: 10}, store.Limit{Name: "b", Window: time.Minute, Most: 2}, store.Limit{Name: "a", Window: time.Hour, Most: 2}
	lasting, counting := store.Limit{Name: "a", Most: 5}, store.Limit{Name: "c", Window: time.Hour}
	for range 2 {
		expect(t, "with room", (*store.Exceeded)(nil))(s.Spend(ctx, wide, wide, short, long, lasting, counting))
	}
	exceeded, err := s.Spend(ctx, wide, short, long, lasting, counting)
	if err != nil || exceeded == nil || exceeded.Index != 2 || exceeded.Wait <= time.Minute || exceeded.Wait > time.Hour {
		t.Errorf("the limit that stays full longest is not named: %+v, %v", exceeded, err)
	}
	expect(t, "a refused event counts nowhere, and a limit named twice once", []int{2, 2, 2, 2, 2})(open().Spent(ctx, wide, short, long, lasting, counting))
	expect(t, "forget", 0)(0, s.Forget(ctx, lasting, short))
	expect(t, "after forgetting", []int{2, 0, 0})(open().Spent(ctx, wide, short, lasting))
}

// windowsSlide holds however slow the machine is: it only bounds from below when an event can leave.
func windowsSlide(t *testing.T, open func() store.State) {
	s, limit := open(), store.Limit{Name: "sliding", Window: 200 * time.Millisecond, Most: 3}
	var asked []time.Time
	for refusals := 0; len(asked) < 10; {
		before := time.Now()
		switch exceeded, err := s.Spend(t.Context(), limit); {
		case err != nil || refusals > 100:
			t.Fatalf("after %d refusals: %v", refusals, err)
		case exceeded != nil:
			refusals++
			time.Sleep(exceeded.Wait)
		default:
			if asked = append(asked, before); len(asked) > limit.Most && time.Since(asked[len(asked)-1-limit.Most]) < limit.Window {
				t.Fatal("more were admitted than the window holds")
			}
			time.Sleep(30 * time.Millisecond)
		}
	}
}
