package gateway

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/caddymcpgateway/caddy-mcp-gateway/audit"
	"github.com/caddymcpgateway/caddy-mcp-gateway/auth"
	"github.com/caddymcpgateway/caddy-mcp-gateway/internal/catalog"
	"github.com/caddymcpgateway/caddy-mcp-gateway/sessions"
	"github.com/caddymcpgateway/caddy-mcp-gateway/wire"
)

// Stateless returns the caller's conversation under key, held, if this node is to serve the request.
// It starts one if there is none. The error is a [*wire.Error] or an [*Elsewhere].
func (g *Gateway) Stateless(ctx context.Context, caller *auth.Caller, key string, m *wire.Message) (*Conversation, error) {
	// What a call has been granted, or the call itself, waits for its next round where the last one ended.
	issuer := g.issuerOf(m)
	if issuer != "" && g.node.Peer(issuer) != nil {
		return nil, &Elsewhere{Peer: g.node.Peer(issuer)}
	}
	at := address{caller.ID, statelessPrefix + key}
	c, err := g.hold(ctx, at, issuer == g.id)
	if c == nil && err == nil {
		if c, _, err = g.revive(ctx, caller, at.key, true); errors.Is(err, errStoreDown) {
			c, err = g.withoutStore(caller, at.key)
		}
	}
	if err != nil || issuer == g.id {
		return c, err
	}
	if err := c.place(ctx, m); err != nil {
		c.Release()
		return nil, err
	}
	return c, nil
}

// The starts of the keys of stateless conversations. A provisional one serves what needs no store while that is unavailable.
const statelessPrefix, provisionalPrefix = "stateless ", "provisional "

// Transient is Stateless for a client that ends with this process.
func (g *Gateway) Transient(caller *auth.Caller, key string) (*Conversation, error) {
	return g.transient(caller, "transient "+key, func(*Conversation) {})
}

// withoutStore serves what it can while the store is unavailable. A node will soon have the real conversation
// again. An embedded store may be another process's for good, so there this one takes its place.
func (g *Gateway) withoutStore(caller *auth.Caller, key string) (*Conversation, error) {
	if g.node == nil {
		return g.transient(caller, key, func(c *Conversation) { c.unrecalled = new(sync.Map) })
	}
	return g.transient(caller, provisionalPrefix+key, func(c *Conversation) { c.history.Provisional = true })
}

func (g *Gateway) transient(caller *auth.Caller, key string, prepare func(*Conversation)) (*Conversation, error) {
	if c, ok := g.conversations.Hold(caller.ID, key); ok {
		return c, nil
	}
	c := g.newConversation(sessions.New(caller), key, wire.StatelessRevision)
	prepare(c)
	c.inherit()
	return g.admit(c, audit.ConversationStart)
}

// inherit takes over the epitaph of the conversation that had the key before, if that was never stored.
func (c *Conversation) inherit() {
	epitaphs := c.gateway.epitaphs
	if last, ok := epitaphs.Peek(c.address()); ok && epitaphs.Remove(c.address()) && time.Since(last.at) < epitaphLife {
		c.assumeLost(last)
	}
}

// Revisions returns every revision that clients may speak, newest first.
func Revisions() []wire.Revision {
	return append([]wire.Revision{wire.StatelessRevision}, wire.SessionRevisions()...)
}

func revisionList(revisions []wire.Revision) wire.Value {
	values := make([]wire.Value, len(revisions))
	for i, revision := range revisions {
		values[i] = wire.String(string(revision))
	}
	return wire.Array(values...)
}

// UnsupportedVersion returns the error that tells a client which revisions to use instead.
func UnsupportedVersion(requested string, supported []wire.Revision) *wire.Error {
	return wire.Errorf(wire.CodeUnsupportedVersion, "unsupported protocol version %s", wire.Excerpt(requested)).
		WithData("supported", revisionList(supported)).WithData("requested", wire.String(requested))
}

func (x *exchange) serveStateless(ctx context.Context) (*wire.Message, error) {
	meta := x.Message.Body.Get("_meta").Object()
	x.capabilities, x.level = meta.Get(wire.MetaCapabilities), wire.ParseLogLevel(meta.Get(wire.MetaLogLevel))
	if x.level == 0 && meta.Get(wire.MetaLogLevel).IsSet() {
		return nil, wire.Errorf(wire.CodeInvalidParams, "%s is not a log level", wire.MetaLogLevel)
	}
	var refusal *wire.Error
	if x.seat, refusal = x.seatFor(x.capabilities); refusal != nil {
		return nil, refusal
	}
	m := withoutProtocolMeta(x.Message, meta)
	response, err := x.dispatchStateless(ctx, m)
	if err != nil {
		response = AsWireError(err).Response(nil)
	}
	return forStateless(m, response), nil
}

func (x *exchange) dispatchStateless(ctx context.Context, m *wire.Message) (*wire.Message, error) {
	if kind, ok := catalog.ListedBy(m.Method); ok {
		return x.list(ctx, m, kind)
	}
	switch m.Method {
	case wire.MethodDiscover:
		result, err := x.describe(ctx, m)
		return wire.NewResult(nil, result.With("supportedVersions", revisionList(Revisions()))), err
	case wire.MethodListen:
		return x.listen(ctx, m)
	case wire.MethodSubscribe, wire.MethodTaskResult:
		return nil, methodNotFound(m.Method)
	case wire.MethodCallTool, wire.MethodGetPrompt, wire.MethodReadResource:
		return x.viaRouter(ctx, m.WithBody(m.Body.Without("task")), x.round)
	}
	response, _, err := x.forward(ctx, m, send)
	return response, err
}

var (
	complete     = wire.String(wire.ResultComplete)
	privateScope = wire.String("private")
)

// forStateless gives a response what the stateless revision requires.
func forStateless(request, response *wire.Message) *wire.Message {
	body := response.Body
	if response.Kind == wire.Failure {
		if response.Err().Code == wire.CodeResourceNotFound && request.Body.Get("uri") != nil {
			return response.WithBody(body.With("code", wire.Int(int64(wire.CodeInvalidParams))).
				With("data", body.Get("data").Object().With("uri", request.Body.Get("uri")).Value()))
		}
		return response
	}
	if body.Get("resultType") == nil {
		body = body.With("resultType", complete)
	}
	_, isList := catalog.ListedBy(request.Method)
	if (isList || request.Method == wire.MethodDiscover || request.Method == wire.MethodReadResource) && !needsInput(response) {
		if body.Get("ttlMs") == nil {
			body = body.With("ttlMs", wire.Int(0)) // A reload can change any list at any time.
		}
		// What a backend calls public was still fetched with credentials, and filtered by policy.
		body = body.With("cacheScope", privateScope)
	}
	return response.WithBody(body.WithMeta(wire.MetaServerInfo, identity()))
}
