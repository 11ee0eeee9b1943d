package catalog

import (
	"context"

	"github.com/caddymcpgateway/caddy-mcp-gateway/checks"
	"github.com/caddymcpgateway/caddy-mcp-gateway/wire"
)

// Source is one backend's part in a view.
type Source struct {
	Name, Prefix, Description string
	Checks                    *checks.Chain
	Hidden                    bool
	// Catalog is nil while the backend has never answered.
	Catalog *Catalog
	// Setting is a listing without its target.
	Setting checks.Listing

	surveyed checks.Verdict
}

func (s *Source) listing(target checks.Target) *checks.Listing {
	listing := s.Setting
	listing.Target = target
	return &listing
}

// Survey shows the checks targets that they are about to judge.
func (s *Source) Survey(ctx context.Context, targets []checks.Target) {
	listings := make([]checks.Listing, len(targets))
	for i, target := range targets {
		listings[i] = *s.listing(target)
	}
	s.surveyed = s.Checks.Survey(ctx, listings)
}

// Judge returns the verdict on a target that has been surveyed, and the definition that lists show, if any.
func (s *Source) Judge(target checks.Target) (checks.Verdict, wire.Value) {
	if s.surveyed.Action != checks.Allowed {
		return s.surveyed, nil
	}
	listing := s.listing(target)
	verdict, shown := s.Checks.CheckDefinition(listing)
	if !shown {
		return verdict, nil
	}
	return verdict, listing.Definition
}
