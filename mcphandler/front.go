package mcphandler

import (
	"crypto/sha256"
	"errors"
	"mime"
	"net/http"
	"strings"

	lru "github.com/hashicorp/golang-lru/v2"

	"github.com/caddyserver/caddy/v2/modules/caddyhttp"

	"github.com/caddymcpgateway/caddy-mcp-gateway/auth"
	"github.com/caddymcpgateway/caddy-mcp-gateway/internal/cluster"
	"github.com/caddymcpgateway/caddy-mcp-gateway/internal/console"
	"github.com/caddymcpgateway/caddy-mcp-gateway/internal/gateway"
	"github.com/caddymcpgateway/caddy-mcp-gateway/internal/runtime"
	"github.com/caddymcpgateway/caddy-mcp-gateway/wire"
)

// The paths below the endpoint's.
const (
	healthPath    = "/healthz"
	approvalsPath = "/approvals"
	oauthPath     = "/oauth/"
)

// front is one generation's HTTP endpoint.
type front struct {
	path     string
	origins  []string
	site     auth.Site
	sources  []auth.Source
	resource resource
	console  *console.Console
	// logins has the credentials that have pages, by backend. passed has the backends that clients bring tokens for, by header.
	logins map[string]auth.LoginCredentials
	passed map[string]string
	// vouched has the callers that other nodes have identified, by a digest of what those said.
	vouched *lru.Cache[[sha256.Size]byte, *auth.Caller]
}

// visit is one HTTP request of a known caller.
type visit struct {
	live    *runtime.Live
	gateway *gateway.Gateway
	caller  *auth.Caller
	w       http.ResponseWriter
	r       *http.Request
	body    []byte
	// endless is set for a request that has no end of its own.
	endless bool
	// fromPeer is set if another node has passed the request on.
	fromPeer *cluster.Reply
}

// Serve implements [runtime.Front].
func (f *front) Serve(live *runtime.Live, w http.ResponseWriter, r *http.Request, next caddyhttp.Handler) error {
	path, ours := strings.CutPrefix(strings.TrimSuffix(r.URL.Path, "/"), f.path)
	if ours && path == cluster.Path && live.Gateway.Node() != nil {
		f.servePeer(live, w, r)
		return nil
	}
	var passed map[string]string
	if ours || strings.HasPrefix(r.URL.Path, "/.well-known/") { // Elsewhere the header must not be a way to stay out of the log.
		passed = f.takePassed(r)
	}
	if endpoint, ok := strings.CutPrefix(path, oauthPath); ok && ours && f.serveOAuth(live.Writer(w, r), r, endpoint) {
		return nil
	}
	if page, ok := strings.CutPrefix(path+"/", console.Path+"/"); ok && ours {
		f.console.Serve(live.Gateway, live.Writer(w, r), r, page)
		return nil
	}
	forReviewers := path == approvalsPath || strings.HasPrefix(path, approvalsPath+"/")
	if !ours || path != "" && path != healthPath && !forReviewers {
		if f.resource.serveMetadata(w, r) {
			return nil
		}
		return next.ServeHTTP(w, r)
	}
	v := &visit{live: live, gateway: live.Gateway, w: live.Writer(w, r), r: r}
	if !f.admitOrigin(v) {
		return nil
	}
	var refusal *auth.Refusal
	v.caller, refusal = f.Identify(r)
	v.bring(passed)
	switch {
	case path == healthPath:
		v.serveHealth()
	case forReviewers:
		v.serveApprovals(strings.Trim(path[len(approvalsPath):], "/"))
	default:
		f.serveEndpoint(v, refusal)
	}
	return nil
}

// bring adds the tokens that the request has for backends to its caller.
func (v *visit) bring(passed map[string]string) {
	if v.caller != nil && passed != nil {
		v.caller = new(*v.caller)
		v.caller.Passed = passed
	}
}

func (v *visit) clientIP() string {
	address, _ := caddyhttp.GetVar(v.r.Context(), caddyhttp.ClientIPVarKey).(string)
	return address
}

