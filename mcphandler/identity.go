package mcphandler

import (
	"context"
	"net/http"
	"sync"
	"time"

	"github.com/caddymcpgateway/caddy-mcp-gateway/auth"
	"github.com/caddymcpgateway/caddy-mcp-gateway/internal/runtime"
)

// Identify implements [runtime.Front].
func (f *front) Identify(r *http.Request) (*auth.Caller, *auth.Refusal) {
	return auth.Identify(f.sources, r)
}

// endWhenUnwelcome is for a request that has no end of its own. It ends the request's context
// once its credential no longer stands for this caller: it has expired, or a new config does not take it.
func (v *visit) endWhenUnwelcome() (stop func()) {
	if v.fromPeer != nil { // The first node watches.
		return func() {}
	}
	ctx, cancel := context.WithCancel(v.r.Context())
	v.r = v.r.WithContext(ctx)
	request := v.r
	// The mutex keeps one watch at a time, however long the request lasts.
	var mu sync.Mutex
	var unwatch func()
	var watch func(*runtime.Live, *auth.Caller)
	watch = func(live *runtime.Live, caller *auth.Caller) {
		due, release := live.Superseded, func() {}
		if !caller.Recheck.IsZero() {
			due, release = context.WithDeadline(due, caller.Recheck)
		}
		disarm := context.AfterFunc(due, func() {
			mu.Lock()
			defer mu.Unlock()
			if ctx.Err() != nil {
				return
			}
			current := live.Current()
			again, _ := current.Front.Identify(request)
			if again == nil || again.ID != caller.ID || !again.Recheck.IsZero() && !again.Recheck.After(time.Now()) {
				cancel()
				return
			}
			watch(current, again)
		})
		unwatch = func() { disarm(); release() }
	}
	mu.Lock()
	defer mu.Unlock()
	watch(v.live, v.caller)
	return func() {
		cancel()
		mu.Lock()
		defer mu.Unlock()
		unwatch()
	}
}
