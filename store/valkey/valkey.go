// Package valkey is the store that keeps a gateway's state in Valkey or Redis.
package valkey

import (
	"cmp"
	"crypto/sha256"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"net"
	"net/url"
	"os"
	"regexp"
	"strconv"
	"strings"
	"time"

	"github.com/caddyserver/caddy/v2"
	"github.com/caddyserver/caddy/v2/caddyconfig/caddyfile"
	valkeygo "github.com/valkey-io/valkey-go"

	"github.com/caddymcpgateway/caddy-mcp-gateway/auth"
	"github.com/caddymcpgateway/caddy-mcp-gateway/internal/private"
	"github.com/caddymcpgateway/caddy-mcp-gateway/internal/secrets"
	"github.com/caddymcpgateway/caddy-mcp-gateway/internal/syntax"
	"github.com/caddymcpgateway/caddy-mcp-gateway/store"
)

func init() { caddy.RegisterModule(Valkey{}) }

const leastLease = time.Second

// Valkey makes the Caddy processes that use one Valkey or Redis server, and one secret, a single gateway.
type Valkey struct {
	// The server, as redis://[user:password@]host[:port][/database]; rediss:// uses TLS. Each ?addr= adds a node
	// of a cluster or a sentinel, and ?master_set= makes them sentinels. Best given as {env.NAME} or {file./path}.
	URL string `json:"url"`
	// The URL at which the other nodes reach this one's endpoint, not through the load balancer. Mandatory.
	Advertise string `json:"advertise"`
	// How long after a node's last word its conversations are taken over. Default: 10s.
	Lease caddy.Duration `json:"lease,omitempty"`
	// A PEM file of the authorities to trust for the server. Default: the system's.
	Trust string `json:"trust,omitempty"`
	// The PEM files of a certificate and its key, for a server that asks for one.
	Certificate string `json:"certificate,omitempty"`
	Key         string `json:"key,omitempty"`
	// The sentinels' password, if they have one.
	SentinelPassword string `json:"sentinel_password,omitempty"`

	options    valkeygo.ClientOption
	membership store.Membership
	releases   []func()
}

// CaddyModule returns the Caddy module information.
func (Valkey) CaddyModule() caddy.ModuleInfo {
	return caddy.ModuleInfo{ID: "mcp_gateway.stores.valkey", New: func() caddy.Module { return new(Valkey) }}
}

func (v *Valkey) check() error {
	switch {
	case v.Advertise == "":
		return errors.New("the other nodes must be able to reach this one; add advertise <url>, such as http://10.0.0.5:8080/mcp")
	case v.Lease != 0 && time.Duration(v.Lease) < leastLease:
		return fmt.Errorf("lease must be at least %s", leastLease)
	}
	return nil
}

// Provision dials nothing.
func (v *Valkey) Provision(caddy.Context) error {
	written := []string{v.URL, v.Advertise, v.SentinelPassword, v.Trust, v.Certificate, v.Key}
	err := v.check()
	for i, text := range written {
		var unexpanded error
		written[i], unexpanded = new(secrets.Expander).Expand(text)
		err = cmp.Or(err, unexpanded)
	}
	if err != nil {
		return err
	}
	address, advertise, sentinelPassword := escapePassword(written[0]), written[1], written[2]
	if own, err := url.Parse(advertise); err != nil || own.Scheme != "http" && own.Scheme != "https" || own.Host == "" || own.User != nil || own.RawQuery != "" {
		return fmt.Errorf("advertise: %q is not the URL of an endpoint, such as http://10.0.0.5:8080/mcp", advertise)
	}
	if v.options, err = valkeygo.ParseURL(address); err != nil { // The error may quote the password.
		return errors.New("the URL is not like redis://user:password@host:6379/0 or rediss://...; a password may need %XX for some of its characters")
	}
	if err := v.setUpTLS(written[3], written[4], written[5]); err != nil {
		return err
	}
	v.options.Sentinel.Password, v.options.Sentinel.TLSConfig = sentinelPassword, v.options.TLSConfig
	// A write that is sent again could count twice, and a read that is would only delay the refusal.
	v.options.DisableCache, v.options.DisableRetry = true, true
	// On one connection, the commands of concurrent calls share writes and reads.
	v.options.AlwaysPipelining, v.options.PipelineMultiplex = true, -1
	v.options.Dialer.Timeout = cmp.Or(v.options.Dialer.Timeout, 2*time.Second)
	v.options.Sentinel.Dialer = v.options.Dialer
	v.keepFromChildren()
	v.membership = store.Membership{
		Address: strings.TrimSuffix(advertise, "/"), Lease: cmp.Or(time.Duration(v.Lease), 10*time.Second),
		Fingerprint: fmt.Sprintf("%x", sha256.Sum256(fmt.Appendf(nil, "%q %d", written, v.Lease))),
	}
	return nil
}

