package mcphandler

import (
	"context"
	"net/http"
	"sync"

	"github.com/caddymcpgateway/caddy-mcp-gateway/internal/gateway"
	"github.com/caddymcpgateway/caddy-mcp-gateway/sessions"
	"github.com/caddymcpgateway/caddy-mcp-gateway/wire"
)

func (v *visit) openSession(initialize *wire.Message) {
	v.settle(initialize.ID, func() error {
		c, id, err := v.gateway.OpenSession(v.r.Context(), v.caller, initialize, true)
		if err != nil {
			return err
		}
		defer c.Release()
		// The client has no session id until the response, so nothing can be streamed before it.
		response := c.Handle(v.r.Context(), &gateway.Request{Message: initialize, Sender: v.caller, Outlet: gateway.NoOutlet{}})
		if response != nil && response.Kind == wire.Result {
			v.w.Header()[wire.HeaderSession] = []string{id}
		} else {
			_ = c.Close() // Nobody has its id.
		}
		if response != nil {
			v.writeJSON(http.StatusOK, response.Encode())
		}
		return nil
	})
}

// inSession has the request served at the node that has its session, or answers why it cannot be.
// It is urgent if it is part of a call in flight.
func (v *visit) inSession(id wire.Value, urgent bool, serve func(*gateway.Conversation)) {
	named := v.r.Header[wire.HeaderSession]
	if len(named) != 1 {
		v.fail(http.StatusBadRequest, id, wire.Errorf(wire.CodeNoSession,
			"the header Mcp-Session-Id is missing; start with initialize, or speak MCP %s", wire.StatelessRevision))
		return
	}
	v.settle(id, func() error {
		c, err := v.gateway.Session(v.r.Context(), v.caller, named[0], urgent)
		if err == nil {
			defer c.Release()
			serve(c)
		}
		return err
	})
}

func (v *visit) serveInSession(m *wire.Message) {
	if m.Kind != wire.Request {
		v.inSession(nil, true, func(c *gateway.Conversation) {
			c.Accept(v.r.Context(), m)
			v.w.WriteHeader(http.StatusAccepted)
		})
		return
	}
	v.inSession(m.ID, false, func(c *gateway.Conversation) {
		reply := v.newReply(c)
		v.handleInSession(c, m, reply)
		reply.finish(false)
	})
}

// handleInSession does not let a disconnect cancel the request: the client may resume, and must say if it means to cancel.
func (v *visit) handleInSession(c *gateway.Conversation, m *wire.Message, reply *reply) {
	reply.add(m.ID, c.Handle(context.WithoutCancel(v.r.Context()), &gateway.Request{Message: m, Sender: v.caller, Outlet: reply, Connection: v.r.Context()}))
}

var errNoBatches = wire.Errorf(wire.CodeInvalidRequest, "only MCP %s has batches; send each message by itself", wire.Revision20250326)

// serveBatch takes each message of a batch as if it had come alone.
func (v *visit) serveBatch(body []byte) {
	elements, fault := wire.SplitBatch(body)
	if fault == nil && v.marksStateless() {
		fault = errNoBatches
	}
	if fault != nil {
		v.reject(http.StatusBadRequest, nil, fault)
		return
	}
	v.inSession(nil, false, func(c *gateway.Conversation) { v.handleBatch(c, elements) })
}

func (v *visit) handleBatch(c *gateway.Conversation, elements []wire.Value) {
	if c.Revision() > wire.Revision20250326 {
		v.reject(http.StatusBadRequest, nil, errNoBatches)
		return
	}
	reply := v.newReply(c)
	var requests sync.WaitGroup
	for _, element := range elements {
		m, fault := wire.Parse(element)
		if fault == nil && m.Method == wire.MethodInitialize {
			fault = wire.Errorf(wire.CodeInvalidRequest, "initialize cannot be part of a batch")
		}
		switch {
		case fault != nil:
			v.gateway.Reject(v.caller, fault.Message)
			reply.add(nil, fault.Response(v.disposeOf(wire.OutlineOf(element), fault)))
		case m.Kind == wire.Request:
			requests.Go(func() { v.handleInSession(c, m, reply) })
		default:
			c.Accept(v.r.Context(), m)
		}
	}
	requests.Wait()
	reply.finish(true)
}

// disposeOf returns the id to refuse an unusable message under. If that was
// meant as a response, the backend that waits for it is told instead.
func (v *visit) disposeOf(outline *wire.Outline, fault *wire.Error) wire.Value {
	if !outline.IsResponse() {
		return outline.ID()
	}
	if c, err := v.gateway.Session(v.r.Context(), v.caller, v.r.Header.Get(wire.HeaderSession), true); err == nil {
		defer c.Release()
		c.Accept(v.r.Context(), wire.Errorf(fault.Code, "the client's response was unusable: %v", fault).Response(outline.ID()))
	}
	return outline.ID()
}

// serveStream serves a GET: the session's own stream, or the rest of one that broke.
func (v *visit) serveStream() {
	v.endless = true
	v.inSession(nil, sessions.IsOfRequest(v.r.Header.Get(wire.HeaderLastEventID)), v.streamOf)
}

func (v *visit) streamOf(c *gateway.Conversation) {
	if !accepts(v.r, "text/event-stream") {
		v.fail(http.StatusNotAcceptable, nil, wire.Errorf(wire.CodeInvalidRequest, "a GET must accept text/event-stream"))
		return
	}
	var reader *sessions.Reader
	standalone := true
	if lastEventID := v.r.Header.Get(wire.HeaderLastEventID); lastEventID == "" {
		reader = c.Streams.Standalone().Attach()
	} else if reader, standalone = c.Streams.Resume(lastEventID); reader == nil {
		v.fail(http.StatusBadRequest, nil, wire.Errorf(wire.CodeInvalidRequest, "the stream of that Last-Event-ID is no longer kept; a call that it was for may have run, and was not repeated"))
		return
	}
	if standalone { // It would otherwise keep Caddy from stopping.
		defer context.AfterFunc(v.gateway.Draining(), c.Streams.Standalone().Finish)()
	}
	defer v.endWhenUnwelcome()()
	v.pump(reader, primes(c))
}

// primes reports whether the client takes an event without data, which gives it an id to resume from.
func primes(c *gateway.Conversation) bool { return c.Revision() == wire.Revision20251125 }

func (v *visit) endSession() {
	v.inSession(nil, true, func(c *gateway.Conversation) {
		if err := c.Close(); err != nil {
			v.refuseConversation(nil, err)
		} else {
			v.w.WriteHeader(http.StatusNoContent)
		}
	})
}
