package gateway

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/caddymcpgateway/caddy-mcp-gateway/audit"
	"github.com/caddymcpgateway/caddy-mcp-gateway/checks"
	"github.com/caddymcpgateway/caddy-mcp-gateway/internal/telemetry"
	"github.com/caddymcpgateway/caddy-mcp-gateway/wire"
)

// client is how a relay reaches the client, in whichever way its era allows.
type client interface {
	notify(m *wire.Message)
	ask(ctx context.Context, p *port, request *wire.Message) (*wire.Message, error)
}

// relay checks what a backend says besides responses, and passes it on.
type relay struct {
	*destination
	client client
	// call is the context of the request that this is part of, which has its trace.
	call context.Context
}

func (r *relay) Notification(m *wire.Message) {
	_, span := telemetry.Receive(r.call, m, r.conversation().peer())
	m, err := r.checkFromBackend(context.Background(), m, "")
	if span.End(nil, err); err == nil {
		r.client.notify(m.WithBody(r.conversation().tasks.toClient(r.port, m.Body)))
	}
}

func (r *relay) Request(ctx context.Context, m *wire.Message) *wire.Message {
	_, span := telemetry.Receive(r.call, m, r.conversation().peer())
	response, err := r.pass(ctx, m)
	if span.End(response, err); err != nil {
		return AsWireError(err).Response(nil)
	}
	return response
}

func (r *relay) pass(ctx context.Context, m *wire.Message) (*wire.Message, error) {
	c := r.conversation()
	m, err := r.checkServerRequest(ctx, m)
	if err != nil {
		return nil, err
	}
	if err := c.tasks.admitServerRequest(r.port, m); err != nil {
		return nil, err
	}
	ctx, cancel := r.awaitingClient(ctx)
	defer cancel()
	response, err := r.client.ask(ctx, r.port, m.WithBody(c.tasks.toClient(r.port, m.Body)))
	if err != nil {
		return nil, err
	}
	c.tasks.noteClientTask(r.port, m, response)
	return r.checkAnswer(ctx, m, response.WithBody(c.tasks.toBackend(response.Body)))
}

// awaitingClient bounds the wait for a client's answer by the backend's timeout.
func (d *destination) awaitingClient(ctx context.Context) (context.Context, context.CancelFunc) {
	timeout := time.Duration(d.backendConfig().Settings.Timeout)
	return context.WithTimeoutCause(ctx, timeout, fmt.Errorf("the client did not answer within %s", timeout))
}

func (d *destination) conversation() *Conversation { return d.port.seat.conversation }

func (d *destination) check(ctx context.Context, m *wire.Message, direction checks.Direction, answers string) (*wire.Message, error) {
	inspected := d.conversation().about(m, direction, &d.Target)
	inspected.Answers = answers
	return d.conversation().inspect(ctx, d.backendConfig().Checks, inspected)
}

func (d *destination) checkAnswer(ctx context.Context, question, response *wire.Message) (*wire.Message, error) {
	return d.check(ctx, response, checks.FromClient, question.Method)
}

func (d *destination) checkServerRequest(ctx context.Context, m *wire.Message) (*wire.Message, error) {
	m, err := d.check(ctx, m, checks.FromBackend, "")
	if err != nil {
		return nil, err
	}
	if capability := wire.CapabilityFor(m.Method); capability != "" && !d.backendConfig().Offers(capability) {
		refusal := checks.Deny(capability, fmt.Sprintf("backend %q asked the client for %s, which it is not offered", d.port.backend, capability))
		return nil, d.conversation().enforce(refusal.By("isolation"), d.Target.Event("", m.Method))
	}
	d.conversation().record(d.Target.Event(audit.ServerRequest, m.Method))
	return m, nil
}

// checkFromBackend checks a response or notification, and first each server
// request inside it as if it stood alone.
func (d *destination) checkFromBackend(ctx context.Context, m *wire.Message, answers string) (*wire.Message, error) {
	body, err := d.checkEmbedded(ctx, m.Body, m.Kind == wire.Failure)
	if err != nil {
		return nil, err
	}
	return d.check(ctx, m.WithBody(body), checks.FromBackend, answers)
}

