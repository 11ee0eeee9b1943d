package serverfile

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/go-json-experiment/json/jsontext"
	"golang.org/x/text/encoding/unicode"

	"github.com/caddymcpgateway/caddy-mcp-gateway/checks"
)

func read(t testing.TB, name, text string) (*Set, error) {
	t.Helper()
	path := filepath.Join(t.TempDir(), name)
	if err := errors.Join(os.MkdirAll(filepath.Dir(path), 0o700), os.WriteFile(path, []byte(text), 0o600)); err != nil {
		t.Fatal(err)
	}
	return Read([]string{path}, nil)
}

// summary has the servers and the problems, or the error, without what differs from run to run.
func summary(t *testing.T, name, text string) string {
	t.Helper()
	set, err := read(t, name, text)
	if err != nil {
		return "error: " + err.Error()
	}
	for _, server := range set.Servers {
		server.File = ""
		delete(server.Transport.Env, servedVariable)
	}
	servers, _ := json.Marshal(set.Servers)
	return fmt.Sprint(string(servers), set.Problems)
}

func TestAsPeopleSaveIt(t *testing.T) {
	const clean = "{\n  \"mcpServers\": {\n    \"Zoë's files\": {\"command\": \"npx\", \"args\": [\"C:\\\\Users\\\\Zoë\", \"http://a//b\"]}\n  }\n}"
	utf16, _ := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(clean)
	want := summary(t, "a.json", clean)
	if !strings.Contains(want, `["C:\\Users\\Zoë","http://a//b"]`) {
		t.Fatal(want)
	}
	for name, text := range map[string]string{
		"CRLF": strings.ReplaceAll(clean, "\n", "\r\n"), "BOM": "\uFEFF" + clean, "UTF-16": utf16,
		"comments":        "// mine\n" + strings.Replace(clean, "{\n", "{ /* a */\n", 1) + " // end",
		"trailing commas": strings.NewReplacer(`"]}`, `",],},`).Replace(clean),
		"other keys":      strings.NewReplacer("mcpServers", "servers", `"command"`, `"type": "stdio", "alwaysAllow": ["a"], "disabled": false, "command"`).Replace(clean),
		"settings":        `{"editor.fontSize": 1, "mcp": ` + clean + "}",
	} {
		if got := summary(t, "a.json", text); got != want {
			t.Errorf("%s: got %s", name, got)
		}
	}
}

func TestEntries(t *testing.T) {
	t.Setenv("SET", "a-value")
	t.Setenv("EMPTY", "")
	for entry, want := range map[string]string{
		`{"command": "a", "args": ["${SET}", "${env:SET}", "${EMPTY}", "${NONE:-else}", 1, "$SET", "${1##*/}"]}`: `["{env.SET}","{env.SET}","","else","1","$SET","${1##*/}"]`,
		`{"command": "a", "env": {"A": "$SET", "B": "$ECRET", "C": true}}`:                                       `{"A":"{env.SET}","B":"$ECRET","C":"true"}`,
		`{"command": "a", "args": ["${OWN}"], "env": {"OWN": "x"}}`:                                              `["${OWN}"]`,
		`{"command": "go run 'my server'"}`:                                                                      `"command":"go","args":["run","my server"]`,
		`{"command": "a", "args": ["${workspaceFolderBasename}"]}`:                                               `"args":["project"]`,
		`{"command": "a", "timeout": 60, "visibility": "hidden"}`:                                                `"Hidden":true,"Timeout":60000000000`,
		`{"serverUrl": "https://a/sse", "type": "sse"}`:                                                          `{"type":"sse","url":"https://a/sse"},"OAuth":{"type":"oauth"}`,
		`{"url": "https://a", "auth": {"CLIENT_ID": "b"}}`:                                                       `"client_id":"b"`,
		`{"url": "https://a", "headers": {"authorization": "Bearer ${SET}"}}`:                                    `"Bearer {env.SET}"}},"OAuth":null`,
		`{"command": "a", "disabled": "true"}`:                                                                   "null[]",
		`{"command": "a", "enabled": false}`:                                                                     "null[]",
		`{"command": "a", "disabled": "yes"}`:                                                                    "true or false",
		`{"command": "KEY=a-value server"}`:                                                                      "neither a program",
		`{"command": "a", "isActive": false}`:                                                                    "cannot enforce",
		`{"command": "a", "args": ["${SET}"], "env": {"SET": "x"}}`:                                              `["${SET}"]`,
		`{"command": "${NONE}"}`:                                                                                 "needs the variable NONE",
		`{"command": "a", "env": {"A": "${input:key}"}}`:                                                         "only an editor",
		`{"command": "a", "envFile": "none"}`:                                                                    "its envFile",
		`{"command": "a", "sandboxEnabled": true}`:                                                               `cannot enforce its "sandboxEnabled"`,
		`{"command": "a", "args": "b"}`:                                                                          `"args" has a value of the wrong type`,
		`{"url": "wss://a", "type": "ws"}`:                                                                       "needs either",
	} {
		if got := summary(t, "project/.vscode/mcp.json", `{"servers": {"one": `+entry+"}}"); !strings.Contains(got, want) || strings.Contains(got, "a-value") {
			t.Errorf("%s: got %s, want %s", entry, got, want)
		}
	}
}

