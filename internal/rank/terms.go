package rank

import (
	"strings"
	"unicode"

	"github.com/kljensen/snowball/english"
	"golang.org/x/text/unicode/norm"
)

const (
	// longestField bounds what is read of a query or a part of a definition.
	longestField = 4 << 10
	// longestWord keeps hashes and encoded data out of the index.
	longestWord = 40
)

// courtesies are how a request is put, and say nothing of what it is for. The stemmer's stop words lack them.
var courtesies = setOf("please could would may might must shall want need like help let us also really kindly thanks hi hello hey " +
	"tell give know able possible something anything someone ll ve re d m")

// questions ask for something to be listed or got.
var questions = setOf("what which who where")

func setOf(words string) map[string]bool {
	set := map[string]bool{}
	for word := range strings.FieldsSeq(words) {
		set[word] = true
	}
	return set
}

// unspaced reports whether a letter is of a script that does not set its words apart.
func unspaced(r rune) bool {
	return r >= 0xE00 && (r == 'ー' || unicode.In(r, unicode.Han, unicode.Hiragana, unicode.Katakana, unicode.Hangul, unicode.Thai))
}

// words returns a text's words in lower case. An identifier gives its parts, and also itself, so that GitHub
// meets github. Text without spaces gives each character and each pair, which needs no dictionary.
func words(text string) (found []string) {
	runes := []rune(withoutAccents(text[:min(len(text), longestField)]))
	for start, end := 0, 0; start < len(runes); start = max(end, start+1) {
		for end = start; end < len(runes) && (unicode.IsLetter(runes[end]) || unicode.IsDigit(runes[end]) || unicode.IsMark(runes[end])) &&
			unspaced(runes[end]) == unspaced(runes[start]); {
			end++
		}
		switch run := runes[start:end]; {
		case len(run) == 0:
		case unspaced(run[0]):
			for i := range run {
				if found = append(found, string(run[i])); i > 0 {
					found = append(found, string(run[i-1:i+1]))
				}
			}
		case len(run) <= longestWord:
			found = appendParts(found, run)
		}
	}
	return found
}

func withoutAccents(text string) string {
	return norm.NFC.String(strings.Map(func(r rune) rune {
		if r >= 0x300 && r < 0x370 {
			return -1
		}
		return r
	}, norm.NFKD.String(text)))
}

func appendParts(found []string, run []rune) []string {
	start := 0
	for i := 1; i < len(run); i++ {
		// The last capital of several starts the next word, as in HTTPServer, but not in URLs.
		endsAcronym := i+1 < len(run) && unicode.IsLower(run[i+1]) && (i+2 < len(run) || run[i+1] != 's')
		if unicode.IsUpper(run[i]) && (!unicode.IsUpper(run[i-1]) || endsAcronym) {
			found, start = append(found, strings.ToLower(string(run[start:i]))), i
		}
	}
	if start > 0 {
		found = append(found, strings.ToLower(string(run[start:])))
	}
	return append(found, strings.ToLower(string(run)))
}

// stem returns nothing for a word that any text may have.
func stem(word string) string {
	if english.IsStopWord(word) {
		return ""
	}
	return english.Stem(word, true)
}

// pluralMark starts a term that keeps the plural, which is what tells list_pods from describe_pod.
const pluralMark = "+"

func isPlural(word string) bool {
	return len(word) > 3 && word[len(word)-1] == 's' && word[len(word)-2] != 's'
}
