package rank

import (
	_ "embed"
	"slices"
	"strings"
	"sync"
)

//go:embed thesaurus.txt
var thesaurusText string

// thesaurus has, for a stem, those that a tool may use for the same thing.
var thesaurus = sync.OnceValue(func() map[string][]string {
	related := map[string][]string{}
	stems := func(text string) (all []string) {
		for word := range strings.FieldsSeq(text) {
			all = append(all, stem(word))
		}
		return slices.DeleteFunc(all, func(s string) bool { return s == "" })
	}
	for line := range strings.Lines(thesaurusText) {
		if strings.HasPrefix(line, "#") {
			continue
		}
		asked, meant, oneWay := strings.Cut(line, ">")
		if !oneWay {
			meant = asked
		}
		targets := stems(meant)
		for _, from := range stems(asked) {
			related[from] = append(related[from], targets...)
		}
	}
	for from, targets := range related {
		related[from] = slices.Compact(slices.Sorted(slices.Values(targets)))
	}
	return related
})

// knownWords is the thesaurus's words as they are written.
var knownWords = sync.OnceValue(func() map[string]bool { return setOf(thesaurusText) })
