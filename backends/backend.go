// Package backends connects to MCP servers.
//
// A backend module (namespace mcp_gateway.backends) only moves messages: it
// implements [Backend] and [Transport]. [Conn] speaks MCP over any transport.
// It finds out which era the server is of and hides the difference.
package backends

import (
	"context"
	"errors"
	"fmt"
	"net/http"

	"github.com/caddymcpgateway/caddy-mcp-gateway/auth"
	"github.com/caddymcpgateway/caddy-mcp-gateway/wire"
)

// Backend is a configured way to reach a server.
type Backend interface {
	Traits() Traits
	// Dial opens a transport. The transport outlives ctx, and the config that made the Backend.
	Dial(ctx context.Context, caller *auth.Caller, inbox Inbox) (Transport, error)
}

// Traits is what the gateway must know of a backend before it connects.
type Traits struct {
	// Process is set if each connection is a child process.
	Process bool
	// PerCaller is set if what a connection reaches depends on the caller.
	PerCaller bool
	// Fingerprint differs whenever the resolved config does. It may hold secrets; only a digest is kept.
	Fingerprint string
	// Secrets are masked in what the backend prints and in its failures.
	Secrets []string
	// Credentials are masked there too, and in every message to a client.
	Credentials []string
	// Token is whether the backend has a place for the token of its credentials.
	Token TokenUse
	// URL is what OAuth knows a remote backend by.
	URL string
	// Confinement, if set, returns what holds for a process, as a value for the status.
	Confinement func() any
	// Fallback, if set, is tried when the server refuses both handshakes.
	Fallback Backend
}

// Transport carries messages to one server.
type Transport interface {
	// Send delivers a message. Where answers come back on the same exchange, it
	// passes them to out.Exchange before it returns.
	Send(ctx context.Context, out *Outbound) error
	// SingleChannel reports whether everything arrives through the [Inbox], so
	// that nothing says which call a log message or server request is part of.
	SingleChannel() bool
	// Stateful reports, once the handshake is done, whether the server may keep state for this transport.
	Stateful() bool
	// Close returns once the transport's processes and goroutines have ended.
	Close()
}

// Outbound is a message to send.
type Outbound struct {
	Message *wire.Message
	// Revision is empty until the handshake has settled it.
	Revision wire.Revision
	// ParamHeaders are the arguments that a stateless HTTP server wants mirrored.
	ParamHeaders []wire.ParamHeader
	// Exchange is nil unless the message is a request.
	Exchange Exchange
}

// Receiver takes a server's messages in order.
type Receiver interface {
	// Receive takes the text of one message or batch, and keeps it.
	Receive(data []byte)
	// ReceiveTooLarge stands in for a message over the limit.
	ReceiveTooLarge(err *wire.TooLargeError)
}

// Exchange takes what a server sends in answer to one request.
type Exchange interface {
	Receiver
	Answered() bool
}

// Inbox takes what a transport has to tell, apart from exchanges.
type Inbox interface {
	Receiver
	// Limits returns those now in force, for reading.
	Limits() wire.Limits
	// Output takes a line that the server printed.
	Output(stream, line string)
	// Token returns the token of the backend's credentials, which is empty if it has none.
	// With a rebuff it returns a better one, or the same.
	Token(ctx context.Context, rebuff *auth.Rebuff) (string, error)
	// Missed says that notifications may have been lost.
	Missed()
	// Lost says that the transport is of no more use. It must still be closed.
	Lost(cause error)
}

// ErrForgotten is how a transport says that the server no longer knows the
// session, and therefore did not run the message.
var ErrForgotten = errors.New("the server no longer knows the gateway's session")

// UnsentError wraps a failure that came before the server could have run the message.
type UnsentError struct{ Cause error }

func (e *UnsentError) Error() string { return e.Cause.Error() }
func (e *UnsentError) Unwrap() error { return e.Cause }

// StatusError is an HTTP status other than success.
type StatusError struct {
	Status int
	// Failure is the JSON-RPC error in the body, if there was one.
	Failure *wire.Message
	// Challenge is the parameters of its bearer challenge, if it had one.
	Challenge map[string]string
}

func (e *StatusError) Error() string {
	text := fmt.Sprintf("the server answered HTTP %d %s", e.Status, http.StatusText(e.Status))
	switch {
	case e.Challenge["error"] == "insufficient_scope":
		return text + ": the gateway's token for it lacks the scope " + wire.Excerpt(e.Challenge["scope"])
	case e.Status == http.StatusUnauthorized && e.Challenge["resource_metadata"] != "":
		return text + ": it wants a token that the gateway does not have; for a login, add credentials oauth to the backend"
	case e.Status == http.StatusUnauthorized || e.Status == http.StatusForbidden:
		return text + ": it does not accept the credentials that the gateway has for it"
	}
	if e.Failure != nil {
		text += ": " + wire.Quote(e.Failure.Err().Message)
	}
	return text
}

// aboutTheRequest reports whether the server understood HTTP and refused this
// very message. Other statuses say nothing about what it speaks.
func (e *StatusError) aboutTheRequest() bool {
	switch e.Status {
	case http.StatusUnauthorized, http.StatusForbidden, http.StatusProxyAuthRequired,
		http.StatusRequestTimeout, http.StatusTooManyRequests:
		return false
	}
	return e.Status >= 400 && e.Status < 500
}
