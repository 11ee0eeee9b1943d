package web

import (
	_ "embed"
	"html/template"
	"net/http"
	"strings"
	"unicode"

	"github.com/caddymcpgateway/caddy-mcp-gateway/wire"
)

//go:embed page.html
var pageSource string

var pageTemplate = template.Must(template.New("page").Funcs(template.FuncMap{"visible": visible}).Parse(pageSource))

// visible drops the characters with which one text could pass for another.
func visible(text string) string {
	return strings.Map(func(r rune) rune {
		if wire.IsInvisible(r) || unicode.IsControl(r) {
			return -1
		}
		return r
	}, text)
}

// Page is what a person sees in a browser during a login.
type Page struct {
	Title, Text string
	Facts       []Fact
	// Question, if set, is posted back to the page's own path, with the field "answer" as allow or deny.
	Question string
	// Credential, if set, labels a further field of that form, "token".
	Credential string
}

// Fact is one line of a page's table.
type Fact struct{ Label, Value string }

// Show answers with a page that runs no script and that no other can frame.
func (p Page) Show(w http.ResponseWriter, status int) {
	for name, value := range map[string]string{
		"Content-Type":            "text/html; charset=utf-8",
		"Cache-Control":           "no-store",
		"Content-Security-Policy": "default-src 'none'; style-src 'unsafe-inline'; frame-ancestors 'none'; base-uri 'none'",
		"X-Frame-Options":         "DENY",
		"Referrer-Policy":         "same-origin",
	} {
		w.Header().Set(name, value)
	}
	w.WriteHeader(status)
	_ = pageTemplate.Execute(w, p) // A browser that has gone needs no answer.
}
