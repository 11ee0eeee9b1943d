package router

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/agnivade/levenshtein"

	"github.com/caddymcpgateway/caddy-mcp-gateway/checks"
	"github.com/caddymcpgateway/caddy-mcp-gateway/internal/rank"
	"github.com/caddymcpgateway/caddy-mcp-gateway/wire"
)

// Package is a backend, as it is for one conversation.
type Package struct {
	ID, Description string
	// Denied is set if its tools are not known, and would all be withheld.
	Hidden, Denied bool
	// Absence says why its tools are not known, if they are not.
	Absence *wire.Error
}

// Sight is what one caller sees of a directory. Every listing, count and suggestion comes from here.
type Sight struct {
	directory *Directory
	// shown is nil if no rule depends on the caller.
	shown []bool
}

// SightOf takes the rules that depend on the caller, or nil if there are none.
func (d *Directory) SightOf(shows func(*checks.Target) bool) *Sight {
	s := &Sight{directory: d}
	if shows != nil {
		s.shown = make([]bool, len(d.tools))
		for i, t := range d.tools {
			s.shown[i] = shows(&t.Target)
		}
	}
	return s
}

func (s *Sight) sees(t *tool) bool {
	return t != nil && t.position >= 0 && (s.shown == nil || s.shown[t.position])
}

// covers reports whether a tool is in a package or, if none is named, in any that is not hidden.
func (s *Sight) covers(packageID string, t *tool) bool {
	return s.sees(t) && (packageID == t.Target.Backend || packageID == "" && !t.Hidden)
}

func (s *Sight) toolsOf(packageID string) (tools []*tool) {
	all := s.directory.tools
	if shelf := s.directory.packages[packageID]; shelf != nil {
		all = shelf.tools
	}
	for _, t := range all {
		if s.covers(packageID, t) {
			tools = append(tools, t)
		}
	}
	return tools
}

// Knows leaves out a package of which all is withheld.
func (s *Sight) Knows(p Package) bool {
	shelf := s.directory.packages[p.ID]
	return shelf == nil && !p.Denied || shelf != nil && slices.ContainsFunc(shelf.tools, s.sees)
}

func (s *Sight) listed(packages []Package) []Package {
	return slices.DeleteFunc(slices.Clone(packages), func(p Package) bool { return p.Hidden || !s.Knows(p) })
}

// rank goes by meaning too if the embeddings are to be had.
func (s *Sight) rank(ctx context.Context, query, packageID string, limit int, endpoint *rank.Embeddings) []*tool {
	d := s.directory
	searchable, admits := d.searchable(), func(i int) bool { return s.covers(packageID, d.tools[i]) }
	var asked rank.Vector
	if endpoint != nil && len(d.tools) > 0 {
		if d.vectors.Load() == nil {
			if vectors := endpoint.OfDocuments(ctx, searchable.documents); vectors != nil {
				d.vectors.Store(&vectors)
			}
		}
		if d.vectors.Load() != nil {
			asked = endpoint.OfQuery(ctx, query)
		}
	}
	var positions []int
	if asked != nil {
		positions = searchable.index.Hybrid(query, asked, *d.vectors.Load(), limit, admits)
	} else {
		positions = searchable.index.Search(query, limit, admits)
	}
	found := make([]*tool, len(positions))
	for i, position := range positions {
		found[i] = d.tools[position]
	}
	return found
}

const maxSuggestions = 3

// nearest returns the candidates that are spelled most like a name, if any are like it at all.
func nearest[T any](name string, candidates []T, nameOf func(T) string) (found []T) {
	const longest = 128
	plain := func(text string) string {
		return strings.Map(func(r rune) rune {
			if strings.ContainsRune("_-. ", r) {
				return -1
			}
			return r
		}, strings.ToLower(wire.Shorten(text, longest)))
	}
	type near struct{ position, distance int }
	var all []near
	name = plain(name)
	for i, candidate := range candidates {
		other := plain(nameOf(candidate))
		allowed, gap := max(len(name), len(other))/3, max(len(name)-len(other), len(other)-len(name))
		if min(len(name), len(other)) >= 3 && (strings.Contains(other, name) || strings.Contains(name, other)) {
			all = append(all, near{i, min(gap, allowed+1)})
		} else if gap <= allowed+1 {
			if distance := levenshtein.ComputeDistance(name, other); distance <= allowed+1 {
				all = append(all, near{i, distance})
			}
		}
	}
	slices.SortStableFunc(all, func(a, b near) int { return cmp.Compare(a.distance, b.distance) })
	for _, n := range all[:min(len(all), maxSuggestions)] {
		found = append(found, candidates[n.position])
	}
	return found
}

// Unknown returns what a model should hear of a package or a tool that it cannot see.
func (s *Sight) Unknown(ctx context.Context, packages []Package, packageID, toolID string) error {
	i := slices.IndexFunc(packages, func(p Package) bool { return p.ID == packageID && s.Knows(p) })
	if i >= 0 && packages[i].Absence != nil {
		return packages[i].Absence
	}
	fault, advice := fmt.Sprintf("the package %s has no tool %s", wire.Excerpt(packageID), wire.Excerpt(toolID)), "search_tools"
	var near []string
	if i < 0 {
		fault, advice = "there is no package "+wire.Excerpt(packageID), "list_tool_packages"
		for _, p := range nearest(packageID, s.listed(packages), func(p Package) string { return p.ID }) {
			near = append(near, fmt.Sprintf(`{"package_id":%s}`, wire.String(p.ID)))
		}
	}
	if toolID != "" {
		idOf := func(t *tool) string { return t.id }
		tools := slices.Concat(nearest(toolID, s.toolsOf(packageID), idOf), nearest(toolID, s.toolsOf(""), idOf), s.rank(ctx, toolID, "", maxSuggestions, nil))
		for _, t := range tools {
			if id := fmt.Sprintf(`{"package_id":%s,"tool_id":%s}`, wire.String(t.Target.Backend), wire.String(t.id)); !slices.Contains(near, id) && len(near) < 2*maxSuggestions {
				near = append(near, id)
			}
		}
	}
	if near != nil {
		return Mistake(fmt.Sprintf("%s; the nearest are %s. If it is none of those, use %s.", fault, strings.Join(near, ", "), advice))
	}
	return Mistake(fault + "; use " + advice)
}

// Mistake is a fault in a call of a meta-tool, which the model can mend.
type Mistake string

func (m Mistake) Error() string { return string(m) }
