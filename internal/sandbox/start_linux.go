package sandbox

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/caddymcpgateway/caddy-mcp-gateway/internal/private"
	"github.com/caddymcpgateway/caddy-mcp-gateway/internal/sandbox/launcher"
)

// What a narrowed child has in any case.
var (
	systemRead  = strings.Fields("/usr /bin /sbin /lib /lib32 /lib64 /etc /opt /nix /proc /sys /run/systemd/resolve /dev/random /dev/urandom")
	systemWrite = strings.Fields("/dev/null /dev/zero /dev/full")
)

// Start changes a command into its launcher, has start start that, and waits until the child runs. Once the process has
// ended, release must be called. With an error there is nothing to release, but a process that was started must still be waited for.
func (r Rules) Start(ctx context.Context, cmd *exec.Cmd, start func(*exec.Cmd) error) (release func(), err error) {
	if r.off() || cmd.Err != nil {
		return func() {}, start(cmd)
	}
	s, err := available()
	if err != nil {
		return nil, err
	}
	if warnIfLacking(); !s.launches {
		return func() {}, start(cmd)
	}
	plan, err := r.plan(cmd, s.Means)
	if err != nil {
		return nil, err
	}
	if plan.LimitsSockets() {
		err = addScratch(plan)
	}
	// Links are followed now, before the child can change them.
	written := plan.Write
	plan.Write = nil
	for _, path := range written {
		if target, _, err := follow(path); err == nil {
			plan.Write = append(plan.Write, target)
		}
	}
	end, leave := func() {}, noteTenant(plan, r)
	if err == nil {
		end, err = launch(ctx, plan, r, cmd, start)
	}
	release = func() {
		end()
		leave()
		_ = os.RemoveAll(plan.Scratch) // The system's own cleaning gets what is left.
	}
	if err != nil {
		release()
	}
	return release, err
}

// addScratch gives the child a TMPDIR of its own.
func addScratch(plan *launcher.Plan) (err error) {
	if plan.Scratch, err = os.MkdirTemp("", "mcp-child"); err != nil {
		return err
	}
	full, err := filepath.Abs(plan.Scratch)
	if err != nil {
		return err
	}
	target, way, err := follow(full)
	plan.Write, plan.Pinned, plan.Env = append(plan.Write, target), append(plan.Pinned, way...), append(without(plan.Env, "TMPDIR"), "TMPDIR="+target)
	if err == nil && plan.User != nil {
		err = os.Lchown(target, int(plan.User.UID), int(plan.User.GID))
	}
	return err
}

func (r Rules) plan(cmd *exec.Cmd, means launcher.Means) (plan *launcher.Plan, err error) {
	plan = &launcher.Plan{
		Means: means, Path: cmd.Path, Args: cmd.Args, Env: cmd.Environ(),
		Narrowed: r.narrowed(), OwnNetwork: len(r.Network) > 0, Proxy: r.proxied(), Memory: uint64(r.Memory), //nolint:gosec // Checked to be positive.
	}
	if plan.Dir, err = filepath.Abs(cmd.Dir); err != nil {
		return nil, err
	}
	if plan.Narrowed {
		plan.Read, plan.Write = slices.Concat(systemRead, r.Read, []string{cmd.Path}), slices.Concat(systemWrite, r.Write)
	}
	if plan.OwnNetwork {
		plan.Env = without(plan.Env, "HTTP_PROXY", "HTTPS_PROXY", "ALL_PROXY", "NO_PROXY")
	}
	if plan.Proxy {
		for _, name := range strings.Fields("HTTP_PROXY HTTPS_PROXY http_proxy https_proxy") {
			plan.Env = append(plan.Env, fmt.Sprintf("%s=http://127.0.0.1:%d", name, launcher.ProxyPort))
		}
		plan.Env = append(plan.Env, "NODE_USE_ENV_PROXY=1")
	}
	for path, guard := range private.Paths() {
		if guard == private.HiddenFolder {
			_ = os.MkdirAll(path, 0o700) // If Caddy cannot make it, the child cannot either.
		}
		target, way, err := follow(path)
		switch {
		case err != nil || strings.HasPrefix(target, "/dev/") && !strings.HasPrefix(target, "/dev/shm/"):
			continue
		case guard == private.ReadOnly:
			plan.ReadOnly = append(plan.ReadOnly, target)
		case plan.Mounts && within(plan.Dir, target):
			return nil, fmt.Errorf("its working folder is in %s, which is Caddy's own; give it a dir", target)
		default:
			plan.Hidden = append(plan.Hidden, target)
		}
		plan.Pinned = append(plan.Pinned, way...)
	}
	plan.User, err = r.user()
	return plan, err
}

// follow returns what a full path leads to, and each folder and link on the way there.
func follow(path string) (target string, way []string, err error) {
	const maxLinks = 40 // The kernel's.
	target = "/"
	for links := 0; path != ""; {
		var name string
		name, path, _ = strings.Cut(path, "/")
		next := filepath.Join(target, name)
		way = append(way, next)
		switch link, err := os.Readlink(next); {
		case errors.Is(err, unix.EINVAL): // It is no link.
			target = next
		case err != nil:
			return "", nil, err
		case links == maxLinks:
			return "", nil, unix.ELOOP
		default:
			if links, path = links+1, link+"/"+path; filepath.IsAbs(link) {
				target = "/"
			}
		}
	}
	return target, slices.DeleteFunc(way, func(step string) bool { return step == "/" || step == target }), nil
}

