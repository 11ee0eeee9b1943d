package backends

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/caddyserver/caddy/v2"
	"github.com/caddyserver/caddy/v2/caddyconfig/caddyfile"

	"github.com/caddymcpgateway/caddy-mcp-gateway/internal/syntax"
)

// Isolation is who shares a connection to a backend.
type Isolation string

// The kinds of isolation.
const (
	PerConversation Isolation = "conversation"
	PerUser         Isolation = "user"
	Shared          Isolation = "shared"
)

// Start is when a conversation connects to a backend.
type Start string

// The times to connect.
const (
	Lazy  Start = "lazy"
	Eager Start = "eager"
)

// OnExit is what follows the loss of a connection that had served calls.
type OnExit string

// The ways to take such a loss.
const (
	Tell       OnExit = "tell"
	Resume     OnExit = "resume"
	EndSession OnExit = "end_session"
)

// Settings is what any backend can be given, whatever its transport.
type Settings struct {
	// What the backend is for, in a line. With several backends it heads the backend's instructions.
	Description string `json:"description,omitempty"`

	// What goes before the names of its tools and prompts, or "off" for nothing.
	// Default: the backend's name if there are several backends, else nothing.
	Prefix string `json:"prefix,omitempty"`

	// Whether it is left out of lists and searches. What it has still works by name. Default: false.
	Hidden *bool `json:"hidden,omitempty"`

	// Who shares a connection: "conversation" (nobody; the default), "user" or "shared" (everybody).
	Isolation Isolation `json:"isolation,omitempty"`

	// "lazy" connects at the first call (the default), "eager" when a conversation starts.
	Start Start `json:"start,omitempty"`

	// Whether to keep an unused process ready while the backend is in use. Default: true.
	Spare *bool `json:"spare,omitempty"`

	// What follows the loss of a connection that had served calls: "tell" fails the
	// next call once (the default), "resume" says nothing, "end_session" ends the conversation.
	OnExit OnExit `json:"on_exit,omitempty"`

	// How many calls one connection runs at once. Default: for a process one,
	// except that read-only calls overlap each other; otherwise five for each conversation.
	MaxConcurrent int `json:"max_concurrent,omitempty"`

	// How many calls the backend runs at once across all callers. Default: no limit.
	MaxConcurrentTotal int `json:"max_concurrent_total,omitempty"`

	// How long a call may go without a word from the backend. Default: 5m.
	Timeout caddy.Duration `json:"timeout,omitempty"`

	// How long connecting and listing may take. Default: 60s.
	StartTimeout caddy.Duration `json:"start_timeout,omitempty"`

	// How long the backend's lists are trusted without asking again. A stateless
	// HTTP server's own ttlMs counts if it is shorter. Default: 24h.
	CatalogTTL caddy.Duration `json:"catalog_ttl,omitempty"`
}

// IsHidden reports whether the backend is left out of lists.
func (s *Settings) IsHidden() bool { return s.Hidden != nil && *s.Hidden }

// CaddyfileOptions returns the options that set s.
func (s *Settings) CaddyfileOptions() syntax.Options {
	return syntax.Options{
		"description":    syntax.Text(`"<text>"`, &s.Description),
		"prefix":         syntax.Text("<text>|off", &s.Prefix),
		"hidden":         syntax.Flag(&s.Hidden),
		"isolation":      syntax.Choice(&s.Isolation, PerConversation, PerUser, Shared),
		"start":          syntax.Choice(&s.Start, Lazy, Eager),
		"spare":          syntax.Switch(&s.Spare),
		"on_exit":        syntax.Choice(&s.OnExit, Tell, Resume, EndSession),
		"max_concurrent": syntax.Counts("<per connection> [<across all callers>]", &s.MaxConcurrent, &s.MaxConcurrentTotal),
		"timeout":        syntax.Duration(&s.Timeout),
		"start_timeout":  syntax.Duration(&s.StartTimeout),
		"catalog_ttl":    syntax.Duration(&s.CatalogTTL),
	}
}

// UnknownOption reports a line of a backend's block that its module does not
// know. The module gets only the lines that are neither settings nor checks, so
// the message lists those too.
func UnknownOption(d *caddyfile.Dispenser, transport string, own []string) error {
	return syntax.Unknown(d, "an option of a "+transport+" backend",
		slices.Concat(own, []string{"credentials"}, new(Settings).CaddyfileOptions().Names(), syntax.ModuleNames("mcp_gateway.checks")))
}

// WithDefaults checks the settings and fills in what is not set.
func (s Settings) WithDefaults() (Settings, error) {
	s.Isolation = cmp.Or(s.Isolation, PerConversation)
	s.Start = cmp.Or(s.Start, Lazy)
	s.Spare = cmp.Or(s.Spare, new(true))
	s.OnExit = cmp.Or(s.OnExit, Tell)
	s.Timeout = cmp.Or(s.Timeout, caddy.Duration(5*time.Minute))
	s.StartTimeout = cmp.Or(s.StartTimeout, caddy.Duration(time.Minute))
	s.CatalogTTL = cmp.Or(s.CatalogTTL, caddy.Duration(24*time.Hour))

	options := new(Settings).CaddyfileOptions()
	for name, word := range map[string]string{"isolation": string(s.Isolation), "start": string(s.Start), "on_exit": string(s.OnExit)} {
		if err := options[name].Set([]string{word}); err != nil {
			return s, fmt.Errorf("%s: %w; use one of %s", name, err, options[name].Usage)
		}
	}
	if min(s.MaxConcurrent, s.MaxConcurrentTotal) < 0 || min(s.Timeout, s.StartTimeout, s.CatalogTTL) < 0 {
		return s, errors.New("max_concurrent, max_concurrent_total, timeout, start_timeout and catalog_ttl must be positive")
	}
	return s, nil
}
