package router

import (
	"context"
	"crypto/sha256"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/caddymcpgateway/caddy-mcp-gateway/wire"
)

const help = Instructions + `
- Tools are named by package_id and tool_id. search_tools takes plain words; with detail "full" it also returns the schemas.
- list_tool_packages and list_tools are for browsing. get_help with a package_id has that package's own instructions.
- The tool's own arguments go in args. With dry_run, use_tool only checks them and the gateway's rules.
- use_read_only_tool calls only tools that are marked read_only, so the user may not have to confirm it.
- If a package needs a login, call authenticate and give the user the link. health_check_all tells why a package is missing.
- A call that the gateway's policy denies will not work another way; tell the user.`

// Result returns a tool result that has the same as structure and as text.
func Result(content wire.Object) *wire.Message {
	structured := content.Value()
	return wire.NewResult(nil, wire.Object{}.With("content", wire.Array(wire.TextBlock(string(structured)))).With("structuredContent", structured))
}

// Answer serves a meta-tool that reaches no backend. Its error is a [Mistake], or the absence of the package that was named.
func (s *Sight) Answer(ctx context.Context, c *Call, packages []Package) (wire.Object, error) {
	named := slices.IndexFunc(packages, func(p Package) bool { return p.ID == c.PackageID && s.Knows(p) })
	if c.PackageID != "" && (named < 0 || packages[named].Absence != nil && !s.directory.has(c.PackageID)) {
		return wire.Object{}, s.Unknown(ctx, packages, c.PackageID, c.ToolID)
	}
	level := c.text(detail.name)
	if level != "" && level != "brief" && level != "full" {
		return wire.Object{}, Mistake(`detail must be "brief" or "full"`)
	}
	switch c.tool.name {
	case searchTools:
		found := wire.Object{}.With("tools", describeAll(s.rank(ctx, c.text("query"), c.PackageID, c.limit(5, 50), s.directory.expose.Embeddings), level == "full"))
		return s.withAbsent(found, c, packages), nil
	case listTools:
		page, err := s.page(c, level == "full")
		return s.withAbsent(page, c, packages), err
	case getToolDetails:
		if t := s.directory.find(c.PackageID, c.ToolID); s.sees(t) {
			return t.describe(true).Object(), nil
		}
		return wire.Object{}, s.Unknown(ctx, packages, c.PackageID, c.ToolID)
	case getHelp:
		if c.PackageID == "" {
			return wire.Object{}.With("help", wire.String(help)), nil
		}
		return s.withInstructions(s.describePackage(packages[named]), c.PackageID), nil
	}
	var described []wire.Value
	for _, p := range s.listed(packages) {
		described = append(described, s.describePackage(p).Value())
	}
	return wire.Object{}.With("packages", wire.Array(described...)), nil
}

func (d *Directory) has(packageID string) bool { return d.packages[packageID] != nil }

func (c *Call) limit(usual, most int) int {
	if n, _ := c.arguments.Get(limit.name).Int(); n > 0 {
		return int(min(n, int64(most)))
	}
	return usual
}

func describeAll(tools []*tool, full bool) wire.Value {
	described := make([]wire.Value, len(tools))
	for i, t := range tools {
		described[i] = t.describe(full)
	}
	return wire.Array(described...)
}

func (p Package) status() string {
	switch {
	case p.Absence == nil:
		return "ok"
	case p.Absence.Code == wire.CodeLoginRequired:
		return "needs_login"
	}
	return "unavailable"
}

func (s *Sight) describePackage(p Package) wire.Object {
	const samples = 5
	tools := s.toolsOf(p.ID)
	described := wire.Object{}.With("package_id", wire.String(p.ID)).With("status", wire.String(p.status())).With("tool_count", wire.Int(int64(len(tools))))
	if p.Absence != nil {
		described = described.With("error", wire.String(p.Absence.Message))
	}
	if p.Description != "" {
		return described.With("description", wire.String(p.Description))
	}
	// Most configs describe nothing, and a few names say what a package is for.
	var ids []string
	for _, t := range tools[:min(len(tools), samples)] {
		ids = append(ids, t.id)
	}
	return described.With("some_tools", wire.Strings(ids...))
}

func (s *Sight) withInstructions(answer wire.Object, packageID string) wire.Object {
	if instructions := s.directory.view.InstructionsOf(packageID); instructions != "" {
		return answer.With("instructions", wire.String(instructions))
	}
	return answer
}

// withAbsent keeps an answer that lacks some packages from passing for all there is.
func (s *Sight) withAbsent(answer wire.Object, c *Call, packages []Package) wire.Object {
	var absent wire.Object
	for _, p := range packages {
		if p.Absence != nil && !p.Hidden && !p.Denied && c.PackageID == "" && !s.directory.has(p.ID) {
			absent = absent.With(p.ID, wire.String(p.status()))
		}
	}
	return answer.With("missing_packages", absent.Value())
}

func (s *Sight) page(c *Call, full bool) (wire.Object, error) {
	tools, digest := s.toolsOf(c.PackageID), sha256.New()
	digest.Write(strconv.AppendBool(nil, full))
	for _, t := range tools {
		digest.Write([]byte(t.Target.Backend))
		digest.Write(t.digest[:])
	}
	tag := fmt.Sprintf("%.8x", digest.Sum(nil))
	answer := wire.Object{}.With("etag", wire.String(tag)).With("total", wire.Int(int64(len(tools))))
	start := 0
	if cursor := c.text("cursor"); cursor != "" {
		position, current := strings.CutPrefix(cursor, tag+"-")
		var err error
		if start, err = strconv.Atoi(position); !current || err != nil || start < 0 || start > len(tools) {
			return answer, Mistake("the cursor is not one of this list as it is now; start again without one")
		}
	} else if c.text("etag") == tag {
		return answer.With("unchanged", wire.True), nil
	} else {
		answer = s.withInstructions(answer, c.PackageID)
	}
	usual := 50
	if full {
		usual = 10
	}
	end := min(start+c.limit(usual, 500), len(tools))
	if end < len(tools) {
		answer = answer.With("next_cursor", wire.String(fmt.Sprint(tag, "-", end)))
	}
	return answer.With("tools", describeAll(tools[start:end], full)), nil
}
