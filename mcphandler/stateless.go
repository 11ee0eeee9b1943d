package mcphandler

import (
	"crypto/sha256"
	"fmt"
	"net/http"
	"strings"

	"github.com/caddymcpgateway/caddy-mcp-gateway/internal/gateway"
	"github.com/caddymcpgateway/caddy-mcp-gateway/wire"
)

const maxConversationKey = 256

func (v *visit) serveStateless(m *wire.Message) {
	if m.Kind == wire.Notification {
		v.w.WriteHeader(http.StatusAccepted) // The revision defines none for HTTP.
		return
	}
	if err := v.validateStateless(m); err != nil {
		v.reject(http.StatusBadRequest, m.ID, err)
		return
	}
	var key string
	if v.r.URL.RawQuery != "" {
		if key = v.r.URL.Query().Get("conversation"); len(key) > maxConversationKey {
			v.reject(http.StatusBadRequest, m.ID, wire.Errorf(wire.CodeInvalidRequest, "the conversation key is longer than %d bytes", maxConversationKey))
			return
		}
	}
	if v.caller.Indistinct { // No state depends on this; it keeps strangers out of each other's queues and accounts.
		key = fmt.Sprintf("%s %x %s", v.clientIP(), sha256.Sum256(fmt.Appendf(nil, "%q", v.caller.Passed)), key)
	}
	v.endless = m.Method == wire.MethodListen
	v.settle(m.ID, func() error {
		c, err := v.gateway.Stateless(v.r.Context(), v.caller, key, m)
		if err != nil {
			return err
		}
		defer c.Release()
		if v.endless {
			defer v.endWhenUnwelcome()()
		}
		reply := v.newReply(c)
		reply.add(m.ID, c.Handle(v.r.Context(), &gateway.Request{Message: m, Sender: v.caller, Outlet: reply, CheckHeaders: v.checkParamHeaders}))
		reply.finish(false)
		return nil
	})
}

// validateStateless holds the headers against the body, before it asks whether the version is one that we speak.
func (v *visit) validateStateless(m *wire.Message) *wire.Error {
	if m.Kind != wire.Request {
		return wire.Errorf(wire.CodeInvalidRequest, "a client of MCP %s sends no responses", wire.StatelessRevision)
	}
	meta := m.Body.Get("_meta").Object()
	version := v.r.Header.Get(wire.HeaderVersion)
	if stated := meta.Get(wire.MetaVersion); stated != nil {
		if err := v.matchHeader(wire.HeaderVersion, stated.Text()); err != nil {
			return err
		}
	}
	if !wire.Revision(version).Stateless() {
		return gateway.UnsupportedVersion(version, gateway.Revisions())
	}
	if err := v.matchHeader(wire.HeaderMethod, m.Method); err != nil {
		return err
	}
	if key := wire.HeaderNameParam(m.Method); key != "" {
		if err := v.matchHeader(wire.HeaderName, m.Body.Get(key).Text()); err != nil {
			return err
		}
	}
	if meta.Get(wire.MetaVersion) == nil || !meta.Get(wire.MetaCapabilities).IsObject() {
		return wire.Errorf(wire.CodeInvalidParams, "params._meta needs %q and the object %q", wire.MetaVersion, wire.MetaCapabilities)
	}
	return nil
}

func (v *visit) matchHeader(name, want string) *wire.Error {
	return matchHeader(name, v.r.Header[name], func(text string) bool { return text == want })
}

func matchHeader(name string, values []string, agrees func(string) bool) *wire.Error {
	var fault string
	switch text, wellFormed := wire.DecodeHeader(strings.Trim(strings.Join(values, ""), " \t")); {
	case len(values) == 0:
		fault = "is missing"
	case len(values) > 1:
		fault = "is sent more than once"
	case !wellFormed:
		fault = "is malformed"
	case !agrees(text):
		fault = "does not match the body"
	default:
		return nil
	}
	return wire.Errorf(wire.CodeHeaderMismatch, "header mismatch: %s %s", name, fault)
}

func (v *visit) checkParamHeaders(declared []wire.ParamHeader, arguments wire.Value) *wire.Error {
	for _, param := range declared {
		values := v.r.Header.Values(param.Name)
		// Caddy drops headers with these characters before any handler runs.
		if _, needed := param.Text(arguments); len(values) == 0 && (!needed || strings.ContainsAny(param.Name, "_.")) {
			continue
		}
		if err := matchHeader(param.Name, values, func(text string) bool { return param.Matches(arguments, text) }); err != nil {
			return err
		}
	}
	return nil
}

// statelessStatus returns the HTTP status that the stateless revision gives a response.
func statelessStatus(response *wire.Message) int {
	if err := response.Err(); err != nil {
		switch err.Code { //nolint:exhaustive // The rest go with 200.
		case wire.CodeHeaderMismatch, wire.CodeMissingCapability, wire.CodeUnsupportedVersion:
			return http.StatusBadRequest
		case wire.CodeMethodNotFound:
			return http.StatusNotFound
		}
	}
	return http.StatusOK
}
