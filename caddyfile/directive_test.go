package caddyfile_test

import (
	"bytes"
	"encoding/json"
	"flag"
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/caddyserver/caddy/v2"
	"github.com/caddyserver/caddy/v2/caddyconfig"
	_ "github.com/caddyserver/caddy/v2/modules/standard"

	_ "github.com/caddymcpgateway/caddy-mcp-gateway"
)

var update = flag.Bool("update", false, "rewrite the expected JSON")

func adapt(caddyfile string) ([]byte, error) {
	adapted, _, err := caddyconfig.GetAdapter("caddyfile").Adapt([]byte(caddyfile), map[string]any{"filename": "Caddyfile"})
	return adapted, err
}

func read(t *testing.T, path string) string {
	t.Helper()
	content, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	return string(content)
}

func TestAdaptations(t *testing.T) {
	for _, name := range []string{"smallest", "everything"} {
		written, golden := read(t, "testdata/"+name+".caddyfile"), "testdata/"+name+".json"
		for form, caddyfile := range map[string]string{
			"plain": written, "saved on Windows": "\uFEFF" + strings.ReplaceAll(written, "\n", "\r\n"),
		} {
			adapted, err := adapt(caddyfile)
			if err != nil {
				t.Fatalf("%s, %s: %v", name, form, err)
			}
			var got bytes.Buffer
			if err := json.Indent(&got, append(bytes.ReplaceAll(adapted, []byte(`\r`), nil), '\n'), "", "\t"); err != nil {
				t.Fatal(err)
			}
			if *update {
				if err := os.WriteFile(golden, got.Bytes(), 0o600); err != nil {
					t.Fatal(err)
				}
			}
			if got.String() != read(t, golden) {
				t.Errorf("%s, %s: got\n%s", name, form, &got)
			}
		}
	}
}

func TestErrorsNameTheLineAndTheMend(t *testing.T) {
	// Each fault is on the line that is marked.
	for lines, mend := range map[string]string{
		"idle_timout 1m #":               "idle_timeout",
		"idle_timeout 30 #":              "such as 30s",
		"max_message lots #":             "such as 32MiB",
		"max_buffered 256 #":             "at least 1MiB",
		"max_message 32 #":               "from 1KiB",
		"max_processes 0 #":              "positive",
		"max_name_length 65 #":           "from 16 to 64",
		"path mcp #":                     "starts with '/'",
		"path /a\npath /b #":             "keep one",
		"origins * #":                    "scheme://host",
		"secret hunter2 #":               "openssl rand",
		"auth oidc https://id.example #": "add audience",
		"auth oidc http://id.example {\naudience a\n} #": "https://",
		"auth github #": "add orgs",
		"auth aws_sts {\nmap arn:aws:sts::*:user/a\n} #":                    "with its account",
		"auth server {\nupstream https://id.example {\nclient_id a\n}\n} #": "who may log in",
		"auth server {\nupstream https://id.example #\n}":                   "client_id",
		"auth oidc2 #":                                                              "static",
		"auth static {\nann #\n}":                                                   "<user> <token>",
		"backend stdio server #":                                                    "backend <name> stdio <command>",
		"backend a stdio #":                                                         "<command>",
		"backend a stdin server #":                                                  "http, sse, stdio",
		"backend OK stdio server #":                                                 "rename one",
		"backend a:b stdio server #":                                                "other than ':'",
		"backend a http example.com/mcp #":                                          "https://",
		"backend a stdio server {file.token} #":                                     "{file../token}",
		"backend a stdio server {\nenv A=b #\n}":                                    "<key> <value>",
		"backend a stdio server {\nenv A {path} #\n}":                               "{env.NAME}",
		"backend a stdio server {\nheader A b #\n}":                                 "dir, env, guardrails, hidden",
		"backend a stdio server {\nisolation session #\n}":                          "conversation|user|shared",
		"backend a http http://x {\nheader A Bearer b #\n}":                         "quote a value",
		"backend a http http://x {\nheader A: b #\n}":                               "no colon",
		"backend a http http://x {\ncredentials oath #\n}":                          "oauth, passthrough",
		"backend a http http://x {\ncredentials passthrough Authorization #\n}":     "another header",
		"backend a http http://x {\ncredentials token_exchange #\n}":                "set issuer",
		"backend a http http://x {\ncredentials client_credentials #\n}":            "client_secret",
		"backend a http http://x {\ncredentials oauth {\nparameter state x #\n}\n}": "decides state",
		"expose routers #":                                                          "tools, router or top_k",
		"expose top_k five files #":                                                 "a number",
		"expose top_k 5 #":                                                          "a purpose",
		"expose router {\nembeddings localhost #\n}":                                "https://",
		"policy deny x #":                                                           "on a line of its own",
		"policy {\nblock x #\n}":                                                    "deny, deny_if",
		"policy {\ndeny #\n}":                                                       "too few",
		"policy {\ndeny a, b #\n}":                                                  "with spaces",
		"policy {\ndeny “a” #\n}":                                                   "straight double quotes",
		"policy {\ndeny /a(/ #\n}":                                                  "missing closing )",
		"policy {\ndeny /a #\n}":                                                    "end with / or /i",
		"policy {\ndeny a\n}\npolicy { #\ndeny b\n}":                                "merge",
		"policy {\ndeny_if tool == 'a' #\n}":                                        "quote a value",
		"policy {\ndeny_if `tol == 'a'` #\n}":                                       "undeclared reference to 'tol'",
		"approval {\nreviewers `tool == 'a'` #\n}":                                  "undeclared reference",
		"approval {\nnotify slack #\n}":                                             "https://",
		"rug_pull stop #":                                                           "kill|withhold|alert|off",
		"overrides {\na {\nname a.b\n} #\n}":                                        "letters, digits",
		"budget {\nrate * 10/m #\n}":                                                "<pattern> <n> <window",
		"budget {\nmax_result 10 #\n}":                                              "at least 512",
		"guardrails {\ndeny_results a* #\n}":                                        "every string",
		"validate no #":                                                             "on|off",
		"redact #":                                                                  "redact secrets pii",
		"redact secret #":                                                           "secrets and pii",
		"webhook http://x {\ninspect all #\n}":                                      "calls and results",
		"record #":                                                                  "<dir>",
		"server_requests {\nallow samples #\n}":                                     "sampling",
	} {
		caddyfile := ":8080 {\nmcp_gateway {\nbackend ok stdio server\n" + lines + "\n}\n}\n"
		before, _, _ := strings.Cut(caddyfile, "#")
		line := 1 + strings.Count(before, "\n")
		_, err := adapt(caddyfile)
		if text := fmt.Sprint(err); !strings.Contains(text, mend) || !strings.Contains(text, fmt.Sprint("Caddyfile:", line)) {
			t.Errorf("%q: got %q, want line %d and %q", lines, text, line, mend)
		}
	}
}

