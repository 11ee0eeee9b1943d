package sandbox

import (
	"cmp"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/caddymcpgateway/caddy-mcp-gateway/internal/sandbox/launcher"
)

// maxConnecting bounds the threads that one child can keep in a connect.
const maxConnecting = 64

// notification and response are the kernel's seccomp_notif and seccomp_notif_resp.
type notification struct {
	id            uint64
	thread, flags uint32
	_             [16]byte
	arguments     [6]uint64
}

type response struct {
	id    uint64
	value int64
	errno int32
	flags uint32
}

// supervisor makes a child's connections for it. Were the child let go on after a check,
// another of its threads could change the address, or the socket, in between.
type supervisor struct {
	plan     *launcher.Plan
	listener syscall.RawConn
}

func (s *supervisor) ioctl(request uintptr, argument unsafe.Pointer) (ok bool) {
	_ = s.listener.Control(func(fd uintptr) {
		_, _, errno := unix.Syscall(unix.SYS_IOCTL, fd, request, uintptr(argument))
		ok = errno == 0
	})
	return ok
}

// serve does not wait for a connect that is under way. That ends by the kernel's timeout, and has no effect on Caddy.
func (s *supervisor) serve(ctx context.Context, listener *os.File) {
	defer func() { _ = listener.Close() }()
	defer context.AfterFunc(ctx, func() { _ = listener.Close() })()
	s.listener, _ = listener.SyscallConn() // Only a nil file fails.
	places := make(chan struct{}, maxConnecting)
	for {
		select {
		case places <- struct{}{}:
		case <-ctx.Done():
			return
		}
		// Receiving blocks whatever the descriptor's mode, so it waits until there is something.
		state := []unix.PollFd{{Events: unix.POLLIN}}
		if s.listener.Read(func(fd uintptr) bool {
			state[0].Fd = int32(fd) //nolint:gosec // A descriptor.
			for _, err := unix.Poll(state, 0); errors.Is(err, unix.EINTR); {
				_, err = unix.Poll(state, 0)
			}
			return state[0].Revents != 0
		}) != nil || state[0].Revents&unix.POLLHUP != 0 {
			return
		}
		n := new(notification)
		if !s.ioctl(unix.SECCOMP_IOCTL_NOTIF_RECV, unsafe.Pointer(n)) { //nolint:gosec // As the kernel wants it.
			<-places // The thread has gone.
			continue
		}
		go func() {
			defer func() { <-places }()
			answer := response{id: n.id}
			if err := s.connect(n); err != nil {
				errno, _ := errors.AsType[syscall.Errno](err)
				answer.errno = -int32(cmp.Or(errno, unix.EACCES)) //nolint:gosec // A small number.
			}
			s.ioctl(unix.SECCOMP_IOCTL_NOTIF_SEND, unsafe.Pointer(&answer)) //nolint:gosec // As the kernel wants it.
		}()
	}
}

func (s *supervisor) connect(n *notification) error {
	const longestAddress = 128
	size := int(uint32(n.arguments[2])) //nolint:gosec // The call takes 32 bits.
	if size < 2 || size > longestAddress {
		return unix.EINVAL
	}
	address := make([]byte, size)
	local := unix.Iovec{Base: &address[0]}
	local.SetLen(size)
	if _, err := unix.ProcessVMReadv(int(n.thread), []unix.Iovec{local}, []unix.RemoteIovec{{Base: uintptr(n.arguments[1]), Len: size}}, 0); err != nil {
		return err
	}
	socket, err := socketOf(int(n.thread), int(int32(n.arguments[0]))) //nolint:gosec // The call takes 32 bits.
	if err != nil {
		return err
	}
	defer func() { _ = unix.Close(socket) }()
	// The thread's id could have passed to another process.
	if !s.ioctl(unix.SECCOMP_IOCTL_NOTIF_ID_VALID, unsafe.Pointer(&n.id)) { //nolint:gosec // As the kernel wants it.
		return unix.ESRCH
	}
	var ip netip.Addr
	switch family := binary.NativeEndian.Uint16(address); {
	case family == unix.AF_UNIX:
		return s.connectUnix(socket, int(n.thread), address)
	case family == unix.AF_INET && size >= 8:
		ip = netip.AddrFrom4([4]byte(address[4:]))
	case family == unix.AF_INET6 && size >= 24:
		ip = netip.AddrFrom16([16]byte(address[8:]))
	case family == unix.AF_VSOCK && s.plan.LimitsSockets(): // No network namespace covers it.
		return unix.EACCES
	}
	if ip.IsValid() && !s.plan.OwnNetwork && isClosed(netip.AddrPortFrom(ip, binary.BigEndian.Uint16(address[2:])), true) {
		return unix.EACCES
	}
	return connectTo(socket, address)
}

