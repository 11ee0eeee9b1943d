package gateway

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/hashicorp/golang-lru/v2/simplelru"

	"github.com/caddymcpgateway/caddy-mcp-gateway/backends"
	"github.com/caddymcpgateway/caddy-mcp-gateway/checks"
	"github.com/caddymcpgateway/caddy-mcp-gateway/internal/catalog"
	"github.com/caddymcpgateway/caddy-mcp-gateway/internal/upstream"
	"github.com/caddymcpgateway/caddy-mcp-gateway/wire"
)

const (
	// maxTasks bounds the tasks that a conversation can still reach.
	maxTasks = 4096
	// longestTask bounds how long an unfinished task keeps its conversation and process.
	longestTask = 24 * time.Hour
)

// task is work that a backend goes on with after its call has returned.
type task struct {
	port *port
	// id is the backend's, and listed the client's: the same, unless two backends chose one id.
	id, listed string
	life       *upstream.Life
	target     checks.Target
	// runsUntil is zero once the task is known to have ended. The table's mutex guards it.
	runsUntil time.Time
}

// taskTable is the tasks of one conversation. To any other they do not exist.
type taskTable struct {
	mu       sync.Mutex
	byListed *simplelru.LRU[string, *task]
	// hosted is the tasks that the client runs, and the backend that each is for.
	hosted *simplelru.LRU[string, *port]
}

// createdTask returns the task that a result announces, in either era's design.
func createdTask(request *wire.Message, result wire.Object) wire.Object {
	if request.Body.Get("task") != nil && result.Get("task") != nil {
		return result.Get("task").Object()
	}
	if request.Method == wire.MethodCallTool && result.Get("resultType").Text() == wire.ResultTask {
		return result
	}
	return wire.Object{}
}

func (tt *taskTable) find(listed string) *task {
	tt.mu.Lock()
	defer tt.mu.Unlock()
	if tt.byListed == nil {
		return nil
	}
	t, _ := tt.byListed.Get(listed)
	return t
}

// ofLocked returns a backend's task, or else the id that it would be listed under.
func (tt *taskTable) ofLocked(p *port, id string) (t *task, listed string) {
	for listed = id; tt.byListed != nil; listed += "@" + p.backend {
		if t, _ = tt.byListed.Peek(listed); t == nil || t.port == p && t.id == id {
			break
		}
	}
	return t, listed
}

func (tt *taskTable) of(p *port, id string) *task {
	tt.mu.Lock()
	t, _ := tt.ofLocked(p, id)
	tt.mu.Unlock()
	if t == nil || !p.Lives(t.life) { // A new process may give the id to someone else's task.
		return nil
	}
	return t
}

func (tt *taskTable) has(listed string) bool {
	tt.mu.Lock()
	defer tt.mu.Unlock()
	return tt.byListed != nil && tt.byListed.Contains(listed)
}

// add gives a task the id that it is listed under, unless it has one.
func (tt *taskTable) add(t *task) {
	tt.mu.Lock()
	defer tt.mu.Unlock()
	if t.listed == "" {
		_, t.listed = tt.ofLocked(t.port, t.id)
	}
	if tt.byListed == nil {
		tt.byListed = newLRU[string, *task](maxTasks)
	}
	tt.byListed.Add(t.listed, t)
}

// noteTask learns of a task from the result that creates it, and of its end from those that report on it.
func (x *exchange) noteTask(ctx context.Context, p *passage, result wire.Object, life *upstream.Life) {
	tt, created := &x.tasks, createdTask(p.request, result)
	switch {
	case created.Get("taskId").IsString() && wire.ValidID(created.Get("taskId")):
		t := &task{port: p.port, id: created.Get("taskId").Text(), life: life, target: p.Target}
		t.runsUntil = time.Now().Add(lifetimeOf(created, p.outlook.config.Pool.IdleTimeout))
		x.recallTasks(ctx, p.outlook) // Another backend may have given the id first.
		tt.add(t)
		tt.update(t, hasEnded(created))
		x.saveSoon(ctx)
	case p.task != nil && (hasEnded(result) || p.request.Method == wire.MethodTaskResult):
		tt.update(p.task, true)
	}
}

func lifetimeOf(created wire.Object, unstated time.Duration) time.Duration {
	for _, key := range []string{"ttlMs", "ttl"} {
		if ms, ok := created.Get(key).Int(); ok {
			return time.Duration(min(ms, longestTask.Milliseconds())) * time.Millisecond
		}
	}
	return unstated
}

func hasEnded(status wire.Object) bool {
	switch status.Get("status").Text() {
	case "completed", "failed", "cancelled":
		return true
	}
	return false
}

// update keeps the conversation and the process for as long as a task runs.
func (tt *taskTable) update(t *task, ended bool) {
	tt.mu.Lock()
	defer tt.mu.Unlock()
	if ended {
		t.runsUntil = time.Time{}
	}
	t.port.NeedUntil(tt.runningUntilLocked(t.port))
	t.port.seat.conversation.KeepUntil(tt.runningUntilLocked(nil))
}

func (tt *taskTable) runningUntilLocked(p *port) (until time.Time) {
	if tt.byListed != nil {
		for _, t := range tt.byListed.Values() {
			if (p == nil || t.port == p) && t.runsUntil.After(until) {
				until = t.runsUntil
			}
		}
	}
	return until
}

func (tt *taskTable) anyRunning(p *port) bool {
	tt.mu.Lock()
	defer tt.mu.Unlock()
	return tt.runningUntilLocked(p).After(time.Now())
}