func validate(config []byte) error {
	var parsed caddy.Config
	if err := caddy.StrictUnmarshalJSON(caddy.RemoveMetaFields(config), &parsed); err != nil {
		return err
	}
	return caddy.Validate(&parsed)
}

func withHandler(handler string) []byte {
	return []byte(`{"apps":{"http":{"servers":{"s":{"listen":[":8080"],"routes":[{"handle":[` + handler + `]}]}}}}}`)
}

func TestJSONIsValidated(t *testing.T) {
	const backend = `"backends":[{"name":"a","transport":{"type":"stdio","command":"x"}`
	for fields, cause := range map[string]string{
		`"name":"../up"`:                                             "not a name",
		`"max_processes":-1`:                                         "positive",
		`"backends":[{"name":"a"}]`:                                  "no transport",
		backend + `,"isolation":"session"}]`:                         "conversation|user|shared",
		backend + `,"isolaton":"user"}]`:                             "unknown field",
		`"checks":[{"deny":["x"]}]`:                                  "names its module",
		`"checks":[{"check":"policy","deny":["/(/"]}]`:               "missing closing )",
		`"checks":[{"check":"server_requests","allow":["all"]}]`:     "sampling",
		`"auth":[{"source":"static","tokens":{"a":"{env.UNSET_}"}}]`: "set UNSET_ in the environment",
		`"auth":[{"source":"static","tokens":{"a":"t","b":"t"}}]`:    "same token",
		`"backends":[{"name":"a","isolation":"shared","transport":{"type":"stdio","command":"x","dir":"{mcp.caller}"}}]`: "use isolation user",
	} {
		if err := validate(withHandler(`{"handler":"mcp_gateway",` + fields + `}`)); !strings.Contains(fmt.Sprint(err), cause) {
			t.Errorf("%s: got %v, want %q", fields, err, cause)
		}
	}
}
