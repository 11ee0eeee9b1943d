package remote

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"net/http"
	"sync"
	"sync/atomic"
	"time"

	"github.com/caddymcpgateway/caddy-mcp-gateway/auth"
	"github.com/caddymcpgateway/caddy-mcp-gateway/backends"
	"github.com/caddymcpgateway/caddy-mcp-gateway/wire"
)

// streamable is the streamable HTTP transport, of either era.
type streamable struct {
	target
	// session and revision are what the server settled in the handshake.
	session, revision atomic.Pointer[string]
	// settled is the headers of every POST from then on. Requests share it, and never change it.
	settled atomic.Pointer[http.Header]

	open    context.Context
	close   context.CancelFunc
	watcher sync.WaitGroup
}

func newStreamable(t target, inbox backends.Inbox) *streamable {
	t.inbox = inbox
	s := &streamable{target: t}
	s.open, s.close = context.WithCancel(context.Background())
	return s
}

func (*streamable) SingleChannel() bool { return false }
func (s *streamable) Stateful() bool    { return s.session.Load() != nil }

func (s *streamable) Close() {
	s.close()
	s.watcher.Wait()
	if s.Stateful() {
		ctx, cancel := context.WithTimeout(context.Background(), 2*time.Second)
		defer cancel()
		if response, err := s.do(ctx, http.MethodDelete, s.sessionHeaders(acceptEither), nil); err == nil {
			discard(response) // A server may refuse; its session then expires by itself.
		}
	}
}

func (s *streamable) sessionHeaders(accept []string) http.Header {
	header := s.headers(accept)
	if session := s.session.Load(); session != nil {
		header[wire.HeaderSession] = []string{*session}
	}
	if revision := s.revision.Load(); revision != nil {
		header[wire.HeaderVersion] = []string{*revision}
	}
	return header
}

func (s *streamable) postHeaders(out *backends.Outbound) http.Header {
	if settled := s.settled.Load(); settled != nil {
		return *settled
	}
	header := s.sessionHeaders(acceptEither)
	if header["Content-Type"] = contentJSON; out.Revision.Stateless() {
		mirror(header, out)
	}
	return header
}

// mirror sets the headers that the stateless revision derives from the body.
// They are made anew from what is really sent, never copied from the client's.
func mirror(header http.Header, out *backends.Outbound) {
	m := out.Message
	header[wire.HeaderVersion] = []string{string(out.Revision)}
	if m.Method != "" {
		header[wire.HeaderMethod] = []string{wire.EncodeHeader(m.Method)}
	}
	if key := wire.HeaderNameParam(m.Method); key != "" {
		header[wire.HeaderName] = []string{wire.EncodeHeader(m.Body.Get(key).Text())}
	}
	for _, param := range out.ParamHeaders {
		if text, ok := param.Text(m.Body.Get("arguments")); ok {
			header.Set(param.Name, wire.EncodeHeader(text))
		}
	}
}

func (s *streamable) Send(ctx context.Context, out *backends.Outbound) error {
	initialized := out.Message.Method == wire.NotifyInitialized
	if initialized {
		s.revision.Store(new(string(out.Revision)))
		s.settled.Store(new(s.postHeaders(out)))
	}
	response, err := s.do(ctx, http.MethodPost, s.postHeaders(out), out.Message)
	if err != nil {
		return err
	}
	if response.StatusCode >= 300 {
		return s.refusal(response)
	}
	if session := response.Header.Get(wire.HeaderSession); session != "" && out.Message.Method == wire.MethodInitialize {
		s.session.Store(&session)
	}
	switch {
	case out.Exchange == nil:
		if discard(response); initialized {
			s.startWatching(ctx)
		}
		return nil
	case isEventStream(response):
		return s.readAnswer(ctx, response, out)
	}
	defer func() { _ = response.Body.Close() }()
	body, claim, err := wire.ReadBody(ctx, response.Body, response.ContentLength, s.inbox.Limits())
	defer claim.Release()
	if tooLarge, ok := errors.AsType[*wire.TooLargeError](err); ok {
		out.Exchange.ReceiveTooLarge(tooLarge)
	} else if err != nil {
		return err
	} else if len(body) > 0 {
		out.Exchange.Receive(body)
	}
	if !out.Exchange.Answered() {
		return wire.Errorf(wire.CodeBadBackendMessage,
			"HTTP %d came with something other than the JSON-RPC response (content type %s)",
			response.StatusCode, wire.Excerpt(response.Header.Get("Content-Type")))
	}
	return nil
}

