package remote

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"strings"
	"sync"

	"github.com/caddymcpgateway/caddy-mcp-gateway/backends"
	"github.com/caddymcpgateway/caddy-mcp-gateway/wire"
)

// eventStream is the HTTP+SSE transport: messages go to an address that the
// server names, and everything comes back on one stream.
type eventStream struct {
	messages target
	close    context.CancelFunc
	reader   sync.WaitGroup
}

func dialEventStream(ctx context.Context, t target, inbox backends.Inbox) (backends.Transport, error) {
	open, closeStream := context.WithCancel(context.Background())
	keep := context.AfterFunc(ctx, closeStream)
	s := &eventStream{close: closeStream}
	t.inbox = inbox
	err := s.start(open, t)
	if !keep() {
		err = context.Cause(ctx)
	}
	if err != nil {
		s.Close()
		return nil, err
	}
	return s, nil
}

func (s *eventStream) start(open context.Context, t target) error {
	response, err := t.do(open, http.MethodGet, t.headers(acceptEvents), nil)
	if err != nil {
		return err
	}
	if response.StatusCode >= 300 {
		discard(response)
		return fmt.Errorf("%w; if it speaks streamable HTTP, make the backend's type http", &backends.StatusError{Status: response.StatusCode})
	}
	events := wire.NewEventReader(open, response.Body, t.inbox.Limits())
	if s.messages, err = readEndpoint(events, response, t); err != nil {
		events.Close()
		_ = response.Body.Close()
		return err
	}
	s.reader.Go(func() {
		relayEvents(events, t.inbox, nil)
		_ = response.Body.Close()
		t.inbox.Lost(errors.New("its event stream ended"))
	})
	return nil
}

func readEndpoint(events *wire.EventReader, response *http.Response, t target) (target, error) {
	if !isEventStream(response) {
		return t, errors.New("the server did not answer with an event stream")
	}
	event, err := events.Next()
	if err != nil || event.Type != "endpoint" {
		return t, errors.New("the server's event stream did not start with an endpoint event")
	}
	address, err := response.Request.URL.Parse(strings.TrimSpace(string(event.Data)))
	if err != nil || !sameOrigin(address, t.url) {
		return t, errors.New("the server names a message endpoint at another origin, where the gateway sends no credentials")
	}
	t.url = address
	return t, nil
}

func (*eventStream) SingleChannel() bool { return true }
func (*eventStream) Stateful() bool      { return true }

func (s *eventStream) Close() {
	s.close()
	s.reader.Wait()
}

func (s *eventStream) Send(ctx context.Context, out *backends.Outbound) error {
	header := s.messages.headers(acceptEither)
	header["Content-Type"] = contentJSON
	response, err := s.messages.do(ctx, http.MethodPost, header, out.Message)
	switch {
	case err != nil:
		return err
	case response.StatusCode < 300:
		discard(response)
		return nil
	}
	failure, _ := statusError(response)
	if failure.Status == http.StatusNotFound {
		return backends.ErrForgotten
	}
	return failure
}
