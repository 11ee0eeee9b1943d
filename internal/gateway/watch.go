package gateway

import (
	"context"
	"errors"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/caddymcpgateway/caddy-mcp-gateway/backends"
	"github.com/caddymcpgateway/caddy-mcp-gateway/internal/catalog"
	"github.com/caddymcpgateway/caddy-mcp-gateway/internal/upstream"
	"github.com/caddymcpgateway/caddy-mcp-gateway/wire"
)

// maxWatched bounds what one subscriptions/listen may name.
const maxWatched = 1024

// watcher is a client's standing interest in changes: a session's, or one subscriptions/listen.
// The conversation's mutex guards it.
type watcher struct {
	send  func(*wire.Message) bool
	lists catalog.Set
	// topics is keyed by the names that the client used.
	topics map[backends.Topic]subscription
	// tag is the id of the subscriptions/listen.
	tag wire.Value
	// early is what came before the acknowledgement, which must go first.
	early     []*wire.Message
	deferring bool
}

type subscription struct {
	port  *port
	topic backends.Topic
}

func (w *watcher) tellLocked(m *wire.Message) {
	if w.tag != nil {
		m = m.WithBody(m.Body.WithMeta(wire.MetaSubscriptionID, w.tag))
	}
	if !w.deferring {
		w.send(m)
	} else if len(w.early) < maxWatched {
		w.early = append(w.early, m)
	}
}

// announce tells the client that lists have changed.
func (c *Conversation) announce(changed catalog.Set) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, w := range c.watchers {
		for _, method := range (changed & w.lists).Notifications() {
			w.tellLocked(wire.NewNotification(method, wire.Object{}))
		}
	}
}

// notifyWatchers passes an update of a resource or task to those who asked for it, under their name for it.
func (c *Conversation) notifyWatchers(from *port, m *wire.Message) {
	uri, taskID := m.Body.Get("uri").Text(), m.Body.Get("taskId").Text()
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, w := range c.watchers {
		for asked, s := range w.topics {
			if s.port != from {
				continue
			}
			if m.Method == wire.NotifyTask && asked.TaskID != "" && asked.TaskID == taskID {
				w.tellLocked(m)
				break
			}
			if m.Method == wire.NotifyResourceUpdated && upstream.Covers(s.topic.URI, uri) {
				if listed := asked.URI + strings.TrimPrefix(uri, s.topic.URI); listed != uri {
					w.tellLocked(m.WithBody(m.Body.With("uri", wire.String(listed))))
				} else {
					w.tellLocked(m)
				}
				break
			}
		}
	}
}

// subscribe takes a resources/subscribe down the one path, and adds its topic to a watcher.
func (x *exchange) subscribe(ctx context.Context, w *watcher, m *wire.Message) error {
	response, _, err := x.forward(ctx, m, func(ctx context.Context, p *passage) (*wire.Message, error) {
		err := x.watch(ctx, w, backends.Topic{URI: p.Target.ListedAs}, subscription{p.port, backends.Topic{URI: p.Target.Name}})
		if refused, ok := errors.AsType[*backends.RefusedTopicError](err); ok {
			return refused.Failure.Response(nil), nil
		}
		return emptyResult, err
	})
	if err == nil && response.Kind == wire.Failure {
		return response.Err()
	}
	return err
}

func (c *Conversation) watch(ctx context.Context, w *watcher, asked backends.Topic, s subscription) error {
	// The topic is in place before the backend hears of it, since an update may precede the answer.
	c.mu.Lock()
	previous, had := w.topics[asked]
	if w.topics == nil {
		w.topics = map[backends.Topic]subscription{}
	}
	w.topics[asked] = s
	c.mu.Unlock()
	err := s.port.Subscribe(ctx, s.topic)
	if had {
		previous.port.Unsubscribe(previous.topic)
	}
	if err != nil {
		c.mu.Lock()
		delete(w.topics, asked)
		c.mu.Unlock()
	}
	return err
}

