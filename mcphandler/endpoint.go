package mcphandler

import (
	"cmp"
	"net"
	"slices"
	"strconv"
	"strings"

	"github.com/caddyserver/caddy/v2"
	"github.com/caddyserver/caddy/v2/modules/caddyhttp"
)

// endpointURL returns public_url, or else a guess from the server's address and first site. That is complete only once it runs.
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
	return scheme + net.JoinHostPort(cmp.Or(firstSite(server), address.Host, "localhost"), strconv.Itoa(int(address.StartPort))) + path
}

func firstSite(server *caddyhttp.Server) string {
	for _, route := range server.Routes {
		for _, matcher := range slices.Concat(route.MatcherSets...) {
			if hosts, ok := matcher.(*caddyhttp.MatchHost); ok && len(*hosts) > 0 && !strings.ContainsAny((*hosts)[0], "*{") {
				return (*hosts)[0]
			}
		}
	}
	return ""
}
