package sandbox

import (
	"encoding/binary"
	"errors"
	"math"
	"net"
	"net/netip"
	"os"
	"slices"
	"strconv"
	"strings"
	"syscall"

	"github.com/caddyserver/caddy/v2"
	"github.com/caddyserver/caddy/v2/modules/caddyhttp"
	"golang.org/x/sys/unix"

	"github.com/caddymcpgateway/caddy-mcp-gateway/internal/private"
)

// listensOn asks the kernel. Caddy tells modules nothing of its admin endpoint, and the config
// would not do: the admin server of one that was rejected stays. If it cannot find out, the answer is yes.
func listensOn(matches func(fd int, address unix.Sockaddr) bool) bool {
	found := false
	return onSpareThread(func() error {
		// A reload moves a listener to another descriptor, so a search could pass it by. This thread gets a copy of them all, made
		// in one step. Docker allows only the second way. A system that allows neither does not filter a child's connections either.
		err := unix.Unshare(unix.CLONE_FILES)
		if refused(err) {
			err = unix.CloseRange(math.MaxUint32, math.MaxUint32, unix.CLOSE_RANGE_UNSHARE)
		}
		if err != nil && !refused(err) {
			return err
		}
		names, err := descriptors()
		found = slices.ContainsFunc(names, func(name string) bool {
			fd, _ := strconv.Atoi(name)
			if listening, _ := unix.GetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_ACCEPTCONN); listening == 0 {
				return false
			}
			address, err := unix.Getsockname(fd)
			return err == nil && matches(fd, address)
		})
		return err
	}) != nil || found
}

// descriptors lists this thread's. It does without an [os.File], which Go takes to be valid on every thread.
func descriptors() (names []string, err error) {
	folder, err := unix.Open("/proc/thread-self/fd", unix.O_DIRECTORY|unix.O_CLOEXEC, 0)
	if err != nil {
		return nil, err
	}
	defer func() { _ = unix.Close(folder) }()
	for entries := make([]byte, 8<<10); ; {
		n, err := unix.ReadDirent(folder, entries)
		if n <= 0 {
			return names, err
		}
		_, _, names = unix.ParseDirent(entries[:n], -1, names)
	}
}

// servesSites reports whether one of the addresses of Caddy's HTTP servers is such as asked for.
func servesSites(matches func(caddy.NetworkAddress) bool) bool {
	loaded, _ := caddy.ActiveContext().AppIfConfigured("http")
	app, ok := loaded.(*caddyhttp.App)
	if !ok {
		return false
	}
	for _, server := range app.Servers {
		for _, written := range server.Listen {
			if address, err := caddy.ParseNetworkAddress(written); err == nil && matches(address) {
				return true
			}
		}
	}
	return false
}

// isClosed reports whether an address is one of Caddy's that serves no site, such as its
// admin endpoint. For a child, so is that of a gateway which trusts this machine.
func isClosed(to netip.AddrPort, forChild bool) bool {
	port := uint(to.Port())
	trusting := forChild && private.IsKeptPort(port)
	if !isThisMachine(to.Addr().Unmap()) {
		return false
	}
	return trusting || !servesSites(func(a caddy.NetworkAddress) bool { return a.StartPort <= port && port <= a.EndPort }) &&
		listensOn(func(_ int, address unix.Sockaddr) bool {
			switch address := address.(type) {
			case *unix.SockaddrInet4:
				return address.Port == int(to.Port())
			case *unix.SockaddrInet6:
				return address.Port == int(to.Port())
			}
			return false
		})
}

func isThisMachine(ip netip.Addr) bool {
	if ip.IsLoopback() || ip.IsUnspecified() {
		return true
	}
	own, err := net.InterfaceAddrs()
	return err != nil || slices.ContainsFunc(own, func(address net.Addr) bool {
		network, ok := address.(*net.IPNet)
		return ok && network.IP.Equal(ip.AsSlice())
	})
}

// isOwnSocket takes an abstract name, or a file. Caddy trusts whoever may open its sockets, so all are closed.
func isOwnSocket(abstract string, file os.FileInfo) bool {
	return listensOn(func(fd int, address unix.Sockaddr) bool {
		own, ok := address.(*unix.SockaddrUnix)
		if !ok || file == nil {
			return ok && own.Name == strings.TrimRight(abstract, "\x00")
		}
		if strings.HasPrefix(own.Name, "@") {
			return false
		}
		if named, err := os.Stat(own.Name); err == nil && os.SameFile(named, file) {
			return true
		}
		// A child may have moved the file.
		inode, err := boundInode(fd)
		status, _ := file.Sys().(*syscall.Stat_t)
		return err != nil || inode == uint32(status.Ino) //nolint:gosec // The kernel tells only that much.
	})
}

// boundInode returns the number of the file that a Unix socket is bound to, whatever its name is now. See sock_diag(7).
func boundInode(fd int) (uint32, error) {
	const showFile, fileAttribute, answerSize = 2, 1, 16
	var status unix.Stat_t
	if err := unix.Fstat(fd, &status); err != nil {
		return 0, err
	}
	kernel, err := unix.Socket(unix.AF_NETLINK, unix.SOCK_RAW|unix.SOCK_CLOEXEC|unix.SOCK_NONBLOCK, unix.NETLINK_SOCK_DIAG)
	if err != nil {
		return 0, err
	}
	defer func() { _ = unix.Close(kernel) }()
	request, _ := binary.Append(nil, binary.NativeEndian, struct { // It has a fixed size.
		unix.NlMsghdr
		Family              [4]uint8
		States, Inode, Show uint32
		Cookie              int64
	}{
		unix.NlMsghdr{Len: unix.NLMSG_HDRLEN + 24, Type: unix.SOCK_DIAG_BY_FAMILY, Flags: unix.NLM_F_REQUEST},
		[4]uint8{unix.AF_UNIX}, 0, uint32(status.Ino), showFile, -1, //nolint:gosec // A socket's has 32 bits.
	})
	if _, err := unix.Write(kernel, request); err != nil {
		return 0, err
	}
	answer := make([]byte, 256)
	if _, err := unix.Read(kernel, answer); err != nil {
		return 0, err
	}
	attribute := answer[unix.NLMSG_HDRLEN+answerSize:]
	if binary.NativeEndian.Uint16(answer[4:]) != unix.SOCK_DIAG_BY_FAMILY || binary.NativeEndian.Uint16(attribute[2:]) != fileAttribute {
		return 0, errors.ErrUnsupported
	}
	return binary.NativeEndian.Uint32(attribute[4:]), nil
}

var errAdmin = errors.New("that is Caddy's own admin endpoint")

// RefuseAdmin is a dialer's Control. A process in which Caddy has loaded no gateway has nothing to guard.
func RefuseAdmin(_, dialled string, _ syscall.RawConn) error {
	if len(private.Paths()) == 0 {
		return nil
	}
	return refuse(dialled, false)
}

func refuse(dialled string, forChild bool) error {
	if to, err := netip.ParseAddrPort(dialled); err != nil || isClosed(to, forChild) {
		return errAdmin
	}
	return nil
}
