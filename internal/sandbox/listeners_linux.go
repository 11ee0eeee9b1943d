package sandbox

import (
	"errors"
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
func listensOn(matches func(unix.Sockaddr) bool) bool {
	folder, err := os.Open("/proc/self/fd")
	if err != nil {
		return true
	}
	defer func() { _ = folder.Close() }()
	names, err := folder.Readdirnames(-1)
	return err != nil || slices.ContainsFunc(names, func(name string) bool {
		fd, _ := strconv.Atoi(name)
		if listening, _ := unix.GetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_ACCEPTCONN); listening == 0 {
			return false
		}
		address, err := unix.Getsockname(fd)
		return err == nil && matches(address)
	})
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
		listensOn(func(address unix.Sockaddr) bool {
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
	return listensOn(func(address unix.Sockaddr) bool {
		own, ok := address.(*unix.SockaddrUnix)
		if !ok || file == nil {
			return ok && own.Name == strings.TrimRight(abstract, "\x00")
		}
		info, err := os.Stat(own.Name)
		return err == nil && os.SameFile(info, file)
	})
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
