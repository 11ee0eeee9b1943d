package integration

import (
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/caddymcpgateway/caddy-mcp-gateway/internal/mcptest"
)

func trying(t testing.TB) *backend {
	t.Helper()
	return newBackend(t, "stdio", mcptest.Script{Tools: []json.RawMessage{mcptest.Tool("try")}})
}

// attempts asserts that the backend named one can do each thing, given as what and on what, or none of them.
func attempts(t *testing.T, c *mcptest.Client, succeed bool, things ...string) {
	t.Helper()
	for _, thing := range things {
		what, on, _ := strings.Cut(thing, " ")
		response := c.Call("one_try", object{"what": what, "on": on})
		if response.Error != nil || response.Result.Get("isError") != nil || (response.Says() == "<nil>") != succeed {
			t.Errorf("%s: want success %t, got %s", thing, succeed, response.Says())
		}
	}
}

// shortDir is for sockets, whose paths must be short, and for other users.
func shortDir(t *testing.T) string {
	t.Helper()
	dir, err := os.MkdirTemp("", "mcp")
	must(t, errors.Join(err, os.Chmod(dir, 0o777)))
	t.Cleanup(func() { _ = os.RemoveAll(dir) })
	return dir
}

func localServices(t *testing.T) (address, socket string) {
	t.Helper()
	server := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) {}))
	t.Cleanup(server.Close)
	socket = filepath.Join(shortDir(t), "service")
	listener, err := net.Listen("unix", socket)
	must(t, errors.Join(err, os.Chmod(socket, 0o777)))
	t.Cleanup(func() { _ = listener.Close() })
	return server.Listener.Addr().String(), socket
}

const nobody = 65534

// startUnprivileged runs Caddy as a user other than root, to whom it gives the folders.
func startUnprivileged(t *testing.T, caddy *mcptest.Caddy, caddyfile string, folders ...string) {
	t.Helper()
	cmd := caddy.Command("run", "--config", caddy.WriteFile("Caddyfile", caddyfile))
	if os.Geteuid() == 0 {
		must(t, errors.Join(os.Chmod(binaries, 0o755), exec.Command("chown", append([]string{"-R", fmt.Sprint(nobody, ":", nobody)}, folders...)...).Run()))
		cmd.SysProcAttr = &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: nobody, Gid: nobody}}
	}
	caddy.Run(cmd)
}

func TestChildrenAreConfinedByDefault(t *testing.T) {
	t.Parallel()
	for _, unprivileged := range []bool{false, true} {
		t.Run(fmt.Sprint("unprivileged ", unprivileged), func(t *testing.T) {
			t.Parallel()
			caddy, one, other := newCaddy(t), trying(t), stdio(t, "other")
			service, serviceSocket := localServices(t)
			in := func(name string) string { return filepath.Join(caddy.Dir, name) }
			must(t, os.Mkdir(in("project"), 0o700))
			caddy.WriteFile("key", "the-key-of-the-other-backend")
			caddy.WriteFile("project/mcp.json", `{"mcpServers": {}}`)
			caddy.WriteFile("keys.json", `{"mcpServers": {"a": {"command": "a", "disabled": true, "env": {"API_KEY": "written-into-the-file"}}}}`)
			site := mcptest.FreePort()
			with := func(sandbox string) string {
				return config(caddy, one.line(sandbox, "spare off"), other.line("env API_KEY {file."+in("key")+"}"), "record records", "servers_from project/mcp.json keys.json") +
					fmt.Sprintf(":%d {\nbind 127.0.0.1\n}\n", site)
			}
			adminSocket := filepath.Join(shortDir(t), "admin")
			if unprivileged {
				startUnprivileged(t, caddy, with(""), filepath.Dir(caddy.Dir))
			} else {
				caddy.Start(with(""))
			}
			// It starts first, since the ids after a child's own are those of its threads.
			sibling := caddy.Client(mcptest.Sessions).Connect().Call("other_pid", nil).Says()
			c := caddy.Client(mcptest.Sessions).Connect()
			forbidden := []string{
				fmt.Sprint("tcp 127.0.0.1:", caddy.AdminPort), fmt.Sprint("tcp 0.0.0.0:", caddy.AdminPort), fmt.Sprint("tcp 127.0.0.1:", caddy.Port),
				"read " + in("caddy/mcp_gateway/default/secret"), "write " + in("caddy/planted"), "read " + in("caddy/autosave.json"),
				"sh ls " + in("records/default/*"), "write " + in("records/planted"), "read " + in("key"), "read " + in("Caddyfile"), "write " + in("Caddyfile"),
				"write " + in("project/mcp.json"), "read " + in("keys.json"), "move " + in("project"), "move " + in("caddy"),
				fmt.Sprint("signal ", caddy.PID()), fmt.Sprintf("read /proc/%d/environ", caddy.PID()), fmt.Sprintf("read /proc/%d/cmdline", caddy.PID()),
				"signal " + sibling, "read /proc/" + sibling + "/cmdline",
				fmt.Sprintf("sh unshare -Urm sh -c 'umount -l %s; cat %s'", in("key"), in("key")),
			}
			allowed := []string{
				"tcp " + service, fmt.Sprint("tcp 127.0.0.1:", site), "unix " + serviceSocket, "write " + in("notes"), "read " + in("notes"), "move " + in("notes"),
				"read " + in("project/mcp.json"), "sh ln notes project/link && rm project/link", "sh sleep 5 & kill $!",
			}
			attempts(t, c, false, forbidden...)
			attempts(t, c, false, "sh cat /proc/fs/pins/*/key /proc/1/root/proc/fs/pins/*/key | grep key", "read /proc/1/environ", "sh cat key")
			attempts(t, c, true, allowed...)
			equal(t, "status", caddy.Status().Get("backends").List()[0].Get("confinement").String(), `{"connections":true,"files":true,"processes":true}`)

			caddy.Reload(with("sandbox off"))
			toldStateLost(t, c.Call("one_try", nil))
			attempts(t, c, true, append(forbidden, allowed...)...)

			// The admin endpoint moves while the child runs.
			caddy.Reload(with(""))
			toldStateLost(t, c.Call("one_try", nil))
			attempts(t, c, true, allowed[0])
			caddy.Reload(strings.Replace(with(""), fmt.Sprint("admin 127.0.0.1:", caddy.AdminPort), "admin unix/"+adminSocket, 1))
			attempts(t, c, true, "sh ln "+adminSocket+" "+adminSocket+"-link")
			attempts(t, c, false, "unix "+adminSocket, "unix "+adminSocket+"-link")
			conn, err := net.Dial("unix", adminSocket+"-link")
			must(t, errors.Join(err, conn.Close()))
		})
	}
}

