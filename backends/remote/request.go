package remote

import (
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"net"
	"net/http"
	"net/url"
	"strings"
	"time"

	"go.opentelemetry.io/otel/propagation"
	"go.opentelemetry.io/otel/trace"

	"github.com/caddymcpgateway/caddy-mcp-gateway/auth"
	"github.com/caddymcpgateway/caddy-mcp-gateway/backends"
	"github.com/caddymcpgateway/caddy-mcp-gateway/internal/sandbox"
	"github.com/caddymcpgateway/caddy-mcp-gateway/wire"
)

// pool serves every remote backend of every config, so that a reload costs no connections.
var pool = &http.Transport{
	Proxy:                  http.ProxyFromEnvironment,
	DialContext:            (&net.Dialer{Timeout: 15 * time.Second, Control: sandbox.RefuseAdmin}).DialContext,
	ForceAttemptHTTP2:      true,
	HTTP2:                  &http.HTTP2Config{SendPingTimeout: time.Minute},
	TLSHandshakeTimeout:    15 * time.Second,
	MaxIdleConns:           1024,
	MaxIdleConnsPerHost:    256,
	MaxResponseHeaderBytes: 256 << 10,
	// Node and uvicorn close idle connections after five seconds. A POST that
	// meets such a close may have run for all we know, so we let go first.
	IdleConnTimeout: 4 * time.Second,
	// Compressing proxies hold events back.
	DisableCompression: true,
}

var (
	contentJSON  = []string{"application/json"}
	acceptEither = []string{"application/json, text/event-stream"}
	acceptEvents = []string{"text/event-stream"}
)

// target is a URL and the operator's headers for it.
type target struct {
	url    *url.URL
	header http.Header
	// tokenHeaders are those that have the token's placeholder.
	tokenHeaders map[string]string
	// inbox is set for each transport.
	inbox backends.Inbox
}

// headers returns the operator's headers with room for the protocol's.
func (t target) headers(accept []string) http.Header {
	header := make(http.Header, len(t.header)+6)
	maps.Copy(header, t.header)
	header["Accept"] = accept
	return header
}

// send makes one request. It follows redirects only within the origin, since the headers hold credentials.
func (t target) send(ctx context.Context, method string, header http.Header, m *wire.Message) (*http.Response, error) {
	const maxRedirects = 5
	var body wire.Frame
	if m != nil {
		body = m.Encode()
	}
	if trace.SpanContextFromContext(ctx).IsValid() {
		header = header.Clone()
		propagation.TraceContext{}.Inject(ctx, propagation.HeaderCarrier(header))
	}
	request := (&http.Request{Method: method, URL: t.url, Header: header, Host: header.Get("Host")}).WithContext(ctx)
	for range maxRedirects {
		if body != nil {
			request.GetBody = func() (io.ReadCloser, error) { return io.NopCloser(body.Reader()), nil }
			request.Body, request.ContentLength = io.NopCloser(body.Reader()), int64(body.Len())
		}
		response, err := pool.RoundTrip(request)
		if err != nil {
			if dial, ok := errors.AsType[*net.OpError](err); ok && dial.Op == "dial" {
				return nil, &backends.UnsentError{Cause: err}
			}
			return nil, err
		}
		if response.StatusCode != http.StatusTemporaryRedirect && response.StatusCode != http.StatusPermanentRedirect {
			return response, nil
		}
		discard(response)
		next, err := response.Location()
		if err != nil || !sameOrigin(next, t.url) {
			return nil, &backends.UnsentError{Cause: errors.New(
				"the server redirects to another origin, where the gateway sends no credentials; configure the final URL")}
		}
		request = request.Clone(ctx)
		request.URL = next
	}
	return nil, &backends.UnsentError{Cause: fmt.Errorf("the server redirects more than %d times", maxRedirects)}
}

func sameOrigin(a, b *url.URL) bool {
	host := func(u *url.URL) string {
		return strings.TrimSuffix(strings.ToLower(u.Host), map[string]string{"http": ":80", "https": ":443"}[u.Scheme])
	}
	return a.Scheme == b.Scheme && host(a) == host(b)
}

func isEventStream(response *http.Response) bool {
	mediaType, _, _ := strings.Cut(response.Header.Get("Content-Type"), ";")
	return strings.EqualFold(strings.TrimSpace(mediaType), "text/event-stream")
}

// discard gives a response a moment to end, which lets its connection be used again.
func discard(response *http.Response) {
	if response.Body != http.NoBody {
		impatience := time.AfterFunc(20*time.Millisecond, func() { _ = response.Body.Close() })
		_, _ = io.CopyN(io.Discard, response.Body, 64<<10)
		impatience.Stop()
	}
	_ = response.Body.Close()
}

// statusError consumes a response that is not a success. It also returns the start of the body.
func statusError(response *http.Response) (*backends.StatusError, []byte) {
	defer func() { _ = response.Body.Close() }()
	failure := &backends.StatusError{Status: response.StatusCode, Challenge: auth.BearerChallenge(response.Header)}
	body, _ := io.ReadAll(io.LimitReader(response.Body, 64<<10))
	if m, err := wire.Parse(body); err == nil && m.Kind == wire.Failure {
		failure.Failure = m
	}
	return failure, body
}

// relayEvents passes a stream's messages on until it ends or done, if set, says so.
func relayEvents(events *wire.EventReader, to backends.Receiver, done func() bool) {
	defer events.Close()
	for done == nil || !done() {
		event, err := events.Next()
		if tooLarge, ok := errors.AsType[*wire.TooLargeError](err); ok {
			to.ReceiveTooLarge(tooLarge)
		} else if err != nil {
			return
		} else if event.Type == "message" {
			to.Receive(event.Data)
		}
	}
}
