package wire

import (
	"bytes"
	"encoding/json"
	"fmt"
	"strings"
	"testing"

	"github.com/go-json-experiment/json/jsontext"
)

func mustParse(t testing.TB, text string) *Message {
	t.Helper()
	m, err := Parse([]byte(text))
	if err != nil {
		t.Fatalf("Parse(%s): %v", text, err)
	}
	return m
}

func manyKeys(n int) string {
	var b strings.Builder
	for i := range n {
		fmt.Fprintf(&b, `"k%d":1,`, i)
	}
	return b.String()
}

func TestParseRefuses(t *testing.T) {
	call := func(params string) string {
		return `{"jsonrpc":"2.0","id":1,"method":"tools/call","params":` + params + `}`
	}
	for name, c := range map[string]struct {
		text  string
		code  Code
		cause string
	}{
		"empty":               {``, CodeParseError, "the text ends"},
		"cut short":           {`{"jsonrpc":"2.0","id":1,`, CodeParseError, "the text ends"},
		"trailing text":       {call(`{}`) + `{}`, CodeParseError, "the end of the text"},
		"trailing comma":      {call(`{"a":1,}`), CodeParseError, "a key"},
		"raw newline":         {call("{\"a\":\"x\ny\"}"), CodeParseError, "closing quote"},
		"not UTF-8":           {call("{\"a\":\"\xc0\xaf\"}"), CodeParseError, "not UTF-8"},
		"not an object":       {`5`, CodeInvalidRequest, "must be an object"},
		"duplicate key":       {call(`{"name":"a","name":"b"}`), CodeInvalidRequest, `duplicate key "name"`},
		"escaped duplicate":   {call(`{"arguments":{"a":[{"x":1,"\u0078":2}]}}`), CodeInvalidRequest, `duplicate key "x"`},
		"late duplicate":      {call(`{` + manyKeys(100) + `"k3":1}`), CodeInvalidRequest, `duplicate key "k3"`},
		"too many keys":       {call(`{` + manyKeys(MaxKeys) + `"z":1}`), CodeInvalidRequest, "more than 250000 keys"},
		"too deep":            {call(`{"a":` + strings.Repeat("[", MaxDepth) + `}`), CodeInvalidRequest, "nested"},
		"key in other case":   {call(`{"name":"a","Name":"b"}`), CodeInvalidRequest, "letter case"},
		"lone folded key":     {call(`{"name":"a","argumentſ":{}}`), CodeInvalidRequest, "letter case"},
		"folded _meta key":    {call(`{"_meta":{"ProgressToken":1}}`), CodeInvalidRequest, "letter case"},
		"folded envelope key": {`{"jsonrpc":"2.0","id":1,"method":"ping","Method":"tools/call"}`, CodeInvalidRequest, "letter case"},
		"folded method":       {`{"jsonrpc":"2.0","id":1,"method":"Tools/Call"}`, CodeInvalidRequest, "letter case"},
		"call without id":     {`{"jsonrpc":"2.0","method":"tools/call"}`, CodeInvalidRequest, `needs an "id"`},
		"null id":             {`{"jsonrpc":"2.0","id":null,"method":"ping"}`, CodeInvalidRequest, `"id" must be`},
		"fractional id":       {`{"jsonrpc":"2.0","id":1.5,"method":"ping"}`, CodeInvalidRequest, `"id" must be`},
		"array params":        {call(`["a"]`), CodeInvalidRequest, `"params" must be an object`},
		"call and result":     {`{"jsonrpc":"2.0","id":1,"method":"x","result":{}}`, CodeInvalidRequest, "never a mix"},
		"result and error":    {`{"jsonrpc":"2.0","id":1,"error":{"code":1},"result":{}}`, CodeInvalidRequest, "never a mix"},
		"error without code":  {`{"jsonrpc":"2.0","id":1,"error":{}}`, CodeInvalidRequest, `"code"`},
		"other version":       {`{"jsonrpc":"1.0","id":1,"method":"ping"}`, CodeInvalidRequest, `"jsonrpc"`},
	} {
		t.Run(name, func(t *testing.T) {
			_, err := Parse([]byte(c.text))
			if err == nil || err.Code != c.code || !strings.Contains(err.Message, c.cause) {
				t.Errorf("got %+v, want code %d naming %q", err, c.code, c.cause)
			}
		})
	}
}

