package backends

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"net/http"
	"sync"
	"time"

	"github.com/caddymcpgateway/caddy-mcp-gateway/wire"
)

// How long a message that nobody waits on may take to go out.
const courtesyTimeout = 2 * time.Second

var errClosed = errors.New("the gateway closed the connection")

// Listener takes what a server sends besides responses.
type Listener interface {
	// Notification is called in order, and holds up the server's next message.
	Notification(m *wire.Message)
	// Request is called on a goroutine of its own. It returns the response, with any id.
	Request(ctx context.Context, m *wire.Message) *wire.Message
}

// Host is the gateway, as a connection sees it.
type Host interface {
	// Listener takes what is part of no call.
	Listener
	Limits() wire.Limits
	// Output takes a line that is not a message: stderr, or noise on stdout.
	Output(stream, line string)
	// Missed says that list_changed notifications may have been lost.
	Missed()
}

// Server is what a server said of itself in the handshake.
type Server struct {
	Revision     wire.Revision
	Capabilities wire.Value
	Instructions string
	// Stateful is set if losing the connection loses state.
	Stateful bool
	// SingleChannel is that of the [Transport].
	SingleChannel bool
}

// Call is a request in the form that does not depend on either side's era.
type Call struct {
	// Message has no protocol keys in its _meta. Its id is ignored.
	Message *wire.Message
	// Capabilities replaces the connection's own toward a stateless server.
	Capabilities wire.Value
	// LogLevel is the least severe level that the caller wants, if any.
	LogLevel     wire.LogLevel
	ParamHeaders []wire.ParamHeader
	// Listener takes the progress, logs and server requests that are part of the call.
	Listener Listener
}

// Conn is an MCP connection to one server.
type Conn struct {
	options   *Options
	transport Transport
	server    Server
	given     given
	delays    wire.Delays

	ctx      context.Context // ends when the connection is lost or closed
	lose     context.CancelCauseFunc
	routines sync.WaitGroup

	mu       sync.Mutex
	lastID   int64
	pending  map[int64]*pending
	progress map[string]*pending // by the token that the server sees
	// asked cancels the server's requests that are being answered, by id.
	asked map[string]context.CancelFunc
	// abandoned is the calls of a shared connection that nobody waits for but that may still be running, oldest first.
	abandoned []abandonedCall
	logLevel  wire.LogLevel
	listening map[Topic]context.CancelFunc
}

// pending is a request that awaits its response.
type pending struct {
	conn     *Conn
	id       int64
	request  wire.Message
	outbound Outbound
	listener Listener
	// clientToken is the caller's progress token, and tokenKey the one that the server sees.
	clientToken wire.Value
	tokenKey    string
	// acknowledged takes the acknowledgement of a subscriptions/listen.
	acknowledged func(accepted wire.Value)

	answered chan struct{}
	response *wire.Message
	err      error
}

// Server returns the result of the handshake.
func (c *Conn) Server() Server { return c.server }

// Context ends, with the cause, when the connection is lost or closed.
func (c *Conn) Context() context.Context { return c.ctx }

// Close ends the connection and waits for everything that it owns.
func (c *Conn) Close() {
	c.mu.Lock() // No goroutine starts once the context has ended.
	c.lose(errClosed)
	c.mu.Unlock()
	c.transport.Close()
	c.routines.Wait()
}

// goLocked runs f for as long as the connection lives, unless it has ended.
func (c *Conn) goLocked(f func()) {
	if c.ctx.Err() == nil {
		c.routines.Go(f)
	}
}

// Call sends a request and waits for its response. When ctx ends first, the
// server is told. The error is a [*wire.Error] if the response was unusable.
func (c *Conn) Call(ctx context.Context, call *Call) (*wire.Message, error) {
	if err := c.RaiseVerbosity(ctx, call.LogLevel); err != nil {
		return nil, &UnsentError{err}
	}
	response, err := c.roundTrip(ctx, call, nil)
	if status, ok := errors.AsType[*StatusError](err); ok {
		response, err = c.interpret(call.Message.Method, status)
	}
	if errors.Is(err, ErrForgotten) {
		c.lose(err)
		return nil, &UnsentError{err}
	}
	return response, err
}

// interpret returns the response that an HTTP failure carries, or what it means.
func (c *Conn) interpret(method string, status *StatusError) (*wire.Message, error) {
	failure := status.Failure
	answersUs := failure != nil && failure.ID.IsSet()
	switch {
	case !answersUs && status.aboutTheRequest() && !wire.KnownMethod(method): // The Go SDK says only "400".
		return wire.Errorf(wire.CodeMethodNotFound, "method not found: %s", wire.Excerpt(method)).Response(nil), nil
	// Without a session to expire, this is how a server that has been replaced by one of the other era looks.
	case status.Status == http.StatusBadRequest && !c.server.Stateful &&
		(!answersUs || failure.Err().Code == wire.CodeUnsupportedVersion):
		if failure != nil {
			return nil, fmt.Errorf("%w (%w)", ErrForgotten, status)
		}
		c.lose(status) // Nothing says that the call did not run, so only the next one gets a new handshake.
	case failure != nil && status.aboutTheRequest(), answersUs && status.Status == http.StatusInternalServerError:
		return failure, nil
	}
	return nil, status
}

// WasDelayed reports whether a message of the server's has waited for room within so long a time.
func (c *Conn) WasDelayed(within time.Duration) bool { return c.delays.Within(within) }

