// Package checks defines what a check is, and runs checks in order.
//
// A check is a Caddy module in the namespace mcp_gateway.checks. It implements
// [Check] and one or more of [MessageCheck], [DefinitionCheck] and
// [CapabilityCheck], and may take on the further roles in roles.go. Its methods
// are called from many goroutines. Every config reload makes new instances, so
// state that must last belongs in the [Host] or the [Conversation].
package checks

import (
	"context"

	"github.com/caddymcpgateway/caddy-mcp-gateway/audit"
	"github.com/caddymcpgateway/caddy-mcp-gateway/auth"
	"github.com/caddymcpgateway/caddy-mcp-gateway/internal/sensitive"
	"github.com/caddymcpgateway/caddy-mcp-gateway/store"
	"github.com/caddymcpgateway/caddy-mcp-gateway/wire"
)

// Phase places a check in the order of checks, whatever its place in the config.
type Phase int

// The phases, in the order in which they run.
const (
	// PhaseIntegrity asks whether the backend is still what it was.
	PhaseIntegrity Phase = iota + 1
	// PhaseRewrite changes a message, for the checks after it to judge.
	PhaseRewrite
	// PhaseAccess decides who may do what.
	PhaseAccess
	// PhaseContent judges what a message says.
	PhaseContent
	// PhaseMasking hides what must not leave the gateway.
	PhaseMasking
	// PhaseReview asks someone else, about only what every rule has let through.
	PhaseReview
	// PhaseAccounting counts what is about to happen. A held request gets here only once it is approved.
	PhaseAccounting
)

// Check is what every check implements.
type Check interface {
	Phase() Phase
}

// MessageCheck judges each JSON-RPC message, in both directions.
type MessageCheck interface {
	Check
	// CheckMessage must neither change m nor keep any of its bytes, which may be used
	// again for another caller's message. It rewrites through its verdict. Before
	// [PhaseAccounting] it may see a request more than once: after a hold, a reload
	// or another check's rewrite. On a backend's notification it delays that backend's next message.
	CheckMessage(ctx context.Context, m *Message) Verdict
}

// DefinitionCheck judges what backends list. Whatever it does not allow is left
// out of lists and refused when asked for. Verdicts are cached until the
// config or the backend's catalog changes, or [Host.Rejudge] is called.
type DefinitionCheck interface {
	Check
	CheckDefinition(listing *Listing) Verdict
}

// CapabilityCheck decides which of a client's capabilities a backend is told of.
type CapabilityCheck interface {
	Check
	Offers(capability string) bool
}

// Host is the running gateway, as a check sees it. It outlives reloads.
type Host interface {
	Name() string
	Store() *store.Store
	// State is shared by the nodes of a cluster, as the records of Store are.
	State() store.State
	// Record sends an event to the audit sinks.
	Record(event *audit.Event)
	// Keep returns the value that the gateway keeps under a constant key, and makes it the first time.
	Keep(key any, create func() any) any
	// Rejudge drops the cached verdicts on definitions at every node, and tells clients that the lists have changed.
	Rejudge()
	// Credentials returns a search for what the gateway has given to backends.
	Credentials() *sensitive.Literals
}

// Kind is a kind of thing that a backend lists.
type Kind string

// The kinds of target.
const (
	Tool         Kind = "tool"
	Prompt       Kind = "prompt"
	Resource     Kind = "resource"
	Template     Kind = "template"
	Instructions Kind = "instructions"
)

// Target is what a request is about, after routing.
type Target struct {
	// Backend is empty for a request that the gateway answers itself.
	Backend string
	// Kind is empty if the request names nothing.
	Kind Kind
	// Name is the backend's own name or URI for it.
	Name string
	// ListedAs is the name or URI that the client sees, and Unaliased the one that it would see without an alias, if it has one.
	ListedAs, Unaliased string
	// Definition is what the backend listed; absent for a resource that no list names.
	Definition wire.Value
	// Fingerprint is a digest of a tool, prompt or instructions as the backend
	// listed them. Key order, white space and escapes do not change it.
	Fingerprint string
}

// Event returns an audit event about the target.
func (t *Target) Event(kind audit.Kind, method string) *audit.Event {
	const longest = 512
	event := &audit.Event{Kind: kind, Backend: t.Backend, Method: wire.Shorten(method, longest)}
	switch t.Kind {
	case Tool:
		event.Tool = wire.Shorten(t.Name, longest)
	case Instructions:
		event.Target = string(Instructions)
	default:
		event.Target = t.Name // The gateway masks it, and only then cuts it.
	}
	return event
}

// Listing is one thing that a backend lists. Its Definition has the rewrites of earlier checks.
type Listing struct {
	Target
	Host Host
	// Caller is set only where some check is a [PersonalCheck].
	Caller *auth.Caller
	// Personal is set if what the backend lists may depend on the caller.
	Personal bool
	// Live is set when a process or backend session has just changed or added the
	// definition. Only a kill counts then; the lists get their verdict separately.
	Live bool
}
