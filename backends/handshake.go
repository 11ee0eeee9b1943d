package backends

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/caddymcpgateway/caddy-mcp-gateway/auth"
	"github.com/caddymcpgateway/caddy-mcp-gateway/wire"
)

// Some servers of the session revisions never answer a method that they do not know.
const probePatience = 4 * time.Second

// Options is how to connect.
type Options struct {
	Host   Host
	Caller *auth.Caller
	// Tokens is nil if the backend has no credentials.
	Tokens  TokenSource
	Profile Profile
	// Identity is the clientInfo that the server gets.
	Identity wire.Value
	// Shared is set if several conversations use the connection.
	Shared bool
	// Known is the revision that the server spoke last time, if any.
	Known wire.Revision
}

// refusedError is a server's "no" to a handshake, which leaves the other one to try.
type refusedError struct{ error }

func (e refusedError) Unwrap() error { return e.error }

func isRefusal(err error) bool { return errors.As(err, new(refusedError)) }

var errSilent = errors.New("the server did not answer the handshake")

// Connect opens a connection in the era that the server speaks. If it speaks
// both it gets the client's, where nothing needs translating.
func Connect(ctx context.Context, backend Backend, options *Options) (*Conn, error) {
	h := handshake{backend: backend, options: options}
	first := options.Known
	if first == "" {
		first = options.Profile.Revision
	}
	var err error
	if first.Stateless() {
		err = h.statelessFirst(ctx)
	} else {
		err = h.sessionFirst(ctx)
	}
	if err == nil {
		h.conn.watchLists(ctx)
		return h.conn, nil
	}
	h.hangUp()
	if fallback := backend.Traits().Fallback; fallback != nil && isRefusal(err) {
		sessionsOnly := *options
		sessionsOnly.Known = wire.NewestSessionRevision
		// A server may ask for a login only on the transport that it has.
		if conn, fallbackErr := Connect(ctx, fallback, &sessionsOnly); fallbackErr == nil || errors.As(fallbackErr, new(*auth.LoginError)) {
			return conn, fallbackErr
		}
	}
	return nil, err
}

type handshake struct {
	backend Backend
	options *Options
	conn    *Conn
}

func (h *handshake) sessionFirst(ctx context.Context) error {
	err := h.afresh(ctx, initialize)
	if isRefusal(err) && h.afresh(ctx, discover) == nil {
		return nil
	}
	if err != nil || h.options.Known != "" || h.conn.server.Stateful || h.conn.server.Capabilities.Get("tasks").IsSet() {
		return err
	}
	// Without a session the old revisions carry neither list_changed nor input
	// requests, so a server that also speaks the new one serves better in it.
	other := handshake{backend: h.backend, options: h.options}
	if other.afresh(ctx, within(probePatience, discover)) == nil {
		h.conn, other.conn = other.conn, h.conn
	}
	other.hangUp()
	return nil
}

func (h *handshake) statelessFirst(ctx context.Context) error {
	probe := step(discover)
	process := h.backend.Traits().Process
	if process && h.options.Known == "" {
		patience := probePatience
		if deadline, ok := ctx.Deadline(); ok {
			patience = min(patience, time.Until(deadline)/3)
		}
		probe = within(patience, probe)
	}
	probeErr := h.afresh(ctx, probe)
	switch {
	case probeErr == nil || ctx.Err() != nil || h.conn == nil:
		return probeErr
	case !process && !isRefusal(probeErr):
		return probeErr
	// Most servers shrug the probe off, which saves a second start. Some die of it, hang or refuse.
	case process && isRefusal(probeErr) && within(probePatience/4, initialize)(ctx, h.conn) == nil:
		return nil
	}
	err := h.afresh(ctx, initialize)
	if isRefusal(err) && errors.Is(probeErr, errSilent) {
		return h.afresh(ctx, discover) // It was only slow to start.
	}
	return err
}

type step func(context.Context, *Conn) error

