package serverfile

import (
	"cmp"
	"errors"
	"fmt"
	"os/exec"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/go-json-experiment/json/jsontext"
	"github.com/joho/godotenv"

	"github.com/caddymcpgateway/caddy-mcp-gateway/internal/private"
	"github.com/caddymcpgateway/caddy-mcp-gateway/wire"
)

// Server is an entry in the terms of the gateway's config. Variables have become placeholders, so it has none of their values.
type Server struct {
	File, Name, Description string
	Hidden                  bool
	Timeout                 time.Duration
	Transport               Transport
	// OAuth is set for a remote server that may want a login.
	OAuth *OAuth

	fromEnvFile bool
}

// Transport is the JSON of a backend module.
type Transport struct {
	Type    string            `json:"type"`
	Command string            `json:"command,omitempty"`
	Args    []string          `json:"args,omitempty"`
	Env     map[string]string `json:"env,omitempty"`
	Dir     string            `json:"dir,omitempty"`
	URL     string            `json:"url,omitempty"`
	Headers map[string]string `json:"headers,omitempty"`
}

// OAuth is the JSON of those credentials.
type OAuth struct {
	Type         string   `json:"type"`
	ClientID     string   `json:"client_id,omitempty"`
	ClientSecret string   `json:"client_secret,omitempty"`
	Scopes       []string `json:"scopes,omitempty"`
}

// entry is a server in any client's spelling.
type entry struct {
	Type      string `json:"type"`
	Transport scalar `json:"transport"`

	Command string            `json:"command"`
	Args    []scalar          `json:"args"`
	Env     map[string]scalar `json:"env"`
	EnvFile string            `json:"envFile"`
	Cwd     string            `json:"cwd"`

	URL       string            `json:"url"`
	ServerURL string            `json:"serverUrl"`
	HTTPURL   string            `json:"httpUrl"`
	Headers   map[string]scalar `json:"headers"`
	OAuth     jsontext.Value    `json:"oauth"`
	Auth      jsontext.Value    `json:"auth"`

	Name        string `json:"name"`
	Description string `json:"description"`
	Visibility  string `json:"visibility"`
	Timeout     scalar `json:"timeout"`

	Disabled scalar `json:"disabled"`
	Enabled  scalar `json:"enabled"`
	toolLists

	// These are about a client's own prompts.
	AlwaysAllow jsontext.Value `json:"alwaysAllow"`

	Others map[string]jsontext.Value `json:",embed"` //nolint:staticcheck // It knows an older name of the option.
}

type toolLists struct {
	DisabledTools []string `json:"disabledTools"`
	BlockedTools  []string `json:"blockedTools"`
	ExcludeTools  []string `json:"excludeTools"`
	AllowedTools  []string `json:"allowedTools"`
	IncludeTools  []string `json:"includeTools"`
	EnabledTools  []string `json:"enabledTools"`
	Tools         []string `json:"tools"`
}

// scalar is text, which people also write as a number or a boolean.
type scalar string

// UnmarshalJSON implements [json.Unmarshaler].
func (s *scalar) UnmarshalJSON(text []byte) error {
	switch value := wire.Value(text); {
	case value.IsObject() || value.IsArray():
		return errors.New("not text")
	case value.IsString():
		*s = scalar(value.Text())
	case value.IsSet():
		*s = scalar(text)
	}
	return nil
}

// backendName replaces the one character that patterns need for themselves.
func backendName(name string) string { return strings.ReplaceAll(strings.TrimSpace(name), ":", "-") }

// resolve returns nil for a server that is switched off.
func (s *Set) resolve(at located) (*Server, error) {
	r, name := s.Restrictions, backendName(at.name)
	if isComment(at.name) && !wire.Value(at.text).IsObject() {
		return nil, nil //nolint:nilnil // It is no server.
	}
	if r.named == nil {
		r.named = map[string]string{}
	}
	r.named[strings.ToLower(name)] = at.name
	var e entry
	if err := decode(at.text, &e); err != nil {
		return nil, err
	}
	off, err := e.switchedOff()
	if err = cmp.Or(err, e.restrict(r, name)); off || err != nil || !r.packages.admits(true, name, at.name) {
		return nil, err
	}
	server := &Server{File: at.file, Name: name, Description: cmp.Or(e.Description, e.Name), Hidden: strings.EqualFold(e.Visibility, "hidden")}
	if e.Timeout != "" {
		if server.Timeout, err = time.ParseDuration(string(e.Timeout) + "ms"); err != nil || server.Timeout < 0 {
			return nil, errors.New("its timeout is not a number of milliseconds")
		}
		if server.Timeout < time.Second { // Some clients count in seconds.
			server.Timeout *= 1000
		}
	}
	v := &variables{workspace: workspaceOf(at.file)}
	address := strings.TrimSpace(cmp.Or(e.URL, e.ServerURL, e.HTTPURL))
	switch kind := strings.ToLower(cmp.Or(e.Type, string(e.Transport))); {
	case e.Command != "" && (kind == "stdio" || kind == "local" || kind == "" && address == ""):
		err = s.resolveProcess(server, &e, v)
	case address != "" && (kind == "" && e.Command == "" || kind == "sse" || kind == "remote" || strings.Contains(kind, "http")):
		// Many an entry says sse of a server that has moved on, and http falls back to sse.
		if server.Transport.Type, server.Transport.URL = "http", v.translate(address); kind == "sse" && !strings.HasSuffix(strings.TrimSuffix(address, "/"), "/mcp") {
			server.Transport.Type = "sse"
		}
		server.Transport.Headers, server.OAuth = v.translateAll(e.Headers), e.login(v)
	default:
		err = errors.New(`it needs either a "command" (of type stdio) or a "url" (of type http or sse)`)
	}
	return server, cmp.Or(err, v.err)
}

