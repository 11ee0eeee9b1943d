package gateway

import (
	"cmp"
	"context"
	"crypto/rand"
	"sync"
	"time"

	"github.com/caddymcpgateway/caddy-mcp-gateway/audit"
	"github.com/caddymcpgateway/caddy-mcp-gateway/auth"
	"github.com/caddymcpgateway/caddy-mcp-gateway/checks"
	"github.com/caddymcpgateway/caddy-mcp-gateway/internal/catalog"
	"github.com/caddymcpgateway/caddy-mcp-gateway/internal/telemetry"
	"github.com/caddymcpgateway/caddy-mcp-gateway/sessions"
	"github.com/caddymcpgateway/caddy-mcp-gateway/wire"
)

// maxRounds bounds how often one call of a session is repeated with more input.
const maxRounds = 32

var emptyResult = wire.NewResult(nil, wire.Object{})

// OpenSession starts the conversation that an initialize request asks for, held, and returns its session id.
// Only one that is lasting outlives this process. The error is a [*wire.Error] or an [*Elsewhere].
func (g *Gateway) OpenSession(ctx context.Context, caller *auth.Caller, initialize *wire.Message, lasting bool) (*Conversation, string, error) {
	requested, declared := initialize.Body.Get("protocolVersion"), initialize.Body.Get("capabilities")
	if !requested.IsString() || declared.IsSet() && !declared.IsObject() {
		return nil, "", wire.Errorf(wire.CodeInvalidParams, `initialize needs a string "protocolVersion" and an object "capabilities"`)
	}
	if g.draining.Err() != nil {
		return nil, "", g.passOn(ctx, address{})
	}
	id := rand.Text()
	c := g.newConversation(sessions.New(caller), sessionKey(id), wire.Revision(requested.Text()))
	if !c.revision.HasSessions() {
		c.revision = wire.NewestSessionRevision
	}
	if err := c.becomeSession(declared.Object().Value()); err != nil {
		return nil, "", err
	}
	if lasting {
		c.keep(dossier{Owner: g.id, Capabilities: c.sessionSeat().spelled})
	}
	c, err := g.admit(c, audit.ConversationStart)
	if err != nil {
		return nil, "", err
	}
	if err := c.save(ctx, nil); err != nil {
		c.Release()
		c.end("it could not be stored")
		return nil, "", err
	}
	return c, id, nil
}

func (c *Conversation) becomeSession(capabilities wire.Value) *wire.Error {
	c.watchers = []*watcher{{lists: catalog.All, send: func(m *wire.Message) bool { return c.Streams.Standalone().Push(m) }}}
	_, err := c.seatFor(capabilities)
	return err
}

func sessionKey(id string) string { return "session " + id }

// Session returns one of the caller's sessions, held, and takes it over if its owner is gone. A request is
// urgent if it is part of a call in flight. The error is a [*wire.Error] or an [*Elsewhere].
func (g *Gateway) Session(ctx context.Context, caller *auth.Caller, id string, urgent bool) (*Conversation, error) {
	at := address{caller.ID, sessionKey(id)}
	c, err := g.hold(ctx, at, urgent)
	if c == nil && err == nil {
		if there := g.knownOwner(at); there != nil {
			return nil, there
		}
		var revived bool
		if c, revived, err = g.revive(ctx, caller, at.key, false); revived {
			c.restore(ctx)
		}
	}
	if err != nil || urgent {
		return c, err
	}
	if err := c.own(ctx); err != nil {
		c.Release()
		return nil, err
	}
	return c, nil
}

// restorePatience bounds how long the first request of a session that has been taken over waits for its subscriptions.
const restorePatience = 10 * time.Second

// restore makes a session's subscriptions again, under the rules as they are now. Its lists may have changed too.
func (c *Conversation) restore(ctx context.Context) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), restorePatience)
	defer cancel()
	c.announce(catalog.All)
	for _, uri := range c.kept.last.Load().Subscriptions {
		c.Handle(ctx, &Request{Message: wire.NewRequest(wire.MethodSubscribe, wire.Object{}.With("uri", wire.String(uri))), Sender: c.Caller, Outlet: NoOutlet{}})
	}
}

// sessionSeat returns a session's only seat. Neither that nor its one watcher ever changes.
func (c *Conversation) sessionSeat() *seat { return c.seats[0] }

func (c *Conversation) sessionLevel() wire.LogLevel {
	return wire.LogLevel(c.logLevel.Load()) //nolint:gosec // Nothing else is stored there.
}