func within(patience time.Duration, next step) step {
	return func(ctx context.Context, c *Conn) error {
		ctx, cancel := context.WithTimeoutCause(ctx, patience, errSilent)
		defer cancel()
		return next(ctx, c)
	}
}

// afresh runs one handshake on a new transport.
func (h *handshake) afresh(ctx context.Context, shake step) error {
	h.hangUp()
	c := &Conn{
		options: h.options, pending: map[int64]*pending{}, progress: map[string]*pending{},
		asked: map[string]context.CancelFunc{}, listening: map[Topic]context.CancelFunc{},
	}
	c.ctx, c.lose = context.WithCancelCause(context.Background())
	transport, err := h.backend.Dial(ctx, h.options.Caller, inbox{c})
	if err != nil {
		c.lose(err)
		return err
	}
	c.mu.Lock()
	c.transport, h.conn = transport, c
	c.mu.Unlock()
	return shake(ctx, c)
}

func (h *handshake) hangUp() {
	if h.conn != nil {
		h.conn.Close()
		h.conn = nil
	}
}

func (c *Conn) setServer(server Server) {
	server.SingleChannel = c.transport.SingleChannel()
	server.Stateful = c.transport.Stateful()
	c.mu.Lock()
	c.server = server
	c.mu.Unlock()
}

// ask makes a handshake request and returns its result.
func (c *Conn) ask(ctx context.Context, method string, params wire.Object) (wire.Object, error) {
	response, err := c.roundTrip(ctx, &Call{Message: wire.NewRequest(method, params)}, nil)
	status, failed := errors.AsType[*StatusError](err)
	if _, unusable := errors.AsType[*wire.Error](err); unusable || failed && status.aboutTheRequest() {
		return wire.Object{}, refusedError{err}
	}
	if err != nil {
		return wire.Object{}, err
	}
	if failure := response.Err(); failure != nil {
		return wire.Object{}, refusedError{fmt.Errorf("the server refused %s: %s", method, wire.Quote(failure.Message))}
	}
	return response.Body, nil
}

func discover(ctx context.Context, c *Conn) error {
	c.setServer(Server{Revision: wire.StatelessRevision})
	result, err := c.ask(ctx, wire.MethodDiscover, wire.Object{})
	if err != nil {
		return err
	}
	if !slices.ContainsFunc(slices.Collect(result.Get("supportedVersions").Elements()), func(version wire.Value) bool {
		return wire.Revision(version.Text()).Stateless()
	}) {
		return refusedError{fmt.Errorf("the server does not speak MCP %s", wire.StatelessRevision)}
	}
	c.setServer(describe(wire.StatelessRevision, result))
	return nil
}

func initialize(ctx context.Context, c *Conn) error {
	c.setServer(Server{})
	wanted := c.options.Profile.Revision
	if wanted.Stateless() {
		wanted = wire.NewestSessionRevision
	}
	result, err := c.ask(ctx, wire.MethodInitialize, wire.Object{}.
		With("protocolVersion", wire.String(string(wanted))).
		With("capabilities", capabilitiesFor(wanted, wire.Value(c.options.Profile.Capabilities))).
		With("clientInfo", c.options.Identity))
	if err != nil {
		return err
	}
	revision := wire.Revision(result.Get("protocolVersion").Text())
	if !revision.HasSessions() {
		return refusedError{fmt.Errorf("the server answered initialize with the unknown protocol version %s", wire.Excerpt(string(revision)))}
	}
	c.setServer(describe(revision, result))
	return c.send(ctx, wire.NewNotification(wire.NotifyInitialized, wire.Object{}))
}

func describe(revision wire.Revision, result wire.Object) Server {
	capabilities := result.Get("capabilities")
	if !capabilities.IsObject() {
		capabilities = wire.EmptyObject
	}
	return Server{Revision: revision, Capabilities: slices.Clone(capabilities), Instructions: result.Get("instructions").Text()}
}
