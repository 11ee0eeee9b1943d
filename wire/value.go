package wire

import (
	"bytes"
	"iter"
	"strconv"
	"unicode/utf8"
	"unsafe"

	"github.com/go-json-experiment/json/jsontext"
)

// Value is the text of one valid JSON value. The nil Value is an absent one;
// every method accepts it, so look-ups can be chained.
type Value []byte

// Values that are always spelled the same way.
var (
	True        = Value("true")
	Null        = Value("null")
	EmptyObject = Value("{}")
)

// ParseValue checks JSON from outside by the same rules as [Parse].
func ParseValue(data []byte) (Value, error) {
	s := scanner{data: data, strict: true}
	value := s.value(nil)
	if err := s.finish(); err != nil {
		return nil, err
	}
	return value, nil
}

// finish checks what can only be judged of the whole text.
func (s *scanner) finish() *Error {
	if s.end(); s.err == nil && !utf8.Valid(s.data) {
		return Errorf(CodeParseError, "invalid JSON: the text is not UTF-8")
	}
	return s.err
}

// String returns text as a JSON string. Bytes that are not UTF-8 become U+FFFD.
func String(text string) Value { return appendQuoted(make([]byte, 0, len(text)+2), text) }

func appendQuoted[Text string | []byte](dst []byte, text Text) []byte {
	quoted, _ := jsontext.AppendQuote(dst, text) // The error only reports that replacement.
	return quoted
}

// Int returns n as a JSON number.
func Int(n int64) Value { return strconv.AppendInt(nil, n, 10) }

// Array returns the values as a JSON array.
func Array(values ...Value) Value {
	size := 2
	for _, v := range values {
		size += len(v) + 1
	}
	array := append(make(Value, 0, size), '[')
	for i, v := range values {
		if i > 0 {
			array = append(array, ',')
		}
		array = append(array, v...)
	}
	return append(array, ']')
}

// Strings returns the texts as a JSON array.
func Strings(texts ...string) Value {
	values := make([]Value, len(texts))
	for i, text := range texts {
		values[i] = String(text)
	}
	return Array(values...)
}

func (v Value) starts(c byte) bool { return len(v) > 0 && v[0] == c }

// IsObject reports whether v is an object.
func (v Value) IsObject() bool { return v.starts('{') }

// IsArray reports whether v is an array.
func (v Value) IsArray() bool { return v.starts('[') }

// IsString reports whether v is a string.
func (v Value) IsString() bool { return v.starts('"') }

// IsTrue reports whether v is true.
func (v Value) IsTrue() bool { return v.starts('t') }

// IsSet reports whether v is present and not null.
func (v Value) IsSet() bool { return len(v) > 0 && v[0] != 'n' }

// Text returns the decoded string, or "" if v is not a string.
func (v Value) Text() string {
	switch {
	case !v.IsString():
		return ""
	case bytes.IndexByte(v, '\\') < 0:
		return string(v[1 : len(v)-1])
	}
	text := unquote(v)
	return unsafe.String(unsafe.SliceData(text), len(text)) //nolint:gosec // Nothing else has the buffer, which may be megabytes long.
}

// Int returns v as an integer, if it is written as one and fits.
func (v Value) Int() (int64, bool) {
	if len(v) == 0 {
		return 0, false
	}
	n, err := strconv.ParseInt(string(v), 10, 64)
	return n, err == nil
}

// Key returns a map key under which ids and progress tokens are equal exactly
// when JSON-RPC takes them to be: "a" equals "\u0061", and "1" differs from 1.
func (v Value) Key() string {
	if v.IsString() {
		return `"` + v.Text()
	}
	return string(v)
}

// Members yields the decoded keys and the values of an object.
func (v Value) Members() iter.Seq2[[]byte, Value] {
	return func(yield func([]byte, Value) bool) {
		s := scanner{data: v}
		for more := v.IsObject() && s.open('}'); more; more = s.next('}') {
			if name := s.key(); !yield(name, s.value(nil)) {
				return
			}
		}
	}
}

// Elements yields the values of an array.
func (v Value) Elements() iter.Seq[Value] {
	return func(yield func(Value) bool) {
		s := scanner{data: v}
		for more := v.IsArray() && s.open(']'); more; more = s.next(']') {
			if !yield(s.value(nil)) {
				return
			}
		}
	}
}

// Get follows a path of keys through nested objects.
func (v Value) Get(path ...string) Value {
	for _, key := range path {
		parent := v
		v = nil
		for name, value := range parent.Members() {
			if string(name) == key {
				v = value
				break
			}
		}
	}
	return v
}

// Object indexes an object for editing. Any other value gives the zero Object.
func (v Value) Object() Object {
	if !v.IsObject() {
		return Object{}
	}
	o := Object{text: v, members: make([]member, 0, 4)}
	s := scanner{data: v}
	s.object(&o.members)
	return o
}

// MapElements replaces each element of an array for which edit returns a value.
// It returns nil if edit never does.
func (v Value) MapElements(edit func(Value) Value) Value {
	var edited Value
	copied := 0
	s := scanner{data: v}
	for more := v.IsArray() && s.open(']'); more; more = s.next(']') {
		element := s.value(nil)
		if replacement := edit(element); replacement != nil {
			edited = append(append(edited, v[copied:s.pos-len(element)]...), replacement...)
			copied = s.pos
		}
	}
	if edited == nil {
		return nil
	}
	return append(edited, v[copied:]...)
}

// Canonical returns a copy of v without white space, with keys sorted and
// strings spelled one way. Numbers keep their digits, since rounding would make
// different values equal.
func (v Value) Canonical() Value {
	canonical := jsontext.Value(bytes.Clone(v))
	err := canonical.Format(jsontext.ReorderRawObjects(true), jsontext.PreserveRawStrings(false),
		jsontext.AllowInvalidUTF8(false))
	if err != nil { // A lone surrogate has no other spelling that keeps it apart from U+FFFD.
		return bytes.Clone(v)
	}
	return Value(canonical)
}
