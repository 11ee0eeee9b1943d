package sandbox

import (
	"context"
	"errors"
	"os"
	"os/exec"
	"slices"
	"strings"
	"sync"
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

// available tries once, before any child runs, so that no child can bring about a weaker sandbox for the next.
var available = sync.OnceValue(func() (s system) {
	try := func(means launcher.Means) error {
		ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
		defer cancel()
		cmd := new(exec.Cmd)
		release, err := launch(ctx, &launcher.Plan{Means: means, Dir: "/"}, Rules{}, cmd, (*exec.Cmd).Start)
		if cmd.Process != nil {
			_ = cmd.Wait() // It has reported.
		}
		release()
		return err
	}
	all := launcher.Means{Mounts: true, Processes: true, Connections: true, Landlock: launcher.LandlockVersion()}
	if try(all) == nil {
		return system{Means: all, launches: true}
	}
	s.Landlock = all.Landlock
	if err := try(s.Means); err != nil {
		return system{lacking: []string{"no launcher: " + err.Error()}}
	}
	s.launches = true
	for _, means := range []struct {
		name string
		use  *bool
	}{{"user namespaces", &s.Mounts}, {"a /proc of its own", &s.Processes}, {"seccomp notification", &s.Connections}} {
		if *means.use = s.Mounts || means.use != &s.Processes; !*means.use {
			continue
		}
		if err := try(s.Means); err != nil {
			*means.use, s.lacking = false, append(s.lacking, "no "+means.name+" ("+err.Error()+")")
		}
	}
	return s
})

// refused reports whether an error is the system's lasting answer, unlike a passing lack of descriptors, processes or memory.
func refused(err error) bool {
	errno, _ := errors.AsType[unix.Errno](err)
	return slices.Contains([]unix.Errno{unix.EPERM, unix.EACCES, unix.ENOSYS, unix.EINVAL}, errno)
}

func (r Rules) unenforceable() string {
	switch s := available(); {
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
	s := available()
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
