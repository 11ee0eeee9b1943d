// Package stdio is the backend that runs a server as a child process.
package stdio

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"os/exec"
	"slices"
	"strings"

	"github.com/caddyserver/caddy/v2"
	"github.com/caddyserver/caddy/v2/caddyconfig"
	"github.com/caddyserver/caddy/v2/caddyconfig/caddyfile"

	"github.com/caddymcpgateway/caddy-mcp-gateway/auth"
	"github.com/caddymcpgateway/caddy-mcp-gateway/backends"
	"github.com/caddymcpgateway/caddy-mcp-gateway/internal/sandbox"
	"github.com/caddymcpgateway/caddy-mcp-gateway/internal/secrets"
	"github.com/caddymcpgateway/caddy-mcp-gateway/internal/serverfile"
	"github.com/caddymcpgateway/caddy-mcp-gateway/internal/syntax"
)

func init() { caddy.RegisterModule(Backend{}) }

// callerPlaceholder stands for [auth.Caller.PathName].
const callerPlaceholder = "{mcp.caller}"

// Backend runs a server as a child process and talks to it over its standard
// input and output. Every value may use {env.NAME} and {file./path}. Arguments,
// env, dir and the sandbox's paths may use {mcp.caller}, a name for the caller that is safe in a path,
// and env may use {mcp.token}, the token of the backend's credentials.
type Backend struct {
	// The program. It is looked up in Caddy's PATH; no shell is involved.
	Command string `json:"command,omitempty"`

	// The program's arguments.
	Args []string `json:"args,omitempty"`

	// Variables for the child. Of Caddy's own it gets only those that programs
	// need to run, such as PATH and HOME.
	Env map[string]string `json:"env,omitempty"`

	// The working folder. One that names the caller is created. Default: Caddy's.
	Dir string `json:"dir,omitempty"`

	// How the child is confined. Default: it is kept from what is Caddy's, and from other processes.
	Sandbox sandbox.Rules `json:"sandbox,omitzero"`

	// The fields above, with placeholders expanded.
	command, dir string
	args, env    []string
	rules        sandbox.Rules
	traits       backends.Traits
}

// CaddyModule returns the Caddy module information.
func (Backend) CaddyModule() caddy.ModuleInfo {
	return caddy.ModuleInfo{ID: "mcp_gateway.backends.stdio", New: func() caddy.Module { return new(Backend) }}
}

// Provision expands placeholders. It starts nothing.
func (b *Backend) Provision(caddy.Context) error {
	if b.Command == "" {
		return errors.New("no command; name the program to run")
	}
	var expander secrets.Expander
	var errs []error
	expand := func(text string) string {
		expanded, err := expander.Expand(text)
		if errs = append(errs, err); strings.Contains(strings.NewReplacer(callerPlaceholder, "", backends.TokenPlaceholder, "").Replace(text), "{mcp.") {
			errs = append(errs, errors.New("the only placeholders that start with {mcp. are "+callerPlaceholder+" and "+backends.TokenPlaceholder))
		}
		b.traits.PerCaller = b.traits.PerCaller || strings.Contains(text, callerPlaceholder)
		return expanded
	}
	b.command, b.dir = expand(b.Command), expand(b.Dir)
	for _, arg := range b.Args {
		b.args = append(b.args, expand(arg))
	}
	if strings.Contains(fmt.Sprint(b.Command, b.Dir, b.Args), backends.TokenPlaceholder) {
		errs = append(errs, errors.New(backends.TokenPlaceholder+" can only be in env, since other users can read a command line"))
	}
	for _, name := range slices.Sorted(maps.Keys(b.Env)) {
		if strings.Contains(b.Env[name], backends.TokenPlaceholder) {
			b.traits.Token = backends.RequiredToken
		}
		errs = append(errs, validVariable(name, b.Env[name]))
		b.env = append(b.env, name+"="+expand(b.Env[name]))
	}
	b.rules = b.Sandbox.WithPaths(func(path string) string { return serverfile.Abs(expand(path), "") })
	errs, b.traits.Confinement = append(errs, b.rules.Check()), func() any { return b.rules.InForce() }
	// The same relative command in another folder is another server.
	workingDir, _ := os.Getwd()
	b.traits.Process, b.traits.Secrets = true, expander.Values
	b.traits.Credentials = slices.Concat(secrets.InArguments(b.args), secrets.InArguments(b.env))
	b.traits.Fingerprint = fmt.Sprintf("stdio %q %q %q %q %q %s", b.command, b.args, b.env, b.dir, workingDir, caddyconfig.JSON(b.rules, nil))
	return errors.Join(errs...)
}

