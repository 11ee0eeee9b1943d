// Package audit defines the events that record what passed through a gateway,
// and the sinks that take them. A sink is a Caddy module in the namespace mcp_gateway.audit.
package audit

import (
	"context"
	"iter"
	"time"

	"github.com/caddymcpgateway/caddy-mcp-gateway/wire"
)

// Kind is what happened. The names are stable; docs/audit.md lists them.
type Kind string

// The kinds of event.
const (
	ConversationStart Kind = "conversation_start"
	ConversationEnd   Kind = "conversation_end"
	ConversationKill  Kind = "conversation_kill"
	// A conversation pauses when it leaves a process, and resumes when one takes it over.
	ConversationPause  Kind = "conversation_pause"
	ConversationResume Kind = "conversation_resume"
	List               Kind = "list"
	Call               Kind = "call"
	Result             Kind = "result"
	Denial             Kind = "denial"
	Change             Kind = "change"
	ServerRequest      Kind = "server_request"
	Approval           Kind = "approval"
	Budget             Kind = "budget"
	Redaction          Kind = "redaction"
	Login              Kind = "login"
	Logout             Kind = "logout"
	Error              Kind = "error"
)

// IsSecurity reports whether a check or a reviewer has stepped in.
func (k Kind) IsSecurity() bool {
	return k == ConversationKill || k == Denial || k == Change || k == Approval || k == Budget || k == Redaction
}

// Outcome is how a call ended, or the step that an approval or a change has reached.
type Outcome string

// The outcomes of a call.
const (
	OK            Outcome = "ok"
	ToolError     Outcome = "tool_error"
	Failed        Outcome = "error"
	InputRequired Outcome = "input_required"
	Task          Outcome = "task"
	Cancelled     Outcome = "cancelled"
)

// The steps of an approval or a change.
const (
	Pending  Outcome = "pending"
	Approved Outcome = "approved"
	Rejected Outcome = "rejected"
	Expired  Outcome = "expired"
	Redeemed Outcome = "redeemed"
)

// Unapproved is the outcome of a denial whose call was held, and then not approved.
const Unapproved Outcome = "unapproved"

// Event is one thing that happened. Fields that do not apply are zero.
type Event struct {
	Kind    Kind
	Gateway string
	Caller  string
	// Conversation names the conversation without being its session id.
	Conversation string
	// Call numbers the requests of a conversation, which ties a result to its call.
	Call    int64
	Backend string
	Method  string
	// Tool is the tool's name at its backend.
	Tool string
	// Target is the prompt or resource, where it is not a tool.
	Target string
	// Arguments is a keyed digest of the arguments, never their text.
	Arguments string
	Check     string
	Rule      string
	Reason    string
	Outcome   Outcome
	Duration  time.Duration
	// ID is that of an approval or a change, and Reviewer the person who has acted.
	ID, Reviewer string
	// Body is a call's arguments or a response's content, redacted. Only a [BodySink] makes the gateway fill it in.
	Body wire.Value
}

// Texts yields the name and value of each text field that is set, other than the kind.
func (e *Event) Texts() iter.Seq2[string, string] {
	return func(yield func(string, string) bool) {
		for _, field := range [...]struct{ key, value string }{
			{"gateway", e.Gateway}, {"caller", e.Caller}, {"conversation", e.Conversation}, {"backend", e.Backend},
			{"method", e.Method}, {"tool", e.Tool}, {"target", e.Target}, {"arguments", e.Arguments},
			{"check", e.Check}, {"rule", e.Rule}, {"reason", e.Reason}, {"outcome", string(e.Outcome)},
			{"id", e.ID}, {"reviewer", e.Reviewer},
		} {
			if field.value != "" && !yield(field.key, field.value) {
				return
			}
		}
	}
}

// Sink takes events.
type Sink interface {
	// Record is called on the path of the message, from many goroutines, and
	// must not keep the event. If it fails for a [Call], the call is refused.
	// A gateway that a reload has removed still records its last events after the module's Cleanup.
	Record(event *Event) error
}

// BodySink is a sink that can keep what was said.
type BodySink interface {
	Sink
	WantsBodies() bool
}

// PruningSink is a sink with old events to delete. It is asked at the start and then every hour.
type PruningSink interface {
	Sink
	Prune(ctx context.Context, gateway string) error
}