// refusal tells a server that has lost our session from other failures.
func (s *streamable) refusal(response *http.Response) error {
	failure, body := statusError(response)
	body = bytes.ToLower(body)
	// The specification says 404. Servers built on the TypeScript SDK's examples say 400.
	aboutSession := failure.Status == http.StatusBadRequest && (failure.Failure == nil || !failure.Failure.ID.IsSet()) &&
		(bytes.Contains(body, []byte("session")) || bytes.Contains(body, []byte("not initialized")))
	if s.Stateful() && (failure.Status == http.StatusNotFound || aboutSession) {
		return backends.ErrForgotten
	}
	return failure
}

// readAnswer reads a request's stream, and resumes it where the server has numbered its events.
func (s *streamable) readAnswer(ctx context.Context, response *http.Response, out *backends.Outbound) error {
	const maxFruitless = 5
	var position resumePoint
	for fruitless := 0; ; {
		before := position.lastID
		if response != nil {
			position.read(response, s.inbox.Limits(), out.Exchange, out.Exchange.Answered)
		}
		if out.Exchange.Answered() {
			return nil
		}
		if fruitless++; position.lastID != before {
			fruitless = 0
		}
		if position.lastID == "" || out.Revision.Stateless() || fruitless > maxFruitless ||
			!backends.Sleep(ctx, cmp.Or(position.retry, 250*time.Millisecond)) {
			return errors.New("its stream ended before the response")
		}
		var err error
		// The request has been sent, so no failure here may pass for one that came before.
		if response, err = s.get(ctx, position.lastID); errors.Is(err, backends.ErrForgotten) { //nolint:bodyclose // read closes it.
			s.inbox.Lost(err)
			return errors.New("the server lost the session before it responded")
		}
	}
}

// resumePoint is how far a stream has been read.
type resumePoint struct {
	lastID string
	retry  time.Duration
}

func (p *resumePoint) read(response *http.Response, limits wire.Limits, to backends.Receiver, done func() bool) {
	events := wire.NewEventReader(response.Request.Context(), response.Body, limits)
	relayEvents(events, to, done)
	discard(response)
	p.lastID, p.retry = cmp.Or(events.LastID, p.lastID), cmp.Or(events.Retry, p.retry)
}

// get opens the session's own stream, or resumes another.
func (s *streamable) get(ctx context.Context, lastEventID string) (*http.Response, error) {
	header := s.sessionHeaders(acceptEvents)
	if lastEventID != "" {
		header.Set(wire.HeaderLastEventID, lastEventID)
	}
	response, err := s.do(ctx, http.MethodGet, header, nil)
	switch {
	case err != nil:
		return nil, err
	case response.StatusCode >= 300:
		return nil, s.refusal(response)
	case !isEventStream(response):
		discard(response)
		return nil, &backends.StatusError{Status: http.StatusMethodNotAllowed}
	}
	return response, nil
}

// startWatching opens the session's stream, and waits a little for it so that
// what the first call sets off is not missed.
func (s *streamable) startWatching(ctx context.Context) {
	opening, opened := context.WithTimeout(ctx, 500*time.Millisecond)
	s.watcher.Go(func() { s.watch(opened) })
	<-opening.Done()
}

func (s *streamable) watch(tried func()) {
	var position resumePoint
	var backoff backends.Backoff
	for worked := false; ; {
		began := time.Now()
		response, err := s.get(s.open, position.lastID) //nolint:bodyclose // read closes it.
		tried()
		status, _ := errors.AsType[*backends.StatusError](err)
		switch {
		case err == nil:
			if worked && position.lastID == "" {
				s.inbox.Missed()
			}
			worked = true
			position.read(response, s.inbox.Limits(), s.inbox, nil)
		case errors.Is(err, backends.ErrForgotten):
			if worked { // Otherwise it only has no route for GET.
				s.inbox.Lost(err)
			}
			return
		case !worked && auth.IsRefused(err):
			return // Each try could spend a refresh on a server that takes no token for GET.
		case status != nil && position.lastID != "" && status.Status < 500:
			position.lastID = "" // It cannot resume, but may start over.
		case status != nil && status.Status < 500 && status.Status != http.StatusConflict && status.Status != http.StatusTooManyRequests:
			return
		}
		if !backends.Sleep(s.open, max(position.retry, backoff.After(time.Since(began)))) {
			return
		}
	}
}
