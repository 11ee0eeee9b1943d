// Package secrets expands the placeholders of a config and keeps their values out of text that we emit.
package secrets

import (
	"cmp"
	"errors"
	"fmt"
	"net/url"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/caddyserver/caddy/v2"

	"github.com/caddymcpgateway/caddy-mcp-gateway/internal/private"
	"github.com/caddymcpgateway/caddy-mcp-gateway/wire"
)

// Other braces are left alone, since arguments are often JSON or URI templates.
var placeholder = regexp.MustCompile(`\{(env|file|system|http)\.[^{}]+\}`)

// Expander expands placeholders and remembers what they stood for.
type Expander struct {
	// Values are the secrets that it has met.
	Values []string
}

// HasPlaceholder reports whether [Expander.Expand] would change text.
func HasPlaceholder(text string) bool { return placeholder.MatchString(text) }

// Check refuses a placeholder that can never have a value here.
func Check(text string) error {
	for _, match := range placeholder.FindAllStringSubmatch(text, -1) {
		if name, ok := strings.CutPrefix(match[0], "{http.request.uri.path.file."); ok {
			return fmt.Errorf("the Caddyfile takes {file.%s for part of a request; to read that file use {file../%s", name, name)
		}
		if match[1] == "http" {
			return fmt.Errorf("%s belongs to a request and has no value here; use {env.NAME} or {file./path}", match[0])
		}
	}
	return nil
}

// Expand replaces {env.NAME}, {file./path} and {system.*} in text. One without
// a value is an error: an empty credential would only fail later and obscurely.
func (e *Expander) Expand(text string) (string, error) {
	err := Check(text)
	expanded := placeholder.ReplaceAllStringFunc(text, func(match string) string {
		key := match[1 : len(match)-1]
		value, _ := caddy.NewReplacer().GetString(key)
		kind, name, _ := strings.Cut(key, ".")
		if kind == "file" {
			private.Keep(name, private.Hidden)
			value = strings.TrimSpace(strings.TrimPrefix(value, "\uFEFF"))
		}
		switch {
		case value == "" && kind == "env":
			err = cmp.Or(err, fmt.Errorf("%s is empty; set %s in the environment that Caddy runs in", match, name))
		case value == "":
			err = cmp.Or(err, errors.New(match+" is empty, missing or unreadable"))
		case strings.ContainsRune(value, 0):
			err = cmp.Or(err, errors.New(match+" holds NUL bytes, as UTF-16 text does; save the file as UTF-8"))
		case kind != "system":
			e.Values = append(e.Values, value)
		}
		return value
	})
	return expanded, err
}

// Masker hides secrets in text. The zero Masker hides nothing.
type Masker struct{ replacer *strings.Replacer }

// NewMasker returns a masker for the values, for each of their lines, and for
// the parts of those that are URLs.
func NewMasker(values []string) Masker {
	const shortest = 4 // Masking "1" or "on" would shred the text and protect nothing.
	var parts []string
	for _, value := range values {
		quoted := strconv.Quote(value)
		parts = append(append(parts, value, url.QueryEscape(value), quoted[1:len(quoted)-1]), strings.FieldsFunc(value, isLineBreak)...)
		if u, err := url.Parse(value); err == nil && u.Host != "" {
			password, _ := u.User.Password()
			parts = append(parts, password, u.RawQuery, u.Path)
		}
	}
	slices.SortFunc(parts, func(a, b string) int { return len(b) - len(a) })
	var pairs []string
	for _, part := range parts {
		if len(part) >= shortest {
			pairs = append(pairs, part, "[secret]")
		}
	}
	return Masker{strings.NewReplacer(pairs...)}
}

func isLineBreak(r rune) bool { return r == '\n' || r == '\r' }

// Mask returns text without the secrets, and then cut to a length that suits a message or a log.
func (m Masker) Mask(text string) string {
	if m.replacer != nil {
		text = m.replacer.Replace(text)
	}
	return wire.Shorten(text, 2<<10)
}