func (e *entry) switchedOff() (bool, error) {
	disabled, enabled := strings.ToLower(cmp.Or(string(e.Disabled), "false")), strings.ToLower(cmp.Or(string(e.Enabled), "true"))
	if disabled != "true" && disabled != "false" || enabled != "true" && enabled != "false" {
		return false, errors.New("disabled and enabled must be true or false")
	}
	return disabled == "true" || enabled == "false", nil
}

func (e *entry) restrict(r *Restrictions, name string) error {
	if unknown := unknownRestrictions(e.Others); len(unknown) > 0 {
		return fmt.Errorf("the gateway cannot enforce its %s; remove that to run it without", wire.Excerpt(unknown[0]))
	}
	return e.toolLists.restrict(r, name)
}

func (e *toolLists) restrict(r *Restrictions, name string) (err error) {
	for _, allowed := range [][]string{e.AllowedTools, e.IncludeTools, e.EnabledTools, e.Tools} {
		if allowed != nil {
			err = cmp.Or(err, r.add(r.of(name), allowed, nil))
		}
	}
	return cmp.Or(err, r.add(r.of(name), nil, slices.Concat(e.DisabledTools, e.BlockedTools, e.ExcludeTools)))
}

func (s *Set) resolveProcess(server *Server, e *entry, v *variables) error {
	t := &server.Transport
	t.Type, t.Env = "stdio", v.translateAll(e.Env)
	if e.EnvFile != "" {
		path := Abs(v.translate(e.EnvFile), v.workspace)
		text, err := s.load(path)
		if err != nil {
			return fmt.Errorf("its envFile: %w", err)
		}
		private.Keep(path, private.Hidden)
		const dollar = "\uE000" // The parser would expand what follows one, as in a password. Editors do not.
		loaded, err := godotenv.Unmarshal(strings.ReplaceAll(string(text), "$", dollar))
		if err != nil {
			return errors.New("its envFile has a line that is not NAME=value") // The parser's own words quote the file.
		}
		for name, value := range loaded {
			if _, own := t.Env[name]; !own {
				t.Env[name] = strings.ReplaceAll(value, dollar, "$")
			}
		}
		server.fromEnvFile = true
	}
	v.forChild = t.Env
	for _, arg := range e.Args {
		t.Args = append(t.Args, v.translate(string(arg)))
	}
	if t.Command = v.translate(strings.TrimSpace(e.Command)); strings.HasPrefix(t.Command, "~") {
		t.Command = Abs(t.Command, "")
	}
	if t.Dir = v.translate(e.Cwd); !strings.HasPrefix(t.Dir, "{") && (t.Dir != "" || v.workspace != Abs(".", "")) {
		t.Dir = Abs(t.Dir, v.workspace)
	}
	if err := t.splitCommand(); err != nil {
		return err
	}
	if s.startsItself(t.Args, t.Dir) {
		return errors.New("it starts this gateway")
	}
	t.Env[servedVariable] = servedBelow(server.File)
	return nil
}

var (
	word   = regexp.MustCompile(`(?:"[^"]*"|'[^']*'|\S)+`)
	quoted = regexp.MustCompile(`"([^"]*)"|'([^']*)'`)
)

// splitCommand takes a whole command line, as Cursor does. Its error quotes none of that, which may have a credential.
func (t *Transport) splitCommand() error {
	exists := func(command string) bool {
		if strings.ContainsAny(command, `/\`) {
			command = Abs(command, t.Dir)
		}
		_, err := exec.LookPath(command)
		return err == nil
	}
	words := word.FindAllString(t.Command, -1)
	if len(words) < 2 || strings.HasPrefix(t.Command, "{") || exists(t.Command) {
		return nil
	}
	for i := range words {
		words[i] = quoted.ReplaceAllString(words[i], "$1$2")
	}
	if !exists(words[0]) {
		return errors.New("its command is neither a program nor a line that starts with one")
	}
	t.Command, t.Args = words[0], append(words[1:], t.Args...)
	return nil
}

// login returns nil if the entry has its own credential, or says that it wants none. Clients log in whenever a server asks.
func (e *entry) login(v *variables) *OAuth {
	for name := range e.Headers {
		if strings.EqualFold(name, "Authorization") {
			return nil
		}
	}
	if string(e.OAuth) == "false" || strings.Contains(cmp.Or(e.URL, e.ServerURL, e.HTTPURL), "@") {
		return nil
	}
	var client struct {
		ID     string   `json:"clientId"`
		Secret string   `json:"clientSecret"`
		Scopes []string `json:"scopes"`
	}
	for _, written := range []jsontext.Value{e.Auth, e.OAuth} {
		if wire.Value(written).IsObject() {
			v.err = cmp.Or(v.err, decode(written, &client))
		}
	}
	return &OAuth{Type: "oauth", ClientID: v.translate(client.ID), ClientSecret: v.translate(client.Secret), Scopes: client.Scopes}
}