func connectTo(socket int, address []byte) error {
	if _, _, errno := unix.Syscall(unix.SYS_CONNECT, uintptr(socket), uintptr(unsafe.Pointer(&address[0])), uintptr(len(address))); errno != 0 { //nolint:gosec // As the kernel wants it.
		return errno
	}
	return nil
}

// socketOf returns a copy of a thread's descriptor.
func socketOf(thread, fd int) (int, error) {
	status, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", thread))
	if err != nil {
		return 0, err
	}
	var process int
	_, rest, _ := strings.Cut(string(status), "\nTgid:")
	if _, err := fmt.Sscan(rest, &process); err != nil {
		return 0, err
	}
	handle, err := unix.PidfdOpen(process, 0)
	if err != nil {
		return 0, err
	}
	defer func() { _ = unix.Close(handle) }()
	return unix.PidfdGetfd(handle, fd, 0)
}

// connectUnix finds a path as the child would, and then connects to the very file that it has checked.
func (s *supervisor) connectUnix(socket, thread int, address []byte) error {
	name, _, _ := strings.Cut(string(address[2:]), "\x00")
	if name == "" { // An abstract one, which belongs to a network.
		if !s.plan.OwnNetwork && (s.plan.LimitsSockets() || isOwnSocket("@"+string(address[min(3, len(address)):]), nil)) {
			return unix.EACCES
		}
		return s.asChild(func() error { return connectTo(socket, address) })
	}
	if !filepath.IsAbs(name) {
		folder, err := os.Readlink(fmt.Sprintf("/proc/%d/cwd", thread))
		if err != nil {
			return err
		}
		name = folder + "/" + name
	}
	root, err := unix.Open(fmt.Sprintf("/proc/%d/root", thread), unix.O_PATH|unix.O_CLOEXEC, 0)
	if err != nil {
		return err
	}
	defer func() { _ = unix.Close(root) }()
	file, err := unix.Openat2(root, name, &unix.OpenHow{Flags: unix.O_PATH | unix.O_CLOEXEC, Resolve: unix.RESOLVE_IN_ROOT | unix.RESOLVE_NO_MAGICLINKS})
	if err != nil {
		return err
	}
	defer func() { _ = unix.Close(file) }()
	opened := fmt.Sprintf("/proc/self/fd/%d", file)
	info, err := os.Stat(opened)
	if err != nil || isOwnSocket("", info) || s.plan.LimitsSockets() && !s.mayUse(opened, info) {
		return unix.EACCES
	}
	return s.asChild(func() error { return unix.Connect(socket, &unix.SockaddrUnix{Name: opened}) })
}

// asChild connects with the child's user and group, which a service may ask the kernel for.
func (s *supervisor) asChild(connect func() error) error {
	user := s.plan.User
	if user == nil {
		return connect()
	}
	return onSpareThread(func() error {
		// Go's own calls would change every thread. The real id stays, or that user could signal Caddy.
		const same = ^uintptr(0)
		for _, call := range [][4]uintptr{{unix.SYS_SETGROUPS}, {unix.SYS_SETRESGID, same, uintptr(user.GID), same}, {unix.SYS_SETRESUID, same, uintptr(user.UID), same}} {
			if _, _, errno := unix.RawSyscall(call[0], call[1], call[2], call[3]); errno != 0 {
				return errno
			}
		}
		return connect()
	})
}

// mayUse lets a limited child reach the sockets where it may write. As another user it gets only that one's.
func (s *supervisor) mayUse(opened string, info os.FileInfo) bool {
	if status, _ := info.Sys().(*syscall.Stat_t); s.plan.User != nil && status.Uid != s.plan.User.UID {
		return false
	}
	path, err := os.Readlink(opened)
	return !s.plan.Narrowed && !s.plan.OwnNetwork ||
		err == nil && slices.ContainsFunc(s.plan.Write, func(folder string) bool { return within(path, folder) })
}