func (f *front) serveEndpoint(v *visit, refusal *auth.Refusal) {
	w, r := v.w, v.r
	// The balancer's connections then run out before the listener closes, so that none closes under a request.
	if v.fromPeer == nil && r.ProtoMajor == 1 && v.gateway.Draining().Err() != nil {
		w.Header().Set("Connection", "close")
	}
	switch {
	case refusal != nil:
		f.resource.challenge(w.Header(), refusal)
		v.reject(refusal.Status, nil, wire.Errorf(wire.CodeForbidden, "%s", refusal.Message))
	case r.Method == http.MethodPost:
		v.servePost()
	case r.Method == http.MethodGet && !v.marksStateless():
		v.serveStream()
	case r.Method == http.MethodDelete && !v.marksStateless():
		v.endSession()
	default:
		if w.Header().Set("Allow", "GET, POST, DELETE"); v.marksStateless() {
			w.Header().Set("Allow", "POST")
		}
		v.fail(http.StatusMethodNotAllowed, nil, wire.Errorf(wire.CodeInvalidRequest, "send MCP messages with POST"))
	}
}

// marksStateless reports whether the version header is there and is not one of the session revisions.
func (v *visit) marksStateless() bool {
	versions := v.r.Header[wire.HeaderVersion]
	return len(versions) > 0 && !wire.Revision(versions[0]).HasSessions()
}

var errNoRoom = wire.Errorf(wire.CodeAtCapacity, "the gateway holds as many large requests as max_buffered allows, so this one was not run; try it again shortly").
	WithData("limit", wire.String("max_buffered"))

func (v *visit) servePost() {
	// A page of another origin can post other types without asking first.
	if contentType := v.r.Header.Get("Content-Type"); contentType != "application/json" {
		if mediaType, _, _ := mime.ParseMediaType(contentType); mediaType != "application/json" {
			v.reject(http.StatusUnsupportedMediaType, nil, wire.Errorf(wire.CodeInvalidRequest, "the Content-Type must be application/json"))
			return
		}
	}
	if !accepts(v.r, "application/json") && !accepts(v.r, "text/event-stream") {
		v.reject(http.StatusNotAcceptable, nil, wire.Errorf(wire.CodeInvalidRequest, "Accept must name application/json and text/event-stream"))
		return
	}
	var err error
	if v.fromPeer == nil {
		var claim *wire.Claim
		v.body, claim, err = wire.ReadBody(v.r.Context(), v.r.Body, v.r.ContentLength, v.gateway.Limits())
		defer claim.Release()
	}
	body := v.body
	if tooLarge, ok := errors.AsType[*wire.TooLargeError](err); ok {
		v.reject(http.StatusRequestEntityTooLarge, nil, wire.Errorf(wire.CodeTooLarge, "%v", tooLarge))
		return
	}
	if full, ok := errors.AsType[*wire.NoRoomError](err); ok {
		v.gateway.Reject(v.caller, errNoRoom.Message)
		v.refuseConversation(v.disposeOf(&full.Outline, errNoRoom), errNoRoom)
		return
	}
	if err != nil {
		v.reject(http.StatusBadRequest, nil, wire.Errorf(wire.CodeParseError, "the body could not be read: %v", err))
		return
	}
	if wire.IsBatch(body) {
		v.serveBatch(body)
		return
	}
	switch m, fault := wire.Parse(body); {
	case fault != nil:
		v.reject(http.StatusBadRequest, v.disposeOf(wire.OutlineOf(body), fault), fault)
	case v.marksStateless() || m.Body.Get("_meta", wire.MetaVersion) != nil:
		v.serveStateless(m)
	case m.Method == wire.MethodInitialize:
		v.openSession(m)
	default:
		v.serveInSession(m)
	}
}

// accepts reads a missing Accept header as anything.
func accepts(r *http.Request, mediaType string) bool {
	for _, accept := range r.Header["Accept"] {
		if strings.Contains(accept, mediaType) || strings.Contains(accept, "*/*") {
			return true
		}
	}
	return len(r.Header["Accept"]) == 0
}

// fail answers with an error under an HTTP status.
func (v *visit) fail(status int, id wire.Value, err *wire.Error) {
	v.writeJSON(status, err.Response(id).Encode())
}

// reject is fail for a refusal that the audit log should have.
func (v *visit) reject(status int, id wire.Value, err *wire.Error) {
	v.gateway.Reject(v.caller, err.Message)
	v.fail(status, id, err)
}

// refuseConversation reports why a request has not reached a conversation.
func (v *visit) refuseConversation(id wire.Value, cause error) {
	err, status := gateway.AsWireError(cause), http.StatusBadRequest
	switch err.Code { //nolint:exhaustive // The rest are the client's fault.
	case wire.CodeAtCapacity, wire.CodeInterrupted, wire.CodeStoreUnavailable:
		status = http.StatusServiceUnavailable
		v.w.Header().Set("Retry-After", "5")
	case wire.CodeNoSession:
		status = http.StatusNotFound
	}
	v.fail(status, id, err)
}
