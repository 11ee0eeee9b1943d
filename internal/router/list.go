package router

import (
	"cmp"
	"context"
	"crypto/sha256"
	"fmt"
	"slices"
	"strings"

	"github.com/caddymcpgateway/caddy-mcp-gateway/wire"
)

// Instructions is what a client of the router is told in place of the backends' own, which list_tools has.
const Instructions = "The tools of several servers (packages) are behind a few meta-tools. " +
	"Find one with search_tools, read its schema with get_tool_details, and call it with use_tool."

// List returns what tools/list has, and its ETag.
func (s *Sight) List(ctx context.Context, packages []Package) (list wire.Value, tag string) {
	var definitions []wire.Value
	var chosen []*tool
	expose := s.directory.expose
	if expose.Is(Router) {
		definitions = metaDefinitions(s.packageNames(packages))
	} else {
		chosen = s.rank(ctx, expose.Purpose, "", expose.Count, expose.Embeddings)
	}
	ranked := len(chosen)
	for _, t := range s.directory.tools {
		// Where fewer match than are wanted, the first of the others make up the number.
		if wanted := t.direct || len(chosen) < expose.Count && !t.Hidden; wanted && s.sees(t) && !slices.Contains(chosen[:ranked], t) {
			chosen = append(chosen, t)
		}
	}
	for _, t := range chosen {
		if !expose.Is(Router) || metaTools[t.Target.ListedAs] == nil {
			definitions = append(definitions, t.Shown)
		}
	}
	list = wire.Array(definitions...)
	return list, fmt.Sprintf("%.16x", sha256.Sum256(list))
}

// packageNames tells a model what there is to search, within a bound.
func (s *Sight) packageNames(packages []Package) string {
	const longest = 800
	var names []string
	listed, size := s.listed(packages), 0
	for _, p := range listed {
		if size += len(wire.String(p.ID)); size > longest {
			names = append(names, fmt.Sprintf("and %d more", len(listed)-len(names)))
			break
		}
		names = append(names, p.ID)
	}
	return cmp.Or(strings.Join(names, ", "), "none yet")
}
