// Package rank finds the tools that suit a query: by their words with BM25F, and by embeddings if there are any.
package rank

import (
	"maps"
	"math"
	"slices"
	"strings"
)

// Document is one tool.
type Document struct {
	// Package is the name and the description of its backend.
	Name, Package, Description, Parameters string
	// Private keeps it from an embeddings endpoint.
	Private bool
}

// BM25's parameters. Length counts for little, since a long description is rarely about more things.
const saturation, lengthNorm = 1.2, 0.4

var fieldWeights = [fieldCount]float64{fieldName: 2.5, fieldSummary: 1.3, fieldDetail: 1, fieldParameters: 0.3, fieldPackage: 1}

// The fields of a document. A description's first sentence says what the tool is for, and the rest how to use it.
const (
	fieldName = iota
	fieldSummary
	fieldDetail
	fieldParameters
	fieldPackage
	fieldCount
)

// Index is a set of documents. It never changes.
type Index struct {
	size  int
	terms map[string]*term
	// sorted has the keys of terms, for finding those that start alike.
	sorted []string
}

type term struct {
	rarity   float32
	postings []posting
}

type posting struct {
	document int32
	// strength is the saturated frequency, and nameShare the part of the name that the term is.
	strength, nameShare float32
}

// NewIndex indexes the documents, whose positions are what searches return.
func NewIndex(documents []Document) *Index {
	stems := map[string]string{}
	stemsOf := func(text string) []string {
		all := words(text)
		for i, word := range all {
			known, ok := stems[word]
			if !ok {
				known = stem(word)
				stems[word] = known
			}
			all[i] = known
		}
		return slices.DeleteFunc(all, func(s string) bool { return s == "" })
	}
	fields := make([][fieldCount][]string, len(documents))
	var total, filled [fieldCount]float64
	for i, d := range documents {
		summary, detail := splitSummary(d.Description)
		for field, text := range [fieldCount]string{d.Name, summary, detail, d.Parameters, d.Package} {
			fields[i][field] = stemsOf(text)
			if length := len(fields[i][field]); length > 0 {
				total[field], filled[field] = total[field]+float64(length), filled[field]+1
			}
		}
	}
	x := &Index{size: len(documents), terms: map[string]*term{}}
	frequencies := map[string]float64{}
	for i, document := range fields {
		clear(frequencies)
		for _, word := range words(documents[i].Name) {
			if isPlural(word) {
				frequencies[pluralMark+word] = fieldWeights[fieldName]
			}
		}
		document[fieldName] = append(document[fieldName], compoundParts(documents[i].Name)...)
		for field, all := range document {
			for _, s := range all {
				frequencies[s] += fieldWeights[field] / (1 - lengthNorm + lengthNorm*float64(len(all))*filled[field]/total[field])
			}
		}
		for s, frequency := range frequencies {
			p := posting{document: int32(i), strength: float32(frequency / (frequency + saturation))}
			if name := document[fieldName]; slices.Contains(name, s) {
				p.nameShare = 1 / float32(len(name))
			}
			if x.terms[s] == nil {
				x.terms[s] = new(term)
			}
			x.terms[s].postings = append(x.terms[s].postings, p)
		}
	}
	for _, t := range x.terms {
		t.rarity = x.rarity(len(t.postings))
	}
	x.sorted = slices.Sorted(maps.Keys(x.terms))
	return x
}

func (x *Index) rarity(documents int) float32 {
	return float32(math.Log(1 + (float64(x.size-documents)+0.5)/(float64(documents)+0.5)))
}

// splitSummary splits a description after its first sentence or line.
func splitSummary(description string) (summary, rest string) {
	description = strings.TrimSpace(description)
	end := len(description)
	for _, stop := range []string{". ", "! ", "\n", "。"} {
		if i := strings.Index(description[:end], stop); i >= 0 {
			end = i + len(stop)
		}
	}
	return strings.TrimSpace(description[:end]), description[end:]
}

// compoundParts returns the known words that a name has run together, as readfile has.
func compoundParts(name string) (parts []string) {
	const shortest = 4
	known := thesaurus()
	for _, word := range words(name) {
		if len(word) < 2*shortest-1 || known[stem(word)] != nil {
			continue
		}
		for start := 0; start < len(word); start++ {
			for end := len(word); end >= start+shortest; end-- {
				if part := word[start:end]; len(part) < len(word) && knownWords()[part] {
					parts, start = append(parts, stem(part)), end-1
					break
				}
			}
		}
	}
	return parts
}
