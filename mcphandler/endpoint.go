package mcphandler

import (
	"cmp"
	"net"
	"net/url"
	"slices"
	"strconv"
	"strings"

	"github.com/caddyserver/caddy/v2"
	"github.com/caddyserver/caddy/v2/modules/caddyhttp"
)

// endpointURL returns public_url, or else a guess from the server's address and the gateway's site. That is complete only once it runs.
func (h *Handler) endpointURL(server *caddyhttp.Server, path string) string {
	if h.PublicURL != "" || server == nil || len(server.Listen) == 0 {
		return cmp.Or(h.PublicURL, path)
	}
	address, _ := caddy.ParseNetworkAddress(server.Listen[0]) // Caddy refuses the config if that fails.
	if ip := net.ParseIP(address.Host); ip.IsUnspecified() || address.IsUnixNetwork() {
		address.Host = ""
	}
	scheme := "http://"
	if len(server.TLSConnPolicies) > 0 {
		scheme = "https://"
	}
	site, _ := h.siteIn(server.Routes)
	return scheme + net.JoinHostPort(cmp.Or(site, address.Host, "localhost"), strconv.Itoa(int(address.StartPort))) + path
}

// siteIn returns a host of the routes that lead to the gateway. Another site's would get the secret of a link.
func (h *Handler) siteIn(routes caddyhttp.RouteList) (host string, found bool) {
	for _, route := range routes {
		for _, handler := range route.Handlers {
			switch handler := handler.(type) {
			case *Handler:
				found = handler.Name == h.Name
			case *caddyhttp.Subroute:
				host, found = h.siteIn(handler.Routes)
			}
			if found {
				return cmp.Or(host, hostOf(route)), true
			}
		}
	}
	return "", false
}

func hostOf(route caddyhttp.Route) string {
	for _, matcher := range slices.Concat(route.MatcherSets...) {
		if hosts, ok := matcher.(*caddyhttp.MatchHost); ok {
			if i := slices.IndexFunc(*hosts, func(host string) bool { return !strings.ContainsAny(host, "*{") }); i >= 0 {
				return (*hosts)[i]
			}
		}
	}
	return ""
}

// publicPath returns the endpoint's path as browsers see it, which a route in front may have changed.
func (h *Handler) publicPath(path string) string {
	if public, err := url.Parse(h.PublicURL); err == nil {
		return cmp.Or(strings.TrimSuffix(public.EscapedPath(), "/"), path)
	}
	return path
}