func within(path, folder string) bool {
	return strings.HasPrefix(path+"/", strings.TrimSuffix(folder, "/")+"/")
}

// attributes gives it a session of its own, so that it cannot type into Caddy's terminal.
func attributes(plan *launcher.Plan) *syscall.SysProcAttr {
	a := &syscall.SysProcAttr{Setsid: true}
	if !plan.Mounts {
		return a
	}
	for flag, wanted := range map[uintptr]bool{unix.CLONE_NEWUSER | unix.CLONE_NEWNS: true, unix.CLONE_NEWPID: plan.Processes, unix.CLONE_NEWNET: plan.OwnNetwork} {
		if wanted {
			a.Cloneflags |= flag
		}
	}
	a.UidMappings, a.GidMappings, a.GidMappingsEnableSetgroups = sameIDs("uid", os.Geteuid()), sameIDs("gid", os.Getegid()), plan.User != nil
	a.AmbientCaps = []uintptr{unix.CAP_SYS_ADMIN, unix.CAP_NET_ADMIN, unix.CAP_SETPCAP, unix.CAP_SYS_RESOURCE}
	return a
}

// sameIDs keeps a user their own id, and root all that there are.
func sameIDs(kind string, own int) (ranges []syscall.SysProcIDMap) {
	if known, err := os.ReadFile("/proc/self/" + kind + "_map"); err == nil && os.Geteuid() == 0 { //nolint:gosec // One of two.
		for line := range strings.Lines(string(known)) {
			var first, outside, count int
			if _, err := fmt.Sscan(line, &first, &outside, &count); err == nil {
				ranges = append(ranges, syscall.SysProcIDMap{ContainerID: first, HostID: first, Size: count})
			}
		}
		return ranges
	}
	return []syscall.SysProcIDMap{{ContainerID: own, HostID: own, Size: 1}}
}

// launch always returns a function that ends what serves the child.
func launch(ctx context.Context, plan *launcher.Plan, rules Rules, cmd *exec.Cmd, start func(*exec.Cmd) error) (end func(), err error) {
	serving, stop := context.WithCancel(context.Background())
	var servers sync.WaitGroup
	end = func() {
		stop()
		servers.Wait()
	}
	pair, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_SEQPACKET|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return end, err
	}
	ours, theirs := os.NewFile(uintptr(pair[0]), "reports"), os.NewFile(uintptr(pair[1]), "reports")
	reports, badSocket := net.FileConn(ours)
	source, sink, badPipe := os.Pipe()
	if err = errors.Join(badSocket, badPipe); err == nil {
		defer func() { _ = reports.Close() }()
		cmd.Path, cmd.Args, cmd.Env, cmd.Dir = "/proc/self/exe", []string{launcher.Name}, []string{"GOMAXPROCS=1"}, "/"
		cmd.ExtraFiles, cmd.SysProcAttr = []*os.File{source, theirs}, attributes(plan)
		err = start(cmd)
	}
	_, _, _ = ours.Close(), theirs.Close(), source.Close()
	if err != nil {
		return end, errors.Join(err, sink.Close())
	}
	defer context.AfterFunc(ctx, func() { _, _ = reports.Close(), sink.Close() })()
	if err := errors.Join(json.NewEncoder(sink).Encode(plan), sink.Close()); err != nil {
		return end, err
	}
	for {
		switch said, file, err := receive(reports.(*net.UnixConn)); { //nolint:forcetypeassert // It is such a socket.
		case err != nil:
			return end, err
		case said == launcher.SaysFilter:
			servers.Go(func() { (&supervisor{plan: plan}).serve(serving, file) })
		case said == launcher.SaysProxy:
			servers.Go(func() { serveProxy(serving, file, rules.Network) })
		default:
			return end, nil
		}
	}
}

// failure is a launcher's error.
type failure struct {
	text  string
	errno unix.Errno
}

func (f failure) Error() string { return f.text }
func (f failure) Unwrap() error { return f.errno }

func receive(reports *net.UnixConn) (said byte, file *os.File, err error) {
	text, rights := make([]byte, 4<<10), make([]byte, unix.CmsgSpace(4))
	n, rightsSize, _, _, err := reports.ReadMsgUnix(text, rights)
	switch {
	case n <= 0:
		return 0, nil, fmt.Errorf("the sandbox's launcher has ended: %w", cmp.Or(err, io.EOF))
	case text[0] == launcher.SaysFailed:
		return 0, nil, failure{string(text[min(2, n):n]), unix.Errno(text[1])}
	case text[0] == launcher.SaysStarted:
		return text[0], nil, nil
	}
	messages, err := unix.ParseSocketControlMessage(rights[:rightsSize])
	if err != nil || len(messages) != 1 {
		return 0, nil, cmp.Or(err, error(unix.EMFILE))
	}
	fds, err := unix.ParseUnixRights(&messages[0])
	if err != nil {
		return 0, nil, err
	}
	_ = unix.SetNonblock(fds[0], true) // It is open, so that cannot fail.
	return text[0], os.NewFile(uintptr(fds[0]), "child"), nil
}
