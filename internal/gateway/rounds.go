package gateway

import (
	"context"
	"crypto/rand"
	"encoding/base64"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/caddymcpgateway/caddy-mcp-gateway/wire"
)

const (
	// stateLife is how long a client has to come back with a requestState.
	stateLife = time.Hour
	// maxCredits bounds the calls of one conversation that can be continued without counting anew.
	maxCredits = 1024
)

// roundState is what the gateway seals into a requestState.
type roundState struct {
	backend string
	// inner is the backend's own requestState, if it gave one.
	inner wire.Value
	// parked names the call that waits, if the backend is of the session revisions.
	parked string
	// visited is set if the client was sent to URLs that the backend named in an error.
	visited bool
	// receipt names the call's credit, which the conversation gives out once.
	receipt string
	// logins counts those that the call has asked for. loginAsked is when, if the client is being asked now.
	logins, loginAsked int64
}

// round serves one round of a request that may need several.
func (x *exchange) round(ctx context.Context, m *wire.Message) (*wire.Message, error) {
	var state roundState
	sealed, original := m.Body.Get("requestState"), m
	if sealed.IsSet() {
		var err error
		if state, err = x.openState(m, sealed); err != nil {
			return nil, err
		}
		m, x.credit = m.WithBody(m.Body.With("requestState", state.inner)), x.withdrawCredit(state.receipt)
	}
	if state.visited && !allAccepted(m.Body.Get("inputResponses")) {
		return nil, wire.Errorf(wire.CodeInterrupted, "the user did not open the page that backend %q needs them to", state.backend)
	}
	if state.loginAsked != 0 {
		accepted := m.Body.Get("inputResponses", loginKey, "action").Text() == "accept"
		if m = m.WithBody(m.Body.Without("inputResponses")); !accepted || !x.awaitLogin(ctx, state.backend, time.UnixMicro(state.loginAsked)) {
			state.logins = maxLogins // The call then fails with the link, unless it has no need of one any more.
		}
	}
	var next roundState
	response, p, err := x.forward(ctx, m, func(ctx context.Context, p *passage) (response *wire.Message, err error) {
		if sealed.IsSet() && state.backend != p.port.backend {
			return nil, errBadState
		}
		response, next.parked, err = x.sendOrResume(ctx, p, state.parked)
		return response, err
	})
	if err != nil {
		x.abandonParked(next.parked)
		offer, err := x.offerLogin(ctx, err)
		if state.logins >= maxLogins || !x.canElicit(offer) {
			return asToolError(m, err)
		}
		next = roundState{backend: offer.backend, inner: state.inner, receipt: x.depositCredit(x.credit), logins: state.logins + 1, loginAsked: offer.made.UnixMicro()}
		response = inputRequired(wire.Object{}.With(loginKey, offer.elicitation().InputRequest()))
		return response.WithBody(response.Body.With("requestState", x.sealState(original, next))), nil
	}
	if elicitations := urlElicitations(response.Body); response.Kind == wire.Failure && elicitations != nil {
		var requests wire.Object
		for i, request := range elicitations {
			if err := lacking(x.capabilities, request); err != nil {
				return nil, err
			}
			requests = requests.With("url-"+strconv.Itoa(i+1), request.InputRequest())
		}
		response, next.visited = inputRequired(requests), true
	}
	if !needsInput(response) {
		return response, nil
	}
	next.backend, next.inner, next.receipt = p.port.backend, response.Body.Get("requestState"), x.depositCredit(x.credit)
	return response.WithBody(response.Body.With("requestState", x.sealState(original, next))), nil
}

func (c *Conversation) depositCredit(granted credit) (receipt string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.credits == nil {
		c.credits = newLRU[string, credit](maxCredits)
	}
	receipt = rand.Text()
	c.credits.Add(receipt, granted)
	return receipt
}

// withdrawCredit makes a requestState that is replayed a new call, to be counted and approved like any other.
func (c *Conversation) withdrawCredit(receipt string) (granted credit) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.credits != nil {
		granted, _ = c.credits.Peek(receipt)
		c.credits.Remove(receipt)
	}
	return granted
}

func inputRequired(requests wire.Object) *wire.Message {
	return wire.NewResult(nil, wire.Object{}.With("resultType", wire.String(wire.ResultInputRequired)).With("inputRequests", requests.Value()))
}

func allAccepted(answers wire.Value) bool {
	for _, answer := range answers.Members() {
		if answer.Get("action").Text() != "accept" {
			return false
		}
	}
	return true
}

var errBadState = wire.Errorf(wire.CodeInvalidParams,
	"the requestState is altered, expired or belongs to another request; send the request again without it")

// stateBinding ties a state to its caller, conversation and request, so that it is of no use for another.
func (x *exchange) stateBinding(m *wire.Message) []byte {
	var arguments wire.Value
	if given := m.Body.Get("arguments"); given.IsSet() && string(given) != "{}" {
		arguments = given.Canonical()
	}
	return fmt.Appendf(nil, "requestState %q %q %q %q %s", x.Caller.ID, strings.TrimPrefix(x.key, provisionalPrefix), m.Method, m.Body.Get(wire.HeaderNameParam(m.Method)).Text(), arguments)
}

func (x *exchange) sealState(m *wire.Message, state roundState) wire.Value {
	content := wire.Object{}.
		With("expires", wire.Int(time.Now().Add(stateLife).Unix())).
		With("backend", wire.String(state.backend)).
		With("inner", state.inner).
		With("receipt", wire.String(state.receipt)).
		With("parked", wire.String(state.parked)).
		With("logins", wire.Int(state.logins)).
		With("loginAsked", wire.Int(state.loginAsked)).
		With("visited", strconv.AppendBool(nil, state.visited))
	var issuer string
	if x.gateway.node != nil {
		issuer = x.gateway.id + "."
	}
	return wire.String(issuer + base64.RawURLEncoding.EncodeToString(x.gateway.Store().Keys.Seal(content.Value(), append(x.stateBinding(m), issuer...))))
}

// issuerOf returns the node that a request's state says it is from, or "". Only opening the state bears that out.
func (g *Gateway) issuerOf(m *wire.Message) string {
	if g.node == nil || m.Method != wire.MethodCallTool && m.Method != wire.MethodGetPrompt && m.Method != wire.MethodReadResource {
		return ""
	}
	issuer, _ := cutIssuer(m.Body.Get("requestState").Text())
	return strings.TrimSuffix(issuer, ".")
}

func cutIssuer(state string) (issuer, rest string) {
	end := strings.IndexByte(state, '.') + 1
	return state[:end], state[end:]
}

func (x *exchange) openState(m *wire.Message, sealed wire.Value) (roundState, error) {
	issuer, encoded := cutIssuer(sealed.Text())
	data, err := base64.RawURLEncoding.Strict().DecodeString(encoded)
	if err == nil {
		data, err = x.gateway.Store().Keys.Open(data, append(x.stateBinding(m), issuer...))
	}
	if err != nil {
		return roundState{}, errBadState
	}
	content := wire.Value(data).Object()
	if expires, _ := content.Get("expires").Int(); time.Now().Unix() > expires {
		return roundState{}, errBadState
	}
	logins, _ := content.Get("logins").Int()
	loginAsked, _ := content.Get("loginAsked").Int()
	return roundState{
		logins: logins, loginAsked: loginAsked,
		backend: content.Get("backend").Text(), inner: content.Get("inner"),
		parked: content.Get("parked").Text(), visited: content.Get("visited").IsTrue(), receipt: content.Get("receipt").Text(),
	}, nil
}
