package backends

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/caddymcpgateway/caddy-mcp-gateway/wire"
)

const (
	// maxAsked bounds a server's requests that are being answered at once.
	maxAsked = 128
	// For this long an abandoned call may still be the source of a server request.
	abandonedLinger = time.Minute
	maxAbandoned    = 1024
)

type abandonedCall struct {
	id int64
	at time.Time
}

func (c *Conn) mayRunAbandonedLocked() bool {
	return len(c.abandoned) > 0 && time.Since(c.abandoned[len(c.abandoned)-1].at) < abandonedLinger
}

// inbox is the side of a Conn that its transport sees.
type inbox struct{ *Conn }

func (in inbox) Receive(data []byte)                     { in.receive(data, nil) }
func (in inbox) ReceiveTooLarge(err *wire.TooLargeError) { in.receiveTooLarge(err, nil) }
func (in inbox) Missed()                                 { in.options.Host.Missed() }
func (in inbox) Lost(cause error)                        { in.lose(cause) }

func (in inbox) Limits() wire.Limits {
	limits := in.options.Host.Limits()
	limits.Delays = &in.delays
	return limits
}

func (p *pending) Receive(data []byte)                     { p.conn.receive(data, p) }
func (p *pending) ReceiveTooLarge(err *wire.TooLargeError) { p.conn.receiveTooLarge(err, p) }

func (p *pending) Answered() bool {
	select {
	case <-p.answered:
		return true
	default:
		return false
	}
}

// receive takes a message or batch. origin is the request whose exchange carried it, if any.
func (c *Conn) receive(data []byte, origin *pending) {
	if wire.IsBatch(data) {
		if elements, err := wire.SplitBatch(data); err == nil && elements[0].IsObject() {
			for _, element := range elements {
				c.receiveOne(element, origin)
			}
			return
		}
	}
	c.receiveOne(data, origin)
}

func (c *Conn) receiveOne(data []byte, origin *pending) {
	m, fault := wire.Parse(data)
	if fault == nil {
		m.Occupy(c.options.Host.Limits().Room)
	}
	switch m = c.given.mask(m); {
	case fault != nil:
		if !c.refuse(wire.OutlineOf(data), wire.Errorf(wire.CodeBadBackendMessage, "%s", fault.Message), origin) {
			inbox{c}.Output("noise", string(data[:min(len(data), 16<<10)]))
		}
	case m.IsResponse():
		c.receiveResponse(m, origin)
	case m.Kind == wire.Request:
		c.receiveRequest(m, origin)
	default:
		c.receiveNotification(m, origin)
	}
}

func (c *Conn) receiveTooLarge(err *wire.TooLargeError, origin *pending) {
	fault := wire.Errorf(wire.CodeTooLarge, "%s", err)
	if err.Outline == nil && origin != nil {
		c.settle(origin, nil, fault)
	} else if err.Outline == nil || !c.refuse(err.Outline, fault, origin) {
		c.options.Host.Output("noise", "skipped: "+err.Error())
	}
}

// refuse fails the one call that an unusable message was part of, and reports whether it found one.
func (c *Conn) refuse(outline *wire.Outline, fault *wire.Error, origin *pending) bool {
	id := outline.ID()
	switch {
	case outline.IsCall() && id != nil:
		c.answer(id, func(context.Context) *wire.Message {
			return wire.Errorf(wire.CodeInvalidRequest, "%s", fault.Message).Response(nil)
		})
		return true
	case !outline.IsResponse():
		return false
	case id != nil:
		origin = c.awaiting(id)
	case origin == nil:
		origin = c.onlyPending()
	}
	return origin != nil && c.settle(origin, nil, fault)
}

func (c *Conn) awaiting(id wire.Value) *pending {
	n, _ := id.Int()
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.pending[n]
}

// onlyPending returns the one request that a response without an id can be for, or nil.
func (c *Conn) onlyPending() (only *pending) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, p := range c.pending {
		if p.acknowledged != nil {
			continue
		}
		if only != nil {
			return nil
		}
		only = p
	}
	if c.mayRunAbandonedLocked() {
		return nil
	}
	return only
}

