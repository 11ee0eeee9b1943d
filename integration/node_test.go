//go:build node

package integration

import (
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/caddymcpgateway/caddy-mcp-gateway/internal/mcptest"
)

// npmProgram returns the entry point of an installed package.
func npmProgram(t testing.TB, name string) string {
	t.Helper()
	path, err := filepath.Abs(filepath.Join("node", "node_modules", "@modelcontextprotocol", name, "dist", "index.js"))
	must(t, err)
	if _, err := os.Stat(path); err != nil {
		t.Fatalf("run npm ci in integration/node, with Node 22 or later: %v", err)
	}
	return path
}

// serveOn runs a server until the test ends, and waits until it listens on the port.
func serveOn(t *testing.T, port int, cmd *exec.Cmd) {
	t.Helper()
	must(t, cmd.Start())
	t.Cleanup(func() {
		_ = cmd.Process.Kill()
		_ = cmd.Wait()
	})
	mcptest.Eventually(t, "the server listens", func() bool {
		conn, err := net.Dial("tcp", fmt.Sprint("127.0.0.1:", port))
		return err == nil && conn.Close() == nil
	})
}

func TestRealClientsUseRealServers(t *testing.T) {
	folder, err := filepath.EvalSymlinks(t.TempDir())
	must(t, err)
	caddy, urls := secureGateway(t,
		fmt.Sprintf("backend everything stdio node `%s` stdio", npmProgram(t, "server-everything")),
		block(fmt.Sprintf("backend files stdio node `%s` `%s`", npmProgram(t, "server-filesystem"), folder),
			"redact secrets pii", block("budget", "max_result 4KiB")),
		block(fmt.Sprintf("backend memory stdio node `%s`", npmProgram(t, "server-memory")),
			"isolation shared", "env MEMORY_FILE_PATH `"+filepath.Join(folder, "memory.jsonl")+"`"),
		block("server_requests", "allow sampling elicitation"),
	)
	for _, url := range urls {
		for _, library := range []string{"sdk", "client"} {
			cmd := exec.CommandContext(t.Context(), "node", filepath.Join("node", "drive.mjs"), library, url, folder)
			cmd.Env = append(os.Environ(), "NODE_EXTRA_CA_CERTS="+rootCertificate(caddy))
			output, _ := cmd.CombinedOutput()
			contains(t, library+" at "+url+": "+string(output), "all used")
		}
		for _, revision := range clientRevisions {
			session, mark := connectSDK(t, caddy, url, revision), revision+url
			contains(t, session.use("everything_echo", object{"message": mark}), mark)
			contains(t, session.use("everything_trigger-elicitation-request", object{}), "Ada")
			session.use("files_write_file", object{"path": filepath.Join(folder, "go.txt"), "content": mark})
			equal(t, "the file", session.use("files_read_text_file", object{"path": filepath.Join(folder, "go.txt")}), mark)
			session.use("memory_create_entities", object{"entities": []object{{"name": mark, "entityType": "client", "observations": []string{}}}})
			contains(t, session.use("memory_read_graph", object{}), mark, "sdk"+url, "client"+url)
		}
	}
}

func TestRealRemoteServers(t *testing.T) {
	for _, c := range []struct{ mode, backend, path string }{
		{"streamableHttp", "http", "/mcp"}, {"sse", "sse", "/sse"}, {"sse", "http", "/sse"},
	} {
		t.Run(c.mode+" as "+c.backend, func(t *testing.T) {
			port := mcptest.FreePort()
			cmd := exec.Command("node", "--import", "./node/loopback.mjs", npmProgram(t, "server-everything"), c.mode)
			cmd.Env = append(os.Environ(), fmt.Sprint("PORT=", port))
			serveOn(t, port, cmd)
			caddy := gateway(t, fmt.Sprintf("backend everything %s http://127.0.0.1:%d%s", c.backend, port, c.path), allowAll)
			for _, revision := range clientRevisions {
				session := connectSDK(t, caddy, caddy.Client(revision).URL, revision)
				contains(t, session.use("echo", object{"message": revision}), revision)
				contains(t, session.use("trigger-elicitation-request", object{}), "Ada")
			}
		})
	}
}

func TestRealInspectorDrivesTheCommands(t *testing.T) {
	own, everything := newCaddy(t), npmProgram(t, "server-everything")
	file := own.WriteFile("servers.json", encoded(t, object{"mcpServers": object{"everything": object{"command": "node", "args": []string{everything, "stdio"}}}}))
	remote := gateway(t, "servers_from `"+file+"`", "expose router")
	environment := object{"XDG_DATA_HOME": own.Dir, "XDG_CONFIG_HOME": own.Dir}
	commands := own.WriteFile("commands.json", encoded(t, object{"mcpServers": object{
		"serve":   object{"command": binary("caddy"), "args": []string{"mcp", "serve", "--stdio", file}, "env": environment},
		"connect": object{"command": binary("caddy"), "args": []string{"mcp", "connect", remote.Client("").URL}, "env": environment},
	}}))
	for _, command := range []string{"serve", "connect"} {
		for _, era := range []string{"legacy", "modern"} {
			cmd := exec.CommandContext(t.Context(), "node", filepath.Join("node", "node_modules", ".bin", "mcp-inspector"), "--cli", "--config", commands, "--server", command, "--protocol-era", era,
				"--method", "tools/call", "--tool-name", "use_tool", "--tool-arg", "package_id=everything", "tool_id=get-tiny-image")
			cmd.Env = append(os.Environ(), "HOME="+own.Dir)
			output, _ := cmd.CombinedOutput()
			contains(t, command+" "+era+": "+string(output), `"type": "image"`)
		}
	}
}
