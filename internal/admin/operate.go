package admin

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"

	"github.com/caddymcpgateway/caddy-mcp-gateway/auth"
	"github.com/caddymcpgateway/caddy-mcp-gateway/auth/inbound"
	"github.com/caddymcpgateway/caddy-mcp-gateway/internal/console"
	"github.com/caddymcpgateway/caddy-mcp-gateway/internal/gateway"
	"github.com/caddymcpgateway/caddy-mcp-gateway/wire"
)

const maxQuestion = 32 << 20

// Question is the body of explain, login and logout. The last two take only the caller.
type Question struct {
	// Caller is an id. Default: the user that Caddy runs as.
	Caller string `json:"caller,omitempty"`
	// Groups and Claims default to those of the caller's latest conversation.
	Groups []string       `json:"groups,omitempty"`
	Claims map[string]any `json:"claims,omitempty"`

	Conversation string          `json:"conversation,omitempty"`
	Tool         string          `json:"tool,omitempty"`
	Arguments    json.RawMessage `json:"arguments,omitempty"`
}

// Link is a page for a person to open.
type Link struct {
	URL string `json:"url"`
}

// Done is the answer to a request that only has an effect.
type Done struct {
	Done string `json:"done"`
}

func (r request) question() (g *gateway.Gateway, q Question, caller *auth.Caller, err error) {
	if g, err = r.only(); err != nil {
		return nil, q, nil, err
	}
	decoder := json.NewDecoder(http.MaxBytesReader(nil, r.Body, maxQuestion))
	decoder.DisallowUnknownFields()
	if err := decoder.Decode(&q); err != nil && !errors.Is(err, io.EOF) {
		return nil, q, nil, fmt.Errorf("reading the body: %w", err)
	}
	if caller = inbound.LocalCaller(); q.Caller != "" {
		if caller, err = g.CallerNamed(q.Caller); err != nil {
			return nil, q, nil, err
		}
	}
	if q.Groups != nil {
		caller.Groups = q.Groups
	}
	if q.Claims != nil {
		caller.Claims = q.Claims
	}
	return g, q, caller, nil
}

func listSessions(r request) (any, error) { //nolint:unparam // It is a route.
	all := []gateway.Summary{}
	for _, g := range r.gateways {
		all = append(all, g.Conversations()...)
	}
	return all, nil
}

func endSession(r request) (_ any, err error) {
	err = errNoGateway
	for _, g := range r.gateways {
		if err = g.End(r.PathValue("id"), reviewerName); err == nil {
			break
		}
	}
	return Done{"ended " + r.PathValue("id")}, err
}

func restart(r request) (any, error) {
	g, err := r.only()
	if err != nil {
		return nil, err
	}
	return Done{"restarted " + r.PathValue("name")}, g.Restart(r.PathValue("name"))
}

func logIn(r request) (any, error) {
	g, _, caller, err := r.question()
	if err != nil {
		return nil, err
	}
	link, err := g.LoginLink(r.Context(), caller, r.PathValue("name"))
	return Link{link}, err
}

func logOut(r request) (any, error) {
	g, _, caller, err := r.question()
	if err != nil {
		return nil, err
	}
	return Done{"logged " + caller.ID + " out of " + r.PathValue("name")}, g.LogOut(r.Context(), caller.ID, r.PathValue("name"), reviewerName)
}

func explain(r request) (any, error) {
	g, q, caller, err := r.question()
	if err != nil {
		return nil, err
	}
	arguments := wire.EmptyObject
	if q.Arguments != nil {
		if arguments, err = wire.ParseValue(q.Arguments); err != nil || !arguments.IsObject() {
			return nil, errors.Join(errors.New("the arguments must be a JSON object"), err)
		}
	}
	return g.Explain(r.Context(), gateway.Question{Caller: caller, Conversation: q.Conversation, Tool: q.Tool, Arguments: arguments})
}

func invite(r request) (any, error) {
	g, err := r.only()
	if err != nil {
		return nil, err
	}
	return Link{console.Invite(g)}, nil
}
