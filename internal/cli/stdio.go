package cli

import (
	"context"
	"errors"
	"io"
	"sync"
	"time"

	"github.com/caddyserver/caddy/v2"

	"github.com/caddymcpgateway/caddy-mcp-gateway/auth"
	"github.com/caddymcpgateway/caddy-mcp-gateway/auth/inbound"
	"github.com/caddymcpgateway/caddy-mcp-gateway/internal/gateway"
	"github.com/caddymcpgateway/caddy-mcp-gateway/wire"
)

const (
	maxLine = 32 << 20
	// maxPending bounds the requests that are being served. Past it, input waits.
	maxPending = 4096
	// lastAnswers is how long requests still get once the input has ended, as it does at once in a pipeline.
	lastAnswers = time.Minute
)

// stdio is the gateway's front for one client on standard input and output, in either era.
type stdio struct {
	gateway *gateway.Gateway
	caller  *auth.Caller
	// session and stateless are nil until the client has spoken in that era.
	session, stateless *gateway.Conversation
	// input ends when that has.
	input   context.Context
	places  chan struct{}
	pending sync.WaitGroup
	// lastCall is closed once that has its place in line, so that calls run in the order that they were written in.
	lastCall chan struct{}

	writing sync.Mutex
	output  io.Writer
}

// serveStdio returns when the input has ended, or the conversation has, and so has every process.
func serveStdio(g *gateway.Gateway, input io.Reader, output io.Writer) error {
	defer func() { _ = caddy.Stop() }() // That removes its socket.
	defer g.Close()
	s := &stdio{gateway: g, caller: inbound.LocalCaller(), output: output, places: make(chan struct{}, maxPending)}
	var ended context.CancelCauseFunc
	s.input, ended = context.WithCancelCause(context.Background())
	go func() { // Nothing can interrupt a read of standard input, so it ends with the process.
		lines := wire.NewLineReader(context.Background(), input, bystander{}.Limits)
		for s.input.Err() == nil {
			line, err := lines.Next()
			if tooLarge, ok := errors.AsType[*wire.TooLargeError](err); ok {
				s.Send(wire.Errorf(wire.CodeTooLarge, "%v", tooLarge).Response(tooLarge.Outline.ID()))
			} else if err != nil {
				ended(err)
			} else {
				s.take(line, ended)
			}
		}
	}()
	<-s.input.Done()
	defer time.AfterFunc(lastAnswers, g.Close).Stop()
	s.pending.Wait()
	if cause := context.Cause(s.input); !errors.Is(cause, io.EOF) && !caddy.Exiting() {
		return cause
	}
	return nil
}

// Send implements [gateway.Outlet].
func (s *stdio) Send(m *wire.Message) bool { return s.write(m.EncodeLine("", "\n")) }

func (s *stdio) write(frame wire.Frame) bool {
	s.writing.Lock()
	defer s.writing.Unlock()
	_, err := frame.WriteTo(s.output)
	return err == nil
}

func (s *stdio) take(line []byte, end context.CancelCauseFunc) {
	m, fault := wire.Parse(line)
	if wire.IsBatch(line) {
		fault = wire.Errorf(wire.CodeInvalidRequest, "send each message on a line of its own")
	}
	switch {
	case fault != nil:
		s.Send(fault.Response(wire.OutlineOf(line).ID()))
	case m.Kind != wire.Request:
		s.accept(m)
	case m.Body.Get("_meta", wire.MetaVersion) != nil:
		s.serveStateless(m)
	case m.Method == wire.MethodInitialize && s.session == nil:
		s.open(m, end)
	case s.session == nil:
		s.Send(wire.Errorf(wire.CodeNoSession, "start with initialize, or speak MCP %s", wire.StatelessRevision).Response(m.ID))
	default:
		s.serve(context.Background(), s.session, m)
	}
}

func (s *stdio) accept(m *wire.Message) {
	if s.session != nil {
		s.session.Accept(s.input, m)
	}
	if s.stateless != nil && m.Method == wire.NotifyCancelled {
		s.stateless.Cancel(m.Body.Get("requestId"))
	}
}

// open answers before the next line is read. A client here cannot start another session, so that one's end is the program's.
func (s *stdio) open(initialize *wire.Message, end context.CancelCauseFunc) {
	c, _, err := s.gateway.OpenSession(s.input, s.caller, initialize, false)
	if err != nil {
		s.Send(gateway.AsWireError(err).Response(initialize.ID))
		return
	}
	s.session = c
	s.Send(c.Handle(context.Background(), s.request(initialize)))
	reader := c.Streams.Standalone().Attach()
	go func() { // It ends with the session.
		for events, more := reader.Take(); more; events, more = reader.Take() {
			for _, event := range events {
				s.Send(event.Message)
			}
			if len(events) == 0 {
				<-reader.Wake()
			}
		}
		end(c.Ended())
	}()
}

func (s *stdio) serveStateless(m *wire.Message) {
	if version := m.Body.Get("_meta", wire.MetaVersion).Text(); !wire.Revision(version).Stateless() {
		s.Send(gateway.UnsupportedVersion(version, gateway.Revisions()).Response(m.ID))
		return
	}
	c, err := s.gateway.Transient(s.caller, "")
	if err != nil {
		s.Send(gateway.AsWireError(err).Response(m.ID))
		return
	}
	defer c.Release()
	s.stateless = c
	ctx := context.Background()
	if m.Method == wire.MethodListen { // It has no end of its own.
		ctx = s.input
	}
	s.serve(ctx, c, m)
}

func (s *stdio) serve(ctx context.Context, c *gateway.Conversation, m *wire.Message) {
	request := s.request(m)
	if m.Method == wire.MethodCallTool {
		inLine := make(chan struct{})
		request.After, request.InLine, s.lastCall = s.lastCall, sync.OnceFunc(func() { close(inLine) }), inLine
	}
	s.places <- struct{}{}
	s.pending.Go(func() {
		response := c.Handle(ctx, request)
		if <-s.places; request.InLine != nil {
			request.InLine()
		}
		if response != nil {
			s.Send(response)
		}
	})
}

func (s *stdio) request(m *wire.Message) *gateway.Request {
	return &gateway.Request{Message: m, Sender: s.caller, Outlet: s, Connection: s.input}
}