// checkEmbedded finds requests wherever a client might act on them: in an
// input_required result, a task, a task's result, and the error that asks for a URL to be visited.
func (d *destination) checkEmbedded(ctx context.Context, body wire.Object, isError bool) (wire.Object, error) {
	if isError {
		for _, elicitation := range urlElicitations(body) {
			if _, err := d.checkServerRequest(ctx, elicitation); err != nil {
				return body, err
			}
		}
		return body, nil
	}
	requests, err := inputRequests(body)
	if err != nil {
		return body, wire.Errorf(wire.CodeBadBackendMessage, "backend %q sent an unusable input request: %v", d.port.backend, err)
	}
	embedded := body.Get("inputRequests").Object()
	for _, request := range requests {
		checked, err := d.checkServerRequest(ctx, request)
		if err != nil {
			return body, err
		}
		if key := request.ID.Text(); checked != request {
			embedded = embedded.With(key, embedded.Get(key).Object().With("params", checked.Body.Value()).Value())
			body = body.With("inputRequests", embedded.Value())
		}
	}
	if body.Get("taskId") == nil {
		return body, nil
	}
	if _, err := d.checkEmbedded(ctx, body.Get("error").Object(), true); err != nil {
		return body, err
	}
	if inner := body.Get("result").Object(); inner.Exists() {
		if err := wire.CheckResult(inner); err != nil {
			return body, wire.Errorf(wire.CodeBadBackendMessage, "backend %q sent an unusable task result: %v", d.port.backend, err)
		}
		checked, err := d.checkEmbedded(ctx, inner.Without("result"), false)
		return body.With("result", inner.With("inputRequests", checked.Get("inputRequests")).Value()), err
	}
	return body, nil
}

// maxInputRequests bounds the requests in one result.
const maxInputRequests = 128

// inputRequests returns the requests that a result or task embeds, each with its key as its id.
func inputRequests(body wire.Object) ([]*wire.Message, error) {
	embedded := body.Get("inputRequests")
	if !embedded.IsSet() {
		return nil, nil
	}
	if !embedded.IsObject() {
		return nil, errors.New(`"inputRequests" must be an object`)
	}
	var requests []*wire.Message
	for key, value := range embedded.Members() {
		request, err := wire.ParseInputRequest(string(key), value)
		if err != nil {
			return nil, err
		}
		if wire.CapabilityFor(request.Method) == "" {
			return nil, fmt.Errorf("%s cannot be an input request", wire.Excerpt(request.Method))
		}
		if requests = append(requests, request); len(requests) > maxInputRequests {
			return nil, fmt.Errorf("there are more than %d", maxInputRequests)
		}
	}
	return requests, nil
}

// urlElicitations returns the requests that an error of code -32042 stands for.
func urlElicitations(failure wire.Object) (requests []*wire.Message) {
	if code, _ := failure.Get("code").Int(); wire.Code(code) != wire.CodeURLElicitationRequired {
		return nil
	}
	for params := range failure.Get("data", "elicitations").Elements() {
		requests = append(requests, wire.NewRequest(wire.MethodElicit, params.Object()))
	}
	if len(requests) == 0 || len(requests) > maxInputRequests {
		return []*wire.Message{wire.NewRequest(wire.MethodElicit, wire.NewObject())} // Still an elicitation, for the checks.
	}
	return requests
}

// lacking returns the error for a request that the client has not declared that it can take, or nil.
func lacking(capabilities wire.Value, request *wire.Message) *wire.Error {
	capability := wire.CapabilityFor(request.Method)
	needs := wire.EmptyObject
	switch {
	case capability == "":
		return nil
	case request.Method == wire.MethodElicit && request.Body.Get("mode").Text() == "url":
		if needs = wire.Value(`{"url":{}}`); capabilities.Get(capability, "url").IsSet() {
			return nil
		}
	case capabilities.Get(capability).IsSet():
		return nil
	}
	return wire.Errorf(wire.CodeMissingCapability, "the client has not declared the capability that %s needs", request.Method).
		WithData("requiredCapabilities", wire.Object{}.With(capability, needs).Value())
}
