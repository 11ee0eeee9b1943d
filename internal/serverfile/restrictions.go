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
	// own has what one server's entry says of its tools, and named the servers that the files have, both by their names in lower case.
	own   map[string]*lists
	named map[string]bool
	// Written differs whenever the restrictions do.
	Written string
}

// lists allows everything while allowed is nil.
type lists struct{ allowed, blocked []*regexp.Regexp }

var slashed = regexp.MustCompile(`(?s)^/(.+)/([a-z]*)$`)

// add takes exact names and /regex/flags. What blocks ignores letter case, as missing by that would fail open.
func (r *Restrictions) add(into *lists, allowed, blocked []string) error {
	if allowed != nil && into.allowed == nil {
		into.allowed = []*regexp.Regexp{}
	}
	r.Written += fmt.Sprintf("%t %q %q", allowed == nil, allowed, blocked)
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
		}
		compiled, err := regexp.Compile("(?" + flags + ":" + expression + ")")
		if err != nil {
			return fmt.Errorf("the pattern %s cannot be enforced: %w", wire.Excerpt(text), err)
		}
		*list = append(*list, compiled)
	}
	return nil
}

func (r *Restrictions) of(server string) *lists {
	key := strings.ToLower(backendName(server))
	if r.own == nil {
		r.own = map[string]*lists{}
	}
	r.own[key], r.Written = cmp.Or(r.own[key], new(lists)), r.Written+key
	return r.own[key]
}

var (
	restricting  = regexp.MustCompile(`(?i)block|den(y|ied)|disabl|exclud|include|forbid|restrict|sandbox|allow|permi|secur|whitelist|blacklist|readonly`)
	aboutServers = regexp.MustCompile(`(?i)tool|server|package|mcp|^secur|^permissions$|^sandbox$`)
)

// unknownRestrictions returns the keys that look like restrictions, and have something in them.
func unknownRestrictions(others map[string]jsontext.Value) []string {
	return slices.DeleteFunc(slices.Sorted(maps.Keys(others)), func(key string) bool {
		return !restricting.MatchString(key) || slices.Contains([]string{"[]", "{}", "false", "null", `""`}, string(wire.Value(others[key]).Canonical()))
	})
}

func (s *Set) restrict(path string, d *document, inProject bool) error {
	r, rules := s.Restrictions, cmp.Or(d.Security, new(security))
	for _, key := range slices.Sorted(maps.Keys(rules.Others)) {
		if !isComment(key) {
			return fmt.Errorf("security has %s, which the gateway cannot enforce; it knows blockedTools, allowedTools, blockedPackages and allowedPackages", wire.Excerpt(key))
		}
	}
	for _, key := range unknownRestrictions(d.Others) {
		if inProject && key == "allowedTools" { // That is what Claude Code need not ask about.
			continue
		}
		if slices.Contains([]string{"blockedtools", "allowedtools", "blockedpackages", "allowedpackages"}, strings.ToLower(key)) {
			return fmt.Errorf(`%s has no effect where it is; put it under "security"`, wire.Excerpt(key))
		}
		if aboutServers.MatchString(key) && !wire.Value(d.Others[key]).Get("command").IsSet() && !wire.Value(d.Others[key]).Get("url").IsSet() {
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

func anyMatches(patterns []*regexp.Regexp, names []string) bool {
	return slices.ContainsFunc(patterns, func(pattern *regexp.Regexp) bool { return slices.ContainsFunc(names, pattern.MatchString) })
}

// admits holds only the files' own servers to what they allow.
func (l *lists) admits(named bool, names ...string) bool {
	return l == nil || !anyMatches(l.blocked, names) && (!named || l.allowed == nil || anyMatches(l.allowed, names))
}

// Phase implements [checks.Check].
func (*Restrictions) Phase() checks.Phase { return checks.PhaseAccess }

// CheckDefinition implements [checks.DefinitionCheck].
func (r *Restrictions) CheckDefinition(listing *checks.Listing) checks.Verdict {
	key, rule := strings.ToLower(listing.Backend), "packages"
	if r.packages.admits(r.named[key], listing.Backend) {
		names := []string{listing.Backend + "__" + listing.Name, listing.Backend + ":" + listing.Name, listing.Name}
		// A backend must not earn another's grant by naming its tool "other__tool".
		granted := names
		if strings.Contains(listing.Name, "__") || strings.Contains(listing.Name, ":") {
			granted = names[:2]
		}
		if rule = "tools"; listing.Kind != checks.Tool ||
			r.tools.admits(false, append(names, listing.ListedAs)...) && r.tools.admits(r.named[key], granted...) && r.own[key].admits(true, listing.Name) {
			return checks.Allow()
		}
	}
	return checks.Deny(rule, fmt.Sprintf("the user's server file denies the %s %s; do not retry it, and tell the user if the task needs it", listing.Kind, wire.Excerpt(listing.Name)))
}

var _ checks.DefinitionCheck = (*Restrictions)(nil)