func TestBrokenFilesSayWhere(t *testing.T) {
	for text, want := range map[string]string{
		"":                                      "is empty",
		"[]":                                    "must be an object",
		"{\n\"a\": 1\n\"b\": 2}":                "line 3",
		"{\n\"a\": \"C:\\secret\"}":             "line 2, column 6: this is no JSON value",
		"{\n\"a\": \"Zo\xeb\"}":                 "line 2: this is not valid text",
		"{\"security\": {},\n\"security\": {}}": `line 2: "security" is there twice`,
		`{"security": {"blockedTools": "a"}}`:   "wrong type",
		`{"security": {"blockTools": ["a"]}}`:   "cannot enforce",
		`{"security": {"blockedTools": ["/a(?!b)/"]}}`: "cannot be enforced",
		`{"blockedTools": ["a"]}`:                      `under "security"`,
		`{"configPaths": ["none.json"]}`:               "none.json",
		strings.Repeat(`["]",`, 1<<15):                 "nests deeper",
	} {
		if got := summary(t, "a.json", text); !strings.HasPrefix(got, "error: ") || !strings.Contains(got, want) || strings.Contains(got, "secret") {
			t.Errorf("%.60q: got %s, want %s", text, got, want)
		}
	}
}

func TestRestrictions(t *testing.T) {
	targets := strings.Fields("a:read a:Delete a:b__read b:read b:write other:read other:delete")
	for rules, want := range map[string]string{
		`"security": {"blockedTools": ["delete", "mcp__b__write"]}`:                    "a:read a:b__read b:read other:read",
		`"security": {"blockedTools": ["/^(re|wr)/i"]}`:                                "a:Delete a:b__read other:delete",
		`"security": {"allowedTools": ["b__read"]}`:                                    "b:read other:read other:delete",
		`"servers": {"b": {"command": "b", "tools": ["*"], "includeTools": ["read"]}}`: "a:read a:Delete a:b__read b:read other:read other:delete",
		`"security": {"allowedTools": []}`:                                             "other:read other:delete",
		`"security": {"allowedPackages": ["/^A$/i"]}`:                                  "a:read a:Delete a:b__read other:read other:delete",
		`"security": {"blockedPackages": ["A", "other"]}`:                              "b:read b:write",
		`"servers": {"b": {"command": "b", "disabledTools": ["read"]}}`:                "a:read a:Delete a:b__read b:write other:read other:delete",
	} {
		set, err := read(t, "a.json", `{"mcpServers": {"a": {"command": "a"}, "b": {"command": "b"}}, `+rules+"}")
		if err != nil {
			t.Fatal(err)
		}
		var allowed []string
		for _, target := range targets {
			backend, tool, _ := strings.Cut(target, ":")
			if set.Restrictions.CheckDefinition(&checks.Listing{Target: checks.Target{Backend: backend, Kind: checks.Tool, Name: tool}}).Action == checks.Allowed {
				allowed = append(allowed, target)
			}
		}
		if got := strings.Join(allowed, " "); got != want {
			t.Errorf("%s: got %s, want %s", rules, got, want)
		}
	}
}

// FuzzEntry reads no other file, whatever the entry names.
func FuzzEntry(f *testing.F) {
	f.Add(`{"url": "${A:-b}${/}", "tools": ["/a/i"], "timeout": 1e3} // c`)
	f.Fuzz(func(t *testing.T, text string) {
		var e entry
		var written jsontext.Value
		if parse([]byte(text), &written) != nil || decode(written, &e) == nil && e.EnvFile != "" {
			return
		}
		set := &Set{Restrictions: new(Restrictions)}
		if server, err := set.resolve(located{"a.json", "a", written}); err == nil && server != nil && server.Transport.Type == "" {
			t.Error("a server has no transport")
		}
	})
}