func (x *exchange) serveSession(ctx context.Context) (*wire.Message, error) {
	x.seat, x.level = x.sessionSeat(), x.sessionLevel()
	x.capabilities = wire.Value(x.seat.profile.Capabilities)
	m := withoutProtocolMeta(x.Message, x.Message.Body.Get("_meta").Object())
	if kind, ok := catalog.ListedBy(m.Method); ok {
		return x.list(ctx, m, kind)
	}
	switch m.Method {
	case wire.MethodInitialize:
		result, err := x.describe(ctx, m)
		return wire.NewResult(nil, result.With("protocolVersion", wire.String(string(x.revision))).With("serverInfo", identity())), err
	case wire.MethodPing:
		return emptyResult, x.checkOwn(ctx, m)
	case wire.MethodSetLevel:
		return emptyResult, x.setLevel(ctx, m)
	case wire.MethodSubscribe:
		err := x.subscribe(ctx, x.watchers[0], m)
		if err == nil {
			x.noteSubscription(ctx, m.Body.Get("uri").Text(), true)
		}
		return emptyResult, err
	case wire.MethodUnsubscribe:
		x.unsubscribe(x.watchers[0], m.Body.Get("uri").Text())
		x.noteSubscription(ctx, m.Body.Get("uri").Text(), false)
		return emptyResult, x.checkOwn(ctx, m)
	case wire.MethodListTasks:
		return x.listTasks(ctx, m)
	case wire.MethodUpdateTask:
		return nil, methodNotFound(m.Method)
	}
	return x.viaRouter(ctx, m.WithBody(m.Body.Without("requestState", "inputResponses")), x.converse)
}

func (x *exchange) setLevel(ctx context.Context, m *wire.Message) error {
	level := wire.ParseLogLevel(m.Body.Get("level"))
	if level == 0 {
		return wire.Errorf(wire.CodeInvalidParams, `"level" must be one of debug, info, notice, warning, error, critical, alert and emergency`)
	}
	if err := x.checkOwn(ctx, m); err != nil {
		return err
	}
	x.logLevel.Store(uint32(level))
	x.saveSoon(ctx)
	_, ports, refusal := x.seat.attach()
	if refusal != nil {
		return refusal
	}
	var asking sync.WaitGroup
	for _, p := range ports {
		asking.Go(func() { p.RaiseVerbosity(ctx, level) })
	}
	asking.Wait()
	return nil
}

// notify passes on what is part of the exchange's request.
func (x *exchange) notify(m *wire.Message) {
	level := x.level
	if !x.revision.Stateless() {
		level = x.sessionLevel()
	}
	if x.wantsAtLevel(m, level) && !x.behindHold(m) {
		x.sendOrDivert(m)
	}
}

// sendOrDivert falls back on a session's own stream once the request's has ended.
func (x *exchange) sendOrDivert(m *wire.Message) bool {
	return x.Outlet.Send(m) || !x.revision.Stateless() && m.Method != wire.NotifyProgress && x.Streams.Standalone().Push(m)
}

func (x *exchange) ask(ctx context.Context, p *port, request *wire.Message) (*wire.Message, error) {
	if x.revision.Stateless() { // A call that could be asked anything would have been made ready to park.
		return nil, cmp.Or(lacking(x.capabilities, request), methodNotFound(request.Method))
	}
	return x.askSession(ctx, p, request, x.sendOrDivert)
}

func (c *Conversation) askSession(ctx context.Context, p *port, request *wire.Message, send func(*wire.Message) bool) (*wire.Message, error) {
	if err := lacking(wire.Value(p.seat.profile.Capabilities), request); err != nil {
		return nil, &wire.Error{Code: wire.CodeMethodNotFound, Message: err.Message}
	}
	return c.Ask(ctx, request, send, func(progress *wire.Message) { p.notify(ctx, progress) })
}

// Accept takes a client's notification or response.
func (c *Conversation) Accept(ctx context.Context, m *wire.Message) {
	if c.revision.Stateless() {
		return // The stateless revision has neither on HTTP.
	}
	if !m.IsResponse() {
		_, span := telemetry.Receive(ctx, m, c.peer())
		defer span.End(nil, nil)
	}
	switch {
	case m.IsResponse():
		c.Answer(m)
	case m.Method == wire.NotifyCancelled:
		c.Cancel(m.Body.Get("requestId"))
	case m.Method == wire.NotifyProgress:
		c.Progress(m)
	case m.Method == wire.NotifyTaskStatus:
		if p := c.tasks.clientTaskOwner(m.Body.Get("taskId").Text()); p != nil {
			p.notify(ctx, m)
		}
	case m.Method == wire.NotifyRootsChanged, !wire.KnownMethod(m.Method):
		config, ports, _ := c.sessionSeat().attach()
		for i, p := range ports {
			if m.Method == wire.NotifyRootsChanged && config.Backends[i].Offers("roots") || m.Method != wire.NotifyRootsChanged && len(ports) == 1 {
				p.notify(ctx, m)
			}
		}
	}
}

// notify checks a client's notification and passes it to a backend that is connected.
func (p *port) notify(ctx context.Context, m *wire.Message) {
	if d := (portClient{p}).destination(checks.Target{}); d != nil {
		if m, err := d.check(ctx, m, checks.FromClient, ""); err == nil {
			p.Notify(ctx, m)
		}
	}
}
