package wire

import (
	"strconv"
	"sync"
	"unicode/utf16"
	"unicode/utf8"
)

// Decode returns v as nil, bool, string, []any or map[string]any, or as the
// first of int64, uint64 and float64 that holds its number. It fails for a number beyond float64,
// and past [MaxDecoded] values, each of which takes far more memory than its text.
func (v Value) Decode() (any, error) {
	s := decoder{scanner: scanner{data: v}}
	decoded := s.decode()
	if s.err != nil {
		return nil, s.err
	}
	return decoded, nil
}

// MaxDecoded is how many values [Value.Decode] takes.
const MaxDecoded = 500_000

type decoder struct {
	scanner
	values int
}

func (s *decoder) decode() any {
	if s.values++; s.values > MaxDecoded {
		s.fail(CodeInvalidParams, "there are more than %d values, which is more than the gateway checks; send fewer at a time", MaxDecoded)
		return nil
	}
	switch s.peek() {
	case '{':
		members := map[string]any{}
		for more := s.open('}'); more; more = s.next('}') {
			name := string(s.key())
			members[name] = s.decode()
		}
		return members
	case '[':
		elements := []any{}
		for more := s.open(']'); more; more = s.next(']') {
			elements = append(elements, s.decode())
		}
		return elements
	case '"':
		return s.value(nil).Text()
	case 't', 'f':
		return s.value(nil).IsTrue()
	case 'n':
		s.value(nil)
		return nil
	}
	digits := string(s.value(nil))
	if n, err := strconv.ParseInt(digits, 10, 64); err == nil {
		return n
	}
	if n, err := strconv.ParseUint(digits, 10, 64); err == nil {
		return n
	}
	n, err := strconv.ParseFloat(digits, 64)
	if err != nil {
		s.fail(CodeInvalidParams, "the number %s is out of range", Shorten(digits, 40))
	}
	return n
}

// Text is one string of a value, decoded. It is valid only during the call that it is given to.
type Text struct {
	Bytes []byte
	// Path is the keys that lead to the string or, for a key, to its object. Arrays add nothing.
	Path  [][]byte
	IsKey bool
}

// Under returns the key that a string stands under, or "".
func (t *Text) Under() []byte {
	if t.IsKey || len(t.Path) == 0 {
		return nil
	}
	return t.Path[len(t.Path)-1]
}

// MapStrings replaces each key and string for which edit returns text, in one
// pass, and leaves every other byte as it is. It returns nil if edit never does.
func (v Value) MapStrings(edit func(*Text) []byte) Value {
	if len(v) == 0 {
		return nil
	}
	buffer := unquoted.Get().(*[]byte) //nolint:forcetypeassert // The pool holds nothing else.
	m := stringMapper{scanner: scanner{data: v}, edit: edit, buffer: *buffer}
	if m.walk(); cap(m.buffer) <= 4<<20 {
		*buffer = m.buffer
	}
	if unquoted.Put(buffer); m.edited == nil {
		return nil
	}
	return append(m.edited, v[m.copied:]...)
}

var unquoted = sync.Pool{New: func() any { return new([]byte) }}

type stringMapper struct {
	scanner
	edit   func(*Text) []byte
	text   Text
	buffer []byte
	edited Value
	copied int
}

func (m *stringMapper) walk() {
	switch m.peek() {
	case '{':
		for more := m.open('}'); more; more = m.next('}') {
			m.peek()
			start := m.pos
			m.visit(true)
			m.pos = start
			m.text.Path = append(m.text.Path, m.key())
			m.walk()
			m.text.Path = m.text.Path[:len(m.text.Path)-1]
		}
	case '[':
		for more := m.open(']'); more; more = m.next(']') {
			m.walk()
		}
	case '"':
		m.visit(false)
	default:
		m.value(nil)
	}
}

func (m *stringMapper) visit(isKey bool) {
	start := m.pos
	if end := skipPlain(m.data, start+1); m.data[end] == '"' {
		m.text.Bytes, m.pos = m.data[start+1:end], end+1
	} else {
		var length int
		m.buffer, length = appendUnquoted(m.buffer[:0], m.data[start:])
		m.text.Bytes, m.pos = m.buffer, start+length
	}
	m.text.IsKey = isKey
	if replacement := m.edit(&m.text); replacement != nil {
		m.edited, m.copied = appendQuoted(append(m.edited, m.data[m.copied:start]...), replacement), m.pos
	}
}

// appendUnquoted decodes the string that text starts with, and also returns its
// length there. The text has been scanned, so unlike a library this need not
// validate it, which would triple the cost. A lone surrogate becomes U+FFFD.
func appendUnquoted(decoded, text []byte) (_ []byte, length int) {
	unit := func(i int) rune {
		return rune(unhex(text[i+2]))<<12 | rune(unhex(text[i+3]))<<8 | rune(unhex(text[i+4]))<<4 | rune(unhex(text[i+5]))
	}
	for i := 1; ; {
		end := skipPlain(text, i)
		if decoded, i = append(decoded, text[i:end]...), end; text[i] == '"' {
			return decoded, i + 1
		}
		if text[i+1] != 'u' {
			decoded, i = append(decoded, unescaped[text[i+1]]), i+2
			continue
		}
		r := unit(i)
		if i += 6; utf16.IsSurrogate(r) && text[i] == '\\' && text[i+1] == 'u' {
			if pair := utf16.DecodeRune(r, unit(i)); pair != utf8.RuneError {
				r, i = pair, i+6
			}
		}
		decoded = utf8.AppendRune(decoded, r)
	}
}
