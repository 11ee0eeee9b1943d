//go:build node

package integration

import (
	"fmt"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/caddymcpgateway/caddy-mcp-gateway/internal/mcptest"
)

// required is what the suite scores for each revision. The checks are counted
// too, since a scenario can pass without having checked anything. Each count is
// one below the fixture's own: server-sse-multiple-streams has a check that
// applies only to a server which answers a list with a stream, and we use JSON.
var required = map[string]struct {
	scenarios, checks int
	unscored          map[string]int
}{
	mcptest.Sessions: {30, 69, map[string]int{"server-session-lifecycle": 3, "json-schema-2020-12": 8}},
	mcptest.Stateless: {37, 120, map[string]int{
		"json-schema-2020-12": 8, "http-header-validation": 14, "http-custom-header-server-validation": 10,
	}},
}

// TestConformance runs the official suite through the gateway. docs/protocol.md
// gives the reason for each scenario that cannot pass across eras.
func TestConformance(t *testing.T) {
	for _, c := range []struct {
		client, backend string
		cannotPass      []string
	}{
		{mcptest.Sessions, "stdio", nil},
		{mcptest.Stateless, "stdio", nil},
		{mcptest.Sessions, "sessions", nil},
		{mcptest.Stateless, "stateless", nil},
		{mcptest.Sessions, "stateless", []string{
			"elicitation-sep1034-defaults", "elicitation-sep1330-enums", "tools-call-elicitation", "tools-call-sampling",
		}},
		{mcptest.Stateless, "sessions", []string{
			"input-required-result-basic-elicitation", "input-required-result-multiple-input-requests",
		}},
	} {
		t.Run(c.client+" to "+c.backend, func(t *testing.T) {
			conforms(t, gateway(t, everythingServer(t, c.backend), allowAll), c.client, c.cannotPass)
		})
	}
}

// everythingServer returns the backend line of the suite's own server: over stdio, or over HTTP with sessions or stateless.
func everythingServer(t *testing.T, kind string) string {
	t.Helper()
	if kind == "stdio" {
		return "backend fixture stdio `" + binary("everything-server") + "`"
	}
	port := mcptest.FreePort()
	serveOn(t, port, exec.Command(binary("everything-server"), fmt.Sprint("-http=127.0.0.1:", port), fmt.Sprint("-stateless=", kind == "stateless")))
	return fmt.Sprintf("backend fixture http http://127.0.0.1:%d/", port)
}

func conforms(t *testing.T, caddy *mcptest.Caddy, client string, cannotPass []string) {
	t.Helper()
	results := runSuite(t, caddy, client)
	want, checks := required[client], 0
	var failed []string
	scored := scoredScenarios(t, "server", client)
	for _, scenario := range scored {
		if checks += results[scenario].passed; results[scenario].passed == 0 || len(results[scenario].failures) > 0 {
			failed = append(failed, scenario)
			t.Logf("%s: %q", scenario, results[scenario].failures)
		}
	}
	t.Logf("%d/%d scenarios, %d checks", len(scored)-len(failed), len(scored), checks)
	equal(t, "scored scenarios", len(scored), want.scenarios)
	same(t, "scenarios that fail", failed, cannotPass...)
	if cannotPass == nil {
		equal(t, "checks that pass", checks, want.checks)
	}
	for _, scenario := range slices.Sorted(maps.Keys(want.unscored)) {
		equal(t, scenario, results[scenario].passed, want.unscored[scenario])
		same(t, scenario, results[scenario].failures)
	}
}

type scenarioResult struct {
	passed   int
	failures []string
}

func runSuite(t *testing.T, caddy *mcptest.Caddy, revision string) map[string]scenarioResult {
	t.Helper()
	dir := t.TempDir()
	output, _ := exec.CommandContext(t.Context(), "node", npmProgram(t, "conformance"),
		"server", "--url", caddy.Client(revision).URL, "--requirements", revision, "-o", dir).CombinedOutput()
	files, _ := filepath.Glob(filepath.Join(dir, "*", "checks.json"))
	if len(files) == 0 {
		t.Fatalf("the suite did not run: %s", output)
	}
	results := map[string]scenarioResult{}
	for _, file := range files {
		content, err := os.ReadFile(file)
		must(t, err)
		var result scenarioResult
		for _, check := range mcptest.JSON(content).List() {
			switch check.Get("status").Text() {
			case "SUCCESS":
				result.passed++
			case "FAILURE":
				result.failures = append(result.failures, check.Get("errorMessage").Text())
			}
		}
		results[regexp.MustCompile(`^server-(.*)-\d{4}-\d\d-\d\dT`).FindStringSubmatch(filepath.Base(filepath.Dir(file)))[1]] = result
	}
	return results
}

// scoredScenarios reads the suite's own list.
func scoredScenarios(t *testing.T, role, revision string) []string {
	t.Helper()
	content, err := os.ReadFile(filepath.Join(npmProgram(t, "conformance"), "..", "..", "requirements", revision+".yaml"))
	must(t, err)
	_, list, _ := strings.Cut(string(content), "\n"+role+":\n")
	list, _, _ = strings.Cut(list, "\n\n")
	return slices.Sorted(slices.Values(strings.Fields(strings.ReplaceAll(list, "  - ", ""))))
}
