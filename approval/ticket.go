package approval

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/caddymcpgateway/caddy-mcp-gateway/audit"
)

// Refusal is why a held call does not run, in words for a model.
type Refusal struct{ Reason string }

func (r *Refusal) Error() string { return r.Reason }

var errUsed = &Refusal{"this call was not run: an identical one has used the approval, and has the result"}

func (r *record) timedOut() *Refusal {
	return &Refusal{fmt.Sprintf("no person approved this call within %s, so it was not run; tell the user that it needs approval", r.Timeout)}
}

func (r *record) rejection() *Refusal {
	reason := "a person rejected this call, so it was not run; do not repeat it unless the user asks you to"
	if r.Comment != "" {
		reason += ". They said: " + r.Comment
	}
	return &Refusal{reason}
}

// settledElsewhere returns what is known of why another node has removed a request.
func (r *record) settledElsewhere() *Refusal {
	const clocksDiffer = time.Second
	switch {
	case r.State == audit.Rejected:
		return r.rejection()
	case time.Until(r.Expires) < clocksDiffer:
		return r.timedOut()
	case r.State == audit.Approved:
		return errUsed
	}
	return &Refusal{"this call was not run: its request for approval is gone, as it is once an identical call has had the answer"}
}

// deference is how long an approval is left to the node that has the newest call. That may have gone since.
const deference = 2 * time.Second

// Ticket is one call's place on a request. It must be left.
type Ticket struct {
	Key   Key
	desk  *Desk
	entry *entry
	// conversation is the call's own, which may not be the one that made the request.
	conversation string
}

// Await returns nil once the request is approved and this call is the one to
// use it. That is the newest of those that wait, since a client that has sent a call
// again no longer listens to the first. Otherwise it returns a [*Refusal], or the cause of ctx's end.
func (t *Ticket) Await(ctx context.Context) error {
	d, e := t.desk, t.entry
	d.mu.Lock()
	defer d.mu.Unlock()
	for ctx.Err() == nil {
		if err := t.refusalLocked(ctx); err != nil {
			return err
		}
		until := e.Expires
		if e.State == audit.Approved && e.holder == nil && e.waiting[len(e.waiting)-1] == t {
			if until = e.learned.Add(deference); e.Desk == d.id || time.Now().After(until) {
				e.holder = t
				return nil
			}
		}
		changed, expiry := e.changed, time.After(time.Until(until))
		d.mu.Unlock()
		select {
		case <-changed:
		case <-expiry:
		case <-ctx.Done():
		}
		d.mu.Lock()
	}
	return context.Cause(ctx)
}

// refusalLocked uses a rejection up by reporting it, so that the next identical call can ask again.
func (t *Ticket) refusalLocked(ctx context.Context) error {
	d, e := t.desk, t.entry
	_ = d.expireLocked(ctx, e, time.Now()) // It has ended all the same.
	for e.ended == nil && e.State == audit.Rejected {
		if _, err := d.removeLocked(ctx, e, e.rejection()); err != nil {
			return e.rejection() // One that stays stored is only reported once more.
		}
	}
	return e.ended
}

// Redeem uses up the approval that [Ticket.Await] has granted. The call may run only if it succeeds.
func (t *Ticket) Redeem(ctx context.Context) (err error) {
	d, e := t.desk, t.entry
	d.mu.Lock()
	defer d.mu.Unlock()
	for removed := false; !removed; {
		if err := t.refusalLocked(ctx); err != nil {
			return err
		}
		if removed, err = d.removeLocked(ctx, e, errUsed); err != nil {
			return err
		}
	}
	event := e.event(audit.Redeemed)
	event.Conversation = t.conversation
	d.host.Record(event)
	return nil
}

// Leave gives the place up. The request stays, for the call to join again. The nil Ticket has none.
func (t *Ticket) Leave() {
	if t == nil {
		return
	}
	t.desk.mu.Lock()
	defer t.desk.mu.Unlock()
	e := t.entry
	if e.waiting = slices.DeleteFunc(e.waiting, func(other *Ticket) bool { return other == t }); e.holder == t {
		e.holder = nil
	}
	e.wakeLocked()
}
