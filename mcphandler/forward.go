package mcphandler

import (
	"bytes"
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"maps"
	"net/http"
	"net/url"
	"slices"
	"time"

	"github.com/caddyserver/caddy/v2/caddyconfig"
	"github.com/caddyserver/caddy/v2/modules/caddyhttp"

	"github.com/caddymcpgateway/caddy-mcp-gateway/auth"
	"github.com/caddymcpgateway/caddy-mcp-gateway/backends"
	"github.com/caddymcpgateway/caddy-mcp-gateway/internal/cluster"
	"github.com/caddymcpgateway/caddy-mcp-gateway/internal/gateway"
	"github.com/caddymcpgateway/caddy-mcp-gateway/internal/runtime"
	"github.com/caddymcpgateway/caddy-mcp-gateway/wire"
)

// topicRequest is that of a call from another node which has a client's request.
const topicRequest = "request"

// passedRequest is a client's request on its way to another node. It is one line of JSON, and the body follows.
type passedRequest struct {
	Method, Query, ClientIP string
	Header                  http.Header
	// Caller is the first node's word, since only that has seen the connection. It is missing if the token must be looked up again.
	Caller    json.RawMessage `json:",omitempty"`
	Presented string          `json:",omitempty"`
}

// passedResponse starts the answer in the same way.
type passedResponse struct {
	Status int
	Header http.Header
}

// settle serves a request at the node that must. here does so at this one, or returns why not, having written nothing.
// The id is that of the JSON-RPC request, if there is one.
func (v *visit) settle(id wire.Value, here func() error) {
	err := here()
	if err == nil {
		return
	}
	ctx, done := v.gateway.Pass(v.r.Context(), v.endless)
	defer done()
	var absent *cluster.Peer
	var failure error
	began := time.Now()
	for pause := 5 * time.Millisecond; ; pause, err = min(2*pause, 200*time.Millisecond), here() {
		there, elsewhere := errors.AsType[*gateway.Elsewhere](err)
		switch {
		case err == nil:
			return
		case !elsewhere:
			v.refuseConversation(id, err)
			return
		case v.fromPeer != nil: // The first node looks again, so that no request goes round.
			v.fromPeer.Decline()
			return
		case there.Peer == nil, absent != nil && absent.ID == there.Peer.ID:
		default:
			if failure = v.passTo(ctx, there.Peer, id); failure == nil {
				return
			} else if errors.Is(failure, cluster.ErrAbsent) {
				absent = there.Peer
			}
		}
		there.Declined()
		if time.Since(began) > v.gateway.Patience() || !backends.Sleep(ctx, pause) {
			v.refuseConversation(id, v.gateway.Unplaced(failure))
			return
		}
	}
}

var errPeerFailed = wire.Errorf(wire.CodeInterrupted,
	"the node of the gateway that had this conversation failed before it had answered; the request may have run, and was not repeated")

// passTo has another node serve the request. If it returns an error, nothing has been done.
func (v *visit) passTo(ctx context.Context, peer *cluster.Peer, id wire.Value) error {
	if v.endless {
		defer func(original *http.Request) { v.r = original }(v.r)
		v.r = v.r.WithContext(ctx)
		defer v.endWhenUnwelcome()()
		ctx = v.r.Context()
	}
	passed := passedRequest{Method: v.r.Method, Query: v.r.URL.RawQuery, ClientIP: v.clientIP(), Header: v.r.Header}
	if v.caller.Upstream == nil {
		passed.Caller, passed.Presented = caddyconfig.JSON(v.caller, nil), v.caller.Presented
	}
	answer, err := v.gateway.Node().Call(ctx, peer, topicRequest, slices.Concat(caddyconfig.JSON(passed, nil), []byte("\n"), v.body))
	if cluster.IsUnsent(err) {
		return err
	}
	var data []byte
	var last bool
	if err == nil {
		defer answer.Close()
		data, last, err = answer.Next()
	}
	var response passedResponse
	if line, rest, _ := bytes.Cut(data, []byte("\n")); err == nil && json.Unmarshal(line, &response) == nil {
		v.relay(response, rest, last, answer, id)
	} else if id != nil { // With another status a balancer might send it again, and some clients would not show the error.
		v.fail(http.StatusOK, id, errPeerFailed)
	} else {
		v.fail(http.StatusBadGateway, nil, errPeerFailed)
	}
	return nil
}

