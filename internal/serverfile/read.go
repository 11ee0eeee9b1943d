// Package serverfile reads the files in which MCP clients keep their servers.
package serverfile

import (
	"bytes"
	"cmp"
	"fmt"
	"io"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/go-json-experiment/json/jsontext"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/caddymcpgateway/caddy-mcp-gateway/internal/private"
	"github.com/caddymcpgateway/caddy-mcp-gateway/internal/secrets"
	"github.com/caddymcpgateway/caddy-mcp-gateway/wire"
)

const (
	maxFileSize = 32 << 20
	maxFiles    = 256
	maxServers  = 1000
	// maxNesting keeps the parser, which recurses, off the end of the stack.
	maxNesting = 10_000
)

// Set is what some files say together.
type Set struct {
	// Servers is the usable ones, by name.
	Servers      []*Server
	Restrictions *Restrictions
	// Problems names the entries that are left out, and why.
	Problems []string
	// Stamps tells when any of that may have changed. It is set even with an error.
	Stamps Stamps

	entries map[string]located
	read    []string
	vouched *Set
	// frozen is set by [Set.Freeze].
	frozen *Set
}

// located is an entry as it is written.
type located struct {
	file, name string
	text       jsontext.Value
}

// document is one file. Clients keep much else in theirs.
type document struct {
	MCPServers map[string]jsontext.Value `json:"mcpServers"`
	Servers    map[string]jsontext.Value `json:"servers"`
	// MCP is in the settings of VS Code, and Projects in those of Claude Code.
	MCP      *document                 `json:"mcp"`
	Projects map[string]jsontext.Value `json:"projects"`

	ConfigPaths []string  `json:"configPaths"`
	Security    *security `json:"security"`

	DisabledServers     []string            `json:"disabledServers"`
	DisabledMCPServers  []string            `json:"disabledMcpServers"`
	DisabledJSONServers []string            `json:"disabledMcpjsonServers"`
	DisabledTools       map[string][]string `json:"userDisabledToolsByServer"`

	Others map[string]jsontext.Value `json:",embed"` //nolint:staticcheck // It knows an older name of the option.
}

// Read merges the files. Of two servers with one name, the later counts. With
// an error nothing of them may be used, since what is broken may be a restriction.
//
// vouched is nil unless a child may have written the files since it was read. They then get no more than it had.
func Read(paths []string, vouched *Set) (*Set, error) {
	s := &Set{Restrictions: new(Restrictions), vouched: vouched, Stamps: Stamps{}, entries: map[string]located{}}
	for _, path := range paths {
		if err := s.include(path, ""); err != nil {
			return s, err
		}
	}
	if len(s.entries) > maxServers {
		return s, fmt.Errorf("the files have more than %d servers", maxServers)
	}
	for _, key := range slices.Sorted(maps.Keys(s.entries)) {
		entry := s.entries[key]
		if server, err := s.resolve(entry); err != nil {
			s.Note(entry.file, entry.name, err)
		} else if server != nil {
			s.admit(server)
		}
	}
	s.keepRestrictions()
	return s, nil
}

// Note says why a server is left out.
func (s *Set) Note(file, server string, why error) {
	s.Problems = append(s.Problems, fmt.Sprintf("%s: the server %s is left out: %v", file, wire.Excerpt(server), why))
}

// Abs returns a path that may start with ~, or be relative to a folder, in full.
func Abs(path, folder string) string {
	if home, err := os.UserHomeDir(); err == nil && (path == "~" || strings.HasPrefix(filepath.ToSlash(path), "~/")) {
		return filepath.Join(home, path[1:])
	}
	if !filepath.IsAbs(path) {
		path = filepath.Join(folder, path)
	}
	if full, err := filepath.Abs(path); err == nil {
		return full
	}
	return path
}

