package cli

import (
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"strconv"
	"strings"

	"github.com/caddyserver/caddy/v2"
	"github.com/caddyserver/caddy/v2/caddyconfig"
	"github.com/caddyserver/caddy/v2/modules/caddyhttp"

	"github.com/caddymcpgateway/caddy-mcp-gateway/auth"
	"github.com/caddymcpgateway/caddy-mcp-gateway/internal/gateway"
	"github.com/caddymcpgateway/caddy-mcp-gateway/internal/runtime"
	"github.com/caddymcpgateway/caddy-mcp-gateway/mcphandler"
)

// local is a gateway that a command runs in its own process.
type local struct {
	handler *mcphandler.Handler
	// listen may have the port 0. admin is empty for none.
	listen, admin string
	// loginsOnly keeps the endpoint from other programs, where the client is on standard input.
	loginsOnly bool
	level      string
}

// nameFor gives each set of servers its own pins and grants, and the same ones each time.
func nameFor(kind string, sources ...string) string {
	return fmt.Sprintf("%s-%.4x", kind, sha256.Sum256(fmt.Appendf(nil, "%q", sources)))
}

// reserve settles the port, and refuses one that is in use. Caddy would share it with another Caddy.
func reserve(ctx context.Context, address string) (string, error) {
	probe, err := new(net.ListenConfig).Listen(ctx, "tcp", address)
	if err != nil {
		return "", err
	}
	return probe.Addr().String(), probe.Close()
}

// socketFolder has the admin socket of each "caddy mcp serve", where the other commands find it.
func socketFolder() string { return filepath.Join(caddy.AppDataDir(), "mcp_admin") }

// ownSocket returns nothing if there can be none.
func ownSocket() string {
	const longestPath = 100
	path := filepath.Join(socketFolder(), strconv.Itoa(os.Getpid()))
	if len(path) > longestPath || os.MkdirAll(socketFolder(), 0o700) != nil {
		return ""
	}
	return "unix/" + path
}

// start leaves Caddy's saved config alone, which may be that of another Caddy of the user's.
func (l local) start(ctx context.Context) (*gateway.Gateway, error) {
	if host, _, err := net.SplitHostPort(l.listen); err != nil || !auth.IsLoopbackHost(net.JoinHostPort(host, "0")) {
		return nil, errors.New("--listen takes a loopback address and a port, such as 127.0.0.1:8080; to serve other machines, write a Caddyfile with auth")
	}
	address, err := reserve(ctx, l.listen)
	if err == nil && l.admin != "" && !strings.HasPrefix(l.admin, "unix/") {
		_, err = reserve(ctx, l.admin)
	}
	if err != nil {
		return nil, err
	}
	l.handler.PublicURL = "http://" + address + "/mcp"
	route := caddyhttp.Route{HandlersRaw: []json.RawMessage{caddyconfig.JSONModuleObject(l.handler, "handler", "mcp_gateway", nil)}}
	if l.loginsOnly {
		route.MatcherSetsRaw = []caddy.ModuleMap{{"path": caddyconfig.JSON(caddyhttp.MatchPath{"/mcp/oauth/*", "/mcp/console/*"}, nil)}}
	}
	notFound := caddyhttp.Route{HandlersRaw: []json.RawMessage{json.RawMessage(`{"handler":"static_response","status_code":404}`)}}
	server := &caddyhttp.Server{Listen: []string{address}, Routes: caddyhttp.RouteList{route, notFound}, Protocols: []string{"h1"}, AutoHTTPS: &caddyhttp.AutoHTTPSConfig{Disabled: true}}
	caddy.TrapSignals()
	err = caddy.Run(&caddy.Config{
		Admin:   &caddy.AdminConfig{Disabled: l.admin == "", Listen: l.admin, Config: &caddy.ConfigSettings{Persist: new(false)}},
		Logging: &caddy.Logging{Logs: map[string]*caddy.CustomLog{"default": {BaseLog: caddy.BaseLog{Level: l.level}, Include: []string{runtime.AppID}}}},
		AppsRaw: caddy.ModuleMap{"http": caddyconfig.JSON(caddyhttp.App{Servers: map[string]*caddyhttp.Server{"mcp": server}}, nil)},
	})
	if err != nil {
		// What comes before that is about a config which the user has not written.
		if _, cause, found := strings.Cut(err.Error(), "gateway "+l.handler.Name+": "); found {
			err = errors.New(cause)
		}
		return nil, err
	}
	return runtime.Gateways()[0], nil
}