func validVariable(name, value string) error {
	if name == "" || strings.ContainsAny(name, "=\x00") {
		return errors.New("a variable's name and value are two arguments, and the name has no '='")
	}
	return secrets.Check(value)
}

// Traits implements [backends.Backend].
func (b *Backend) Traits() backends.Traits { return b.traits }

// Dial implements [backends.Backend].
func (b *Backend) Dial(ctx context.Context, caller *auth.Caller, inbox backends.Inbox) (backends.Transport, error) {
	args, env, dir, rules := slices.Clone(b.args), slices.Clone(b.env), b.dir, b.rules
	if b.traits.PerCaller {
		fill := strings.NewReplacer(callerPlaceholder, caller.PathName()).Replace
		for _, texts := range [][]string{args, env} {
			for i, text := range texts {
				texts[i] = fill(text)
			}
		}
		rules, dir = rules.WithPaths(fill), fill(dir)
		// In order, so that a folder is made before one within it.
		for _, path := range slices.Sorted(slices.Values(append([]string{b.dir}, b.rules.Write...))) {
			if fill(path) == path {
				continue
			}
			if err := rules.MakeFolder(fill(path)); err != nil {
				return nil, err
			}
		}
	}
	token, err := inbox.Token(ctx, nil)
	if err != nil {
		return nil, err
	}
	for i, variable := range env {
		env[i] = strings.ReplaceAll(variable, backends.TokenPlaceholder, token)
	}
	if dir != "" {
		if _, err := os.Stat(dir); err != nil { // Otherwise the error would blame the command.
			return nil, fmt.Errorf("its dir cannot be used: %w", err)
		}
	}
	cmd := exec.Command(b.command, args...) //nolint:gosec,noctx // Running the operator's command is the job, and it outlives the dial.
	cmd.Dir = dir
	if cmd.Env, err = rules.Environment(inherited(cmd.Environ())); err != nil {
		return nil, err
	}
	cmd.Env = append(cmd.Env, env...)
	return start(ctx, cmd, rules, inbox)
}

// UnmarshalCaddyfile reads:
//
//	backend <name> stdio <command> [<args...>] {
//		env <key> <value>
//		dir <path>
//		sandbox ...
//	}
func (b *Backend) UnmarshalCaddyfile(d *caddyfile.Dispenser) error {
	d.Next()
	args, err := syntax.Args(d, "backend <name> stdio <command> [<args...>]", 1, syntax.Many)
	if err != nil {
		return err
	}
	if err := secrets.Check(strings.Join(args, " ")); err != nil {
		return d.WrapErr(err)
	}
	b.Command, b.Args = args[0], args[1:]
	options := syntax.Options{
		"env": syntax.Pair("<key> <value>", &b.Env, validVariable),
		"dir": syntax.Text("<path>", &b.Dir).Checked(func() error { return secrets.Check(b.Dir) }),
	}
	confined := false
	return options.Block(d, func() error {
		switch {
		case d.Val() != "sandbox":
			return backends.UnknownOption(d, "stdio", append(options.Names(), "sandbox"))
		case confined:
			return d.Err("sandbox is set twice; keep one")
		}
		confined = true
		return b.Sandbox.UnmarshalCaddyfile(d.NewFromNextSegment())
	})
}

var (
	_ caddy.Provisioner     = (*Backend)(nil)
	_ caddyfile.Unmarshaler = (*Backend)(nil)
	_ backends.Backend      = (*Backend)(nil)
)
