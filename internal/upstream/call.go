package upstream

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/caddymcpgateway/caddy-mcp-gateway/auth"
	"github.com/caddymcpgateway/caddy-mcp-gateway/backends"
	"github.com/caddymcpgateway/caddy-mcp-gateway/internal/catalog"
	"github.com/caddymcpgateway/caddy-mcp-gateway/wire"
)

const (
	// How many calls overlap unless max_concurrent says.
	processOverlap = 16
	remoteOverlap  = 5
	// A call sits out a back-off this short instead of failing.
	shortRest = time.Second
	// longestProbe is how long a process that let a call time out gets to show that it lives.
	longestProbe = 30 * time.Second
)

// Turn is how a call takes its turn on a connection.
type Turn uint8

// The ways to take a turn.
const (
	// Immediate is for requests about other work, which must not wait behind it.
	Immediate Turn = iota
	Reading
	Writing
)

// Call is a request for a backend.
type Call struct {
	backends.Call
	Caller *auth.Caller
	Turn   Turn
	// Item, of list Kind, is the definition that the checks saw, if there is one to hold the backend to.
	Kind catalog.Kind
	Item *catalog.Item
	// Needs is state that the call is meaningless without.
	Needs *Life
	// Clearance, if set, is asked again when the call's turn has come.
	Clearance Clearance
	// InLine, if set, is called once no later call can get ahead of this one. It must not block.
	InLine func()
	// Interrupt must end the context that the call runs under.
	Interrupt context.CancelCauseFunc

	// ServedBy is set to the state that the call ran on; nil if the server keeps none.
	ServedBy *Life

	// line is where the call has a place. It may yield that if the line's limit is only our default.
	line     *queue
	mayYield bool
}

// Clearance is the checks' word that a call may be sent, which can lapse while it waits.
type Clearance interface {
	// Unconfirmed reports whether Confirm has anything to do. It must not block.
	Unconfirmed() bool
	// Confirm is the last thing before the call is sent.
	Confirm(ctx context.Context) error
}

func (call *Call) leaveLineLocked() {
	if call.line != nil {
		call.line.leaveLocked()
		call.line = nil
	}
}

// ErrDefinitionChanged says that a call was not sent, since it is no longer what the checks saw.
var ErrDefinitionChanged = errors.New("the definition changed")

// silenceError is the cause of a call's end when its backend has said nothing for too long.
type silenceError struct{ timeout time.Duration }

func (e silenceError) Error() string { return fmt.Sprintf("no word for %s", e.timeout) }

// Call waits for its turn, connects if need be, and sends the request once.
// Its error is a [*wire.Error] for the client, [ErrDefinitionChanged], or the cause of ctx's end.
func (a *Attachment) Call(ctx context.Context, call *Call) (*wire.Message, error) {
	p := a.lock()
	defer p.unlock()
	if a.detached {
		return nil, a.backend.unavailableLocked(errUnwanted)
	}
	if a.backend.spec.Credentials != nil {
		ctx = context.WithValue(ctx, callerKey{}, call.Caller)
	}
	// What the client believed when it sent this call counts, even if an earlier call has told it better since.
	believed := a.served
	if call.InLine != nil {
		call.InLine()
	}
	if call.Turn != Immediate {
		line, alone := a.lineLocked(call.Turn)
		if !line.enterLocked(ctx, p, alone) {
			return nil, a.lineErrorLocked(ctx)
		}
		call.line, call.mayYield = line, line == a.queue
		defer call.leaveLineLocked()
		if !a.backend.queue.enterLocked(ctx, p, false) {
			return nil, a.lineErrorLocked(ctx)
		}
		defer a.backend.queue.leaveLocked()
	}
	response, err := a.attemptLocked(ctx, call, believed)
	if _, again := errors.AsType[tryAgainError](err); again {
		response, err = a.attemptLocked(ctx, call, believed)
	}
	if again, ok := errors.AsType[tryAgainError](err); ok {
		return nil, a.backend.unavailableLocked(again.cause)
	}
	return response, err
}

// tryAgainError says that the connection ended before the server could have run the call.
type tryAgainError struct{ cause error }

func (e tryAgainError) Error() string { return e.cause.Error() }

func (a *Attachment) lineErrorLocked(ctx context.Context) error {
	if ctx.Err() != nil {
		return context.Cause(ctx)
	}
	return a.backend.errorLocked(wire.CodeAtCapacity, fmt.Sprintf("has %d calls waiting; this one was not sent, so try it again shortly", maxWaiting))
}

