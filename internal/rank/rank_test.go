package rank

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
)

func all(int) bool { return true }

func TestWords(t *testing.T) {
	for text, want := range map[string]string{
		"read_file-v2.json": "read file v2 json", "getHTTPServerURLs": "get http server urls gethttpserverurls",
		"GitHub": "git hub github", "Café ｆｉｌｅ": "cafe file", "查天气api": "查 天 查天 气 天气 api", strings.Repeat("a", 41): "",
	} {
		if got := strings.Join(words(text), " "); got != want {
			t.Errorf("%q: got %q, want %q", text, got, want)
		}
	}
}

func TestSearch(t *testing.T) {
	documents := []Document{
		{Name: "describePod", Description: "Describes a pod."},
		{Name: "list_pods", Description: "Lists the pods."},
		{Name: "rmtree", Description: "Deletes a directory."},
		{Name: "weatherreport"},
		{Name: "now", Description: "The time in a timezone."},
		{Name: "train", Description: "查询火车票的余票"},
		{Name: "run", Parameters: "selector The CSS selector"},
		{Name: "send", Package: "slack"},
		{Name: "plan", Description: "Gives an itinerary."},
	}
	x := NewIndex(documents)
	for query, want := range map[string]string{
		"pods": "list_pods", "describing a pod": "describePod", "could you erase that folder": "rmtree", "weather": "weatherreport",
		"my time zone": "now", "我想买火车票": "train", "css": "run", "Slack": "send", "itinarary": "plan", "the": "", "zzzz": "",
	} {
		var got string
		for _, position := range x.Search(query, 1, all) {
			got = documents[position].Name
		}
		if got != want {
			t.Errorf("%q: got %q, want %q", query, got, want)
		}
	}
	if found := x.Search("pods", 1, func(i int) bool { return i != 1 }); !slices.Equal(found, []int{0}) {
		t.Errorf("what is not admitted takes a place: %v", found)
	}
}

func FuzzSearch(f *testing.F) {
	f.Add("getURLs 天气", "weather\u0301 \xff")
	f.Fuzz(func(t *testing.T, name, query string) {
		if found := NewIndex([]Document{{Name: name, Description: query}, {}}).Search(query, 5, all); len(found) > 1 {
			t.Errorf("an empty document is found: %v", found)
		}
	})
}

// corpus draws the thesaurus's words, the first ones most often, so that each has many relations and long postings.
func corpus(size int) (documents []Document, queries []string) {
	vocabulary := slices.DeleteFunc(strings.Fields(thesaurusText), func(word string) bool { return len(word) < 2 })
	zipf := rand.NewZipf(rand.New(rand.NewPCG(1, 2)), 1.1, 10, uint64(len(vocabulary)-1))
	text := func(length int) string {
		drawn := make([]string, length)
		for i := range drawn {
			drawn[i] = vocabulary[zipf.Uint64()]
		}
		return strings.Join(drawn, " ")
	}
	for i := range size {
		documents = append(documents, Document{Name: text(3), Package: fmt.Sprint("server", i/20), Description: text(10) + ". " + text(25), Parameters: text(40)})
	}
	for range 100 {
		queries = append(queries, text(12))
	}
	return documents, queries
}

func BenchmarkSearch(b *testing.B) {
	for _, size := range []int{1000, 10_000} {
		documents, queries := corpus(size)
		x := NewIndex(documents)
		b.Run(fmt.Sprint(size, " tools"), func(b *testing.B) {
			for i := 0; b.Loop(); i++ {
				x.Search(queries[i%len(queries)], 5, all)
			}
		})
		b.Run(fmt.Sprint("indexing ", size), func(b *testing.B) {
			for b.Loop() {
				NewIndex(documents)
			}
		})
	}
}