func TestParseKeepsWhatItDoesNotInspect(t *testing.T) {
	for _, text := range []string{
		`{"id":9007199254740993,"jsonrpc":"2.0","method":"x/y","params":{"Name":1,"name":1.0E+2},"extra":[]}`,
		`{"jsonrpc":"2.0","id":"","result":{"content":[{"text":"cut \ud83d"}]}}`,
		`{ "jsonrpc" : "2.0" , "method" : "notifications/initialized" , "params" : null }`,
		`{"jsonrpc":"2.0","id":null,"error":{"code":-32700,"message":"x"}}`,
		`{"jsonrpc":"2.0","id":1,"method":"tools/call","params":{"name":"a","arguments":{"Name":1,"name":2}}}`,
	} {
		if got := string(bytes.Join(mustParse(t, text).Encode(), nil)); got != text {
			t.Errorf("got  %s\nwant %s", got, text)
		}
	}
}

func TestNullBesideTheAnswerIsDropped(t *testing.T) {
	got := bytes.Join(mustParse(t, `{"error":null,"jsonrpc":"2.0","id":1,"result":{"a":1}}`).Encode(), nil)
	if want := `{"jsonrpc":"2.0","id":1,"result":{"a":1}}`; string(got) != want {
		t.Errorf("got %s, want %s", got, want)
	}
}

func TestEditsChangeOnlyWhatTheyName(t *testing.T) {
	for seed := range uint64(500) {
		g := newGenerator(seed)
		const layout = `{%s"params"%s:%s{"x":%s%s,%s"name":%s%s,"arguments":%s}%s,"id":%s%s,"jsonrpc":"2.0","method":"tools/call","y":%s}`
		s, x, arguments, y := g.spaces(8), g.value(4), g.value(4), g.value(2)
		build := func(name, id string) string {
			return fmt.Sprintf(layout, s[0], s[1], s[2], x, s[3], s[4], s[5], name, arguments, s[6], id, s[7], y)
		}
		m := mustParse(t, build(`"old"`, "7"))
		edited := m.WithID(String("new")).WithBody(m.Body.With("name", String("renamed")))
		want := build(`"renamed"`, `"new"`)
		if got := string(bytes.Join(edited.Encode(), nil)); got != want {
			t.Fatalf("seed %d:\ngot  %s\nwant %s", seed, got, want)
		}
		oneLine := "data: " + strings.NewReplacer("\n", " ", "\r", " ").Replace(want) + "\n"
		if got := string(bytes.Join(edited.EncodeLine("data: ", "\n"), nil)); got != oneLine {
			t.Fatalf("seed %d:\ngot  %q\nwant %q", seed, got, oneLine)
		}
		if got := string(bytes.Join(m.Encode(), nil)); got != build(`"old"`, "7") {
			t.Fatalf("seed %d: the edit changed the original: %s", seed, got)
		}
	}
}

func TestLargeValuesAreNotCopied(t *testing.T) {
	data := []byte(`{"jsonrpc":"2.0","id":1,"result":{"content":"` + strings.Repeat("x", 1<<20) + `"}}`)
	m, _ := Parse(data)
	frame := m.WithID(Int(2)).WithBody(m.Body.With("resultType", String("complete"))).Encode()
	if len(frame) != 3 || &frame[1][0] != &data[bytes.Index(data, []byte(`"xx`))] {
		t.Errorf("the content was copied; the frame has %d pieces", len(frame))
	}
}

func TestMetaEdits(t *testing.T) {
	params := Value(`{"a":1,"_meta":{"k":2}}`).Object()
	for want, got := range map[string]Object{
		`{"a":1}`:                       params.WithMeta("k", nil),
		`{"a":1,"_meta":{"k":2}}`:       params.WithMeta("absent", nil),
		`{"a":1,"_meta":{"k":2,"n":3}}`: params.WithMeta("n", Int(3)),
		`{"_meta":{"n":3}}`:             Object{}.WithMeta("n", Int(3)),
	} {
		if string(got.Value()) != want {
			t.Errorf("got %s, want %s", got.Value(), want)
		}
	}
}

