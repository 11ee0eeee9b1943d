//go:build unix

package stdio

import (
	"os/exec"
	"syscall"
	"time"
)

// group is a child's process group: the child and whatever it starts, short of a setsid.
type group struct{ id int }

func startInGroup(cmd *exec.Cmd) (*group, error) {
	if cmd.SysProcAttr == nil { // A sandbox gives it a session, and with that a group.
		cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	}
	id, err := guard.start(cmd)
	return &group{id}, err
}

// end returns once the leader has exited and the rest of the group has been killed.
func (g *group) end(leaderExited <-chan struct{}) {
	if syscall.Kill(-g.id, syscall.SIGTERM) == nil && !g.empties(leaderExited) {
		_ = syscall.Kill(-g.id, syscall.SIGKILL) // It fails only if the group has emptied after all.
		<-leaderExited
		g.reap(0)
	}
	<-leaderExited
	guard.forget(g.id)
}

func (g *group) empties(leaderExited <-chan struct{}) bool {
	for deadline := time.Now().Add(stopGrace); time.Now().Before(deadline); time.Sleep(5 * time.Millisecond) {
		select {
		case <-leaderExited:
			if g.reap(syscall.WNOHANG); syscall.Kill(-g.id, 0) != nil {
				return true
			}
		default:
		}
	}
	return false
}

// reap collects the group's orphans, which fall to Caddy where it is process 1, as in a container.
func (g *group) reap(options int) {
	for {
		if pid, err := syscall.Wait4(-g.id, nil, options, nil); pid <= 0 && err != syscall.EINTR {
			return
		}
	}
}