func (c *Conversation) unsubscribe(w *watcher, uri string) {
	c.mu.Lock()
	s, had := w.topics[backends.Topic{URI: uri}]
	delete(w.topics, backends.Topic{URI: uri})
	c.mu.Unlock()
	if had {
		s.port.Unsubscribe(s.topic)
	}
}

var listenFields = map[string]string{
	"toolsListChanged":     wire.NotifyToolsChanged,
	"promptsListChanged":   wire.NotifyPromptsChanged,
	"resourcesListChanged": wire.NotifyResourcesChanged,
}

// listen serves a subscriptions/listen until its client leaves or the gateway drains.
func (x *exchange) listen(ctx context.Context, m *wire.Message) (*wire.Message, error) {
	filter := m.Body.Get("notifications").Object()
	uris, taskIDs := slices.Collect(filter.Get("resourceSubscriptions").Elements()), slices.Collect(filter.Get("taskIds").Elements())
	if !filter.Exists() || len(uris)+len(taskIDs) > maxWatched {
		return nil, wire.Errorf(wire.CodeInvalidParams, `%s needs an object "notifications" that names at most %d resources and tasks`, m.Method, maxWatched)
	}
	if err := x.checkOwn(ctx, m); err != nil {
		return nil, err
	}
	o, refusal := x.seat.glance()
	if refusal != nil {
		return nil, refusal
	}
	w := &watcher{send: x.Outlet.Send, tag: m.ID, deferring: true}
	accepted := wire.NewObject()
	for field, value := range filter.All() {
		if changed := catalog.ChangedBy(listenFields[field]); changed != 0 && value.IsTrue() {
			w.lists, accepted = w.lists|changed, accepted.With(field, wire.True)
		}
	}
	x.mu.Lock()
	x.watchers = append(x.watchers, w)
	x.mu.Unlock()
	defer x.dismiss(w)

	if w.lists != 0 {
		connectRemotes(ctx, o)
	}
	uris = slices.DeleteFunc(uris, func(uri wire.Value) bool {
		return x.subscribe(ctx, w, wire.NewRequest(wire.MethodSubscribe, wire.Object{}.With("uri", uri))) != nil
	})
	taskIDs = slices.DeleteFunc(taskIDs, func(id wire.Value) bool {
		t := x.findTask(ctx, o, id.Text())
		return t == nil || !t.port.Lives(t.life) ||
			x.watch(ctx, w, backends.Topic{TaskID: id.Text()}, subscription{t.port, backends.Topic{TaskID: t.id}}) != nil
	})
	for field, granted := range map[string][]wire.Value{"resourceSubscriptions": uris, "taskIds": taskIDs} {
		if len(granted) > 0 {
			accepted = accepted.With(field, wire.Array(granted...))
		}
	}
	x.acknowledge(w, accepted)

	select {
	case <-ctx.Done():
	case <-x.gateway.draining.Done():
	}
	return wire.NewResult(nil, wire.Object{}.WithMeta(wire.MetaSubscriptionID, m.ID)), nil
}

// connectRemotes makes sure that the changes of remote servers are heard. A
// process that has not started has nothing to change, and stays that way.
func connectRemotes(ctx context.Context, o *outlook) {
	ctx, cancel := context.WithTimeout(ctx, time.Second)
	defer cancel()
	var connecting sync.WaitGroup
	for i, p := range o.ports {
		if !o.config.Backends[i].Module.Traits().Process {
			connecting.Go(func() { p.AwaitConnection(ctx) })
		}
	}
	connecting.Wait()
}

func (c *Conversation) acknowledge(w *watcher, accepted wire.Object) {
	c.mu.Lock()
	defer c.mu.Unlock()
	w.deferring = false
	w.tellLocked(wire.NewNotification(wire.NotifyListening, wire.Object{}.With("notifications", accepted.Value())))
	for _, m := range w.early {
		w.send(m)
	}
	w.early = nil
}

func (c *Conversation) dismiss(w *watcher) {
	c.mu.Lock()
	c.watchers = slices.DeleteFunc(c.watchers, func(other *watcher) bool { return other == w })
	c.mu.Unlock()
	for _, s := range w.topics {
		s.port.Unsubscribe(s.topic)
	}
}