// mapTaskIDs rewrites a task's id wherever a message's body has one.
func mapTaskIDs(body wire.Object, rename func(string) string) wire.Object {
	renamed := func(holder wire.Object) wire.Object {
		if id := holder.Get("taskId"); id.IsString() && rename(id.Text()) != id.Text() {
			return holder.With("taskId", wire.String(rename(id.Text())))
		}
		return holder
	}
	if nested := body.Get("task"); nested.IsObject() {
		body = body.With("task", renamed(nested.Object()).Value())
	}
	if related := body.Get("_meta", wire.MetaRelatedTask); related.IsObject() {
		body = body.WithMeta(wire.MetaRelatedTask, renamed(related.Object()).Value())
	}
	return renamed(body)
}

func (tt *taskTable) toClient(p *port, body wire.Object) wire.Object {
	tt.mu.Lock()
	defer tt.mu.Unlock()
	if tt.byListed == nil {
		return body
	}
	return mapTaskIDs(body, func(id string) string {
		_, listed := tt.ofLocked(p, id)
		return listed
	})
}

func (tt *taskTable) toBackend(body wire.Object) wire.Object {
	return mapTaskIDs(body, func(listed string) string {
		if t := tt.find(listed); t != nil {
			return t.id
		}
		return listed
	})
}

func unknownTask(id string) *wire.Error {
	return wire.Errorf(wire.CodeInvalidParams, "unknown task %s", wire.Excerpt(id))
}

// admitServerRequest keeps a backend to its own tasks at the client, and a shared one's questions to the conversation that they are for.
func (tt *taskTable) admitServerRequest(p *port, m *wire.Message) error {
	switch id := m.Body.Get("taskId").Text(); m.Method {
	case wire.MethodGetTask, wire.MethodTaskResult, wire.MethodCancelTask:
		if tt.clientTaskOwner(id) != p {
			return unknownTask(id)
		}
	case wire.MethodSample, wire.MethodElicit, wire.MethodListRoots:
		if id = m.Body.Get("_meta", wire.MetaRelatedTask, "taskId").Text(); id != "" && !p.Private() && tt.of(p, id) == nil {
			return unknownTask(id)
		}
	default:
		if wire.KnownMethod(m.Method) {
			return methodNotFound(m.Method)
		}
	}
	return nil
}

func (tt *taskTable) noteClientTask(p *port, request, response *wire.Message) {
	if id := createdTask(request, response.Body).Get("taskId"); id.IsString() && wire.ValidID(id) {
		tt.mu.Lock()
		defer tt.mu.Unlock()
		if tt.hosted == nil {
			tt.hosted = newLRU[string, *port](maxTasks)
		}
		tt.hosted.Add(id.Text(), p)
	}
}

func (tt *taskTable) clientTaskOwner(id string) *port {
	tt.mu.Lock()
	defer tt.mu.Unlock()
	if tt.hosted == nil {
		return nil
	}
	p, _ := tt.hosted.Get(id)
	return p
}

// routeTask sends a request about a task to the backend that issued it. The
// checks see the tool whose call made it, so denying the tool also closes its tasks.
func (x *exchange) routeTask(ctx context.Context, m *wire.Message) (*destination, error) {
	o, refusal := x.seat.glance()
	if refusal != nil {
		return nil, refusal
	}
	id := m.Body.Get("taskId").Text()
	t := x.findTask(ctx, o, id)
	if t == nil || o.port(t.port.backend) == nil {
		return nil, unknownTask(id)
	}
	route := &catalog.Route{Target: t.target, Verdict: checks.Allow()}
	return &destination{Route: route, outlook: o, port: t.port, turn: upstream.Immediate, path: byTaskID, task: t}, nil
}

// listTasks merges the lists of the backends that this conversation has tasks at, less everyone else's.
func (x *exchange) listTasks(ctx context.Context, m *wire.Message) (*wire.Message, error) {
	if err := x.checkOwn(ctx, m); err != nil {
		return nil, err
	}
	o, refusal := x.seat.glance()
	if refusal != nil {
		return nil, refusal
	}
	var listed []wire.Value
	for _, p := range o.ports {
		d := portClient{p}.destination(checks.Target{})
		if d == nil || !x.tasks.anyAt(p) {
			continue
		}
		pages, err := catalog.ReadPages(ctx, func(ctx context.Context, request *wire.Message) (*wire.Message, error) {
			response, err := p.Call(ctx, &upstream.Call{Caller: x.Caller, Interrupt: x.flight.Interrupt,
				Call: backends.Call{Message: request, Listener: &relay{d, x, ctx}}})
			if err != nil {
				return nil, err
			}
			return d.checkFromBackend(ctx, response, request.Method)
		}, wire.MethodListTasks, "tasks")
		if err != nil {
			return nil, err
		}
		for _, status := range pages.Items {
			if x.tasks.of(p, status.Get("taskId").Text()) != nil {
				listed = append(listed, x.tasks.toClient(p, status.Object()).Value())
			}
		}
	}
	return wire.NewResult(nil, wire.Object{}.With("tasks", wire.Array(listed...))), nil
}

func (tt *taskTable) anyAt(p *port) bool {
	tt.mu.Lock()
	defer tt.mu.Unlock()
	return tt.byListed != nil && slices.ContainsFunc(tt.byListed.Values(), func(t *task) bool { return t.port == p && p.Lives(t.life) })
}
