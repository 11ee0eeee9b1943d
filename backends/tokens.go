package backends

import (
	"context"
	"errors"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/caddymcpgateway/caddy-mcp-gateway/auth"
	"github.com/caddymcpgateway/caddy-mcp-gateway/internal/secrets"
	"github.com/caddymcpgateway/caddy-mcp-gateway/internal/sensitive"
	"github.com/caddymcpgateway/caddy-mcp-gateway/wire"
)

// TokenPlaceholder stands for the token of a backend's credentials.
const TokenPlaceholder = "{mcp.token}" //nolint:gosec // A name.

// maxGiven bounds the tokens of one connection that are still masked.
const maxGiven = 16

// TokenUse is what a backend's config makes of a token.
type TokenUse uint8

// The uses of a token.
const (
	NoToken TokenUse = iota
	OptionalToken
	RequiredToken
)

// TokenSource is [auth.Credentials.Token] for the caller of one connection.
type TokenSource func(ctx context.Context, rebuff *auth.Rebuff) (auth.Token, error)

// given is the tokens that a server has had. They are masked as its messages arrive, so that
// no catalog, log or record can hold one, and what one caller brings changes nothing for another.
type given struct {
	latest atomic.Pointer[auth.Token]
	search atomic.Pointer[sensitive.Literals]

	mu     sync.Mutex
	values []string
}

func (g *given) note(token auth.Token) {
	if latest := g.latest.Load(); latest != nil && latest.Value == token.Value {
		return
	}
	g.mu.Lock()
	defer g.mu.Unlock()
	if len(token.Value) >= secrets.ShortestCredential && !slices.Contains(g.values, token.Value) {
		g.values = append(g.values[max(len(g.values)+1-maxGiven, 0):], token.Value)
		g.search.Store(sensitive.NewLiterals(g.values))
	}
	g.latest.Store(new(token))
}

func (g *given) mask(m *wire.Message) *wire.Message {
	search := g.search.Load()
	if search == nil || m == nil || !m.MayContain(search.MayBeIn) {
		return m
	}
	masked := m.Body.Value().MapStrings(func(text *wire.Text) []byte {
		// The gateway seals the server's state, which must get back to it whole.
		if len(text.Path) == 1 && string(text.Under()) == "requestState" {
			return nil
		}
		return search.Mask(text.Bytes)
	})
	if masked == nil {
		return m
	}
	return m.WithBody(masked.Object())
}

func (g *given) maskText(text string) string {
	if search := g.search.Load(); search != nil {
		if masked := search.Mask([]byte(text)); masked != nil {
			return string(masked)
		}
	}
	return text
}

// transmit also masks the one kind of message that does not come through the inbox.
func (c *Conn) transmit(ctx context.Context, out *Outbound) error {
	err := c.transport.Send(ctx, out)
	if status, ok := errors.AsType[*StatusError](err); ok {
		if status.Failure = c.given.mask(status.Failure); status.Challenge["scope"] != "" {
			status.Challenge["scope"] = c.given.maskText(status.Challenge["scope"])
		}
	}
	return err
}

func (in inbox) Output(stream, line string) { in.options.Host.Output(stream, in.given.maskText(line)) }

func (in inbox) Token(ctx context.Context, rebuff *auth.Rebuff) (string, error) {
	if in.options.Tokens == nil {
		return "", nil
	}
	token, err := in.options.Tokens(ctx, rebuff)
	if err != nil {
		return "", &UnsentError{err}
	}
	in.given.note(token)
	return token.Value, nil
}

// Outdated reports whether a server that was given its token once, at the start, needs another by now.
// One that has been renewed early is good until it expires.
func (c *Conn) Outdated(ctx context.Context) (bool, error) {
	held := c.given.latest.Load()
	if held == nil {
		return false, nil
	}
	current, err := c.options.Tokens(ctx, nil)
	return current.Value != held.Value && (held.Expiry.IsZero() || !held.Usable(nil)), err
}