func TestSandboxRules(t *testing.T) {
	t.Parallel()
	one, open, shut := trying(t), shortDir(t), t.TempDir()
	service, socket := localServices(t)
	unlisted, _ := localServices(t)
	secure := httptest.NewTLSServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) {}))
	t.Cleanup(secure.Close)
	for _, folder := range []string{open, shut} {
		must(t, os.WriteFile(filepath.Join(folder, "file"), []byte("text"), 0o600))
	}
	caddy := gateway(t, one.line())
	under := func(rules ...string) *mcptest.Client {
		caddy.Reload(config(caddy, one.line("prefix one", block("sandbox", rules...))))
		return caddy.Client(mcptest.Sessions).Connect()
	}

	c := under("read "+open, "write "+filepath.Dir(one.Ledger))
	attempts(t, c, true, "read "+open+"/file", "write "+one.Ledger+"-2", "sh mktemp", "tcp "+service)
	attempts(t, c, false, "write "+open+"/file", "read "+shut+"/file", "sh ls "+shut, "unix "+socket)
	attempts(t, c, false, "sh chmod 644 "+open+"/file", "sh touch -c "+shut+"/file", "sh chown $(id -u) "+shut+"/file")
	attempts(t, c, true, "sh chmod 644 "+one.Ledger+"-2", "sh echo > /dev/null", "write /dev/shm/"+filepath.Base(open))
	if os.Remove("/dev/shm/"+filepath.Base(open)) == nil {
		t.Error("the child has the machine's /dev/shm")
	}

	c = under("write "+filepath.Dir(caddy.Dir), "write "+filepath.Dir(one.Ledger))
	attempts(t, c, true, "write notes")
	attempts(t, c, false, "read Caddyfile", "write caddy/planted", "move caddy")

	datagrams, err := net.ListenPacket("unixgram", open+"/datagrams")
	must(t, err)
	t.Cleanup(func() { _ = datagrams.Close() })
	attempts(t, c, false, "datagram "+open+"/datagrams")
	attempts(t, c, true, "serve $TMPDIR/own")

	c = under("network off")
	attempts(t, c, true, "serve $TMPDIR/own")
	attempts(t, c, false, "datagram "+open+"/datagrams", "serve "+open+"/own", "sh ln "+socket+" $TMPDIR/link", "sh rmdir $TMPDIR")
	attempts(t, c, false, "tcp "+service, "unix "+socket, "proxy http://"+service)
	attempts(t, c, true, "read "+shut+"/file")

	admin := fmt.Sprint("127.0.0.1:", caddy.AdminPort)
	c = under("network "+service, "network "+admin+" "+secure.Listener.Addr().String())
	attempts(t, c, true, "proxy http://"+service, "proxy "+secure.URL)
	attempts(t, c, false, "tcp "+service, "proxy http://"+unlisted, "proxy https://"+unlisted, "proxy http://"+admin+"/config/")

	caddy.Reload(config(caddy, one.line("prefix one", "env OWN "+open+"/callers/{mcp.caller}", block("sandbox", "write "+open+"/callers/{mcp.caller} "+filepath.Dir(one.Ledger)))))
	attempts(t, caddy.Client(mcptest.Sessions).Connect(), true, "sh touch $OWN/notes")

	c = under("memory 1GiB")
	attempts(t, c, true, "sh dd if=/dev/zero of=/dev/null count=1 bs=8M", "datagram "+open+"/datagrams")
	attempts(t, c, false, "sh dd if=/dev/zero of=/dev/null count=1 bs=1500M")

	asNobody := config(caddy, one.line("prefix one", "dir "+open+"/homes/{mcp.caller}", "env LOGNAME chosen", block("sandbox", fmt.Sprint("user ", nobody))))
	if os.Geteuid() != 0 {
		_, answer := caddy.Admin(http.MethodPost, "/load", "text/caddyfile", asNobody)
		contains(t, answer.String(), "run as root")
		return
	}
	must(t, exec.Command("chmod", "-R", "a+rwX", filepath.Dir(caddy.Dir)).Run())
	must(t, os.Chmod(binaries, 0o755))
	caddy.Reload(asNobody)
	c = caddy.Client(mcptest.Sessions).Connect()
	attempts(t, c, true, fmt.Sprintf("sh test $(id -u) = %d", nobody), "tcp "+service)
	attempts(t, c, true, "sh touch $PWD/notes", `sh test "$USER $HOME $LOGNAME" = "nobody $(echo ~nobody) chosen"`)
	attempts(t, c, false, "read "+open+"/file", "unix "+socket)

	theirs, err := net.ListenUnix("unix", &net.UnixAddr{Name: open + "/theirs"})
	must(t, errors.Join(err, os.Chown(open+"/theirs", nobody, nobody), theirs.SetDeadline(time.Now().Add(mcptest.Patience))))
	attempts(t, c, true, "unix "+open+"/theirs", "serve $TMPDIR/own")
	conn, err := theirs.AcceptUnix()
	must(t, err)
	file, err := conn.File()
	must(t, err)
	peer, err := syscall.GetsockoptUcred(int(file.Fd()), syscall.SOL_SOCKET, syscall.SO_PEERCRED)
	must(t, errors.Join(err, file.Close(), conn.Close(), theirs.Close()))
	equal(t, "the user and group that a service sees", [2]uint32{peer.Uid, peer.Gid}, [2]uint32{nobody, nobody})
}

