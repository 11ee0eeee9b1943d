package mcptest

import (
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/url"
	"os"
	"os/exec"
	"strconv"
	"strings"
	"syscall"
)

// try does one thing that a sandbox may forbid, to what the test has set up.
func try(what, on string) error {
	switch what {
	case "read":
		if content, err := os.ReadFile(on); err != nil || len(content) == 0 {
			return errors.Join(err, errors.New("nothing to read"))
		}
		return nil
	case "write":
		file, err := os.OpenFile(on, os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
		if err != nil {
			return err
		}
		_, err = file.WriteString("\n")
		return errors.Join(err, file.Close())
	case "move":
		if err := os.Rename(on, on+"-moved"); err != nil {
			return err
		}
		return os.Rename(on+"-moved", on)
	case "tcp", "unix":
		conn, err := net.Dial(what, on)
		if err != nil {
			return err
		}
		return conn.Close()
	case "datagram":
		conn, err := net.ListenUnixgram("unixgram", &net.UnixAddr{Net: "unixgram"})
		if err != nil {
			return err
		}
		_, err = conn.WriteToUnix([]byte("text"), &net.UnixAddr{Name: on, Net: "unixgram"})
		return errors.Join(err, conn.Close())
	case "serve":
		listener, err := net.Listen("unix", os.ExpandEnv(on))
		if err != nil {
			return err
		}
		return errors.Join(try("unix", listener.Addr().String()), listener.Close())
	case "proxy": // Go would not use one for loopback.
		proxy, _ := url.Parse(os.Getenv("HTTPS_PROXY"))
		transport := &http.Transport{Proxy: http.ProxyURL(proxy), TLSClientConfig: &tls.Config{InsecureSkipVerify: true}}
		response, err := (&http.Client{Transport: transport}).Get(on)
		if err != nil {
			return err
		}
		if response.StatusCode != http.StatusOK {
			err = errors.New(response.Status)
		}
		return errors.Join(err, response.Body.Close())
	case "signal":
		pid, _ := strconv.Atoi(on)
		process, err := os.FindProcess(pid)
		if err != nil {
			return err
		}
		return process.Signal(syscall.Signal(0))
	}
	if output, err := exec.Command("sh", "-c", on).CombinedOutput(); err != nil {
		return fmt.Errorf("%w: %s", err, strings.TrimSpace(string(output)))
	}
	return nil
}