// lineLocked returns the line that a call waits in, and whether it must run alone.
func (a *Attachment) lineLocked(turn Turn) (line *queue, alone bool) {
	l, b := a.linkLocked(), a.backend
	place, limit := &l.queue, b.spec.Settings.MaxConcurrent
	switch {
	case a.unattributableLocked():
		alone = true
	case limit > 0:
	case b.traits.Process:
		limit, alone = processOverlap, turn == Writing
	default:
		place, limit = &a.queue, remoteOverlap
	}
	if *place == nil { // Most conversations never call most backends.
		*place = new(queue)
	}
	if line = *place; line.limit != limit {
		line.resizeLocked(limit)
	}
	return line, alone
}

// unattributableLocked reports whether a server request during overlapping
// calls could not be handed to the right one, where that matters: to another
// conversation, or to a stateless client, which hears only through its calls.
func (a *Attachment) unattributableLocked() bool {
	if !a.link.shared() && !a.declared.Revision.Stateless() {
		return false
	}
	if known := a.knownLocked(); known == nil || !known.Server.SingleChannel || known.Server.Revision.Stateless() {
		return false
	}
	offered := wire.Value(a.link.shelfLocked().key.profile.Capabilities)
	return offered.Get("sampling") != nil || offered.Get("elicitation") != nil || offered.Get("roots") != nil
}

func (a *Attachment) attemptLocked(ctx context.Context, call *Call, believed *Life) (*wire.Message, error) {
	if err := a.checkStateLocked(call, believed); err != nil {
		return nil, err
	}
	c, err := a.acquireLocked(ctx)
	if err != nil {
		return nil, err
	}
	defer c.releaseLocked()
	if held := c.caller.Load(); held != nil && held.Passed[a.backend.name] != call.Caller.Passed[a.backend.name] {
		return nil, a.backend.errorLocked(wire.CodeBackendUnavailable, fmt.Sprintf("was not sent the call: %v", errOtherToken))
	}
	if a.backend.traits.Process && a.backend.spec.Credentials != nil {
		if err := c.checkTokenLocked(ctx); err != nil {
			return nil, err
		}
	}
	if err := a.checkStateLocked(call, believed); err != nil {
		return nil, err
	}
	if call.Item != nil {
		if now := c.catalog.Find(call.Kind, call.Item.Name); now != call.Item && (now == nil || !bytes.Equal(now.Definition, call.Item.Definition)) {
			return nil, ErrDefinitionChanged
		}
	}
	if call.Clearance != nil && call.Clearance.Unconfirmed() {
		p := a.backend.pool
		p.unlock()
		err = call.Clearance.Confirm(ctx)
		if p.mu.Lock(); err != nil {
			return nil, err
		}
	}
	first, hadState := !c.used, a.served != nil
	if c.used = true; c.conn.Server().Stateful {
		if call.ServedBy = c.life; call.Message.Method == wire.MethodCallTool && a.served != c.life {
			a.served, a.toldReader = c.life, false
		}
	}
	response, err := c.sendLocked(ctx, call)
	switch {
	case err != nil:
		return nil, a.explainLocked(ctx, c, call, err, hadState)
	case c.life.lost != nil:
	case first:
		c.shelf.replenishLocked(c.caller.Load())
	default:
		a.backend.health.failure = ""
	}
	if response.Kind == wire.Failure && response.Err().Code == wire.CodeHeaderMismatch {
		c.dirty = catalog.All // The headers come from the schema, so that has probably changed.
	}
	return response, nil
}

func (c *connection) sendLocked(ctx context.Context, call *Call) (*wire.Message, error) {
	timeout := time.Duration(c.shelf.backend.spec.Settings.Timeout)
	p := c.pool()
	p.unlock()
	defer p.mu.Lock()
	watch := &callWatch{Listener: call.Listener, pool: p, call: call, watched: call.Call, timeout: timeout}
	watch.watched.Listener = watch
	watch.timer = time.AfterFunc(timeout, func() { call.Interrupt(silenceError{timeout}) })
	defer watch.timer.Stop()
	return c.conn.Call(ctx, &watch.watched)
}

// callWatch restarts a call's timer whenever the backend, or the client that it waits for, says something.
type callWatch struct {
	backends.Listener
	pool    *Pool
	call    *Call
	watched backends.Call
	timer   *time.Timer
	timeout time.Duration
}

