package rank

import (
	"cmp"
	"slices"
	"sync"

	"github.com/agnivade/levenshtein"
)

// How much each kind of match counts, beside one of the word itself.
const (
	relatedWeight  = 0.65
	alikeWeight    = 0.6
	questionWeight = 0.3
	courtesyWeight = 0.2
	pluralWeight   = 0.2
	// nameBonus is for a tool whose whole name is in the query.
	nameBonus = 0.3
)

// maxWords bounds how much of a query counts.
const maxWords = 64

// sense is a term that may be what a word of the query means, and how likely that is.
type sense struct {
	*term
	weight float32
}

// senses returns what a word may mean. previous is the word before it, with which it may form one.
func (x *Index) senses(word, previous string) (senses []sense) {
	s := stem(word)
	own, weight := x.terms[s], float32(1)
	if courtesies[word] {
		weight = courtesyWeight
	}
	add := func(s string, likelihood float32) {
		t := x.terms[s]
		if t == nil || slices.ContainsFunc(senses, func(other sense) bool { return other.term == t }) {
			return
		}
		// A rare stand-in for a common word says no more than that word does.
		if own != nil && likelihood < 1 {
			likelihood *= min(1, own.rarity/t.rarity)
		}
		senses = append(senses, sense{t, weight * likelihood})
	}
	if previous != "" {
		add(stem(previous+word), 1)
	}
	if questions[word] {
		add("list", questionWeight)
		add("get", questionWeight)
	}
	if s == "" {
		return senses
	}
	add(s, 1)
	for _, other := range x.startingAlike(s) {
		add(other, alikeWeight)
	}
	for _, other := range thesaurus()[s] {
		add(other, relatedWeight)
	}
	if len(senses) == 0 && thesaurus()[s] == nil {
		add(x.misspelt(s), alikeWeight)
	}
	return senses
}

func (x *Index) withPrefix(prefix string) []string {
	first, _ := slices.BinarySearch(x.sorted, prefix)
	end, _ := slices.BinarySearch(x.sorted, prefix+"\xff")
	return x.sorted[first:end]
}

// startingAlike returns the terms that a stem abbreviates or extends, which the stemmer has not joined.
func (x *Index) startingAlike(s string) (alike []string) {
	const shortest, most = 5, 8
	if len(s) >= shortest {
		longer := x.withPrefix(s)
		alike = append(alike, longer[:min(len(longer), most)]...)
	}
	for end := shortest; end < len(s); end++ {
		alike = append(alike, s[:end])
	}
	return alike
}

// misspelt returns a term that is one slip away, if there is one.
func (x *Index) misspelt(s string) string {
	const shortest, mostTried = 5, 200
	if len(s) < shortest {
		return ""
	}
	candidates := x.withPrefix(s[:2])
	for _, other := range candidates[:min(len(candidates), mostTried)] {
		if max(len(other)-len(s), len(s)-len(other)) <= 1 && levenshtein.ComputeDistance(s, other) == 1 {
			return other
		}
	}
	return ""
}

// tally is one document's score so far.
type tally struct {
	score, nameShare float32
	// word is the last that has matched, and best and bestShare are those of its best sense.
	word            int32
	best, bestShare float32
}

var tallies = sync.Pool{New: func() any { return new([]tally) }}

// Search returns the best of the documents that admits lets through, best first. Equals keep their order.
func (x *Index) Search(query string, limit int, admits func(document int) bool) []int {
	pooled := tallies.Get().(*[]tally) //nolint:forcetypeassert // The pool holds nothing else.
	defer tallies.Put(pooled)
	*pooled = slices.Grow((*pooled)[:0], x.size)[:x.size]
	all := *pooled
	clear(all)
	seen, previous := map[string]bool{}, ""
	count := func(key string, senses ...sense) {
		if !seen[key] && len(senses) > 0 {
			seen[key] = true
			for _, s := range senses {
				s.count(all, int32(len(seen))) //nolint:gosec // Bounded just below.
			}
		}
	}
	for _, word := range words(query) {
		count(cmp.Or(stem(word), word), x.senses(word, previous)...)
		if t := x.terms[pluralMark+word]; t != nil {
			count(pluralMark+word, sense{t, pluralWeight})
		}
		if previous = word; len(seen) >= maxWords {
			break
		}
	}
	return top(x.size, limit, admits, func(i int) float32 { return all[i].score * (1 + nameBonus*min(all[i].nameShare, 1)) })
}

// count lets only a word's best sense count, so that a list of synonyms wins nothing.
func (s sense) count(all []tally, word int32) {
	for _, p := range s.postings {
		t, score, share := &all[p.document], s.weight*s.rarity*p.strength, s.weight*p.nameShare
		if t.word != word {
			t.word, t.best, t.bestShare = word, 0, 0
		}
		if score > t.best {
			t.score, t.best = t.score+score-t.best, score
		}
		if share > t.bestShare {
			t.nameShare, t.bestShare = t.nameShare+share-t.bestShare, share
		}
	}
}

// top returns the documents with the highest scores above zero.
func top(size, limit int, admits func(int) bool, scoreOf func(int) float32) (best []int) {
	var scores []float32
	for i := range size {
		score := scoreOf(i)
		if score <= 0 || len(best) == limit && score <= scores[limit-1] || !admits(i) {
			continue
		}
		at := len(best)
		for at > 0 && scores[at-1] < score {
			at--
		}
		best, scores = slices.Insert(best, at, i), slices.Insert(scores, at, score)
		best, scores = best[:min(len(best), limit)], scores[:min(len(scores), limit)]
	}
	return best
}
