// Package serverfile reads the files in which MCP clients keep their servers.
package serverfile

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
	"github.com/tailscale/hujson"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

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
func Read(paths []string) (*Set, error) {
	s := &Set{Restrictions: new(Restrictions), Stamps: Stamps{}, entries: map[string]located{}}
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
			s.Servers = append(s.Servers, server)
		}
	}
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
	for _, included := range d.ConfigPaths {
		if err := s.include(included, filepath.Dir(path)); err != nil {
			return err
		}
	}
	return nil
}

// load returns a file's text in UTF-8.
func (s *Set) load(path string) ([]byte, error) {
	s.Stamps.note(path)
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

func (s *Set) merge(path string, d *document, inProject bool) error {
	servers := []map[string]jsontext.Value{d.MCPServers, d.Servers}
	if d.MCPServers == nil && d.Servers == nil { // A plugin's file has nothing but its servers.
		bare := maps.Clone(d.Others)
		maps.DeleteFunc(bare, func(_ string, text jsontext.Value) bool {
			return !wire.Value(text).Get("command").IsString() && !wire.Value(text).Get("url").IsString()
		})
		servers = append(servers, bare)
	}
	for _, group := range servers {
		for _, name := range slices.Sorted(maps.Keys(group)) {
			key := strings.ToLower(backendName(name))
			if earlier, twice := s.entries[key]; twice && !bytes.Equal(wire.Value(earlier.text).Canonical(), wire.Value(group[name]).Canonical()) {
				s.Note(earlier.file, earlier.name, fmt.Errorf("%s has a later one of that name", path))
			}
			s.entries[key] = located{path, name, group[name]}
		}
	}
	if err := s.restrict(path, d, inProject); err != nil {
		return err
	}
	if d.MCP != nil {
		if err := s.merge(path, d.MCP, false); err != nil {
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

// parse says where the fault is, and never quotes the file, which has credentials.
func parse(text []byte, into any) error {
	if len(bytes.TrimSpace(text)) == 0 {
		return errors.New("it is empty")
	}
	depth := 0
	for _, c := range text {
		switch c {
		case '}', ']':
			depth = max(depth-1, 0)
		case '{', '[':
			if depth++; depth > maxNesting {
				return fmt.Errorf("it nests deeper than %d levels", maxNesting)
			}
		}
	}
	// Comments become spaces, so positions stay. The last comment may lack its line break.
	standard, err := hujson.Standardize(append(bytes.Clone(text), '\n'))
	if err != nil {
		fault := strings.TrimPrefix(err.Error(), "hujson: ")
		if place, _, quotes := strings.Cut(fault, "invalid literal"); quotes {
			fault = place + `this is no JSON value; text needs straight double quotes, and \\ for a backslash`
		}
		return errors.New(fault)
	}
	err = json.Unmarshal(standard, into, json.MatchCaseInsensitiveNames(true))
	if err == nil {
		return nil
	}
	offset, fault := explain(err)
	return fmt.Errorf("line %d: %s", 1+bytes.Count(standard[:min(offset, len(standard))], []byte("\n")), fault)
}

func decode(text jsontext.Value, into any) error {
	if err := json.Unmarshal(text, into, json.MatchCaseInsensitiveNames(true)); err != nil {
		_, fault := explain(err)
		return errors.New(fault)
	}
	return nil
}

func explain(err error) (offset int, fault string) {
	if syntax, ok := errors.AsType[*jsontext.SyntacticError](err); ok {
		if errors.Is(err, jsontext.ErrDuplicateName) {
			return int(syntax.ByteOffset), wire.Excerpt(syntax.JSONPointer.LastToken()) + " is there twice; keep one"
		}
		return int(syntax.ByteOffset), "this is not valid text; save the file as UTF-8"
	}
	semantic, ok := errors.AsType[*json.SemanticError](err)
	switch {
	case !ok:
		return 0, err.Error()
	case errors.Is(err, json.ErrUnknownName):
		return int(semantic.ByteOffset), wire.Excerpt(string(semantic.JSONPointer)) + " is unknown"
	case semantic.JSONPointer == "":
		return 0, "it must be an object"
	}
	return int(semantic.ByteOffset), wire.Excerpt(string(semantic.JSONPointer)[1:]) + " has a value of the wrong type"
}
