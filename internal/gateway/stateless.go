package gateway

import (
	"context"

	"github.com/caddymcpgateway/caddy-mcp-gateway/auth"
	"github.com/caddymcpgateway/caddy-mcp-gateway/internal/catalog"
	"github.com/caddymcpgateway/caddy-mcp-gateway/wire"
)

// Stateless returns the caller's conversation under key, held, and starts it if there is none.
func (g *Gateway) Stateless(caller *auth.Caller, key string) (*Conversation, *wire.Error) {
	key = "stateless " + key
	if c, ok := g.conversations.Hold(caller.ID, key); ok {
		return c, nil
	}
	c := g.newConversation(caller, key, wire.StatelessRevision)
	c.inherit()
	return g.admit(c)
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
		response = asWireError(err).Response(nil)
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
