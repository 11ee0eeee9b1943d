package serverfile

import (
	"cmp"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/caddymcpgateway/caddy-mcp-gateway/checks"
	"github.com/caddymcpgateway/caddy-mcp-gateway/wire"
)

type security struct {
	BlockedTools    []string `json:"blockedTools"`
	AllowedTools    []string `json:"allowedTools"`
	BlockedPackages []string `json:"blockedPackages"`
	AllowedPackages []string `json:"allowedPackages"`
	// Refusals are always in the audit log.
	LogBlockedAttempts bool `json:"logBlockedAttempts"`

	Others map[string]jsontext.Value `json:",embed"` //nolint:staticcheck // It knows an older name of the option.
}

// Restrictions is the check that enforces what the files forbid.
type Restrictions struct {
	packages, tools lists
	// own has what entries say of their server's tools, and named how the files spell their servers, both by backend in lower case.
	own   map[string][]*lists
	named map[string]string
	// written has each rule as text.
	written []string
	// earlier, if set, holds as well.
	earlier *Restrictions
}

func (r *Restrictions) String() string { return fmt.Sprint(r.written, r.earlier != nil) }

// lists allows everything while allowed is nil.
type lists struct {
	about            string
	allowed, blocked []pattern
}

type pattern struct {
	*regexp.Regexp
	text string
}

var slashed = regexp.MustCompile(`(?s)^/(.+)/([a-z]*)$`)

// add takes exact names and /regex/flags. What blocks ignores letter case, as missing by that would fail open.
func (r *Restrictions) add(into *lists, allowed, blocked []string) error {
	if allowed != nil && into.allowed == nil {
		into.allowed = []pattern{}
	}
	if allowed != nil {
		r.written = append(r.written, fmt.Sprintf("%q allows %q", into.about, allowed))
	}
	for i, text := range slices.Concat(allowed, blocked) {
		expression, flags := "^"+strings.ReplaceAll(regexp.QuoteMeta(strings.TrimSpace(text)), `\*`, ".*")+"$", ""
		if parts := slashed.FindStringSubmatch(strings.TrimSpace(text)); parts != nil {
			expression, flags = parts[1], strings.NewReplacer("g", "", "u", "").Replace(parts[2])
		} else if strings.HasPrefix(text, "/") {
			return fmt.Errorf("the pattern %s starts as a regular expression does, so it must end with / or /i", wire.Excerpt(text))
		}
		list := &into.allowed
		if i >= len(allowed) {
			list, flags = &into.blocked, flags+"i"
			r.written = append(r.written, fmt.Sprintf("%q blocks %q", into.about, text))
		}
		compiled, err := regexp.Compile("(?" + flags + ":" + expression + ")")
		if err != nil {
			return fmt.Errorf("the pattern %s cannot be enforced: %w", wire.Excerpt(text), err)
		}
		*list = append(*list, pattern{compiled, text})
	}
	return nil
}

// of returns a further pair of lists for a server's tools. A tool must pass them all.
func (r *Restrictions) of(server string) *lists {
	key := strings.ToLower(backendName(server))
	if r.own == nil {
		r.own = map[string][]*lists{}
	}
	r.own[key] = append(r.own[key], &lists{about: "server " + key})
	return r.own[key][len(r.own[key])-1]
}

var (
	forbidding = regexp.MustCompile(`(?i)block|den(y|ied)|disabl|exclud|forbid|restrict|sandbox|secur|blacklist|readonly|filter`)
	permitting = regexp.MustCompile(`(?i)allow|include|permi|whitelist|active|enabled`)
	// Clients keep many other switches at the top of their files.
	aboutServers = regexp.MustCompile(`(?i)tool|server|package|mcp|list$|^secur|^(permissions|sandbox|blocked|denied|allowed|excluded)$`)
)

// unknownRestrictions returns the keys that look like restrictions, and are not plainly without effect.
func unknownRestrictions(others map[string]jsontext.Value) []string {
	return slices.DeleteFunc(slices.Sorted(maps.Keys(others)), func(key string) bool {
		value := string(wire.Value(others[key]).Canonical())
		if forbidding.MatchString(key) {
			return slices.Contains([]string{"[]", "{}", "false", "null", `""`}, value)
		}
		return !permitting.MatchString(key) || value == "true" || value == "null"
	})
}

