package sessions

import (
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/caddymcpgateway/caddy-mcp-gateway/wire"
)

func progress(n int, padding int) *wire.Message {
	return wire.NewNotification(wire.NotifyProgress, wire.Object{}.With("n", wire.Int(int64(n))).With("pad", wire.String(strings.Repeat("x", padding))))
}

func TestResumingLosesAndRepeatsNothing(t *testing.T) {
	for seed := range uint64(200) {
		random := rand.New(rand.NewPCG(seed, 0))
		var streams Streams
		stream, other := streams.Open(), streams.Open()
		reader := stream.Attach()
		lastID, pushed := reader.StartID(), 0
		var received []int64
		read := func(arriving int) {
			events, _ := reader.Take()
			for _, event := range events[:min(arriving, len(events))] {
				n, _ := event.Message.Body.Get("n").Int()
				received, lastID = append(received, n), reader.EventID(event)
			}
		}
		for range 20 {
			for range random.IntN(6) {
				stream.Push(progress(pushed, 0))
				other.Push(progress(-1, 0))
				pushed++
			}
			if random.IntN(2) == 0 {
				read(pushed)
				continue
			}
			// The connection breaks. The write may fail, or seem to succeed.
			if read(random.IntN(3)); random.IntN(2) == 0 {
				reader.Take()
			}
			reader.Detach()
			reader, _ = streams.Resume(lastID)
		}
		read(pushed)
		if len(received) != pushed || !slices.IsSorted(received) || len(slices.Compact(received)) != pushed {
			t.Fatalf("seed %d: of %d got %v", seed, pushed, received)
		}
	}
}

func TestBacklogDropsOnlyWhatReportsAlongTheWay(t *testing.T) {
	var stream Stream
	reader := stream.Attach()
	stream.Push(wire.NewRequest(wire.MethodElicit, wire.Object{}))
	for n := range 5000 {
		stream.Push(progress(n, 10_000))
		stream.Push(wire.NewNotification(wire.NotifyToolsChanged, wire.Object{}))
	}
	stream.Push(wire.NewResult(wire.Int(1), wire.Object{}))
	events, _ := reader.Take()
	newest, _ := events[len(events)-2].Message.Body.Get("n").Int()
	if events[0].Message.Method != wire.MethodElicit || events[1].Message.Method != wire.NotifyToolsChanged ||
		newest != 4999 || events[len(events)-1].Message.Kind != wire.Result {
		t.Errorf("the request, the change, the newest progress or the result is missing")
	}
	if size := sizeOf(events); size > attendedBacklog.bytes+20_000 {
		t.Errorf("%d bytes were kept", size)
	}
}

func TestFinishedStreamsAreBounded(t *testing.T) {
	var streams Streams
	running := streams.Open()
	for range 1000 {
		s := streams.Open()
		s.Push(wire.NewResult(wire.Int(1), wire.Object{}))
		s.Finish()
	}
	if len(streams.requests) > finishedBudget.events+2 {
		t.Errorf("%d streams are kept", len(streams.requests))
	}
	if streams.sweep(time.Now().Add(keepUnwritten + time.Second)); !slices.Equal(streams.requests, []*Stream{running}) {
		t.Errorf("%d streams outlived their time", len(streams.requests))
	}
}

func TestLargeResponseCanBeResumedAfterItWasWritten(t *testing.T) {
	var streams Streams
	stream := streams.Open()
	reader := stream.Attach()
	stream.Push(wire.NewResult(wire.Int(1), progress(0, 2*replayBudget.bytes).Body))
	stream.Finish()
	reader.Take()
	reader.Take()
	resumed, _ := streams.Resume(reader.StartID())
	if events, _ := resumed.Take(); len(events) != 1 {
		t.Errorf("%d events were replayed", len(events))
	}
}

func TestOnlyWhatCanBeSparedGivesWayToOthersLargeMessages(t *testing.T) {
	var room wire.Room
	room.Resize(2 << 20)
	large := func(head string) *wire.Message {
		m, _ := wire.Parse([]byte(`{"jsonrpc":"2.0",` + head + `:{"data":"` + strings.Repeat("x", 2<<20) + `"}}`))
		m.Occupy(&room)
		return m
	}
	var streams Streams
	streams.Standalone().Push(large(`"method":"notifications/message","params"`))
	call := streams.Open()
	call.Push(large(`"id":1,"result"`))
	call.Finish()
	streams.sweep(time.Now().Add(time.Minute))
	if notifications, calls := len(streams.standalone.events), len(streams.requests); notifications != 0 || calls != 1 {
		t.Errorf("%d notifications and %d responses are kept", notifications, calls)
	}
}
