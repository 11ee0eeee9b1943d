package mcptest

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
)

// Valkey is a real server with a port and a folder of its own. It writes each change to its log before it answers.
type Valkey struct {
	T    testing.TB
	Port int
	Dir  string
	// Settings are further lines of its config.
	Settings []string

	cmd *exec.Cmd
}

// StartValkey runs a server until the test ends. A setting "sentinel ..." makes it a sentinel.
func StartValkey(t testing.TB, settings ...string) *Valkey {
	t.Helper()
	v := &Valkey{T: t, Port: FreePort(), Dir: t.TempDir(), Settings: settings}
	t.Cleanup(v.Kill)
	v.Start()
	return v
}

// URL returns the server's.
func (v *Valkey) URL() string { return fmt.Sprint("redis://127.0.0.1:", v.Port) }

// Start runs the server, with the data that it had, unless it is running.
func (v *Valkey) Start() {
	v.T.Helper()
	if v.cmd != nil {
		return
	}
	config := strings.Join(append([]string{fmt.Sprint("port ", v.Port), "bind 127.0.0.1", `save ""`, "appendonly yes"}, v.Settings...), "\n")
	if err := os.WriteFile(filepath.Join(v.Dir, "config"), []byte(config+"\n"), 0o600); err != nil {
		v.T.Fatal(err)
	}
	cmd := exec.Command("valkey-server", "./config")
	if cmd.Dir = v.Dir; strings.Contains(config, "\nsentinel ") {
		cmd.Args = append(cmd.Args, "--sentinel")
	}
	if err := cmd.Start(); err != nil {
		v.T.Fatalf("these tests need valkey-server: %v", err)
	}
	v.cmd = cmd
	Eventually(v.T, "Valkey answers", func() bool { return v.Ask("ping") == "PONG" })
}

// Kill ends the server as a crash would.
func (v *Valkey) Kill() {
	if v.cmd != nil {
		_ = v.cmd.Process.Kill()
		_ = v.cmd.Wait()
		v.cmd = nil
	}
}

// PID returns the server's process id.
func (v *Valkey) PID() int { return v.cmd.Process.Pid }

// Ask returns what the server's own client prints for a command.
func (v *Valkey) Ask(command ...string) string {
	output, _ := exec.Command("valkey-cli", append([]string{"-h", "127.0.0.1", "-p", strconv.Itoa(v.Port)}, command...)...).Output() // A failure prints no answer.
	return strings.TrimSpace(string(output))
}
