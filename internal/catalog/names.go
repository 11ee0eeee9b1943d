package catalog

import (
	"regexp"
	"slices"
	"strings"
)

// Bounds of the length of a composed name. Model APIs refuse names over 64 characters.
const (
	DefaultMaxName = 64
	LeastMaxName   = 16
)

var (
	outsideAlphabet = regexp.MustCompile(`[^A-Za-z0-9_-]`)
	outsideScheme   = regexp.MustCompile(`[^a-z0-9.-]`)
)

func sanitize(name string) string { return outsideAlphabet.ReplaceAllString(name, "_") }

// Prefix returns what goes before a backend's names, given its prefix setting.
func Prefix(backend, setting string, several bool) string {
	switch {
	case setting == "off", setting == "" && !several:
		return ""
	case setting == "":
		return sanitize(backend) + "_"
	case strings.HasSuffix(setting, "_"), strings.HasSuffix(setting, "-"):
		return sanitize(setting)
	}
	return sanitize(setting) + "_"
}

// LoginTool returns the name of the tool that starts a login at a backend.
func LoginTool(backend string, limit int) string {
	c := claim{source: &Source{Name: backend}, name: "login"}
	if name := backend + "_login"; name == sanitize(name) && len(name) <= limit {
		return name
	}
	return c.marked("", limit)
}

// uriAlias returns what goes before a URI of a backend's that another backend
// has too. It extends the scheme, so the result is still a URI, or a template of one.
func uriAlias(backend string) string {
	label := outsideScheme.ReplaceAllString(strings.ToLower(backend), "-")
	if label != backend {
		label += "-" + etag([]byte(backend))[:8]
	}
	return "via-" + label + "+"
}

// claim is an item that needs a name.
type claim struct {
	source *Source
	name   string
	listed string
	// alias is the name that the config wants for it, if any, and unaliased the one that it would have otherwise.
	alias, unaliased string
}

// assignNames gives each claim a unique name. As far as it can, that depends
// only on the config and on the item's own name, so that a name does not pass
// to another backend when one is down or adds a tool.
func assignNames(claims []claim, sources []Source, limit int) {
	const aliased, marked, exact, mended = 0, 1, 2, 3
	rank := make([]int, len(claims))
	order := make([]int, len(claims))
	for i := range claims {
		c := &claims[i]
		order[i], rank[i], c.listed = i, exact, c.name
		if c.source.Prefix != "" {
			if c.listed = sanitize(c.source.Prefix + c.name); c.listed != c.source.Prefix+c.name {
				rank[i] = mended
			}
		}
		trespasses := slices.ContainsFunc(sources, func(other Source) bool {
			return len(other.Prefix) > len(c.source.Prefix) && strings.HasPrefix(c.listed, other.Prefix)
		})
		if trespasses || c.source.Prefix != "" && len(c.listed) > limit {
			rank[i], c.listed = marked, c.marked("", limit)
		}
		if c.alias != "" {
			rank[i], c.listed, c.unaliased = aliased, c.alias, c.listed
		}
	}
	slices.SortStableFunc(order, func(a, b int) int { return rank[a] - rank[b] })
	taken := make(map[string]bool, len(claims))
	var losers []*claim
	for _, i := range order {
		if c := &claims[i]; taken[c.listed] {
			losers = append(losers, c)
		} else {
			taken[c.listed] = true
		}
	}
	for _, c := range losers {
		for salt := ""; taken[c.listed]; salt += "+" {
			c.listed = c.marked(salt, limit)
		}
		taken[c.listed] = true
	}
}

// marked returns a name that ends in a digest of the backend's name and the item's.
func (c *claim) marked(salt string, limit int) string {
	prefix := c.source.Prefix
	if prefix == "" {
		prefix = Prefix(c.source.Name, "", true)
	}
	mark := "_" + etag([]byte(c.source.Name + "\x00" + c.name + "\x00" + salt))[:8]
	stem := sanitize(prefix + c.name)
	return stem[:min(len(stem), limit-len(mark))] + mark
}

// assignURIs leaves each URI as it is, unless a backend earlier in the config has the same.
func assignURIs(claims []claim) {
	taken := make(map[string]bool, len(claims))
	for i := range claims {
		c := &claims[i]
		for c.listed = c.name; taken[c.listed]; {
			c.listed = uriAlias(c.source.Name) + c.listed
		}
		taken[c.listed] = true
	}
}
