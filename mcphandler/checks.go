package mcphandler

import (
	"encoding/json"
	"fmt"
	"slices"

	"github.com/caddyserver/caddy/v2"
	"go.uber.org/zap"

	"github.com/caddymcpgateway/caddy-mcp-gateway/checks"
	"github.com/caddymcpgateway/caddy-mcp-gateway/internal/serverfile"

	// The default checks.
	_ "github.com/caddymcpgateway/caddy-mcp-gateway/checks/approval"
	_ "github.com/caddymcpgateway/caddy-mcp-gateway/checks/guardrails"
	_ "github.com/caddymcpgateway/caddy-mcp-gateway/checks/redact"
	_ "github.com/caddymcpgateway/caddy-mcp-gateway/checks/rugpull"
	_ "github.com/caddymcpgateway/caddy-mcp-gateway/checks/serverrequests"
	_ "github.com/caddymcpgateway/caddy-mcp-gateway/checks/validate"
)

// defaultChecks are on unless the config sets them up itself.
var defaultChecks = []string{"approval", "guardrails", "redact", "rug_pull", "server_requests", "validate"}

// gatewayChecks is the gateway's own checks, which backends inherit.
type gatewayChecks struct {
	written map[string]json.RawMessage
	loaded  []checks.Named
	chain   *checks.Chain
	logger  *zap.Logger
}

func loadGatewayChecks(ctx caddy.Context, h *Handler, logger *zap.Logger, files *serverfile.Set) (*gatewayChecks, error) {
	names, err := checkNames(h.ChecksRaw)
	if err != nil {
		return nil, err
	}
	for _, name := range defaultChecks {
		if !slices.Contains(names, name) {
			names, h.ChecksRaw = append(names, name), append(h.ChecksRaw, fmt.Appendf(nil, `{"check":%q}`, name))
		}
	}
	g := &gatewayChecks{written: map[string]json.RawMessage{}, logger: logger}
	for i, name := range names {
		g.written[name] = h.ChecksRaw[i]
	}
	if g.loaded, err = loadChecks(ctx, h, names); err != nil {
		return nil, err
	}
	if files != nil {
		g.loaded = append(g.loaded, checks.Named{Name: "servers_from", Check: files.Restrictions})
	}
	g.chain, err = checks.NewChain(logger, g.loaded...)
	return g, err
}

// forBackend returns the gateway's checks with a backend's own laid over them.
func (g *gatewayChecks) forBackend(ctx caddy.Context, b *Backend) (*checks.Chain, error) {
	names, err := checkNames(b.ChecksRaw)
	if err != nil || len(names) == 0 {
		return g.chain, err
	}
	written := slices.Clone(b.ChecksRaw)
	var inherited []checks.Named
	for _, parent := range g.loaded {
		i := slices.Index(names, parent.Name)
		if i < 0 {
			inherited = append(inherited, parent)
			continue
		}
		var additive []string
		if check, ok := parent.Check.(checks.Additive); ok {
			additive = check.AdditiveFields()
		}
		if b.ChecksRaw[i], err = checks.Inherit(g.written[parent.Name], b.ChecksRaw[i], additive); err != nil {
			return nil, fmt.Errorf("check %s: %w", parent.Name, err)
		}
	}
	own, err := loadChecks(ctx, b, names)
	if err != nil {
		return nil, err
	}
	for i, named := range own {
		if layered, ok := named.Check.(checks.Layered); ok {
			fields, _ := checks.Fields(written[i]) // It has loaded, so it is an object.
			layered.SetOwn(fields)
		}
	}
	return checks.NewChain(g.logger, append(inherited, own...)...)
}

func checkNames(written []json.RawMessage) ([]string, error) {
	names := make([]string, len(written))
	for i, raw := range written {
		var header struct {
			Check string `json:"check"`
		}
		if err := json.Unmarshal(raw, &header); err != nil || header.Check == "" {
			return nil, fmt.Errorf(`check %d must be an object that names its module, such as {"check": "policy"}`, i)
		}
		if slices.Contains(names, header.Check) {
			return nil, fmt.Errorf("check %s is set up twice; merge the two", header.Check)
		}
		names[i] = header.Check
	}
	return names, nil
}

func loadChecks(ctx caddy.Context, holder any, names []string) ([]checks.Named, error) {
	modules, err := loadModules[checks.Check](ctx, holder, "ChecksRaw")
	if err != nil {
		return nil, fmt.Errorf("checks: %w", err)
	}
	named := make([]checks.Named, len(modules))
	for i, check := range modules {
		named[i] = checks.Named{Name: names[i], Check: check}
	}
	return named, nil
}
