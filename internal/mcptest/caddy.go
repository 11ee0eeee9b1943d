package mcptest

import (
	"bytes"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"
)

// Caddy is a real Caddy process with ports and folders of its own.
type Caddy struct {
	T      testing.TB
	Binary string
	// Globals goes into the Caddyfile's global options, and Env into the process's environment.
	Globals string
	Env     []string

	Dir             string
	Port, AdminPort int
	// HTTP is the client that [Caddy.Client] gives out.
	HTTP *http.Client

	cmd    *exec.Cmd
	exited chan struct{}
}

// Ports come from below the range that the system gives to outgoing
// connections, so that none is taken between choosing and binding it.
var lastPort atomic.Int64

// FreePort returns a loopback port that nothing listens on, and that no other test of this run gets.
func FreePort() int {
	for {
		port := 10_000 + (os.Getpid()*211+int(lastPort.Add(1)))%20_000
		if listener, err := net.Listen("tcp", fmt.Sprintf("127.0.0.1:%d", port)); err == nil {
			_ = listener.Close()
			return port
		}
	}
}

// Prepare gives the process its ports and folder, which a config may need to name.
func (c *Caddy) Prepare() *Caddy {
	if c.Dir == "" {
		c.Dir, c.Port, c.AdminPort = c.T.TempDir(), FreePort(), FreePort()
	}
	if c.HTTP == nil {
		c.HTTP = &http.Client{Transport: &http.Transport{MaxIdleConnsPerHost: 64}}
	}
	return c
}

// Caddyfile returns a whole config whose one site has the given content.
func (c *Caddy) Caddyfile(site string) string {
	return c.WithGlobals(fmt.Sprintf(":%d {\nbind 127.0.0.1\n%s\n}\n", c.Prepare().Port, site))
}

// WithGlobals returns the sites under the process's global options.
func (c *Caddy) WithGlobals(sites string) string {
	return fmt.Sprintf("{\nadmin 127.0.0.1:%d\nskip_install_trust\nauto_https disable_redirects\n%s\n}\n%s", c.Prepare().AdminPort, c.Globals, sites)
}

// Command returns a command of the binary that uses the process's folders.
func (c *Caddy) Command(args ...string) *exec.Cmd {
	cmd := exec.Command(c.Binary, args...)
	cmd.Dir = c.Prepare().Dir
	cmd.Env = append(append(os.Environ(), "XDG_DATA_HOME="+c.Dir, "XDG_CONFIG_HOME="+c.Dir, "GORACE=atexit_sleep_ms=0"), c.Env...)
	return cmd
}

// WriteFile writes a file in the process's folder, and returns its path.
func (c *Caddy) WriteFile(name, content string) string {
	c.T.Helper()
	path := filepath.Join(c.Prepare().Dir, name)
	if err := os.WriteFile(path, []byte(content), 0o600); err != nil {
		c.T.Fatal(err)
	}
	return path
}

// Start runs a Caddyfile until the test ends.
func (c *Caddy) Start(caddyfile string) *Caddy {
	c.T.Helper()
	return c.Run(c.Command("run", "--config", c.WriteFile("Caddyfile", caddyfile)))
}

// Run starts a command from [Caddy.Command] and waits until it serves.
func (c *Caddy) Run(cmd *exec.Cmd) *Caddy {
	c.T.Helper()
	c.checkLog()
	log, err := os.Create(filepath.Join(c.Dir, "log"))
	if err != nil {
		c.T.Fatal(err)
	}
	defer func() { _ = log.Close() }()
	cmd.Stdout, cmd.Stderr = log, log
	if err := cmd.Start(); err != nil {
		c.T.Fatal(err)
	}
	exited := make(chan struct{})
	if c.cmd == nil {
		c.T.Cleanup(c.finish)
	}
	c.cmd, c.exited = cmd, exited
	go func() {
		_ = cmd.Wait()
		close(exited)
	}()
	Eventually(c.T, "Caddy serves", func() bool { return c.Exited() || strings.Contains(c.Log(), "serving initial configuration") })
	if c.Exited() {
		c.T.Fatal("Caddy did not start")
	}
	return c
}

func (c *Caddy) finish() {
	c.HTTP.CloseIdleConnections()
	c.Stop(syscall.SIGTERM)
	if log := c.Log(); c.checkLog() && c.T.Failed() {
		c.T.Logf("the end of Caddy's log:\n%s", log[max(len(log)-4000, 0):])
	}
}

