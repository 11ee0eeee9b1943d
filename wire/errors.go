package wire

import (
	"fmt"
	"strconv"
	"strings"
)

// Code is a JSON-RPC error code.
type Code int64

// Codes that JSON-RPC and MCP define.
const (
	CodeParseError     Code = -32700
	CodeInvalidRequest Code = -32600
	CodeMethodNotFound Code = -32601
	CodeInvalidParams  Code = -32602
	CodeInternalError  Code = -32603

	// Only in the session revisions.
	CodeResourceNotFound       Code = -32002
	CodeURLElicitationRequired Code = -32042

	// Only in the stateless revision.
	CodeHeaderMismatch     Code = -32020
	CodeMissingCapability  Code = -32021
	CodeUnsupportedVersion Code = -32022
)

// The gateway's own codes lie outside the range that JSON-RPC reserves. They
// are listed in docs/errors.md and never change their meaning.
const (
	CodeDenied             Code = -31001
	CodeKilled             Code = -31002
	CodeForbidden          Code = -31003
	CodeNoSession          Code = -31004
	CodeBackendUnavailable Code = -31010
	CodeBackendTimeout     Code = -31011
	CodeBadBackendMessage  Code = -31012
	CodeStateLost          Code = -31013
	CodeLoginRequired      Code = -31014
	CodeAtCapacity         Code = -31020
	CodeTooLarge           Code = -31021
	CodeInterrupted        Code = -31030
	CodeStoreUnavailable   Code = -31040
)

// Error is the error of a JSON-RPC failure.
type Error struct {
	Code    Code
	Message string
	Data    Value
	// Cause is for the gateway, and is never sent.
	Cause error
}

// Errorf returns an error with a formatted message.
func Errorf(code Code, format string, args ...any) *Error {
	return &Error{Code: code, Message: fmt.Sprintf(format, args...)}
}

func (e *Error) Error() string { return e.Message }
func (e *Error) Unwrap() error { return e.Cause }

// WithData returns e with one more member in its data.
func (e *Error) WithData(key string, value Value) *Error {
	return &Error{Code: e.Code, Message: e.Message, Data: e.Data.Object().With(key, value).Value(), Cause: e.Cause}
}

// Response returns the failure that answers the request with the given id, nil if unknown.
func (e *Error) Response(id Value) *Message {
	if id == nil {
		id = Null
	}
	body := Object{}.With("code", Int(int64(e.Code))).With("message", String(e.Message)).With("data", e.Data)
	return &Message{Kind: Failure, ID: id, Body: body}
}

// Excerpt quotes a peer's text for a message of ours: short, on one line, and
// with invisible characters spelled out.
func Excerpt(text string) string { return strconv.Quote(Shorten(text, 200)) }

// Quote is [Excerpt] for text that may hold a secret. It leaves the cutting to
// whoever masks the message, since a secret that is cut can no longer be found.
func Quote(text string) string { return strconv.Quote(Shorten(text, 64<<10)) }

// Shorten cuts text to about limit bytes, on a character boundary, and marks the cut.
func Shorten(text string, limit int) string {
	if len(text) <= limit {
		return text
	}
	return strings.ToValidUTF8(text[:limit], "") + "…"
}
