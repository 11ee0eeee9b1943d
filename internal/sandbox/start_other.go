//go:build !linux

package sandbox

import (
	"context"
	"os/exec"
	"syscall"
)

const onlyLinux = "children are confined only on Linux"

func (Rules) unenforceable() string { return onlyLinux }

func inForce() *Confinement { return &Confinement{Lacking: onlyLinux} }

// Start runs the command as it is.
func (r Rules) Start(_ context.Context, cmd *exec.Cmd, start func(*exec.Cmd) error) (release func(), err error) {
	if !r.off() {
		warnIfLacking()
	}
	return func() {}, start(cmd)
}

// Exposed reports whether some confined child could have just written a file.
func Exposed(string) bool { return false }

// ExposedToRuled is [Exposed] for the children with rules beyond the default.
func ExposedToRuled(string) bool { return false }

// RefuseAdmin is a dialer's Control. Here it has no way to tell.
func RefuseAdmin(string, string, syscall.RawConn) error { return nil }
