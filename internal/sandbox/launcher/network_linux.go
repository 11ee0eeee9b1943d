package launcher

import (
	"errors"
	"runtime"
	"unsafe"

	"golang.org/x/sys/unix"
)

// connect brings up the loopback of a network of the child's own, and gives Caddy the proxy's socket in it.
func (plan *Plan) connect() error {
	if !plan.OwnNetwork {
		return nil
	}
	socket, err := unix.Socket(unix.AF_INET, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return err
	}
	loopback, _ := unix.NewIfreq("lo") // Only a long name fails.
	loopback.SetUint16(unix.IFF_UP)
	if err := unix.IoctlIfreq(socket, unix.SIOCSIFFLAGS, loopback); err != nil || !plan.Proxy {
		return err
	}
	if err := errors.Join(unix.Bind(socket, &unix.SockaddrInet4{Addr: [4]byte{127, 0, 0, 1}, Port: ProxyPort}), unix.Listen(socket, 128)); err != nil {
		return err
	}
	return report(SaysProxy, "", socket)
}

// architectures has those that are little-endian and have no other call, such as socketcall, that connects.
var architectures = map[string]uint32{"amd64": unix.AUDIT_ARCH_X86_64, "arm64": unix.AUDIT_ARCH_AARCH64, "riscv64": unix.AUDIT_ARCH_RISCV64}

// filter hands each connect to Caddy, and refuses the other ways to make a connection.
func (plan *Plan) filter() error {
	if !plan.Connections {
		return nil
	}
	architecture, known := architectures[runtime.GOARCH]
	if !known {
		return unix.EOPNOTSUPP
	}
	const numberAt, architectureAt, argumentsAt, x32 = 0, 4, 16, 0x40000000
	load := func(offset uint32) unix.SockFilter {
		return unix.SockFilter{Code: unix.BPF_LD | unix.BPF_W | unix.BPF_ABS, K: offset}
	}
	skipUnless := func(test uint16, value uint32, count uint8) unix.SockFilter {
		return unix.SockFilter{Code: unix.BPF_JMP | test | unix.BPF_K, K: value, Jf: count}
	}
	end := func(action uint32) unix.SockFilter {
		return unix.SockFilter{Code: unix.BPF_RET | unix.BPF_K, K: action}
	}
	absent, allow := end(unix.SECCOMP_RET_ERRNO|uint32(unix.ENOSYS)), end(unix.SECCOMP_RET_ALLOW)
	program := []unix.SockFilter{
		load(architectureAt), {Code: unix.BPF_JMP | unix.BPF_JEQ | unix.BPF_K, K: architecture, Jt: 1}, absent,
		load(numberAt), skipUnless(unix.BPF_JGE, x32, 1), absent,
		skipUnless(unix.BPF_JEQ, unix.SYS_IO_URING_SETUP, 1), absent,
		skipUnless(unix.BPF_JEQ, unix.SYS_CONNECT, 1), end(unix.SECCOMP_RET_USER_NOTIF),
	}
	// TCP Fast Open connects as it sends.
	for call, flags := range map[uint32]uint32{unix.SYS_SENDTO: 3, unix.SYS_SENDMSG: 2, unix.SYS_SENDMMSG: 3} {
		program = append(program, skipUnless(unix.BPF_JEQ, call, 4),
			load(argumentsAt+8*flags), skipUnless(unix.BPF_JSET, unix.MSG_FASTOPEN, 1), end(unix.SECCOMP_RET_ERRNO|uint32(unix.EOPNOTSUPP)), allow)
	}
	// A datagram needs no connect to reach a Unix socket. SOCK_RAW is another name for that type.
	for _, call := range []uint32{unix.SYS_SOCKET, unix.SYS_SOCKETPAIR} {
		const typeMask = 0xf
		if plan.LimitsSockets() {
			program = append(program, skipUnless(unix.BPF_JEQ, call, 10),
				load(argumentsAt), skipUnless(unix.BPF_JEQ, unix.AF_UNIX, 7),
				load(argumentsAt+8), unix.SockFilter{Code: unix.BPF_ALU | unix.BPF_AND | unix.BPF_K, K: typeMask},
				skipUnless(unix.BPF_JEQ, unix.SOCK_STREAM, 1), allow, skipUnless(unix.BPF_JEQ, unix.SOCK_SEQPACKET, 1), allow,
				end(unix.SECCOMP_RET_ERRNO|uint32(unix.EACCES)), allow)
		}
	}
	program = append(program, allow)
	header := unix.SockFprog{Len: uint16(len(program)), Filter: &program[0]} //nolint:gosec // A few dozen.
	var failure error
	// Before Linux 5.19 a signal can make a connect start over.
	for _, waiting := range []uintptr{unix.SECCOMP_FILTER_FLAG_WAIT_KILLABLE_RECV, 0} {
		listener, _, errno := unix.Syscall(unix.SYS_SECCOMP, unix.SECCOMP_SET_MODE_FILTER, unix.SECCOMP_FILTER_FLAG_NEW_LISTENER|waiting, uintptr(unsafe.Pointer(&header))) //nolint:gosec // As the kernel wants it.
		if failure = errno; errno == 0 {
			return report(SaysFilter, "", int(listener))
		}
	}
	return failure
}

// tryConnection finds out whether Caddy may make a connection for a child. Containers often forbid what that takes.
func tryConnection() error {
	socket, err := unix.Socket(unix.AF_UNIX, unix.SOCK_STREAM, 0)
	if err == nil {
		err = unix.Connect(socket, &unix.SockaddrUnix{Name: "/proc/no such socket"})
	}
	if errors.Is(err, unix.ENOENT) {
		return nil
	}
	return err
}
