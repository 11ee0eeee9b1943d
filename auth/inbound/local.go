// Package inbound holds the identity sources that come with the gateway.
package inbound

import (
	"net/http"
	"os"
	"os/user"
	"strconv"

	"github.com/caddyserver/caddy/v2"
	"github.com/caddyserver/caddy/v2/caddyconfig/caddyfile"

	"github.com/caddymcpgateway/caddy-mcp-gateway/auth"
	"github.com/caddymcpgateway/caddy-mcp-gateway/internal/syntax"
)

func init() { caddy.RegisterModule(Local{}) }

// Local admits programs on this machine, as the user that Caddy runs as. It is
// in force when no other source is configured.
type Local struct {
	caller *auth.Caller
}

// CaddyModule returns the Caddy module information.
func (Local) CaddyModule() caddy.ModuleInfo {
	return caddy.ModuleInfo{ID: "mcp_gateway.auth.local", New: func() caddy.Module { return new(Local) }}
}

// LocalCaller returns the user that Caddy runs as.
func LocalCaller() *auth.Caller {
	name := strconv.Itoa(os.Getuid()) // Containers often run under an id without a name.
	if current, err := user.Current(); err == nil {
		name = current.Username
	}
	caller := auth.NewCaller("local", name)
	caller.Ambient = true
	return caller
}

// Provision looks up the user.
func (l *Local) Provision(caddy.Context) error {
	l.caller = LocalCaller()
	return nil
}

// Identify implements [auth.Source].
func (l *Local) Identify(r *http.Request) (*auth.Caller, error) {
	// A confined child is kept from the port by TCP, and not from sending to it by UDP.
	if auth.IsDirectLoopback(r) && r.ProtoMajor < 3 {
		return l.caller, nil
	}
	return nil, &auth.Refusal{Status: http.StatusForbidden, Message: "this gateway serves only direct callers on its own machine " +
		"that use a loopback host name; to admit others, configure auth in its mcp_gateway block, " +
		"for example: auth static { <user> <token> }"}
}

// Ambient implements [auth.AmbientSource].
func (*Local) Ambient() {}

// UnmarshalCaddyfile reads:
//
//	auth local
func (*Local) UnmarshalCaddyfile(d *caddyfile.Dispenser) error { return readBare(d) }

func readBare(d *caddyfile.Dispenser) error {
	d.Next()
	usage := "auth " + d.Val()
	if _, err := syntax.Args(d, usage, 0, 0); err != nil {
		return err
	}
	return syntax.NoBlock(d, usage)
}

var (
	_ caddy.Provisioner     = (*Local)(nil)
	_ caddyfile.Unmarshaler = (*Local)(nil)
	_ auth.AmbientSource    = (*Local)(nil)
)
