package mcphandler

import (
	"errors"
	"fmt"
	"net/url"
	"regexp"
	"slices"
	"strings"
	"unicode"

	"github.com/caddymcpgateway/caddy-mcp-gateway/internal/catalog"
)

// These rules serve both the Caddyfile, which reports them with a line, and JSON.

const (
	leastMessage = 1 << 10
	mostMessage  = 1 << 30
)

func (h *Handler) validate() error {
	errs := []error{
		labelled("name", h.validName()), labelled("path", h.validPath()), labelled("public_url", h.validPublicURL()),
		labelled("max_message", h.validMaxMessage()), labelled("max_buffered", h.validMaxBuffered()), labelled("max_name_length", h.validMaxName()), h.validStore(),
	}
	for _, origin := range h.Origins {
		errs = append(errs, labelled("origins", validOrigin(origin)))
	}
	for i, b := range h.Backends {
		if b == nil {
			return errors.New("a backend is null")
		}
		errs = append(errs, validBackendName(b.Name, h.Backends[:i]))
	}
	if min(h.MaxConversations, h.MaxConversationsPerCaller, h.MaxProcesses, h.MaxProcessesPerCaller) < 0 || min(h.IdleTimeout, h.DrainTimeout) < 0 {
		errs = append(errs, errors.New("limits and timeouts must be positive"))
	}
	return errors.Join(errs...)
}

func (h *Handler) validMaxBuffered() error {
	if h.MaxBuffered != 0 && h.MaxBuffered < 1<<20 {
		return errors.New("must be at least 1MiB")
	}
	return nil
}

func labelled(option string, err error) error {
	if err != nil {
		return fmt.Errorf("%s: %w", option, err)
	}
	return nil
}

// The name is a folder in storage.
var gatewayName = regexp.MustCompile(`^[A-Za-z0-9][A-Za-z0-9_.-]{0,63}$`)

func (h *Handler) validName() error {
	if h.Name != "" && !gatewayName.MatchString(h.Name) {
		return fmt.Errorf("%q is not a name; use up to 64 letters, digits, '_', '-' and '.'", h.Name)
	}
	return nil
}

func (h *Handler) validPath() error {
	if h.Path != "" && (h.Path[0] != '/' || strings.ContainsAny(h.Path, "*?#{} ")) {
		return fmt.Errorf("%q is not a plain path that starts with '/'", h.Path)
	}
	return nil
}

func (h *Handler) validPublicURL() error {
	if _, ok := originOf(h.PublicURL); h.PublicURL != "" && (!ok || !strings.HasPrefix(h.PublicURL, "http")) {
		return fmt.Errorf("%q is not an absolute URL, such as https://example.com/mcp", h.PublicURL)
	}
	return nil
}

func (h *Handler) validStore() error {
	if h.StoreRaw != nil && h.Secret == "" {
		return errors.New("a node cannot join a cluster without its secret; make one with: openssl rand -base64 32, and give every node: secret {env.NAME}")
	}
	return nil
}

func (h *Handler) validMaxMessage() error {
	if h.MaxMessage != 0 && (h.MaxMessage < leastMessage || h.MaxMessage > mostMessage) {
		return errors.New("it must be from 1KiB to 1GiB")
	}
	return nil
}

func (h *Handler) validMaxName() error {
	if h.MaxNameLength != 0 && (h.MaxNameLength < catalog.LeastMaxName || h.MaxNameLength > catalog.DefaultMaxName) {
		return fmt.Errorf("it must be from %d to %d", catalog.LeastMaxName, catalog.DefaultMaxName)
	}
	return nil
}

func validOrigin(written string) error {
	parsed, err := url.Parse(written)
	if _, ok := originOf(written); err != nil || !ok || strings.Trim(parsed.Path, "/") != "" || strings.Contains(written, "*") {
		return fmt.Errorf("%q is not an origin; name each as scheme://host[:port]", written)
	}
	return nil
}

func validBackendName(name string, earlier []*Backend) error {
	unfit := func(r rune) bool { return r == ':' || !unicode.IsPrint(r) }
	switch {
	case name == "" || len(name) > 64 || strings.ContainsFunc(name, unfit):
		return fmt.Errorf("%q is not a backend's name; use up to 64 printable characters other than ':'", name)
	case slices.ContainsFunc(earlier, func(b *Backend) bool { return strings.EqualFold(b.Name, name) }):
		return fmt.Errorf("two backends are named %s; rename one", name)
	}
	return nil
}
