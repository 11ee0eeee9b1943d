package provider

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/netip"
	"slices"
	"strings"
	"syscall"

	"github.com/caddymcpgateway/caddy-mcp-gateway/internal/post"
)

// notPublic is the special-purpose ranges that netip has no method for. Those for IPv6 can carry any IPv4 address.
var notPublic = []netip.Prefix{
	netip.MustParsePrefix("0.0.0.0/8"), netip.MustParsePrefix("100.64.0.0/10"), netip.MustParsePrefix("192.0.0.0/24"),
	netip.MustParsePrefix("198.18.0.0/15"), netip.MustParsePrefix("240.0.0.0/4"),
	netip.MustParsePrefix("168.63.129.16/32"), // Azure's host agent.
	netip.MustParsePrefix("::/96"), netip.MustParsePrefix("64:ff9b::/32"), netip.MustParsePrefix("2001::/32"),
	netip.MustParsePrefix("2002::/16"), netip.MustParsePrefix("fec0::/10"),
}

// ErrNotPublic is the guard's refusal.
var ErrNotPublic = errors.New("the address is not a public one")

// onlyPublic sees the address that is about to be dialled, so no answer of DNS can get round it.
func onlyPublic(_, dialled string, _ syscall.RawConn) error {
	parsed, err := netip.ParseAddrPort(dialled)
	address := parsed.Addr().Unmap().WithZone("")
	if err != nil || !address.IsGlobalUnicast() || address.IsPrivate() || slices.ContainsFunc(notPublic, func(p netip.Prefix) bool { return p.Contains(address) }) {
		return ErrNotPublic
	}
	return nil
}

// Guarded is the client for addresses that a remote party has supplied.
type Guarded struct{ *http.Client }

// NewGuarded returns a client that reaches public addresses, and any of the trusted hosts. Only for those does it use a proxy, which would hide the address.
func NewGuarded(trustedHosts []string) Guarded {
	return Guarded{&http.Client{CheckRedirect: Client.CheckRedirect, Timeout: Timeout, Transport: guard(trustedHosts)}}
}

type guard []string

var publicOnly = bounded{&http.Transport{DialContext: (&net.Dialer{Control: onlyPublic}).DialContext, DisableKeepAlives: true, MaxResponseHeaderBytes: 64 << 10}}

func (g guard) RoundTrip(request *http.Request) (*http.Response, error) {
	if slices.ContainsFunc(g, func(trusted string) bool {
		return strings.EqualFold(trusted, request.URL.Hostname()) || strings.EqualFold(trusted, request.URL.Host)
	}) {
		return Client.Transport.RoundTrip(request)
	}
	return publicOnly.RoundTrip(request)
}

// CheckHost refuses what would never match a host.
func CheckHost(host string) error {
	if strings.ContainsAny(host, "/*") {
		return fmt.Errorf("%q is not a host; write its name or address alone, with or without a port", host)
	}
	return nil
}

// Fetch is [Get] through the guard.
func (g Guarded) Fetch(ctx context.Context, address string) (post.Answer, error) {
	return post.Exchange(ctx, g.Client, http.MethodGet, address, http.Header{"Accept": {"application/json"}}, nil, maxAnswer)
}

// Follow is Fetch for metadata, which may have moved. Each address must be fit to take keys from.
func (g Guarded) Follow(ctx context.Context, address string) (post.Answer, error) {
	const maxRedirects = 5
	for range maxRedirects {
		parsed, err := ParseURL(address)
		if err != nil {
			return post.Answer{}, err
		}
		answer, err := g.Fetch(ctx, address)
		if err != nil || answer.Status/100 != 3 {
			return answer, err
		}
		if parsed, err = parsed.Parse(answer.Header.Get("Location")); err != nil {
			return answer, err
		}
		address = parsed.String()
	}
	return post.Answer{}, fmt.Errorf("it redirects %d times or more", maxRedirects)
}
