package checks

import (
	"cmp"
	"errors"

	"github.com/caddymcpgateway/caddy-mcp-gateway/audit"
	"github.com/caddymcpgateway/caddy-mcp-gateway/auth"
	"github.com/caddymcpgateway/caddy-mcp-gateway/store"
	"github.com/caddymcpgateway/caddy-mcp-gateway/wire"
)

// Direction is which way a message travels.
type Direction uint8

// The directions.
const (
	FromClient Direction = iota + 1
	FromBackend
)

// Message is a message with what is known about it. Names and URIs in it are the backend's own.
type Message struct {
	*wire.Message
	Direction Direction
	Host      Host
	// Caller has the groups and claims of a client's request. In other messages they are those of the conversation's latest.
	Caller       *auth.Caller
	Conversation *Conversation
	// Target belongs to the client's request that this message is part of. For
	// a task it is the tool whose call made the task.
	Target *Target
	// Answers is the method of the request that a response answers.
	Answers string
	// Counted marks a request that continues a call which has been through [PhaseAccounting],
	// as the retry after input_required does. A replay of such a retry is a new call.
	Counted bool
	// Blanks is set for a call that is not made, and not wholly known.
	Blanks *Blanks

	// Recalled has the answers that the gateway has read for this call already, by limit. Others are asked of the store.
	Recalled map[store.Limit]bool

	decoded map[string]any
}

// IsToolCall reports whether m is a client's tools/call.
func (m *Message) IsToolCall() bool {
	return m.Direction == FromClient && m.Method == wire.MethodCallTool
}

// Invokes reports whether m is a client's request to call a tool, get a prompt or read a resource.
func (m *Message) Invokes() bool { return m.Direction == FromClient && invokes(m.Method) }

func invokes(method string) bool {
	return method == wire.MethodCallTool || method == wire.MethodGetPrompt || method == wire.MethodReadResource
}

// Arguments returns a request's arguments. Absent ones are an empty object.
func (m *Message) Arguments() wire.Value {
	if arguments := m.Body.Get("arguments"); arguments.IsSet() {
		return arguments
	}
	return wire.EmptyObject
}

// DecodedArguments returns the arguments as [wire.Value.Decode] does. Checks share them, and must not change them.
func (m *Message) DecodedArguments() (map[string]any, error) {
	if m.decoded == nil {
		decoded, err := m.Arguments().Decode()
		if m.decoded, _ = decoded.(map[string]any); m.decoded == nil {
			return nil, cmp.Or(err, errors.New("the arguments are not an object"))
		}
	}
	return m.decoded, nil
}

// Outcome returns the result of a tool, prompt or resource that a backend's
// message carries, by itself or inside a task, or the absent object.
func (m *Message) Outcome() wire.Object {
	switch {
	case m.Direction != FromBackend || m.Kind == wire.Failure || m.Kind == wire.Request:
		return wire.Object{}
	case m.wrapsOutcome():
		return m.Body.Get("result").Object()
	case invokes(m.Answers) || m.Answers == wire.MethodTaskResult:
		return m.Body
	}
	return wire.Object{}
}

func (m *Message) wrapsOutcome() bool {
	switch cmp.Or(m.Method, m.Answers) {
	case wire.MethodGetTask, wire.MethodUpdateTask, wire.MethodCancelTask, wire.NotifyTask, wire.NotifyTaskStatus:
		return true
	}
	return false
}

// WithOutcome returns the body of m with another [Message.Outcome].
func (m *Message) WithOutcome(outcome wire.Object) wire.Object {
	if m.wrapsOutcome() {
		return m.Body.With("result", outcome.Value())
	}
	return outcome
}

// Report records what a check did to a message, other than refusing it.
func (m *Message) Report(kind audit.Kind, check, rule, reason string) {
	event := m.Target.Event(kind, cmp.Or(m.Method, m.Answers))
	event.Caller, event.Conversation = m.Caller.ID, m.Conversation.ID
	event.Check, event.Rule, event.Reason = check, rule, reason
	m.Host.Record(event)
}