// A generated password often has characters that would end a URL's authority.
var (
	userinfo        = regexp.MustCompile(`^(\w+://)(.*)(@[^@]*)$`)
	userinfoEscapes = strings.NewReplacer("/", "%2F", "?", "%3F", "#", "%23", " ", "%20")
)

func escapePassword(address string) string {
	if parts := userinfo.FindStringSubmatch(address); parts != nil {
		return parts[1] + userinfoEscapes.Replace(parts[2]) + parts[3]
	}
	return address
}

func (v *Valkey) setUpTLS(trust, certificate, key string) error {
	config := v.options.TLSConfig
	if config == nil && trust+certificate != "" {
		return errors.New("trust and certificate are for TLS; start the URL with rediss://")
	}
	if trust != "" {
		content, err := os.ReadFile(trust) //nolint:gosec // The operator names it.
		if config.RootCAs = x509.NewCertPool(); !config.RootCAs.AppendCertsFromPEM(content) {
			return fmt.Errorf("trust: %w", cmp.Or(err, errors.New("the file has no certificate in PEM")))
		}
	}
	if certificate != "" {
		pair, err := tls.LoadX509KeyPair(certificate, key)
		if err != nil {
			return fmt.Errorf("certificate: %w", err)
		}
		config.Certificates = []tls.Certificate{pair}
		private.Keep(key, private.Hidden)
	}
	return nil
}

// keepFromChildren guards a server on loopback or a socket, which may ask for no password.
func (v *Valkey) keepFromChildren() {
	for _, address := range v.options.InitAddress {
		if _, digits, err := net.SplitHostPort(address); err != nil {
			private.Keep(address, private.Hidden)
		} else if port, err := strconv.ParseUint(digits, 10, 16); err == nil && auth.IsLoopbackHost(address) {
			v.releases = append(v.releases, private.KeepPort(uint(port)))
		}
	}
}

// Cleanup implements [caddy.CleanerUpper].
func (v *Valkey) Cleanup() error {
	for _, release := range v.releases {
		release()
	}
	return nil
}

// Membership implements [store.Module].
func (v *Valkey) Membership() store.Membership { return v.membership }

// Open implements [store.Module]. The braces put all of a gateway's keys on one shard, so that a script can use several.
func (v *Valkey) Open(gateway string) store.Shared {
	return &state{options: v.options, prefix: "mcp_gateway:{" + gateway + "}:"}
}

// UnmarshalCaddyfile reads:
//
//	store valkey <url> {
//		advertise <url>
//		lease <duration>
//		trust <file>
//		certificate <file> <key file>
//		sentinel_password <password>
//	}
func (v *Valkey) UnmarshalCaddyfile(d *caddyfile.Dispenser) error {
	err := syntax.Options{
		"advertise":         syntax.Text("<this node's endpoint URL>", &v.Advertise),
		"lease":             syntax.Duration(&v.Lease),
		"trust":             syntax.Text("<file>", &v.Trust),
		"sentinel_password": syntax.Text("<password>", &v.SentinelPassword),
		"certificate": {Usage: "<file> <key file>", Least: 2, Most: 2, Set: func(args []string) error {
			v.Certificate, v.Key = args[0], args[1]
			return nil
		}},
	}.Line(d, syntax.Text("<redis:// URL>", &v.URL).Checked(func() error { return secrets.Check(v.URL) }))
	return syntax.Then(d, err, v.check)
}

var (
	_ caddy.Provisioner     = (*Valkey)(nil)
	_ caddy.CleanerUpper    = (*Valkey)(nil)
	_ caddyfile.Unmarshaler = (*Valkey)(nil)
	_ store.Module          = (*Valkey)(nil)
)
