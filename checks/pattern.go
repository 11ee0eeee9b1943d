package checks

import (
	"errors"
	"fmt"
	"regexp"
	"strings"

	"github.com/gobwas/glob"
)

// Pattern is a glob, which must match a whole name, or a /regex/ or /regex/i,
// which may match anywhere in it.
type Pattern struct {
	// Kind is what it is a pattern for: tools unless [Pattern.For] has said otherwise.
	Kind Kind

	text      string
	restricts bool
	// qualified is set if the pattern has the colon of "backend:name".
	qualified bool
	match     func(string) bool
	// matchTarget, if set, takes the place of all that.
	matchTarget func(*Target) bool
}

// Matching returns a pattern for tools in a syntax of the caller's own.
func Matching(text string, matches func(*Target) bool) Pattern {
	return Pattern{Kind: Tool, text: text, matchTarget: matches}
}

// Permitting compiles a pattern that grants something. It matches exactly as written.
func Permitting(text string) (Pattern, error) { return compile(text, false) }

// Restricting compiles a pattern that takes something away. It also matches
// the name that the client sees, and in any letter case, because a restriction
// that misses by such a detail fails open.
func Restricting(text string) (Pattern, error) { return compile(text, true) }

// syntaxColon matches the colons that belong to a regular expression's syntax.
var syntaxColon = regexp.MustCompile(`\(\?[a-zA-Z-]*:|\[:\^?[a-z]+:\]`)

func compile(text string, restricts bool) (Pattern, error) {
	p := Pattern{Kind: Tool, text: text, restricts: restricts, qualified: strings.Contains(syntaxColon.ReplaceAllString(text, ""), ":")}
	if text == "" {
		return p, errors.New("a pattern is empty")
	}
	if text[0] != '/' {
		return p.withGlob()
	}
	end := strings.LastIndexByte(text, '/')
	if flags := text[end+1:]; end == 0 || flags != "" && flags != "i" {
		return p, fmt.Errorf("pattern %s starts as a regular expression does, so it must end with / or /i", text)
	}
	expression := text[1:end]
	if restricts || strings.HasSuffix(text, "i") {
		expression = "(?i)" + expression
	}
	compiled, err := regexp.Compile(expression)
	if err != nil {
		return p, fmt.Errorf("pattern %s: %w", text, err)
	}
	p.match = compiled.MatchString
	return p, nil
}

func (p Pattern) withGlob() (Pattern, error) {
	fold := func(name string) string { return name }
	if p.restricts {
		fold = strings.ToLower
	}
	// Left in, the comma of "deny a, b" would make the first pattern match nothing.
	if strings.HasSuffix(p.text, ",") || !strings.Contains(p.text, "{") && strings.Contains(p.text, ",") {
		return p, fmt.Errorf("pattern %s has a comma; separate patterns with spaces", p.text)
	}
	if strings.ContainsAny(p.text, "“”‘’'") {
		return p, fmt.Errorf(`pattern %s has quotation marks in it; use straight double quotes or none`, p.text)
	}
	compiled, err := glob.Compile(fold(p.text))
	if err != nil {
		return p, fmt.Errorf("pattern %s: %w", p.text, err)
	}
	p.match = func(name string) bool { return compiled.Match(fold(name)) }
	return p, nil
}

// String returns the pattern as it was written.
func (p Pattern) String() string { return p.text }

// For returns the pattern as one for prompts or resources.
func (p Pattern) For(kind Kind) Pattern {
	p.Kind = kind
	return p
}

// Patterns compiles several patterns for a kind of target.
func Patterns(kind Kind, compile func(string) (Pattern, error), texts []string) ([]Pattern, error) {
	patterns := make([]Pattern, len(texts))
	for i, text := range texts {
		pattern, err := compile(text)
		if err != nil {
			return nil, err
		}
		patterns[i] = pattern.For(kind)
	}
	return patterns, nil
}

// ValidPattern reports why text is not a pattern.
func ValidPattern(text string) error {
	_, err := Permitting(text)
	return err
}

// FirstMatch returns the first of the patterns that matches the target.
func FirstMatch(patterns []Pattern, target *Target) (Pattern, bool) {
	for _, pattern := range patterns {
		if pattern.Matches(target) {
			return pattern, true
		}
	}
	return Pattern{}, false
}

// Matches tries the pattern on "name" and on "backend:name", or on a resource's URI.
func (p Pattern) Matches(target *Target) bool {
	switch {
	case p.Kind == Resource && (target.Kind == Resource || target.Kind == Template):
		return p.matchesURI(target)
	case p.Kind != target.Kind:
		return false
	case p.matchTarget != nil:
		return p.matchTarget(target)
	}
	qualifiedName := target.Backend + ":" + target.Name
	if p.restricts {
		return p.match(target.Name) || p.match(qualifiedName) || p.match(target.ListedAs) || target.Unaliased != "" && p.match(target.Unaliased)
	}
	// "search*" must not grant all of a backend named search, nor a backend earn
	// another's grant by naming its tool "other:tool".
	if !p.qualified {
		return p.match(target.Name)
	}
	return p.match(qualifiedName) || !strings.Contains(target.Name, ":") && p.match(target.Name)
}

// matchesURI reads a URI both as it is written and as a server may resolve it.
func (p Pattern) matchesURI(target *Target) bool {
	written, resolved := p.match(target.Name), p.match(ResolveURI(target.Name))
	if p.restricts {
		return written || resolved || p.match(target.ListedAs)
	}
	// A template is listed if some of its resources may be allowed; each is judged when it is read.
	if stem, _, _ := strings.Cut(target.Name, "{"); target.Kind == Template && (p.text[0] == '/' || strings.HasPrefix(p.text, stem)) {
		return true
	}
	return written && resolved
}

// Regexp compiles a regular expression over text, which may be written as /regex/ or /regex/i like a pattern.
func Regexp(text string) (*regexp.Regexp, error) {
	expression := text
	if parts := slashed.FindStringSubmatch(text); parts != nil {
		if expression = parts[1]; parts[2] == "i" {
			expression = "(?i)" + expression
		}
	}
	compiled, err := regexp.Compile(expression)
	if err == nil && compiled.MatchString("") {
		return nil, fmt.Errorf("%q also matches empty text, and so every string", text)
	}
	return compiled, err
}

var slashed = regexp.MustCompile(`(?s)^/(.+)/(i?)$`)
