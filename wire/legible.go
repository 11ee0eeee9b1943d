package wire

import (
	"fmt"
	"strings"
	"unicode"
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
