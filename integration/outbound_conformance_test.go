//go:build node

package integration

import (
	"cmp"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/caddymcpgateway/caddy-mcp-gateway/internal/mcptest"
)

// TestConformanceAsOAuthClient puts the gateway in front of the suite's protected servers, and plays the client and its browser.
func TestConformanceAsOAuthClient(t *testing.T) {
	for revision, want := range map[string]int{mcptest.Sessions: 14, mcptest.Stateless: 24} {
		// The scenario that is left out can fetch a URL that is not on this machine.
		scenarios := slices.DeleteFunc(scoredScenarios(t, "client", revision), func(name string) bool {
			return !strings.HasPrefix(name, "auth/") || name == "auth/offline-access-scope"
		})
		equal(t, "scenarios", len(scenarios), want)
		for _, scenario := range scenarios {
			t.Run(revision+" "+scenario, func(t *testing.T) {
				t.Parallel()
				playScenario(t, revision, scenario)
			})
		}
	}
}

func playScenario(t *testing.T, revision, scenario string) {
	// The suite starts a command and waits for it. Ours only hands the scenario over to this test.
	started, played := make(chan mcptest.JSON), make(chan struct{})
	handover := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		started <- body
		select {
		case <-played:
		case <-t.Context().Done():
		}
	}))
	t.Cleanup(handover.Close)
	dir, finished := t.TempDir(), make(chan string, 1)
	go func() {
		output, err := exec.CommandContext(t.Context(), "node", "--import", "./node/loopback.mjs", npmProgram(t, "conformance"), "client",
			"--command", "node node/handover.mjs "+handover.URL, "--scenario", scenario, "--spec-version", revision, "--timeout", "120000", "-o", dir).CombinedOutput()
		finished <- fmt.Sprint(string(output), err)
	}()
	var given mcptest.JSON
	select {
	case given = <-started:
	case output := <-finished:
		t.Fatal(output)
	}

	var options []string
	if id := given.Get("context", "client_id").Text(); id != "" {
		options = append(options, "client_id "+id, "client_secret "+given.Get("context", "client_secret").Text())
	}
	if scenario == "auth/basic-cimd" { // It wants a document at an address of its own. TestClientMetadataDocument covers ours.
		options = append(options, "client_id https://conformance-test.local/client-metadata.json")
	}
	caddy, browser := vaultGateway(t, block("backend suite http "+given.Get("url").Text(), block("credentials oauth", options...)))
	c := caddy.Client(revision).Connect()
	var said string
	for range 6 { // More than the suite allows, so that the limit on retries is the gateway's.
		said = c.Call("test-tool", object{}).Says()
		link := linkInText.FindString(said)
		if link == "" {
			break
		}
		if end := browser.browse(browser.consent(link, "")); end.StatusCode != http.StatusOK {
			said = end.String()
			break
		}
	}
	close(played)
	output := <-finished

	// A scenario that wants a refusal would pass for any failure, so ours must be for its reason.
	contains(t, said, cmp.Or(map[string]string{
		"auth/scope-retry-limit": "HTTP 403", "auth/resource-mismatch": "another resource", "auth/metadata-issuer-mismatch": "another issuer",
		"auth/iss-supported-missing": "as its issuer", "auth/iss-wrong-issuer": "as its issuer", "auth/iss-unexpected": "as its issuer", "auth/iss-normalized": "as its issuer",
	}[scenario], "test"))
	lacks(t, said, "test-tool")
	files, _ := filepath.Glob(filepath.Join(dir, "*", "*", "checks.json"))
	if len(files) != 1 {
		t.Fatalf("no result: %s", output)
	}
	content, err := os.ReadFile(files[0])
	must(t, err)
	checks := mcptest.JSON(content).List()
	for _, check := range checks {
		if status := check.Get("status").Text(); status == "FAILURE" || status == "WARNING" {
			t.Errorf("%s", check)
		}
	}
	contains(t, output, "OVERALL: PASSED")
	contains(t, strings.Join(mcptest.JSON(content).Each("status"), " "), "SUCCESS")
}
