package wire

import (
	"context"
	"errors"
	"io"
	"reflect"
	"regexp"
	"strings"
	"testing"
	"time"
)

func readEvents(r io.Reader) (events []string, reader *EventReader) {
	reader = NewEventReader(context.Background(), r, Limits{MaxMessage: 1 << 30})
	for {
		event, err := reader.Next()
		if err != nil {
			return events, reader
		}
		events = append(events, event.Type+"|"+string(event.Data))
	}
}

func TestEventDialects(t *testing.T) {
	for name, c := range map[string]struct {
		stream string
		want   []string
	}{
		"priming event":   {"id: 1\ndata:\n\ndata: a\n\n", []string{"message|a"}},
		"CRLF":            {"event: endpoint\r\ndata: /x\r\n\r\n", []string{"endpoint|/x"}},
		"CR":              {"data: a\r\rdata:b\r\r", []string{"message|a", "message|b"}},
		"several lines":   {"data: {\ndata\ndata:  }\n\n", []string{"message|{\n\n }"}},
		"comments":        {": hello\n\n:\ndata: a\n: within\n\n", []string{"message|a"}},
		"byte order mark": {"\uFEFFdata: a\n\n", []string{"message|a"}},
		"cut short":       {"data: a\n\ndata: b\n", []string{"message|a"}},
		"unknown field":   {"database: x\nevent: e\n\ndata: a\n\n", []string{"message|a"}},
	} {
		if got, _ := readEvents(strings.NewReader(c.stream)); !reflect.DeepEqual(got, c.want) {
			t.Errorf("%s: got %q, want %q", name, got, c.want)
		}
	}
}

func TestResumptionFields(t *testing.T) {
	_, reader := readEvents(strings.NewReader("id: 7\nretry: 250\ndata:\n\nid: 8\ndata: cut"))
	if reader.LastID != "7" || reader.Retry != 250*time.Millisecond {
		t.Errorf("got id %q and retry %v", reader.LastID, reader.Retry)
	}
}

func TestEventOverTheLimitSpoilsNoOther(t *testing.T) {
	reader := NewEventReader(t.Context(), strings.NewReader(
		`data: {"result":"`+strings.Repeat("x", 9000)+"\",\ndata: \"id\":4}\n\ndata: next\n\n"), Limits{MaxMessage: 100})
	_, err := reader.Next()
	if tooLarge, ok := errors.AsType[*TooLargeError](err); !ok || string(tooLarge.Outline.ID()) != "4" {
		t.Fatalf("got %v, want a too-large message with id 4", err)
	}
	if event, err := reader.Next(); err != nil || string(event.Data) != "next" {
		t.Errorf("got %q, %v", event.Data, err)
	}
}

func TestEventDataArrivesByteForByte(t *testing.T) {
	for seed := range uint64(300) {
		g := newGenerator(seed)
		eol := g.pick("\n", "\r\n", "\r")
		var stream strings.Builder
		var want []string
		for range 1 + g.IntN(4) {
			data := strings.ReplaceAll(g.value(3), "\r", "")
			want = append(want, "message|"+data)
			stream.WriteString(g.pick("", ": ping"+eol+eol, "id: 1"+eol+"data:"+eol+eol, "event: message"+eol))
			stream.WriteString("data: " + strings.ReplaceAll(data, "\n", eol+"data: ") + eol + eol)
		}
		if got, _ := readEvents(&chopped{g, stream.String()}); !reflect.DeepEqual(got, want) {
			t.Fatalf("seed %d: got %.300q, want %.300q", seed, got, want)
		}
	}
}

// eventsByTheBook is the standard's algorithm with the whole stream in memory.
func eventsByTheBook(stream string) (events []string) {
	lines := regexp.MustCompile("\r\n|\r|\n").Split(strings.TrimPrefix(stream, "\uFEFF"), -1)
	eventType, data := "", []string(nil)
	for _, line := range lines[:max(len(lines)-1, 0)] {
		name, value, _ := strings.Cut(line, ":")
		switch value = strings.TrimPrefix(value, " "); {
		case line == "":
			if eventType == "" {
				eventType = "message"
			}
			if joined := strings.Join(data, "\n"); strings.TrimSpace(joined) != "" {
				events = append(events, eventType+"|"+joined)
			}
			eventType, data = "", nil
		case name == "data":
			data = append(data, value)
		case name == "event" && len(line) <= maxField:
			eventType = value
		}
	}
	return events
}

func FuzzEventReader(f *testing.F) {
	f.Add("\uFEFFid: 1\r\ndata:\r\n\r\nevent: endpoint\rdata: a\rdata\r\r: c\ndata:  long enough to split\n\n", uint64(1))
	f.Add("\n\uFEFFdata: a\n\ndata", uint64(2))
	f.Fuzz(func(t *testing.T, stream string, seed uint64) {
		got, _ := readEvents(&chopped{newGenerator(seed), stream})
		if want := eventsByTheBook(stream); !reflect.DeepEqual(got, want) {
			t.Fatalf("%q: got %q, want %q", stream, got, want)
		}
	})
}