func (v *visit) relay(response passedResponse, data []byte, last bool, answer *cluster.Answer, id wire.Value) {
	control := http.NewResponseController(v.w)
	defer v.unblockOnClose(control)()
	maps.Copy(v.w.Header(), response.Header)
	v.w.WriteHeader(response.Status)
	for {
		if _, err := v.w.Write(data); err != nil || last || control.Flush() != nil {
			return
		}
		var err error
		if data, last, err = answer.Next(); err == nil {
			continue
		}
		// Other answers have a length, which the client finds to be unmet.
		if id != nil && response.Header.Get("Content-Type") == "text/event-stream" {
			_, _ = errPeerFailed.Response(id).EncodeLine("\n\nevent: message\ndata: ", "\n\n").WriteTo(v.w) // The client may have gone too.
		}
		return
	}
}

// servePeer serves another node's call.
func (f *front) servePeer(live *runtime.Live, w http.ResponseWriter, r *http.Request) {
	const mostBesidesBody = 4 << 20
	live.Gateway.Node().Serve(live.Writer(w, r), r, live.Gateway.Limits().MaxMessage+mostBesidesBody, func(topic string, content []byte, reply *cluster.Reply) {
		if topic == topicRequest {
			f.servePassed(live, r, content, reply)
		} else if !live.Gateway.Answer(topic, content, reply) {
			reply.Decline()
		}
	})
}

func (f *front) servePassed(live *runtime.Live, carrier *http.Request, content []byte, reply *cluster.Reply) {
	var passed passedRequest
	line, body, _ := bytes.Cut(content, []byte("\n"))
	if json.Unmarshal(line, &passed) != nil {
		reply.Decline()
		return
	}
	r := (&http.Request{Method: passed.Method, URL: &url.URL{RawQuery: passed.Query}, Header: passed.Header}).WithContext(carrier.Context())
	caddyhttp.SetVar(r.Context(), caddyhttp.ClientIPVarKey, passed.ClientIP)
	w := &passedWriter{Reply: reply, header: http.Header{}}
	v := &visit{live: live, gateway: live.Gateway, w: w, r: r, body: body, fromPeer: reply}
	var refusal *auth.Refusal
	if passed.Caller != nil {
		v.caller = f.vouchedFor(&passed)
	} else {
		v.caller, refusal = f.Identify(r)
	}
	v.bring(f.takePassed(r))
	f.serveEndpoint(v, refusal)
	if w.status == 0 && r.Context().Err() == nil {
		reply.Decline()
	}
}

// vouchedFor returns the same value for the same caller, as sources do, since what is filtered for one is kept by that.
func (f *front) vouchedFor(passed *passedRequest) *auth.Caller {
	key := sha256.Sum256(slices.Concat(passed.Caller, []byte(passed.Presented)))
	caller, known := f.vouched.Get(key)
	if !known {
		caller = &auth.Caller{Presented: passed.Presented}
		_ = json.Unmarshal(passed.Caller, caller) // A node of ours has written it.
		f.vouched.Add(key, caller)
	}
	return caller
}

// passedWriter is the response to a request that another node has passed on.
type passedWriter struct {
	*cluster.Reply
	header http.Header
	status int
}

func (w *passedWriter) Header() http.Header { return w.header }

// WriteHeader must come before any Write, as it does for all of the endpoint's answers.
func (w *passedWriter) WriteHeader(status int) {
	w.status = status
	_, _ = w.Write(append(caddyconfig.JSON(passedResponse{status, w.header}, nil), '\n')) // The next write fails too.
}
