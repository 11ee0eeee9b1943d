package sandbox

import (
	"errors"
	"net"
	"net/netip"
	"os"
	"path/filepath"
	"testing"

	"golang.org/x/sys/unix"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// A reload opens the new listener, and then closes the old one.
func TestListenerIsFoundWhileItIsReplaced(t *testing.T) {
	fd, err := unix.Socket(unix.AF_INET, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	must(t, err)
	must(t, errors.Join(unix.Bind(fd, &unix.SockaddrInet4{Addr: [4]byte{127, 0, 0, 1}}), unix.Listen(fd, 1)))
	bound, err := unix.Getsockname(fd)
	must(t, err)
	inet, _ := bound.(*unix.SockaddrInet4)
	address := netip.AddrPortFrom(netip.AddrFrom4(inet.Addr), uint16(inet.Port))
	stop := make(chan struct{})
	go func() {
		for {
			select {
			case stop <- struct{}{}:
				return
			default:
				next, _ := unix.FcntlInt(uintptr(fd), unix.F_DUPFD_CLOEXEC, 0)
				_, fd = unix.Close(fd), next
			}
		}
	}()
	missed := 0
	for range 2000 {
		if !isClosed(address, true) {
			missed++
		}
	}
	<-stop
	must(t, unix.Close(fd))
	if missed > 0 {
		t.Errorf("the listener was missed %d times", missed)
	}
	if isClosed(address, true) {
		t.Error("the port stays closed after its listener has gone")
	}
}

func TestOwnSocketIsFoundUnderAnotherName(t *testing.T) {
	path := filepath.Join(t.TempDir(), "s")
	listener, err := net.Listen("unix", path)
	must(t, err)
	defer func() { _ = listener.Close() }()
	must(t, os.Rename(path, path+"2"))
	moved, err := os.Stat(path + "2")
	must(t, err)
	if !isOwnSocket("", moved) {
		t.Error("a socket that was moved is not found")
	}
	must(t, unix.Mknod(path, unix.S_IFSOCK|0o600, 0))
	if !isOwnSocket("", moved) {
		t.Error("a socket is not found once another has its name")
	}
	must(t, unix.Mknod(path+"3", unix.S_IFSOCK|0o600, 0))
	if other, _ := os.Stat(path + "3"); isOwnSocket("", other) {
		t.Error("another socket is taken for Caddy's")
	}
}
