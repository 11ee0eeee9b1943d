package backends

import (
	"cmp"
	"context"
	"errors"
	"sync/atomic"
	"time"

	"github.com/caddymcpgateway/caddy-mcp-gateway/auth"
	"github.com/caddymcpgateway/caddy-mcp-gateway/wire"
)

// Topic is something whose changes a server can report: a resource or a task.
type Topic struct {
	URI    string
	TaskID string
}

// Subscribe asks for notifications about a topic, which then reach the [Host].
// The error is a [*RefusedTopicError] if the server said no.
func (c *Conn) Subscribe(ctx context.Context, topic Topic) error {
	if !c.server.Revision.Stateless() {
		return c.changeSubscription(ctx, wire.MethodSubscribe, topic)
	}
	field, name := "resourceSubscriptions", topic.URI
	if topic.TaskID != "" {
		field, name = "taskIds", topic.TaskID
	}
	accepted, err := c.listen(ctx, topic, wire.Object{}.With(field, wire.Strings(name)))
	for range accepted.Get(field).Elements() {
		return nil
	}
	c.stopListening(topic)
	return cmp.Or[error](err, &RefusedTopicError{wire.Errorf(wire.CodeInvalidParams, "the server does not report changes to %s", wire.Excerpt(name))})
}

// RefusedTopicError is a server's own error for a subscription.
type RefusedTopicError struct{ Failure *wire.Error }

func (e *RefusedTopicError) Error() string { return e.Failure.Message }

// Unsubscribe ends a subscription.
func (c *Conn) Unsubscribe(topic Topic) {
	if c.server.Revision.Stateless() {
		c.stopListening(topic)
		return
	}
	ctx, cancel := context.WithTimeout(c.ctx, courtesyTimeout)
	defer cancel()
	_ = c.changeSubscription(ctx, wire.MethodUnsubscribe, topic) // Updates that nobody wants are dropped anyway.
}

func (c *Conn) changeSubscription(ctx context.Context, method string, topic Topic) error {
	if topic.TaskID != "" {
		return &RefusedTopicError{wire.Errorf(wire.CodeInvalidParams, "the server has no task notifications")}
	}
	response, err := c.Call(ctx, &Call{Message: wire.NewRequest(method, wire.Object{}.With("uri", wire.String(topic.URI)))})
	if err == nil && response.Kind == wire.Failure {
		return &RefusedTopicError{response.Err()}
	}
	return err
}

// watchLists asks a stateless server for the list_changed notifications that
// the session revisions send unasked. It waits, so that the first call cannot
// change a list unseen.
func (c *Conn) watchLists(ctx context.Context) {
	var filter wire.Object
	for _, list := range []string{"tools", "prompts", "resources"} {
		if c.server.Revision.Stateless() && c.server.Capabilities.Get(list, "listChanged").IsTrue() {
			filter = filter.With(list+"ListChanged", wire.True)
		}
	}
	if filter.Exists() {
		ctx, cancel := context.WithTimeout(ctx, courtesyTimeout)
		defer cancel()
		_, _ = c.listen(ctx, Topic{}, filter) // Without it the lists still expire.
	}
}

// listen keeps a subscriptions/listen open until the topic is dropped, and
// returns what the server first acknowledged.
func (c *Conn) listen(ctx context.Context, topic Topic, filter wire.Object) (wire.Value, error) {
	call := &Call{Message: wire.NewRequest(wire.MethodListen, wire.Object{}.With("notifications", filter.Value()))}
	if topic.TaskID != "" {
		call.Capabilities = tasksCapability
	}
	listening, stop := context.WithCancelCause(c.ctx)
	acknowledgements := make(chan wire.Value, 1)
	var reconnected atomic.Bool
	acknowledged := func(accepted wire.Value) {
		if reconnected.Swap(true) && topic == (Topic{}) {
			c.options.Host.Missed()
		}
		select {
		case acknowledgements <- accepted:
		default:
		}
	}

	c.stopListening(topic)
	c.mu.Lock()
	c.listening[topic] = func() { stop(nil) }
	c.goLocked(func() { stop(c.keepListening(listening, call, acknowledged)) })
	c.mu.Unlock()

	select {
	case accepted := <-acknowledgements:
		return accepted, nil
	case <-listening.Done():
	case <-ctx.Done():
	}
	return nil, firstCause(listening, ctx)
}

var tasksCapability = wire.Value(`{"extensions":{"` + wire.ExtensionTasks + `":{}}}`)

// keepListening listens again whenever the stream ends, until the server refuses.
func (c *Conn) keepListening(ctx context.Context, call *Call, acknowledged func(wire.Value)) error {
	var backoff Backoff
	for {
		opened := time.Now()
		response, err := c.roundTrip(ctx, call, acknowledged)
		if status, ok := errors.AsType[*StatusError](err); ok && status.aboutTheRequest() {
			return err
		}
		if err == nil && response.Kind == wire.Failure {
			return &RefusedTopicError{response.Err()}
		}
		pause := backoff.After(time.Since(opened))
		if auth.IsRefused(err) { // Each try could spend a refresh.
			pause = 5 * time.Minute
		}
		if !Sleep(ctx, pause) {
			return context.Cause(ctx)
		}
	}
}

func (c *Conn) stopListening(topic Topic) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if stop := c.listening[topic]; stop != nil {
		stop()
		delete(c.listening, topic)
	}
}
