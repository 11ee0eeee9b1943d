package wire

import (
	"bytes"
	"fmt"
	"slices"
	"strings"
	"unicode"
	"unicode/utf16"
	"unicode/utf8"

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

// Visible returns the same value with every character that a screen would hide, or act on, as an escape.
func (v Value) Visible() Value {
	hidden := func(r rune) bool { return r > '~' && IsIllegible(r) }
	if beyond := slices.IndexFunc(v, func(c byte) bool { return c > '~' }); beyond < 0 || !bytes.ContainsFunc(v[beyond:], hidden) {
		return v
	}
	var spelled Value
	for _, r := range string(v) {
		if !hidden(r) {
			spelled = utf8.AppendRune(spelled, r)
			continue
		}
		for _, unit := range utf16.AppendRune(nil, r) {
			spelled = fmt.Appendf(spelled, `\u%04x`, unit)
		}
	}
	return spelled
}

// IsInvisible reports whether a character is drawn as nothing (Unicode's default ignorable code points, and other format characters).
func IsInvisible(r rune) bool {
	return r >= 0xAD && unicode.In(r, unicode.Cf, unicode.Variation_Selector, unicode.Other_Default_Ignorable_Code_Point)
}

var unescaped = [256]byte{'"': '"', '\\': '\\', '/': '/', 'b': '\b', 'f': '\f', 'n': '\n', 'r': '\r', 't': '\t'}