func TestCanonicalKeepsDigits(t *testing.T) {
	got := Value(` { "b" : 9007199254740993, "\u0061" : [ "\/" ] } `).Canonical()
	if want := `{"a":["/"],"b":9007199254740993}`; string(got) != want {
		t.Errorf("got %s, want %s", got, want)
	}
}

func TestSplitBatch(t *testing.T) {
	elements, err := SplitBatch([]byte(` [{"a":1,"a":2} , 5]`))
	if err != nil || len(elements) != 2 || string(elements[1]) != "5" {
		t.Errorf("got %q, %v", elements, err)
	}
	for text, cause := range map[string]string{
		`[]`: "empty", `[1,`: "invalid JSON", "[" + strings.Repeat("1,", MaxBatch) + "1]": "at most",
	} {
		if _, err := SplitBatch([]byte(text)); err == nil || !strings.Contains(err.Message, cause) {
			t.Errorf("%.20s: got %v, want %q", text, err, cause)
		}
	}
}

// FuzzParse holds the scanner against two independent parsers.
func FuzzParse(f *testing.F) {
	for seed := range uint64(40) {
		value := newGenerator(seed).value(3)
		f.Add([]byte(value))
		f.Add([]byte(`{"jsonrpc":"2.0","id":1,"result":{"a":` + value + `}}`))
		f.Add([]byte(`{"jsonrpc":"2.0","id":"a","method":"tools/call","params":{"name":` + value + `}}`))
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		_, err := ParseValue(data)
		if err == nil && !json.Valid(data) {
			t.Fatalf("accepted invalid JSON %q", data)
		}
		if err != nil && jsontext.Value(data).IsValid() && !strings.Contains(err.Error(), "nested") {
			t.Fatalf("refused valid JSON %q: %v", data, err)
		}
		if err == nil && !jsontext.Value(data).IsValid(jsontext.AllowInvalidUTF8(true)) {
			t.Fatalf("missed a duplicate key in %q", data)
		}
		outline := OutlineOf(data)
		m, refusal := Parse(data)
		if refusal != nil {
			return
		}
		var theirs struct {
			ID     json.RawMessage
			Method string
		}
		if err := json.Unmarshal(data, &theirs); err != nil || theirs.Method != m.Method || !bytes.Equal(theirs.ID, m.ID) {
			t.Fatalf("encoding/json reads %q as %+v (%v), we as %s %s", data, theirs, err, m.ID, m.Method)
		}
		if id := outline.ID(); id != nil && !bytes.Equal(id, m.ID) {
			t.Fatalf("the outline of %q has id %s", data, id)
		}
		droppedNull := m.IsResponse() && Value(bytes.TrimSpace(data)).Object().Len() != len(m.envelope)
		if got := bytes.Join(m.Encode(), nil); !droppedNull && !bytes.Equal(got, bytes.TrimSpace(data)) {
			t.Fatalf("%q came back as %q", data, got)
		}
	})
}

func BenchmarkParse(b *testing.B) {
	text := string(String(strings.Repeat("Some prose – then code:\n\tx := load(\"a file\") // and a comment\n", 4000)))
	for name, data := range map[string][]byte{
		"small": []byte(`{"jsonrpc":"2.0","id":1,"method":"tools/call","params":{"name":"echo","arguments":{"message":"hello"}}}`),
		"large": []byte(`{"jsonrpc":"2.0","id":1,"result":{"content":[{"type":"text","text":` + text + `}]}}`),
	} {
		b.Run(name+"/wire", func(b *testing.B) {
			b.SetBytes(int64(len(data)))
			for b.Loop() {
				if _, err := Parse(data); err != nil {
					b.Fatal(err)
				}
			}
		})
		b.Run(name+"/jsontext", func(b *testing.B) {
			b.SetBytes(int64(len(data)))
			for b.Loop() {
				if !jsontext.Value(data).IsValid() {
					b.Fatal("invalid")
				}
			}
		})
	}
}
