package wire

import (
	"bytes"
	"fmt"
	"strings"
	"unicode"

	"github.com/go-json-experiment/json/jsontext"
)

// IsIllegible reports whether a character cannot be seen for what it is, or acts on a terminal.
func IsIllegible(r rune) bool { return !unicode.IsPrint(r) || IsInvisible(r) }

// Legible returns text as one line, with each such character spelled out.
func Legible(text string) string {
	if !strings.ContainsFunc(text, IsIllegible) {
		return strings.ToValidUTF8(text, "\uFFFD")
	}
	var spelled []byte
	for _, r := range text {
		if IsIllegible(r) {
			spelled = fmt.Appendf(spelled, "<%U>", r)
		} else {
			spelled = append(spelled, string(r)...)
		}
	}
	return string(spelled)
}

// Indented returns a value with one member a line. One that is nested deeply stays as it is, since each level would widen every line.
func (v Value) Indented() Value {
	const deepest = 12
	tokens := jsontext.NewDecoder(bytes.NewBuffer(v), jsontext.AllowInvalidUTF8(true), jsontext.AllowDuplicateNames(true))
	for _, err := tokens.ReadToken(); err == nil; _, err = tokens.ReadToken() {
		if tokens.StackDepth() > deepest {
			return v
		}
	}
	spread := jsontext.Value(v).Clone()
	_ = spread.Indent(jsontext.WithIndent("  ")) // It stays as it is if it cannot be indented.
	return Value(spread)
}
