package gateway

import (
	"context"
	"crypto/rand"
	"fmt"
	"time"

	"github.com/caddymcpgateway/caddy-mcp-gateway/backends"
	"github.com/caddymcpgateway/caddy-mcp-gateway/wire"
)

// converse forwards a request, and turns each input_required into questions and a retry.
func (x *exchange) converse(ctx context.Context, m *wire.Message) (*wire.Message, error) {
	for round, logins := 0, 0; ; round++ {
		response, p, err := x.forward(ctx, m, send)
		if err != nil {
			offer, err := x.offerLogin(ctx, err)
			if logins++; logins <= maxLogins && x.canElicit(offer) && x.elicitLogin(ctx, offer) {
				continue
			}
			return asToolError(m, err)
		}
		if p == nil {
			return response, nil
		}
		if !needsInput(response) {
			return x.forSession(p, response), nil
		}
		if round >= maxRounds {
			return nil, wire.Errorf(wire.CodeBadBackendMessage, "backend %q still wants more input after %d rounds", p.port.backend, maxRounds)
		}
		answers, err := x.gatherInput(ctx, p, response.Body)
		if err != nil {
			return nil, err
		}
		// A server that asks nothing wants only to be called again later.
		if answers == nil && !backends.Sleep(ctx, time.Duration(round)*100*time.Millisecond) {
			return nil, context.Cause(ctx)
		}
		m = m.WithBody(m.Body.With("inputResponses", answers).With("requestState", response.Body.Get("requestState")))
	}
}

func (x *exchange) gatherInput(ctx context.Context, p *passage, result wire.Object) (wire.Value, error) {
	requests, err := inputRequests(result)
	if err != nil || len(requests) == 0 {
		return nil, err
	}
	ctx, cancel := p.awaitingClient(ctx)
	defer cancel()
	var answers wire.Object
	for _, request := range requests {
		key := request.ID.Text()
		if request.Body.Get("mode").Text() == "url" && request.Body.Get("elicitationId") == nil {
			request = request.WithBody(request.Body.With("elicitationId", wire.String(rand.Text())))
		}
		response, err := x.ask(ctx, p.port, request)
		if err == nil {
			response, err = p.checkAnswer(ctx, request, response)
		}
		if err != nil {
			return nil, err
		}
		if failure := response.Err(); failure != nil {
			return nil, wire.Errorf(wire.CodeInterrupted, "the client refused the %s that backend %q needs: %s",
				request.Method, p.port.backend, wire.Excerpt(failure.Message))
		}
		answers = answers.With(key, response.Body.Value())
	}
	return answers.Value(), nil
}

// forSession removes from a response what the session revisions do not have.
func (x *exchange) forSession(p *passage, response *wire.Message) *wire.Message {
	body := response.Body
	if response.Kind == wire.Failure {
		known := p.outlook.catalogOf(p.port.backend)
		if p.request.Method == wire.MethodReadResource && response.Err().Code == wire.CodeInvalidParams &&
			known != nil && known.Server.Revision.Stateless() {
			return response.WithBody(body.With("code", wire.Int(int64(wire.CodeResourceNotFound))))
		}
		return response
	}
	if body.Get("resultType") != nil {
		body = body.Without("resultType", "ttlMs", "cacheScope").WithMeta(wire.MetaServerInfo, nil)
	}
	if p.request.Method != wire.MethodCallTool {
		return response.WithBody(body)
	}
	if structured := body.Get("structuredContent"); structured != nil && !structured.IsObject() {
		if body = body.Without("structuredContent"); !hasElements(body.Get("content")) {
			body = body.With("content", wire.Array(wire.TextBlock(string(structured))))
		}
	}
	if known := p.outlook.catalogOf(p.port.backend); x.revision < wire.Revision20250618 && known != nil && known.Server.Revision > x.revision {
		if content := body.Get("content").MapElements(linkAsText); content != nil {
			body = body.With("content", content)
		}
	}
	return response.WithBody(body)
}

func hasElements(array wire.Value) bool {
	for range array.Elements() {
		return true
	}
	return false
}

// linkAsText replaces a resource link, which would make an older client reject the whole result.
func linkAsText(block wire.Value) wire.Value {
	if block.Get("type").Text() != "resource_link" {
		return nil
	}
	return wire.TextBlock(fmt.Sprintf("Resource %s: %s", block.Get("name").Text(), block.Get("uri").Text()))
}
