package launcher

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"os/signal"
	"strconv"
	"syscall"

	"golang.org/x/sys/unix"
)

// The launcher's descriptors after the standard three.
const planFD, reportFD = 3, 4

// An init function runs on the first thread, so what is set for one thread here holds for the fork.
func init() {
	if len(os.Args) != 1 || os.Args[0] != Name {
		return
	}
	unix.CloseOnExec(reportFD)
	child, err := launch()
	if err != nil {
		errno, _ := errors.AsType[unix.Errno](err)
		_ = report(SaysFailed, string([]byte{byte(errno & 0xff)})+err.Error()) // Caddy also takes silence for a failure.
		os.Exit(1)
	}
	// A signal to the group is for the child, which must get its time to end.
	signal.Ignore(syscall.SIGTERM, syscall.SIGINT, syscall.SIGHUP)
	_ = report(SaysStarted, "")
	for _, fd := range []int{0, 1, 2, reportFD} {
		_ = unix.Close(fd)
	}
	os.Exit(await(child))
}

func report(what byte, text string, fds ...int) error {
	var rights []byte
	if fds != nil {
		rights = unix.UnixRights(fds...)
		defer func() { _ = unix.Close(fds[0]) }()
	}
	return unix.Sendmsg(reportFD, append([]byte{what}, text...), rights, nil, 0)
}

// await also collects orphans, which fall to the first process of a namespace. Its end is theirs.
func await(child int) (code int) {
	for child != 0 {
		var status unix.WaitStatus
		switch pid, err := unix.Wait4(-1, &status, 0, nil); {
		case err != nil && !errors.Is(err, unix.EINTR):
			return 1
		case pid != child:
		case status.Signaled():
			return 128 + int(status.Signal())
		default:
			return status.ExitStatus()
		}
	}
	return 0
}

func launch() (child int, err error) {
	source := os.NewFile(planFD, "plan")
	text, err := io.ReadAll(source)
	var plan Plan
	if err := errors.Join(err, source.Close(), json.Unmarshal(text, &plan)); err != nil {
		return 0, err
	}
	outerPID, _ := os.Readlink("/proc/self")
	for _, step := range []struct {
		what string
		take func() error
	}{
		{"setting up its files", plan.mount},
		{"setting up its network", plan.connect},
		// After the mounts, or it would stand in a folder that is hidden.
		{"entering its folder", func() error { return unix.Chdir(plan.Dir) }},
		{"dropping privileges", dropPrivileges},
		{"filtering its connections", plan.filter},
	} {
		if err := step.take(); err != nil {
			return 0, fmt.Errorf("%s: %w", step.what, err)
		}
	}
	// With the id that the launcher has outside, two children's files of process ids do not clash, and the id can be signalled.
	nextPID, _ := os.OpenFile("/proc/sys/kernel/ns_last_pid", os.O_WRONLY, 0)
	if err := plan.restrict(); err != nil {
		return 0, fmt.Errorf("limiting its files and signals: %w", err)
	}
	if plan.Path == "" {
		return 0, tryConnection()
	}
	// The launcher's other threads have no filter, so the child must not be able to take them over.
	if err := unix.Prctl(unix.PR_SET_DUMPABLE, 0, 0, 0, 0); err != nil {
		return 0, err
	}
	if pid, err := strconv.Atoi(outerPID); err == nil && plan.Processes {
		_, _ = nextPID.WriteString(strconv.Itoa(pid - 1)) // It only loses the above.
	}
	return plan.start()
}

func (plan *Plan) start() (int, error) {
	attributes := &syscall.ProcAttr{Env: plan.Env, Files: []uintptr{0, 1, 2}, Sys: new(syscall.SysProcAttr)}
	if plan.User != nil {
		attributes.Sys.Credential = &syscall.Credential{Uid: plan.User.UID, Gid: plan.User.GID}
	}
	if plan.Memory > 0 { // Not the address space, of which Go and V8 reserve far more than they use.
		if err := unix.Setrlimit(unix.RLIMIT_DATA, &unix.Rlimit{Cur: plan.Memory, Max: plan.Memory}); err != nil {
			return 0, fmt.Errorf("limiting its memory: %w", err)
		}
	}
	child, err := syscall.ForkExec(plan.Path, plan.Args, attributes) //nolint:gosec // Running the operator's command is the job.
	if err != nil {
		return 0, fmt.Errorf("%s: %w", plan.Path, err)
	}
	return child, nil
}

// keptByRoot lets a child of root's still work on files as root does.
var keptByRoot = map[int]bool{unix.CAP_CHOWN: true, unix.CAP_DAC_OVERRIDE: true, unix.CAP_FOWNER: true, unix.CAP_FSETID: true, unix.CAP_SETGID: true, unix.CAP_SETUID: true}

// dropPrivileges takes effect at the exec.
func dropPrivileges() error {
	for capability := 0; ; capability++ {
		if keptByRoot[capability] {
			continue
		}
		// Past the last one it is invalid. Only root gains from the set, and others may not change it.
		if err := unix.Prctl(unix.PR_CAPBSET_DROP, uintptr(capability), 0, 0, 0); err != nil {
			break
		}
	}
	header, sets := unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}, [2]unix.CapUserData{}
	if err := unix.Capget(&header, &sets[0]); err != nil {
		return err
	}
	sets[0].Inheritable, sets[1].Inheritable = 0, 0 // That empties the ambient set too.
	return errors.Join(unix.Capset(&header, &sets[0]), unix.Prctl(unix.PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0))
}
