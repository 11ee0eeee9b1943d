package upstream

import (
	"fmt"

	"github.com/caddymcpgateway/caddy-mcp-gateway/backends"
	"github.com/caddymcpgateway/caddy-mcp-gateway/wire"
)

// TellLoss returns the error for lost state that a request would get, if it would get one now. That counts as telling the client.
func (a *Attachment) TellLoss(request *wire.Message) error {
	defer a.lock().unlock()
	if a.served == nil {
		return nil
	}
	return a.checkStateLocked(&Call{Call: backends.Call{Message: request}}, a.served)
}

// checkStateLocked keeps a call from running unawares on blank state.
func (a *Attachment) checkStateLocked(call *Call, believed *Life) error {
	b, method := a.backend, call.Message.Method
	if !a.detached {
		a.linkLocked().liveLocked()
	}
	if call.Needs != nil && call.Needs.lost != nil {
		return b.errorLocked(wire.CodeStateLost, fmt.Sprintf("lost this task when its connection ended: %v", call.Needs.lost))
	}
	// State that was built up and lost while this call waited in line counts too.
	if believed == nil {
		believed = a.served
	}
	if believed == nil || believed.lost == nil || b.spec.Settings.OnExit == backends.Resume || b.removed {
		return nil
	}
	switch {
	case method == wire.MethodCallTool && a.served == believed:
		a.served = nil
	case method == wire.MethodCallTool:
	case (method == wire.MethodReadResource || method == wire.MethodGetPrompt) && !a.toldReader:
		a.toldReader = true
	default:
		return nil
	}
	return b.errorLocked(wire.CodeStateLost, fmt.Sprintf("has lost the state from earlier calls: %v. This call was not sent. "+
		"Set up again whatever it depends on, such as a working directory, an open page or a transaction, then repeat it.", believed.lost))
}