// Probe ends the connection unless the server answers a ping, in any way, within patience.
// An answer may also be stuck behind a large message for which the gateway has no room.
func (c *Conn) Probe(patience time.Duration) {
	ctx, cancel := context.WithTimeout(c.ctx, patience)
	defer cancel()
	if _, _ = c.Call(ctx, &Call{Message: wire.NewRequest(wire.MethodPing, wire.Object{})}); ctx.Err() != nil && !c.WasDelayed(patience) {
		c.lose(errors.New("it hung: after a call had timed out, it did not answer a ping either"))
	}
}

// Notify sends a notification of the session revisions. A stateless server has no use for one.
func (c *Conn) Notify(ctx context.Context, m *wire.Message) error {
	if c.server.Revision.Stateless() && wire.KnownMethod(m.Method) {
		return nil
	}
	return c.send(ctx, m)
}

func (c *Conn) send(ctx context.Context, m *wire.Message) error {
	return c.transmit(ctx, &Outbound{Message: m, Revision: c.revision()})
}

func (c *Conn) revision() wire.Revision {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.server.Revision
}

// RaiseVerbosity asks a server of the session revisions for logs down to level.
// It never asks for less: callers may share the connection, so the gateway filters for each.
func (c *Conn) RaiseVerbosity(ctx context.Context, level wire.LogLevel) error {
	if level == 0 || c.server.Revision.Stateless() || !c.server.Capabilities.Get("logging").IsSet() {
		return nil
	}
	c.mu.Lock()
	enough := c.logLevel != 0 && c.logLevel <= level
	c.mu.Unlock()
	if enough {
		return nil
	}
	// A server that refuses has still been asked; its calls work without logs.
	if _, err := c.Call(ctx, &Call{Message: wire.NewRequest(wire.MethodSetLevel, wire.Object{}.With("level", level.Value()))}); err != nil {
		return err
	}
	c.mu.Lock()
	c.logLevel = level
	c.mu.Unlock()
	return nil
}

func (c *Conn) roundTrip(ctx context.Context, call *Call, acknowledged func(wire.Value)) (*wire.Message, error) {
	if cause := firstCause(c.ctx, ctx); cause != nil {
		return nil, &UnsentError{cause}
	}
	p := &pending{conn: c, listener: call.Listener, acknowledged: acknowledged, answered: make(chan struct{})}
	c.register(p, call)
	err := c.transmit(ctx, &p.outbound)
	if err == nil && !p.Answered() {
		select {
		case <-p.answered:
		case <-ctx.Done():
		case <-c.ctx.Done():
		}
	}
	if !c.settle(p, nil, nil) {
		return p.response, p.err
	}
	if _, unsent := errors.AsType[*UnsentError](err); unsent && ctx.Err() == nil {
		return nil, err
	}
	if _, refused := errors.AsType[*StatusError](err); refused || errors.Is(err, ErrForgotten) {
		return nil, err
	}
	c.abandon(ctx, p)
	if cause := firstCause(ctx, c.ctx); cause != nil {
		return nil, cause
	}
	return nil, err
}

// firstCause returns why the first of the contexts that has ended did.
func firstCause(contexts ...context.Context) error {
	for _, ctx := range contexts {
		if ctx.Err() != nil {
			return context.Cause(ctx)
		}
	}
	return nil
}

// register gives the request an id, and a progress token that is unique on this connection.
func (c *Conn) register(p *pending, call *Call) {
	meta := call.Message.Body.Get("_meta").Object()
	c.mu.Lock()
	c.lastID++
	p.id = c.lastID
	c.pending[p.id] = p
	if p.clientToken = meta.Get(wire.MetaProgressToken); p.clientToken.IsSet() {
		if p.tokenKey = p.clientToken.Key(); c.options.Shared || c.progress[p.tokenKey] != nil {
			token := wire.String("gateway-" + rand.Text())
			p.tokenKey, meta = token.Key(), meta.With(wire.MetaProgressToken, token)
		}
		c.progress[p.tokenKey] = p
	}
	revision := c.server.Revision
	c.mu.Unlock()

	p.request = *call.Message
	p.request.ID, p.request.Body = wire.Int(p.id), c.toEra(revision, call, meta)
	p.outbound = Outbound{Message: &p.request, Revision: revision, ParamHeaders: call.ParamHeaders, Exchange: p}
}

// settle ends a request's wait, and reports whether it was the first to.
func (c *Conn) settle(p *pending, response *wire.Message, err error) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.pending[p.id] == nil {
		return false
	}
	delete(c.pending, p.id)
	delete(c.progress, p.tokenKey)
	p.response, p.err = response, err
	close(p.answered)
	return true
}

// abandon tells the server that nobody waits for a request any more.
func (c *Conn) abandon(ctx context.Context, p *pending) {
	if p.listener != nil && c.options.Shared {
		c.mu.Lock()
		c.abandoned = append(c.abandoned[max(len(c.abandoned)+1-maxAbandoned, 0):], abandonedCall{p.id, time.Now()})
		c.mu.Unlock()
	}
	disconnectSaidIt := c.revision().Stateless() && !c.transport.SingleChannel()
	if disconnectSaidIt || c.ctx.Err() != nil || p.request.Method == wire.MethodInitialize || p.request.Method == wire.MethodDiscover {
		return
	}
	params := wire.Object{}.With("requestId", wire.Int(p.id))
	if cause := context.Cause(ctx); cause != nil {
		params = params.With("reason", wire.String(cause.Error()))
	}
	sending, cancel := context.WithTimeout(c.ctx, courtesyTimeout)
	defer cancel()
	_ = c.send(sending, wire.NewNotification(wire.NotifyCancelled, params)) // A late response is dropped either way.
}
