// Package router shows a client a few tools in place of many: meta-tools that find and call the others, or the best few for a purpose.
package router

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strconv"
	"strings"

	"github.com/caddyserver/caddy/v2/caddyconfig/caddyfile"
	"go.uber.org/zap"

	"github.com/caddymcpgateway/caddy-mcp-gateway/checks"
	"github.com/caddymcpgateway/caddy-mcp-gateway/internal/rank"
	"github.com/caddymcpgateway/caddy-mcp-gateway/internal/syntax"
)

// Mode is which tools a client's list has.
type Mode string

// The modes.
const (
	AllTools Mode = "tools"
	Router   Mode = "router"
	TopK     Mode = "top_k"
)

const maxCount = 1000

// Expose is what clients see of the backends' tools.
type Expose struct {
	// "tools" lists them all (the default), "router" only meta-tools, and "top_k" those that suit a purpose best.
	Mode Mode `json:"mode,omitempty"`

	// For top_k: how many tools to list.
	Count int `json:"count,omitempty"`

	// For top_k: what they are needed for, in plain words.
	Purpose string `json:"purpose,omitempty"`

	// Patterns for tools that are listed in any case.
	Direct []string `json:"direct,omitempty"`

	// An endpoint that adds ranking by meaning to that by words.
	Embeddings *rank.Embeddings `json:"embeddings,omitempty"`

	direct []checks.Pattern
}

// Is reports whether the mode is the one in force.
func (e *Expose) Is(mode Mode) bool { return cmp.Or(e.Mode, AllTools) == mode }

// Patterns returns those of the direct tools.
func (e *Expose) Patterns() []checks.Pattern { return e.direct }

func (e *Expose) check() (err error) {
	switch {
	case !e.Is(AllTools) && !e.Is(Router) && !e.Is(TopK):
		return fmt.Errorf("%q is not a mode; use tools, router or top_k", e.Mode)
	case e.Is(TopK) && (e.Count < 1 || e.Count > maxCount || strings.TrimSpace(e.Purpose) == ""):
		return fmt.Errorf("top_k needs a number from 1 to %d, and a purpose", maxCount)
	case !e.Is(TopK) && (e.Count != 0 || e.Purpose != ""):
		return errors.New("only top_k takes a number and a purpose")
	case e.Is(AllTools) && (e.Direct != nil || e.Embeddings != nil):
		return errors.New("direct and embeddings are for router and top_k")
	}
	e.direct, err = checks.Patterns(checks.Tool, checks.Permitting, e.Direct)
	return err
}

// Provision takes a context that ends with the config.
func (e *Expose) Provision(life context.Context, logger *zap.Logger) error {
	if err := e.check(); err != nil || e.Embeddings == nil {
		return err
	}
	if err := e.Embeddings.Provision(life, logger); err != nil {
		return fmt.Errorf("embeddings: %w", err)
	}
	return nil
}

// UnmarshalCaddyfile reads:
//
//	expose tools | router | top_k <n> <purpose> {
//		direct <patterns...>
//		embeddings <url> { ... }
//	}
func (e *Expose) UnmarshalCaddyfile(d *caddyfile.Dispenser) error {
	d.Next()
	args, err := syntax.Args(d, "expose tools | router | top_k <n> <purpose>", 1, syntax.Many)
	if err != nil {
		return err
	}
	if e.Mode = Mode(args[0]); len(args) > 1 {
		e.Purpose = strings.Join(args[2:], " ")
		if e.Count, err = strconv.Atoi(args[1]); err != nil {
			e.Count = -1
		}
	}
	options := syntax.Options{"direct": syntax.List("<patterns...>", &e.Direct, checks.ValidPattern)}
	err = options.Block(d, func() error {
		switch {
		case d.Val() != "embeddings":
			return syntax.Unknown(d, "an option of expose", append(options.Names(), "embeddings"))
		case e.Embeddings != nil:
			return d.Err("embeddings is set twice; keep one")
		}
		e.Embeddings = new(rank.Embeddings)
		return e.Embeddings.UnmarshalCaddyfile(d.NewFromNextSegment())
	})
	return syntax.Then(d, err, e.check)
}
