package admin

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strings"

	"github.com/caddymcpgateway/caddy-mcp-gateway/auth/inbound"
	"github.com/caddymcpgateway/caddy-mcp-gateway/checks"
	"github.com/caddymcpgateway/caddy-mcp-gateway/internal/console"
	"github.com/caddymcpgateway/caddy-mcp-gateway/internal/gateway"
	"github.com/caddymcpgateway/caddy-mcp-gateway/wire"
)

const maxQuestion = 32 << 20

// Question is the body of explain, login and logout. The last two take only the caller.
type Question struct {
	// Caller is an id. Default: the user that Caddy runs as.
	Caller string `json:"caller,omitempty"`
	// Name, Groups and Claims default to those of the caller's latest conversation.
	Name   string         `json:"name,omitempty"`
	Groups []string       `json:"groups,omitzero"`
	Claims map[string]any `json:"claims,omitzero"`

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

func (r request) question() (g *gateway.Gateway, asked gateway.Question, err error) {
	if g, err = r.only(); err != nil {
		return nil, asked, err
	}
	q := Question{Arguments: []byte("{}")}
	decoder := json.NewDecoder(http.MaxBytesReader(nil, r.Body, maxQuestion))
	decoder.DisallowUnknownFields()
	if err := decoder.Decode(&q); err != nil && !errors.Is(err, io.EOF) {
		return nil, asked, fmt.Errorf("reading the body: %w", err)
	}
	asked = gateway.Question{Caller: inbound.LocalCaller(), Conversation: q.Conversation, Tool: q.Tool}
	if asked.Arguments, err = wire.ParseValue(q.Arguments); err != nil || !asked.Arguments.IsObject() {
		return nil, asked, errors.Join(errors.New("the arguments must be a JSON object"), err)
	}
	if q.Caller != "" && !strings.Contains(q.Caller, ":") {
		return nil, asked, errors.New("a caller is written as source:name, such as static:ann")
	} else if q.Caller != "" {
		asked.Caller, asked.Unknown = g.CallerNamed(r.Context(), q.Caller)
	}
	told := map[checks.Fact]bool{checks.FactName: q.Name != "", checks.FactGroups: q.Groups != nil, checks.FactClaims: q.Claims != nil}
	asked.Unknown = slices.DeleteFunc(asked.Unknown, func(fact checks.Fact) bool { return told[fact] })
	if asked.Caller.Name = cmp.Or(q.Name, asked.Caller.Name); q.Groups != nil {
		asked.Caller.Groups = slices.DeleteFunc(q.Groups, func(group string) bool { return group == "" })
	}
	if q.Claims != nil {
		asked.Caller.Claims = q.Claims
	}
	return g, asked, nil
}

func listSessions(r request) (any, error) { //nolint:unparam // It is a route.
	all := []gateway.Summary{}
	for _, g := range r.gateways {
		all = append(all, g.Conversations(r.Context())...)
	}
	return all, nil
}

func endSession(r request) (_ any, err error) {
	err = errNoGateway
	for _, g := range r.gateways {
		if err = g.End(r.Context(), r.PathValue("id"), reviewerName); !errors.Is(err, gateway.ErrNotFound) {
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
	g, q, err := r.question()
	if err != nil {
		return nil, err
	}
	link, err := g.LoginLink(r.Context(), q.Caller, r.PathValue("name"))
	return Link{link}, err
}

func logOut(r request) (any, error) {
	g, q, err := r.question()
	if err != nil {
		return nil, err
	}
	return Done{"logged " + q.Caller.ID + " out of " + r.PathValue("name")}, g.LogOut(r.Context(), q.Caller.ID, r.PathValue("name"), reviewerName)
}

func explain(r request) (any, error) {
	g, q, err := r.question()
	if err != nil {
		return nil, err
	}
	return g.Explain(r.Context(), q)
}

func invite(r request) (any, error) {
	g, err := r.only()
	if err != nil {
		return nil, err
	}
	link, err := console.Invite(r.Context(), g)
	return Link{link}, err
}