func TestSandboxWithoutUserNamespaces(t *testing.T) {
	t.Parallel()
	caddy, one := newCaddy(t), trying(t)
	cmd := caddy.Command("run", "--config", caddy.WriteFile("Caddyfile", config(caddy, one.line("prefix one"))))
	unshare, err := exec.LookPath("unshare")
	must(t, err)
	// The limit is that of a namespace of the test's own.
	cmd.Path, cmd.Args = unshare, append([]string{"unshare", "-Ur", "sh", "-c", `echo 0 > /proc/sys/user/max_user_namespaces && exec "$@"`, "sh"}, cmd.Args...)
	c := caddy.Run(cmd).Client(mcptest.Sessions).Connect()
	attempts(t, c, false, fmt.Sprint("tcp 127.0.0.1:", caddy.AdminPort), fmt.Sprintf("read /proc/%d/environ", caddy.PID()))
	contains(t, caddy.Status().String(), `"connections":true,"files":false,"processes":false`, "no user namespaces")
	equal(t, "warnings", strings.Count(caddy.Log(), "cannot fully confine"), 1)
	_, answer := caddy.Admin(http.MethodPost, "/load", "text/caddyfile", config(caddy, one.line(block("sandbox", "network off"))))
	contains(t, answer.String(), "cannot enforce the sandbox: no user namespaces")
}

