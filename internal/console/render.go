package console

import (
	"bytes"
	"crypto/sha256"
	"embed"
	"encoding/base64"
	"fmt"
	"html/template"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/caddymcpgateway/caddy-mcp-gateway/wire"
)

var (
	//go:embed pages/*.html
	sources embed.FS
	//go:embed pages/console.css
	style string
	//go:embed pages/queue.js
	script string
)

var pages = sync.OnceValue(func() *template.Template {
	return template.Must(template.New("").Funcs(template.FuncMap{
		"text": text, "ago": ago, "duration": roughly, "shorten": wire.Shorten, "segment": url.PathEscape,
		"style":  func() template.CSS { return template.CSS(style) }, //nolint:gosec // Our own file.
		"script": func() template.JS { return template.JS(script) },  //nolint:gosec // Likewise.
	}).ParseFS(sources, "pages/*.html"))
})

// policy admits our one style sheet and our one script, by their digests.
var policy = fmt.Sprintf("default-src 'none'; style-src %s; script-src %s; connect-src 'self'; form-action 'self'; frame-ancestors 'none'; base-uri 'none'",
	digestOf(style), digestOf(script))

func digestOf(content string) string {
	sum := sha256.Sum256([]byte(content))
	return "'sha256-" + base64.StdEncoding.EncodeToString(sum[:]) + "'"
}

// frame is what every page is given.
type frame struct {
	Title, Root, Gateway, Viewer, CSRF string
	CanLogOut                          bool
	Menu                               []menuItem
	Body                               any
}

type menuItem struct {
	Path, Label string
	Current     bool
}

var menu = []struct {
	label  string
	access access
}{{"Approvals", reviewers}, {"Changes", reviewers}, {"Backends", operators}, {"Tools", operators}, {"Conversations", operators}, {"Activity", operators}, {"Account", users}}

func (v *visit) render(status int, page, title string, body any) error {
	f := frame{Title: title, Root: v.Root, CSRF: v.csrf, CanLogOut: v.passID != "", Body: body}
	if v.access > anyone {
		f.Gateway, f.Viewer = v.gateway.Name(), v.name()
	}
	for _, item := range menu {
		if path := strings.ToLower(item.label); v.access >= item.access {
			f.Menu = append(f.Menu, menuItem{path, item.label, strings.HasPrefix(path, page)})
		}
	}
	var document bytes.Buffer
	if err := pages().ExecuteTemplate(&document, page+".html", f); err != nil {
		return err
	}
	for name, value := range map[string]string{
		"Content-Type": "text/html; charset=utf-8", "Cache-Control": "no-store", "Content-Security-Policy": policy,
		"X-Content-Type-Options": "nosniff", "Referrer-Policy": "same-origin", "Cross-Origin-Opener-Policy": "same-origin",
	} {
		v.w.Header().Set(name, value)
	}
	v.w.WriteHeader(status)
	_, _ = document.WriteTo(v.w) // A browser that has gone needs no answer.
	return nil
}

// text escapes what others have written, and marks each run of characters that could not be seen.
func text(value any) template.HTML {
	hidden := func(r rune) bool { return r != '\n' && r != '\t' && wire.IsIllegible(r) }
	var html strings.Builder
	for rest := fmt.Sprint(value); rest != ""; {
		marked := strings.TrimLeftFunc(rest, func(r rune) bool { return !hidden(r) })
		after := strings.TrimLeftFunc(marked, hidden)
		html.WriteString(template.HTMLEscapeString(rest[:len(rest)-len(marked)]))
		if run := marked[:len(marked)-len(after)]; run != "" {
			html.WriteString("<mark>" + template.HTMLEscapeString(wire.Legible(run)) + "</mark>")
		}
		rest = after
	}
	return template.HTML("<bdi>" + html.String() + "</bdi>") //nolint:gosec // Escaped just above.
}

func ago(then time.Time) string {
	if passed := time.Since(then).Round(time.Second); passed < 0 {
		return "in " + roughly(-passed)
	} else if passed > 0 {
		return roughly(passed) + " ago"
	}
	return "just now"
}

// roughly writes a duration in its largest unit.
func roughly(d time.Duration) string {
	switch {
	case d >= 48*time.Hour:
		return fmt.Sprintf("%.0f days", d.Hours()/24)
	case d >= 2*time.Hour:
		return fmt.Sprintf("%.0f h", d.Hours())
	case d >= 2*time.Minute:
		return fmt.Sprintf("%.0f min", d.Minutes())
	case d >= time.Second:
		return fmt.Sprintf("%.3g s", d.Seconds())
	}
	return fmt.Sprintf("%.3g ms", float64(d.Round(10*time.Microsecond))/float64(time.Millisecond))
}

const pageSize = 100

// listing is one page of the rows that match a search.
type listing[T any] struct {
	Rows        []T
	Search      string
	Matches     int
	First, Last int
	// Previous and Next are the numbers of pages, or zero.
	Previous, Next int
}

func paged[T any](query url.Values, rows []T, searched func(*T) string) listing[T] {
	l := listing[T]{Search: strings.TrimSpace(query.Get("q"))}
	number, _ := strconv.Atoi(query.Get("page"))
	number = min(max(number, 1), len(rows)+1)
	words := strings.Fields(strings.ToLower(l.Search))
	for i := range rows {
		if len(words) > 0 && !hasAll(strings.ToLower(searched(&rows[i])), words) {
			continue
		}
		if l.Matches/pageSize == number-1 {
			l.Rows = append(l.Rows, rows[i])
		}
		l.Matches++
	}
	l.First, l.Last, l.Previous = (number-1)*pageSize+1, (number-1)*pageSize+len(l.Rows), number-1
	if l.Last < l.Matches {
		l.Next = number + 1
	}
	return l
}

func hasAll(text string, words []string) bool {
	return !slices.ContainsFunc(words, func(word string) bool { return !strings.Contains(text, word) })
}