func (c *Conn) receiveResponse(m *wire.Message, origin *pending) {
	p := c.awaiting(m.ID)
	if !m.ID.IsSet() {
		// Some servers answer notifications with such errors too, so on a single
		// channel only one that is plainly about a request fails the request.
		if p = origin; p == nil {
			if p = c.onlyPending(); p != nil && p.request.Method != wire.MethodDiscover && m.Err().Code != wire.CodeParseError {
				p = nil
			}
		}
	}
	if p == nil { // Late, or for nothing that we sent.
		id, _ := m.ID.Int()
		c.mu.Lock()
		defer c.mu.Unlock()
		c.abandoned = slices.DeleteFunc(c.abandoned, func(call abandonedCall) bool { return call.id == id })
		return
	}
	if m.Kind == wire.Result && wire.KnownMethod(p.request.Method) {
		if fault := wire.CheckResult(m.Body); fault != nil {
			c.settle(p, nil, wire.Errorf(wire.CodeBadBackendMessage, "%s", fault.Message))
			return
		}
	}
	c.settle(p, m, nil)
}

func (c *Conn) receiveNotification(m *wire.Message, origin *pending) {
	switch m.Method {
	case wire.NotifyProgress:
		c.receiveProgress(m)
	case wire.NotifyCancelled:
		c.mu.Lock()
		cancel := c.asked[m.Body.Get("requestId").Key()]
		c.mu.Unlock()
		if cancel != nil {
			cancel()
		}
	case wire.NotifyListening:
		if origin == nil {
			origin = c.awaiting(m.Body.Get("_meta", wire.MetaSubscriptionID))
		}
		if origin != nil && origin.acknowledged != nil {
			origin.acknowledged(m.Body.Get("notifications"))
		}
	case wire.NotifyToolsChanged, wire.NotifyPromptsChanged, wire.NotifyResourcesChanged,
		wire.NotifyResourceUpdated, wire.NotifyTask, wire.NotifyTaskStatus:
		c.options.Host.Notification(m.WithBody(m.Body.WithMeta(wire.MetaSubscriptionID, nil)))
	default:
		// On a shared connection a log line could be about anyone's earlier call.
		if origin == nil && c.options.Shared {
			c.options.Host.Notification(m)
			return
		}
		c.listenerFor(origin, false).Notification(m)
	}
}

func (c *Conn) receiveProgress(m *wire.Message) {
	c.mu.Lock()
	p := c.progress[m.Body.Get("progressToken").Key()]
	c.mu.Unlock()
	if p == nil || p.listener == nil {
		c.options.Host.Notification(m) // A task's progress goes on after its call has returned.
		return
	}
	p.listener.Notification(m.WithBody(m.Body.With("progressToken", p.clientToken)))
}

func (c *Conn) receiveRequest(m *wire.Message, origin *pending) {
	listener := c.listenerFor(origin, c.options.Shared || c.options.Profile.Revision.Stateless())
	c.answer(m.ID, func(ctx context.Context) *wire.Message {
		if m.Method == wire.MethodPing {
			return wire.NewResult(nil, wire.Object{})
		}
		return listener.Request(ctx, m)
	})
}

// listenerFor returns the listener of the call that a message is part of. With
// no exchange to say which, that is the oldest call in flight or, if a wrong
// guess would matter, the only one.
func (c *Conn) listenerFor(origin *pending, certain bool) Listener {
	if origin == nil {
		c.mu.Lock()
		calls := 0
		for _, p := range c.pending {
			if p.listener != nil {
				if calls++; origin == nil || p.id < origin.id {
					origin = p
				}
			}
		}
		if certain && calls > 1 || c.mayRunAbandonedLocked() {
			origin = nil
		}
		c.mu.Unlock()
	}
	if origin == nil || origin.listener == nil {
		return c.options.Host
	}
	return origin.listener
}

// answer responds to a server's request from a goroutine, since that may take a person's time.
func (c *Conn) answer(id wire.Value, respond func(context.Context) *wire.Message) {
	key := id.Key()
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.transport == nil || c.asked[key] != nil {
		return // It spoke before it was spoken to, or reused an id that is in use.
	}
	if len(c.asked) >= maxAsked {
		c.lose(errors.New("the server sent more requests at once than the gateway takes"))
		return
	}
	ctx, cancel := context.WithCancel(c.ctx)
	c.asked[key] = cancel
	c.goLocked(func() {
		defer cancel()
		response := respond(ctx)
		c.mu.Lock()
		delete(c.asked, key)
		c.mu.Unlock()
		if ctx.Err() == nil {
			sending, stop := context.WithTimeout(ctx, time.Minute)
			defer stop()
			_ = c.send(sending, response.WithID(id)) // A server that takes no response fails its own call.
		}
	})
}