func (s *Set) restrict(path string, d *document, inner bool) error {
	r, rules := s.Restrictions, cmp.Or(d.Security, new(security))
	r.packages.about = "packages"
	for _, key := range slices.Sorted(maps.Keys(rules.Others)) {
		if !isComment(key) {
			return fmt.Errorf("security has %s, which the gateway cannot enforce; it knows blockedTools, allowedTools, blockedPackages and allowedPackages", wire.Excerpt(key))
		}
	}
	for _, key := range unknownRestrictions(d.Others) {
		if inner && (key == "allowedTools" || key == "enabledMcpjsonServers") { // That is what Claude Code need not ask about.
			continue
		}
		if slices.Contains([]string{"blockedtools", "allowedtools", "blockedpackages", "allowedpackages"}, strings.ToLower(key)) {
			return fmt.Errorf(`%s has no effect where it is; put it under "security"`, wire.Excerpt(key))
		}
		if aboutServers.MatchString(key) && !isEntry(d.Others[key]) {
			s.Problems = append(s.Problems, fmt.Sprintf("%s: the gateway does not enforce %s", path, wire.Excerpt(key)))
		}
	}
	if rules.AllowedTools != nil && len(rules.AllowedTools) == 0 || rules.AllowedPackages != nil && len(rules.AllowedPackages) == 0 {
		s.Problems = append(s.Problems, path+": an empty allowedTools or allowedPackages allows nothing; remove it to allow everything")
	}
	err := cmp.Or(r.add(&r.tools, rules.AllowedTools, rules.BlockedTools),
		r.add(&r.packages, rules.AllowedPackages, slices.Concat(rules.BlockedPackages, d.DisabledServers, d.DisabledMCPServers, d.DisabledJSONServers)))
	for _, server := range slices.Sorted(maps.Keys(d.DisabledTools)) {
		err = cmp.Or(err, r.add(r.of(server), nil, d.DisabledTools[server]))
	}
	return err
}

func isComment(key string) bool {
	return strings.IndexAny(key, "/_$#") == 0 || strings.EqualFold(key, "comment")
}

func anyMatches(patterns []pattern, names []string) bool {
	return slices.ContainsFunc(patterns, func(p pattern) bool { return slices.ContainsFunc(names, p.MatchString) })
}

// admits holds only the files' own servers to what they allow.
func (l *lists) admits(named bool, names ...string) bool {
	return !anyMatches(l.blocked, names) && (!named || l.allowed == nil || anyMatches(l.allowed, names))
}

// Phase implements [checks.Check].
func (*Restrictions) Phase() checks.Phase { return checks.PhaseAccess }

// qualified returns the ways to write a tool with its server, the last as Claude Code does.
func (r *Restrictions) qualified(target *checks.Target) (names []string) {
	for _, server := range r.spellings(target.Backend) {
		names = append(names, server+"__"+target.Name, server+":"+target.Name, "mcp__"+server+"__"+target.Name)
	}
	return names
}

func (r *Restrictions) spellings(backend string) []string {
	return slices.Compact([]string{backend, cmp.Or(r.named[strings.ToLower(backend)], backend)})
}

// CheckDefinition implements [checks.DefinitionCheck].
func (r *Restrictions) CheckDefinition(listing *checks.Listing) checks.Verdict {
	if r.earlier != nil {
		if verdict := r.earlier.CheckDefinition(listing); verdict.Action != checks.Allowed {
			return verdict
		}
	}
	key, rule := strings.ToLower(listing.Backend), "packages"
	if named := r.named[key] != ""; r.packages.admits(named, r.spellings(listing.Backend)...) {
		granted := r.qualified(&listing.Target)
		names := append(slices.Clone(granted), listing.Name, listing.ListedAs)
		// A backend must not earn another's grant by naming its tool "other__tool".
		if !strings.Contains(listing.Name, "__") && !strings.Contains(listing.Name, ":") {
			granted = append(granted, listing.Name)
		}
		if rule = "tools"; listing.Kind != checks.Tool || r.tools.admits(false, names...) && r.tools.admits(named, granted...) &&
			!slices.ContainsFunc(r.own[key], func(own *lists) bool { return !own.admits(true, listing.Name) }) {
			return checks.Allow()
		}
	}
	return checks.Deny(rule, fmt.Sprintf("the user's server file denies the %s %s; do not retry it, and tell the user if the task needs it", listing.Kind, wire.Excerpt(listing.Name)))
}

// Patterns implements [checks.Patterned], so that a block which matches nothing is reported.
func (r *Restrictions) Patterns() (patterns []checks.Pattern) {
	for _, p := range r.tools.blocked {
		patterns = append(patterns, checks.Matching(p.text, func(target *checks.Target) bool {
			return anyMatches([]pattern{p}, append(r.qualified(target), target.Name, target.ListedAs))
		}))
	}
	return patterns
}

var (
	_ checks.DefinitionCheck = (*Restrictions)(nil)
	_ checks.Patterned       = (*Restrictions)(nil)
)
