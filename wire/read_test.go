package wire

import (
	"errors"
	"io"
	"strings"
	"testing"
)

func TestLinesArriveByteForByte(t *testing.T) {
	for seed := range uint64(100) {
		g := newGenerator(seed)
		text := g.pick("", "\uFEFF")
		lines := make([]string, 5)
		for i := range lines {
			lines[i] = strings.NewReplacer("\n", "", "\r", "").Replace(g.value(3))
			text += lines[i] + g.pick("\n", "\r\n", "\n\n")
		}
		reader := NewLineReader(t.Context(), &chopped{g, text}, func() Limits { return Limits{MaxMessage: 1 << 30} })
		for _, want := range lines {
			if got, err := reader.Next(); err != nil || string(got) != want {
				t.Fatalf("seed %d: got %.200q, %v; want %.200q", seed, got, err, want)
			}
		}
		if _, err := reader.Next(); !errors.Is(err, io.EOF) {
			t.Fatalf("seed %d: got %v at the end", seed, err)
		}
	}
}

func TestLineOverTheLimitKeepsItsID(t *testing.T) {
	long := `{"result":{"id":1,"text":"` + strings.Repeat(`\"id\":2,}`, 50_000) + `"},"jsonrpc":"2.0","id":"mine"}`
	reader := NewLineReader(t.Context(), strings.NewReader(long+"\nnext\n"), func() Limits { return Limits{MaxMessage: 100_000} })
	_, err := reader.Next()
	tooLarge, ok := errors.AsType[*TooLargeError](err)
	if !ok || !tooLarge.Outline.IsResponse() || tooLarge.Outline.ID().Text() != "mine" {
		t.Fatalf("got %v", err)
	}
	if line, err := reader.Next(); err != nil || string(line) != "next" {
		t.Errorf("got %q, %v", line, err)
	}
}

func TestOutlineTellsMessagesFromNoise(t *testing.T) {
	for text, want := range map[string]bool{
		`{"jsonrpc":"2.0","id":1,"result":{"a":1,"a":2}}`: true,
		`{"id":1,"result":NaN}`:                           true,
		`{"jsonrpc":"2.0","id":1,"method":"ping"}`:        false,
		`{"level":"error","error":"disk full"}`:           false,
		`{"id":1,"level":"info"}`:                         false,
		`sending {"jsonrpc":"2.0","id":1,"result":{}}`:    false,
	} {
		if got := OutlineOf([]byte(text)).IsResponse(); got != want {
			t.Errorf("%s: IsResponse = %v", text, got)
		}
	}
}

func TestReadBodyHoldsTheLimit(t *testing.T) {
	for _, declared := range []int64{-1, 11} {
		_, _, err := ReadBody(t.Context(), strings.NewReader("eleven long"), declared, Limits{MaxMessage: 10})
		if _, ok := errors.AsType[*TooLargeError](err); !ok {
			t.Errorf("declared %d: got %v", declared, err)
		}
	}
	if data, _, err := ReadBody(t.Context(), strings.NewReader("\uFEFF{}"), 5, Limits{MaxMessage: 10}); err != nil || string(data) != "{}" {
		t.Errorf("got %q, %v", data, err)
	}
}
