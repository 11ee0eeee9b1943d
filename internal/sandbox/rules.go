// Package sandbox confines child processes, so that they cannot turn what Caddy has against its user.
package sandbox

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"

	"github.com/caddyserver/caddy/v2"
	"github.com/caddyserver/caddy/v2/caddyconfig/caddyfile"
	"go.uber.org/zap"

	"github.com/caddymcpgateway/caddy-mcp-gateway/internal/provider"
	"github.com/caddymcpgateway/caddy-mcp-gateway/internal/syntax"
)

const (
	networkOff  = "off"
	leastMemory = 64 << 20
)

// Rules is how a child is confined. The zero Rules is the default, which closes only what Caddy itself exposes.
type Rules struct {
	// False lifts all confinement. Default: true.
	Enabled *bool `json:"enabled,omitempty"`

	// Files and folders that it may read and run. With read or write, it has no others but the system's.
	Read []string `json:"read,omitempty"`

	// Files and folders that it may also change.
	Write []string `json:"write,omitempty"`

	// The only hosts that it may reach, through an HTTP proxy; or "off" for none.
	Network []string `json:"network,omitempty"`

	// The user that it runs as, which needs Caddy to run as root.
	User string `json:"user,omitempty"`

	// The most memory that each of its processes may allocate, in bytes.
	Memory int `json:"memory,omitempty"`
}

func (r Rules) off() bool      { return r.Enabled != nil && !*r.Enabled }
func (r Rules) narrowed() bool { return len(r.Read)+len(r.Write) > 0 }
func (r Rules) proxied() bool  { return len(r.Network) > 0 && r.Network[0] != networkOff }

// explicit reports whether there is a rule beyond the default.
func (r Rules) explicit() bool {
	return r.narrowed() || len(r.Network) > 0 || r.User != "" || r.Memory != 0
}

// WithPaths returns the rules with each path changed.
func (r Rules) WithPaths(change func(string) string) Rules {
	r.Read, r.Write = slices.Clone(r.Read), slices.Clone(r.Write)
	for _, paths := range [][]string{r.Read, r.Write} {
		for i, path := range paths {
			paths[i] = change(path)
		}
	}
	return r
}

func (r Rules) valid() (err error) {
	switch {
	case r.off() && r.explicit():
		return errors.New("sandbox off takes no rules")
	case len(r.Network) > 1 && slices.Contains(r.Network, networkOff):
		return errors.New("network takes either off or hosts")
	case r.Memory != 0 && r.Memory < leastMemory:
		return errors.New("memory must be at least 64MiB")
	}
	for _, host := range r.Network {
		err = cmp.Or(err, provider.CheckHost(strings.TrimPrefix(host, "*.")))
	}
	return err
}

// Check refuses rules that are malformed, or that this system cannot enforce.
func (r Rules) Check() error {
	if err := r.valid(); err != nil || !r.explicit() {
		return err
	}
	if _, err := r.user(); err != nil {
		return err
	}
	if why := r.unenforceable(); why != "" {
		return fmt.Errorf("this system cannot enforce the sandbox: %s", why)
	}
	return nil
}

// Confinement is what holds for a child.
type Confinement struct {
	// Connections is set if it cannot reach Caddy's admin endpoint or a gateway's trust of this machine.
	Connections bool `json:"connections"`
	// Files is set if it cannot read or change Caddy's.
	Files bool `json:"files"`
	// Processes is set if it cannot see or signal any but its own.
	Processes bool `json:"processes"`
	// Rules names the config's further ones.
	Rules []string `json:"rules,omitempty"`
	// Lacking says why not all three hold.
	Lacking string `json:"lacking,omitempty"`
}

var warnIfLacking = sync.OnceFunc(func() {
	if c := inForce(); !c.Connections || !c.Files || !c.Processes {
		caddy.Log().Named("mcp_gateway").Warn("this system cannot fully confine stdio backends", zap.String("lacking", c.Lacking))
	}
})

// InForce may start a trial, the first time.
func (r Rules) InForce() *Confinement {
	if r.off() {
		return &Confinement{Lacking: "the config has sandbox off"}
	}
	c := inForce()
	for name, set := range map[string]bool{"files": r.narrowed(), "network": len(r.Network) > 0, "user": r.User != "", "memory": r.Memory != 0} {
		if set {
			c.Rules = append(c.Rules, name)
		}
	}
	slices.Sort(c.Rules)
	return c
}

// UnmarshalCaddyfile reads:
//
//	sandbox [on|off] {
//		read <paths...>
//		write <paths...>
//		network off|<hosts...>
//		user <name>
//		memory <size>
//	}
func (r *Rules) UnmarshalCaddyfile(d *caddyfile.Dispenser) error {
	err := syntax.Options{
		"read":    syntax.List("<paths...>", &r.Read, nil),
		"write":   syntax.List("<paths...>", &r.Write, nil),
		"network": syntax.List("off|<hosts...>", &r.Network, nil),
		"user":    syntax.Text("<name>", &r.User),
		"memory":  syntax.Size(&r.Memory),
	}.Line(d, syntax.Switch(&r.Enabled).Optional())
	return syntax.Then(d, err, func() error { return r.valid() })
}