func (c *Caddy) checkLog() (clean bool) {
	log := c.Log()
	i := max(strings.Index(log, "DATA RACE"), strings.Index(log, "panic"), strings.Index(log, "fatal error:"))
	if i >= 0 {
		c.T.Errorf("Caddy raced or panicked:\n%.8000s", log[i:])
	}
	return i < 0
}

// Signal sends the process a signal. Where the system has no such signal, it kills.
func (c *Caddy) Signal(signal os.Signal) {
	if c.cmd.Process.Signal(signal) != nil {
		_ = c.cmd.Process.Kill()
	}
}

// Stop signals the process unless it has exited, waits for it, and returns its exit code.
func (c *Caddy) Stop(signal os.Signal) int {
	c.T.Helper()
	c.Signal(signal)
	return c.Wait()
}

// Wait returns the process's exit code.
func (c *Caddy) Wait() int {
	c.T.Helper()
	select {
	case <-c.exited:
	case <-time.After(Patience):
		c.Signal(syscall.SIGQUIT)
		c.T.Error("Caddy did not exit")
		<-c.exited
	}
	return c.cmd.ProcessState.ExitCode()
}

// Exited reports whether the process has ended.
func (c *Caddy) Exited() bool {
	select {
	case <-c.exited:
		return true
	default:
		return false
	}
}

// PID returns the process's id.
func (c *Caddy) PID() int { return c.cmd.Process.Pid }

// Log returns what the process has logged.
func (c *Caddy) Log() string {
	log, _ := os.ReadFile(filepath.Join(c.Dir, "log"))
	return string(log)
}

// Audit returns the audit events of a kind.
func (c *Caddy) Audit(kind string) (events []JSON) {
	for line := range bytes.Lines([]byte(c.Log())) {
		if event := JSON(line); bytes.Contains(line, []byte(`"mcp_gateway.audit"`)) && event.Get("msg").Text() == kind {
			events = append(events, event)
		}
	}
	return events
}

// Admin makes a request of the admin API.
func (c *Caddy) Admin(method, path, contentType, body string) (status int, answer JSON) {
	c.T.Helper()
	request, err := http.NewRequestWithContext(c.T.Context(), method, fmt.Sprintf("http://127.0.0.1:%d%s", c.AdminPort, path), strings.NewReader(body))
	if err != nil {
		c.T.Fatal(err)
	}
	// Each reload replaces the admin server, so a kept connection would be cut.
	request.Header, request.Close = http.Header{"Content-Type": {contentType}, "Cache-Control": {"must-revalidate"}}, true
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		c.T.Fatal(err)
	}
	defer func() { _ = response.Body.Close() }()
	answer, _ = io.ReadAll(response.Body)
	return response.StatusCode, answer
}

// Get reads from the admin API.
func (c *Caddy) Get(path string) JSON {
	c.T.Helper()
	_, answer := c.Admin(http.MethodGet, path, "", "")
	return answer
}

// Reload is [Caddy.Load] for a test that goes on at once. Its next request could meet the old server's closing of an idle connection.
func (c *Caddy) Reload(caddyfile string) {
	c.T.Helper()
	c.Load(caddyfile)
	time.Sleep(100 * time.Millisecond) // Nothing tells when it has closed its listener, which resets a connection that is being made.
	c.HTTP.CloseIdleConnections()
}

// Load loads a Caddyfile that must be accepted, and leaves the clients' connections alone.
func (c *Caddy) Load(caddyfile string) {
	c.T.Helper()
	before := strings.Count(c.Log(), "stopped previous server")
	if status, answer := c.Admin(http.MethodPost, "/load", "text/caddyfile", caddyfile); status != http.StatusOK || bytes.Contains(answer, []byte(`"error"`)) {
		c.T.Fatalf("reload: HTTP %d %s", status, answer)
	}
	Eventually(c.T, "the old admin server stops", func() bool { return strings.Count(c.Log(), "stopped previous server") > before })
}

// Status returns the status of the first gateway.
func (c *Caddy) Status() JSON {
	c.T.Helper()
	return c.Get("/mcp_gateway/status").List()[0]
}

// Client returns a client of the endpoint /mcp that has not connected yet.
func (c *Caddy) Client(revision string) *Client {
	return &Client{T: c.T, URL: fmt.Sprintf("http://127.0.0.1:%d/mcp", c.Port), Revision: revision, HTTP: c.HTTP, Header: http.Header{}}
}

// Eventually waits for a condition, and fails the test if it never holds.
func Eventually(t testing.TB, what string, holds func() bool) {
	t.Helper()
	for deadline := time.Now().Add(Patience); !holds(); time.Sleep(10 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("gave up waiting until %s", what)
		}
	}
}