func (s *Set) include(path, folder string) error {
	if path = Abs(path, folder); slices.Contains(s.read, path) {
		return nil
	}
	if s.read = append(s.read, path); len(s.read) > maxFiles {
		return fmt.Errorf("%s: configPaths lead to more than %d files", path, maxFiles)
	}
	text, err := s.load(path)
	if err != nil {
		return err
	}
	if servedAbove(path) {
		return fmt.Errorf("%s: the gateway that started this one already serves it, so an entry there points back at the gateway", path)
	}
	var d document
	if err := parse(text, &d); err != nil {
		return fmt.Errorf("%s: %w", path, err)
	}
	before := len(s.entries)
	if err := s.merge(path, &d, false); err != nil {
		return fmt.Errorf("%s: %w", path, err)
	}
	if d.MCPServers == nil && d.Servers == nil && d.Security == nil && d.ConfigPaths == nil && len(s.entries) == before {
		s.Problems = append(s.Problems, path+`: it has no "mcpServers" or "servers"`)
	}
	return nil
}

// load returns a file's text in UTF-8.
func (s *Set) load(path string) ([]byte, error) {
	if s.Stamps.note(path); s.vouched != nil && s.vouched.Stamps[path] == nil {
		return nil, fmt.Errorf("%s is new, %s", path, needsReload)
	}
	private.Keep(path, private.ReadOnly)
	file, err := os.Open(path) //nolint:gosec // The operator has named it.
	if err != nil {
		return nil, err
	}
	defer func() { _ = file.Close() }()
	text, err := io.ReadAll(io.LimitReader(transform.NewReader(file, unicode.BOMOverride(transform.Nop)), maxFileSize+1))
	if len(text) > maxFileSize {
		return nil, fmt.Errorf("%s: it is larger than %d MiB", path, maxFileSize>>20)
	}
	return text, err
}

func (s *Set) merge(path string, d *document, inner bool) error {
	servers := []map[string]jsontext.Value{d.MCPServers, d.Servers}
	if d.MCPServers == nil && d.Servers == nil { // A plugin's file has nothing but its servers.
		bare := maps.Clone(d.Others)
		maps.DeleteFunc(bare, func(_ string, text jsontext.Value) bool {
			return !isEntry(text)
		})
		servers = append(servers, bare)
	}
	for _, group := range servers {
		for _, name := range slices.Sorted(maps.Keys(group)) {
			key := strings.ToLower(backendName(name))
			if earlier, twice := s.entries[key]; twice && !bytes.Equal(wire.Value(earlier.text).Canonical(), wire.Value(group[name]).Canonical()) {
				var lists toolLists
				if err := cmp.Or(decode(earlier.text, &lists), lists.restrict(s.Restrictions, name)); err != nil && wire.Value(earlier.text).IsObject() {
					return fmt.Errorf("the server %s: %w", wire.Excerpt(name), err)
				}
				s.Note(earlier.file, earlier.name, fmt.Errorf("%s has a later one of that name", path))
			}
			if s.entries[key] = (located{path, name, group[name]}); hasCredentials(group[name]) {
				private.Keep(path, private.Hidden)
			}
		}
	}
	if err := s.restrict(path, d, inner); err != nil {
		return err
	}
	for _, included := range d.ConfigPaths {
		if err := s.include(included, filepath.Dir(path)); err != nil {
			return err
		}
	}
	if d.MCP != nil {
		if err := s.merge(path, d.MCP, true); err != nil {
			return err
		}
	}
	here := Abs(".", "")
	for folder, text := range d.Projects {
		if filepath.Clean(folder) == here {
			var project document
			return cmp.Or(decode(text, &project), s.merge(path, &project, true))
		}
	}
	return nil
}

func isEntry(text jsontext.Value) bool {
	return slices.ContainsFunc([]string{"command", "url", "serverUrl", "httpUrl"}, func(key string) bool { return wire.Value(text).Get(key).IsString() })
}

// hasCredentials spares a file without any from being hidden, which would trouble a server that works on its repository.
func hasCredentials(entry jsontext.Value) bool {
	var args []string
	for arg := range wire.Value(entry).Get("args").Elements() {
		args = append(args, arg.Text())
	}
	return slices.ContainsFunc(slices.Concat(secrets.Credentials("", string(entry)), secrets.InArguments(args)), func(found string) bool {
		return !strings.HasPrefix(found, "$") && !secrets.HasPlaceholder(found)
	})
}
