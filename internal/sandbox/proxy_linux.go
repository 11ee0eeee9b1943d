package sandbox

import (
	"cmp"
	"context"
	"io"
	"net"
	"net/http"
	"net/http/httputil"
	"net/url"
	"os"
	"slices"
	"strings"
	"sync"
	"syscall"
	"time"

	"golang.org/x/net/netutil"
)

const maxProxied = 256

// proxy is a child's only way out of its own network.
type proxy struct {
	hosts  []string
	dialer net.Dialer
	plain  httputil.ReverseProxy
}

// serveProxy returns when ctx ends, which also ends the tunnels.
func serveProxy(ctx context.Context, socket *os.File, hosts []string) {
	listener, err := net.FileListener(socket)
	if _ = socket.Close(); err != nil {
		return // The child then has no way out.
	}
	p := &proxy{hosts: hosts, dialer: net.Dialer{
		Timeout: 15 * time.Second, Control: func(_, dialled string, _ syscall.RawConn) error { return refuse(dialled, true) },
	}}
	p.plain = httputil.ReverseProxy{
		Rewrite: func(*httputil.ProxyRequest) {}, Transport: &http.Transport{DialContext: p.dialer.DialContext, DisableKeepAlives: true},
		ErrorHandler: func(w http.ResponseWriter, _ *http.Request, err error) {
			http.Error(w, err.Error(), http.StatusBadGateway)
		},
	}
	server := &http.Server{Handler: p, ReadHeaderTimeout: time.Minute, BaseContext: func(net.Listener) context.Context { return ctx }}
	defer context.AfterFunc(ctx, func() { _ = server.Close() })()
	_ = server.Serve(netutil.LimitListener(listener, maxProxied)) // It ends only by being closed.
}

// allows takes a host without a port for the two of the web.
func (p *proxy) allows(to *url.URL) bool {
	port := cmp.Or(to.Port(), "80")
	return slices.ContainsFunc(p.hosts, func(written string) bool {
		rule, name := &url.URL{Host: strings.ToLower(written)}, strings.ToLower(strings.TrimSuffix(to.Hostname(), "."))
		domain, wild := strings.CutPrefix(rule.Hostname(), "*")
		return (name == domain || wild && strings.HasSuffix(name, domain)) && (rule.Port() == port || rule.Port() == "" && (port == "80" || port == "443"))
	})
}

func (p *proxy) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	if !p.allows(r.URL) {
		http.Error(w, "the gateway's sandbox does not list this host under network", http.StatusForbidden)
		return
	}
	if r.Method != http.MethodConnect {
		p.plain.ServeHTTP(w, r)
		return
	}
	far, err := p.dialer.DialContext(r.Context(), "tcp", r.URL.Host)
	if err != nil {
		p.plain.ErrorHandler(w, r, err)
		return
	}
	near, buffered, err := http.NewResponseController(w).Hijack()
	if err != nil {
		_ = far.Close()
		return
	}
	hangUp := func() { _, _ = near.Close(), far.Close() }
	defer context.AfterFunc(r.Context(), hangUp)()
	_, _ = io.WriteString(near, "HTTP/1.1 200 OK\r\n\r\n") // Copying finds out if that has failed.
	var copying sync.WaitGroup
	copying.Go(func() {
		_, _ = io.Copy(far, buffered)
		hangUp()
	})
	_, _ = io.Copy(near, far)
	hangUp()
	copying.Wait()
}
