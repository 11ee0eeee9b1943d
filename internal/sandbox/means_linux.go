package sandbox

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strings"
	"sync"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/caddymcpgateway/caddy-mcp-gateway/internal/sandbox/launcher"
)

// system is what can be used here, and why not more.
type system struct {
	launcher.Means
	// launches is unset if not even a launcher that confines nothing can start.
	launches bool
	lacking  []string
}

var (
	knownMu sync.Mutex
	known   *system
)

// available keeps its first definite answer. No child runs before that, so none can bring about a weaker sandbox for the next.
func available() (system, error) {
	knownMu.Lock()
	defer knownMu.Unlock()
	if known == nil {
		s, err := probe(trial)
		if err != nil {
			return system{}, fmt.Errorf("the sandbox could not be tried out: %w", err)
		}
		known = &s
	}
	return *known, nil
}

func trial(means launcher.Means) error {
	ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
	defer cancel()
	cmd := new(exec.Cmd)
	release, err := launch(ctx, &launcher.Plan{Means: means, Dir: "/"}, Rules{}, cmd, (*exec.Cmd).Start)
	defer release()
	if cmd.Process != nil && cmd.Wait() != nil && cmd.ProcessState != nil {
		if status, _ := cmd.ProcessState.Sys().(syscall.WaitStatus); status.Signal() == unix.SIGSYS {
			return fmt.Errorf("a filter of system calls has ended the launcher: %w", unix.EPERM)
		}
	}
	return err
}

// probe fails if a trial does for a reason that may pass.
func probe(try func(launcher.Means) error) (s system, err error) {
	all := launcher.Means{Mounts: true, Processes: true, Connections: true, Landlock: launcher.LandlockVersion()}
	if err := try(all); !refused(err) {
		return system{Means: all, launches: true}, err
	}
	s.Landlock = all.Landlock
	if err := try(s.Means); refused(err) {
		return system{lacking: []string{"no launcher: " + err.Error()}}, nil
	} else if err != nil {
		return s, err
	}
	s.launches = true
	for _, means := range []struct {
		name string
		use  *bool
	}{{"user namespaces", &s.Mounts}, {"a /proc of its own", &s.Processes}, {"seccomp notification", &s.Connections}} {
		if *means.use = s.Mounts || means.use != &s.Processes; !*means.use {
			continue
		}
		if err := try(s.Means); refused(err) {
			*means.use, s.lacking = false, append(s.lacking, "no "+means.name+" ("+err.Error()+")")
		} else if err != nil {
			return s, err
		}
	}
	return s, nil
}

// refused reports whether an error is the system's lasting answer, unlike a passing lack of descriptors, processes or memory.
func refused(err error) bool {
	errno, _ := errors.AsType[unix.Errno](err)
	if errno == unix.ENOSPC { // Namespaces are switched off, or only used up.
		return slices.ContainsFunc([]string{"user", "mnt", "pid"}, func(kind string) bool {
			limit, _ := os.ReadFile("/proc/sys/user/max_" + kind + "_namespaces") //nolint:gosec // One of three.
			return string(limit) == "0\n"
		})
	}
	// EBUSY is for a second filter with a listener, as under another gateway.
	return slices.Contains([]unix.Errno{unix.EPERM, unix.EACCES, unix.ENOSYS, unix.EINVAL, unix.EOPNOTSUPP, unix.ENOENT, unix.ENODEV, unix.EROFS, unix.EBUSY}, errno)
}

func (r Rules) unenforceable() string {
	switch s, err := available(); {
	case err != nil:
		return err.Error()
	case !s.launches, len(r.Network) > 0 && !s.Mounts, (r.narrowed() || len(r.Network) > 0) && !s.Connections:
		return strings.Join(s.lacking, "; ")
	case r.narrowed() && s.Landlock < launcher.LimitsFiles:
		return "read and write need Landlock, of Linux 6.2 or later"
	case r.User != "" && os.Geteuid() != 0:
		return "user needs Caddy to run as root"
	}
	return ""
}

func inForce() *Confinement {
	s, err := available()
	if err != nil {
		return &Confinement{Lacking: err.Error()}
	}
	c := &Confinement{Connections: s.Connections, Files: s.Mounts, Processes: s.Processes, Lacking: strings.Join(s.lacking, "; ")}
	switch {
	case s.Processes:
	case s.Landlock >= launcher.ScopesSignals:
		c.Lacking += "; Landlock still keeps other processes' signals, memory and environment from it"
	case s.Landlock >= 2:
		c.Lacking += "; Landlock still keeps other processes' memory and environment from it"
	}
	return c
}
