package caddyfile_test

import (
	"crypto/ed25519"
	"crypto/rand"
	"crypto/sha256"
	"crypto/x509"
	"encoding/base64"
	"encoding/json"
	"encoding/pem"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/caddyserver/caddy/v2"
)

var (
	fenced      = regexp.MustCompile("(?s)```(caddyfile|json)\n(.*?)```")
	option      = regexp.MustCompile(`^[a-z_]+ `)
	comments    = regexp.MustCompile(`^(\s*#.*\n)*\s*`)
	placeholder = regexp.MustCompile(`\{(env|file)\.([^{}]+)\}`)
)

// documented is a whole Caddyfile or, if isJSON, one handler.
type documented struct {
	place, text string
	isJSON      bool
}

// TestDocumentedConfigs provisions every config in the README, the docs and the examples, as caddy validate does.
func TestDocumentedConfigs(t *testing.T) {
	configs := documentedConfigs(t)
	if len(configs) < 30 {
		t.Errorf("only %d configs were found", len(configs))
	}
	for _, config := range configs {
		t.Run(config.place, func(t *testing.T) {
			switch err := config.validate(t); {
			case strings.Contains(fmt.Sprint(err), "this system cannot enforce the sandbox"):
				t.Skip(err)
			case err != nil:
				t.Errorf("%v in\n%s", err, config.text)
			}
		})
	}
}

func TestDocumentedConfigsAreMoreThanAdapted(t *testing.T) {
	config := documented{text: completed("auth static {\nann {env.TOKEN}\nbob {env.TOKEN}\n}\n")}
	if _, err := adapt(config.text); err != nil {
		t.Fatal(err)
	}
	if err := config.validate(t); !strings.Contains(fmt.Sprint(err), "same token") {
		t.Errorf("got %v, want a refusal of the shared token", err)
	}
}

func TestDocumentedCheckIsTheExample(t *testing.T) {
	if !strings.Contains(read(t, "../docs/extending.md"), read(t, "../examples/check/recipients.go")) {
		t.Error("docs/extending.md does not have examples/check/recipients.go as it is now")
	}
}

func documentedConfigs(t *testing.T) (configs []documented) {
	t.Helper()
	for _, root := range []string{"README.md", "docs", "examples"} {
		must(t, fs.WalkDir(os.DirFS(".."), root, func(path string, entry fs.DirEntry, err error) error {
			switch {
			case err != nil:
				return err
			case entry.Name() == "node_modules":
				return fs.SkipDir
			case entry.IsDir():
			case strings.HasSuffix(path, ".md"):
				configs = append(configs, configsOfPage(path, read(t, "../"+path))...)
			case strings.Contains(strings.ToLower(entry.Name()), "caddyfile") && !strings.HasSuffix(path, ".go"):
				configs = append(configs, documented{place: path, text: read(t, "../"+path)})
			}
			return nil
		}))
	}
	return configs
}

func configsOfPage(path, page string) (configs []documented) {
	page = strings.ReplaceAll(page, "\r\n", "\n")
	for _, at := range fenced.FindAllStringSubmatchIndex(page, -1) {
		place := fmt.Sprintf("%s:%d", path, 1+strings.Count(page[:at[0]], "\n"))
		switch language, text := page[at[2]:at[3]], page[at[4]:at[5]]; {
		case language == "caddyfile":
			configs = append(configs, documented{place: place, text: completed(text)})
		case strings.Contains(text, `"handler"`):
			configs = append(configs, documented{place: place, text: text, isJSON: true})
		}
	}
	return configs
}

// completed puts a directive in a site, and options in a directive.
func completed(snippet string) string {
	switch start := comments.ReplaceAllString(snippet, ""); {
	case strings.HasPrefix(start, "mcp_gateway"):
		return ":8080 {\n" + snippet + "}\n"
	case option.MatchString(start) && !strings.HasPrefix(start, "localhost "):
		return ":8080 {\nmcp_gateway {\nbackend other stdio server\n" + snippet + "}\n}\n"
	}
	return snippet
}

func (d documented) validate(t *testing.T) (err error) {
	t.Helper()
	m := newMachine(t)
	text := withHandler(d.text)
	if !d.isJSON {
		if text, err = adapt(d.text); err != nil {
			return err
		}
	}
	var config any
	if err := json.Unmarshal(text, &config); err != nil {
		return err
	}
	if text, err = json.Marshal(m.furnish("", config)); err != nil {
		return err
	}
	return validate(text)
}

// machine stands in for the reader's: a temporary folder that is its root, and its home and working folder too.
type machine struct {
	t    *testing.T
	root string
}

func newMachine(t *testing.T) machine {
	t.Helper()
	m := machine{t, t.TempDir()}
	t.Chdir(m.root)
	for _, name := range []string{"HOME", "USERPROFILE", "XDG_DATA_HOME", "XDG_CONFIG_HOME"} {
		t.Setenv(name, m.root)
	}
	// Caddy has chosen this before any test runs.
	storage := caddy.DefaultStorage.Path
	caddy.DefaultStorage.Path = caddy.AppDataDir()
	t.Cleanup(func() { caddy.DefaultStorage.Path = storage })
	return m
}

// furnish moves the paths of a config into the machine, and makes the files and variables that it reads.
func (m machine) furnish(field string, value any) any {
	switch value := value.(type) {
	case map[string]any:
		for name, member := range value {
			value[name] = m.furnish(name, member)
		}
	case []any:
		for i, element := range value {
			value[i] = m.furnish(field, element)
		}
	case string:
		switch field {
		case "dir", "filename", "root":
			value = m.path(value)
		case "pem_files":
			return m.write(value, certificate(m.t))
		case "servers_from":
			return m.write(value, fmt.Sprintf(`{"mcpServers": {"s%.4x": {"url": "https://example.com/mcp"}}}`, sha256.Sum256([]byte(value))))
		}
		return placeholder.ReplaceAllStringFunc(value, m.supply)
	}
	return value
}

// supply gives each placeholder a value of its own, which will do for a token or a key.
func (m machine) supply(written string) string {
	parts := placeholder.FindStringSubmatch(written)
	kind, name := parts[1], parts[2]
	digest := sha256.Sum256([]byte(name))
	value := base64.StdEncoding.EncodeToString(digest[:])
	if strings.HasSuffix(name, "_URL") {
		value = "https://example.com/hook"
	}
	if kind == "file" {
		return "{file." + m.write(name, value) + "}"
	}
	m.t.Setenv(name, value)
	return written
}

func (m machine) path(written string) string {
	return filepath.Join(m.root, filepath.Join("/", strings.TrimPrefix(written, "~")))
}

func (m machine) write(written, content string) (path string) {
	path = m.path(written)
	must(m.t, os.MkdirAll(filepath.Dir(path), 0o700))
	must(m.t, os.WriteFile(path, []byte(content), 0o600))
	return path
}

func certificate(t *testing.T) string {
	t.Helper()
	public, private, err := ed25519.GenerateKey(nil)
	must(t, err)
	template := &x509.Certificate{IsCA: true, BasicConstraintsValid: true}
	der, err := x509.CreateCertificate(rand.Reader, template, template, public, private)
	must(t, err)
	return string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: der}))
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