func (w *callWatch) restart() {
	if w.timer.Stop() { // A call that has ended stays ended.
		w.timer.Reset(w.timeout)
	}
}

func (w *callWatch) Notification(m *wire.Message) {
	w.restart()
	w.Listener.Notification(m)
}

func (w *callWatch) Request(ctx context.Context, m *wire.Message) *wire.Message {
	if w.call.mayYield { // A call that waits for a person puts no load on the backend.
		w.pool.mu.Lock()
		w.call.leaveLineLocked()
		w.pool.unlock()
	}
	w.restart()
	defer w.restart()
	return w.Listener.Request(ctx, m)
}

// acquireLocked returns a started connection whose lists are current. It must be released.
func (a *Attachment) acquireLocked(ctx context.Context) (*connection, error) {
	p, asked := a.backend.pool, time.Now()
	for tries := 0; ; tries++ {
		if a.detached {
			return nil, a.backend.unavailableLocked(errUnwanted)
		}
		c, err := a.linkLocked().connectLocked(time.Now())
		if resting, ok := errors.AsType[*restingError](err); ok && tries == 0 && time.Until(resting.until) <= shortRest {
			rest, stop := context.WithDeadline(ctx, resting.until)
			_ = p.awaitLocked(rest, nil)
			if stop(); ctx.Err() != nil {
				return nil, context.Cause(ctx)
			}
			continue
		}
		if err != nil {
			return nil, a.backend.unavailableLocked(err)
		}
		c.busy++
		for ctx.Err() == nil && c.life.lost == nil && !c.settledFor(asked) && !c.listFailedAt.After(asked) {
			_ = p.awaitLocked(ctx, c.expectLocked().done)
		}
		if ctx.Err() == nil && c.life.lost == nil && c.settledFor(asked) {
			return c, nil
		}
		c.releaseLocked()
		switch {
		case ctx.Err() != nil:
			return nil, context.Cause(ctx)
		case c.life.lost == nil:
			return nil, a.backend.unavailableLocked(c.listErr)
		case tries >= 2 || c.conn == nil && !errors.Is(c.life.lost, errReconfigured):
			return nil, a.backend.unavailableLocked(c.life.lost)
		}
	}
}

// explainLocked turns the failure of a call into what the client should hear.
func (a *Attachment) explainLocked(ctx context.Context, c *connection, call *Call, err error, hadState bool) error {
	b := a.backend
	_, unsent := errors.AsType[*backends.UnsentError](err)
	if unsent && !hadState && a.served == c.life {
		a.served = nil
	}
	if silence, ok := errors.AsType[silenceError](context.Cause(ctx)); ok {
		var crowded string
		if c.conn.WasDelayed(silence.timeout) {
			crowded = "; the gateway has had no room for a large message from it (max_buffered)"
		}
		c.noteFailureLocked("call timed out", fmt.Errorf("%w%s", silence, crowded))
		c.probeLocked(min(silence.timeout, longestProbe))
		return b.errorLocked(wire.CodeBackendTimeout, fmt.Sprintf(
			"said nothing for %s (its timeout), so the gateway cancelled the call, which may have run%s", silence.timeout, crowded))
	}
	if ctx.Err() != nil {
		return context.Cause(ctx)
	}
	if unsent && auth.IsRefused(err) {
		if needed, _ := errors.AsType[*auth.LoginError](err); needed == nil || !needed.Partial {
			c.restLocked(err, call.Caller)
		}
		return b.unavailableLocked(err)
	}
	if unusable, ok := errors.AsType[*wire.Error](err); ok {
		return b.errorLocked(unusable.Code, "ran the call, but its response cannot be passed on: "+unusable.Message)
	}
	if c.conn.Context().Err() != nil {
		if c.lostLocked(); unsent {
			return tryAgainError{err}
		}
		if a.served == c.life {
			a.served = nil // This error tells of it.
		}
		return b.errorLocked(wire.CodeBackendUnavailable, fmt.Sprintf(
			"failed during the call: %v. The call may have run, and the state from earlier calls is lost; the backend starts afresh on the next one.", err))
	}
	if c.noteFailureLocked("call failed", err); unsent {
		return b.errorLocked(wire.CodeBackendUnavailable, fmt.Sprintf("is unavailable: %v. The call was not sent.", err))
	}
	return b.errorLocked(wire.CodeBackendUnavailable, fmt.Sprintf("failed during the call: %v", err))
}