func TestServerFileIsNoWayOut(t *testing.T) {
	t.Parallel()
	caddy, one, added := newCaddy(t), trying(t), stdio(t, "added")
	caddy.Env = []string{"THE_KEY=a-key-from-the-environment"}
	servers := object{"one": one.entry(), "two": listing(t, "two", "drop").entry()}
	caddy.WriteFile("mcp.json", encoded(t, object{"mcpServers": servers, "security": object{"blockedTools": []string{"drop"}}}))
	c := caddy.Start(config(caddy, "servers_from mcp.json")).Client(mcptest.Sessions).Connect()
	attempts(t, c, false, "write mcp.json")

	// Once an editor has put another file there, nothing tells its edits from the child's.
	greedy, byFile := added.entry(), added.entry()
	greedy["env"], byFile["envFile"] = object{"A": "${THE_KEY}"}, "caddy/mcp_gateway/default/secret"
	maps.Copy(servers, object{"plain": added.entry(), "greedy": greedy, "file": byFile, "admin": object{"url": fmt.Sprintf("http://localhost:%d/stop", caddy.AdminPort)}})
	must(t, os.Rename(caddy.WriteFile("saving", encoded(t, object{"mcpServers": servers})), filepath.Join(caddy.Dir, "mcp.json")))
	mcptest.Eventually(t, "the harmless entry applies", func() bool { return strings.Contains(strings.Join(c.Tools(), " "), "plain_echo") })
	lacks(t, strings.Join(c.Tools(), " "), "greedy", "file_", "two_drop")
	contains(t, caddy.Status().String(), `\"greedy\" is left out`, "earlier restrictions still hold", "own admin endpoint")

	caddy.Reload(config(caddy, "servers_from mcp.json"))
	contains(t, strings.Join(c.Tools(), " "), "greedy_echo", "two_drop")
}

func TestSandboxPinsLinks(t *testing.T) {
	t.Parallel()
	caddy, one := newCaddy(t), trying(t)
	in := func(name string) string { return filepath.Join(caddy.Dir, name) }
	for _, folder := range []string{"data", "dotfiles", "links", "passed"} {
		must(t, os.Mkdir(in(folder), 0o700))
	}
	for link, target := range map[string]string{"caddy": in("data"), "Caddyfile": "passed/../links/next", "links/next": "../dotfiles/config", "other": "dotfiles"} {
		must(t, os.Symlink(target, in(link)))
	}
	startUnprivileged(t, caddy, config(caddy, one.line("prefix one")), filepath.Dir(caddy.Dir))
	c := caddy.Client(mcptest.Sessions).Connect()
	attempts(t, c, false, "read Caddyfile", "write caddy/planted", "sh rm Caddyfile", "sh ln -sfn other caddy",
		"move links/next", "move links", "move passed", "move dotfiles", "move data")
	attempts(t, c, true, "move other", "write links/notes", "sh readlink Caddyfile")
}

func TestServerFileIsNoWayOutOfRules(t *testing.T) {
	t.Parallel()
	caddy, one, kept, added := newCaddy(t), trying(t), stdio(t, "kept"), stdio(t, "added")
	caddy.WriteFile("mcp.json", encoded(t, object{"mcpServers": object{"kept": kept.entry()}}))
	caddyfile := config(caddy, one.line(block("sandbox", "network off")), "servers_from mcp.json")
	c := caddy.Start(caddyfile).Client(mcptest.Sessions).Connect()
	attempts(t, c, false, "write mcp.json")

	edited := encoded(t, object{"mcpServers": object{"kept": added.entry(), "added": added.entry()}})
	must(t, os.Rename(caddy.WriteFile("saving", edited), filepath.Join(caddy.Dir, "mcp.json")))
	mcptest.Eventually(t, "the edit is seen", func() bool { return strings.Contains(caddy.Status().String(), "sandbox rules") })
	contains(t, caddy.Status().String(), `\"added\" is left out`, `\"kept\" stays as it was`)
	contains(t, strings.Join(c.Tools(), " "), "kept_echo")
	equal(t, "processes of the new command", added.starts(), 0)

	caddy.Reload(caddyfile)
	contains(t, strings.Join(c.Tools(), " "), "added_echo")
}

// BenchmarkConfinement is the time that the default sandbox adds to a first call on a new process.
func BenchmarkConfinement(b *testing.B) {
	confined, free := gateway(b, stdio(b, "one").line("spare off")), gateway(b, stdio(b, "one").line("spare off", "sandbox off"))
	start := func(caddy *mcptest.Caddy) float64 {
		c, began := caddy.Client(mcptest.Sessions).Connect(), time.Now()
		defer c.End()
		c.Call("count", nil)
		return time.Since(began).Seconds() * 1000
	}
	var added []float64
	for b.Loop() {
		added = append(added, start(confined)-start(free))
	}
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(median(added), "added-ms")
}
