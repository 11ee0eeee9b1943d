package mcpgateway

import (
	"os/exec"
	"slices"
	"strings"
	"testing"
)

// A package may import those of its own layer and of the layers before it.
var layers = [][]string{
	{"wire", "auth", "store", "audit", "internal/syntax", "internal/private", "internal/sandbox/launcher", "internal/secrets", "internal/post", "internal/sensitive", "internal/poison"},
	{"checks", "backends", "approval", "internal/bearer", "internal/provider", "internal/web", "internal/sandbox"},
	{"sessions", "internal/cluster", "internal/catalog", "internal/upstream", "internal/telemetry", "internal/condition", "internal/rank", "internal/serverfile"},
	{"internal/router"},
	{"internal/gateway"},
	{"internal/runtime"},
	// Concrete modules come after the engine, so that it can reach ours only as it reaches anyone's.
	{
		"audit/record", "auth/inbound", "auth/outbound", "auth/server", "backends/remote", "backends/stdio", "checks/approval", "checks/budget", "checks/guardrails",
		"checks/overrides", "checks/policy", "checks/redact", "checks/rugpull", "checks/serverrequests", "checks/validate", "checks/webhook", "store/valkey",
	},
	{"internal/console"},
	{"mcphandler", "internal/admin"},
	{"caddyfile", "internal/cli"},
}

func TestImportsRunOneWay(t *testing.T) {
	const module = "github.com/caddymcpgateway/caddy-mcp-gateway/"
	layerOf := func(path string) int {
		return slices.IndexFunc(layers, func(layer []string) bool { return slices.Contains(layer, strings.TrimPrefix(path, module)) })
	}
	listing, err := exec.Command("go", "list", "-deps", "-f", `{{.ImportPath}} {{join .Imports " "}}`, ".").Output()
	if err != nil {
		t.Fatal(err)
	}
	for line := range strings.Lines(string(listing)) {
		paths := strings.Fields(line)
		if !strings.HasPrefix(paths[0], module) {
			continue
		}
		if layerOf(paths[0]) < 0 {
			t.Errorf("%s is in no layer", paths[0])
		}
		for _, imported := range paths[1:] {
			if strings.HasPrefix(imported, module) && layerOf(imported) > layerOf(paths[0]) {
				t.Errorf("%s imports %s, which is of a later layer", paths[0], imported)
			}
			if strings.HasSuffix(imported, "go-sdk/mcp") {
				t.Errorf("%s imports the SDK, whose decoding drops what it does not know", paths[0])
			}
		}
	}
}
