package gateway

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"go.uber.org/zap"

	"github.com/caddymcpgateway/caddy-mcp-gateway/audit"
	"github.com/caddymcpgateway/caddy-mcp-gateway/auth"
	"github.com/caddymcpgateway/caddy-mcp-gateway/internal/catalog"
	"github.com/caddymcpgateway/caddy-mcp-gateway/wire"
)

const (
	// maxLogins is how often one call asks: to log in, and then for more scopes.
	maxLogins = 2
	// loginPatience is how long a call waits for the person in the browser.
	loginPatience = 5 * time.Minute
	// loginKey names the login among the input requests of a result.
	loginKey = "login"
)

// NoteLogin records a login, and lets what has waited for it go on.
func (g *Gateway) NoteLogin(login auth.Login) {
	event := &audit.Event{Kind: audit.Login, Caller: login.Caller, Backend: login.Backend, Outcome: audit.OK}
	if login.Failure != nil {
		event.Outcome, event.Reason = audit.Failed, login.Failure.Error()
	}
	g.Record(event)
	g.pool.NoteLogin(login)
	if login.Backend != "" {
		g.node.Announce(topicLogin, loginNotice{login.Caller, login.Backend, login.Failure != nil})
	}
}

// LogIn is for a front that has the person at hand. If the backend needs a login, it has the link shown, and waits for the outcome.
func (g *Gateway) LogIn(caller *auth.Caller, backend string, show func(link string)) {
	c, refusal := g.Transient(caller, "login")
	if refusal != nil {
		return
	}
	defer c.end("the login is over")
	x := &exchange{Request: new(Request), Conversation: c, Caller: caller}
	x.seat, _ = c.seatFor(wire.EmptyObject) // A first seat is never refused.
	if o, refusal := x.seat.glance(); refusal == nil {
		if failure := o.port(backend).Try(g.draining); failure != nil {
			if offer, _ := x.offerLogin(g.draining, failure); offer != nil {
				show(offer.link)
				x.awaitLogin(g.draining, backend, offer.made)
			}
		}
	}
}

func needsLogin(err *wire.Error) bool { return err != nil && err.Code == wire.CodeLoginRequired }

// withLoginTools adds a tool for each backend that lists nothing before a login. Without one, nothing would tell the user of it.
func (o *outlook) withLoginTools(list wire.Value, tag string) (wire.Value, string) {
	var tools []wire.Value
	for i, b := range o.config.Backends {
		if name := catalog.LoginTool(b.Name, o.config.MaxName); needsLogin(o.gathered[i].Err) && !b.Settings.IsHidden() && o.view.Route(catalog.Tools, name) == nil {
			description := fmt.Sprintf("Connects the user's account to %s, whose tools appear once they have logged in. %s", b.Name, b.Settings.Description)
			tools, tag = append(tools, wire.Object{}.With("name", wire.String(name)).With("description", wire.String(strings.TrimSpace(description))).
				With("inputSchema", wire.Value(`{"type":"object","properties":{}}`)).Value()), fmt.Sprint(tag, "-", i)
		}
	}
	if tools == nil {
		return list, tag
	}
	return wire.Array(append(slices.Collect(list.Elements()), tools...)...), tag
}

// loginInstead returns what stands in for a name that no list has: a login that may bring it, or the answer of a login tool.
func (x *exchange) loginInstead(ctx context.Context, o *outlook, kind catalog.Kind, name string) error {
	for i, b := range o.config.Backends {
		credentials, ok := b.Credentials.(auth.LoginCredentials)
		if !ok {
			continue
		}
		if kind == catalog.Tools && name == catalog.LoginTool(b.Name, o.config.MaxName) {
			return x.loginTool(ctx, o, i, credentials)
		}
		if prefix, absence := o.config.prefix(b), o.gathered[i].Err; needsLogin(absence) && (len(o.ports) == 1 || prefix != "" && strings.HasPrefix(name, prefix)) {
			return absence
		}
	}
	return nil
}

// loginTool returns the need of a login at one of the outlook's backends, or else the tool's answer.
func (x *exchange) loginTool(ctx context.Context, o *outlook, backend int, credentials auth.LoginCredentials) error {
	if absence := cmp.Or(o.gathered[backend].Err, o.ports[backend].Resting()); absence != nil {
		return absence
	}
	text := fmt.Sprintf("The backend %q needs no further login, and its tools can be used.", o.ports[backend].backend)
	if link, err := credentials.Link(ctx, x.Caller, new(auth.LoginError)); err == nil {
		text += " Only if the user wants to log in anew, as with another account, give them this link: " + link
	}
	return answered{wire.NewResult(nil, wire.Object{}.With("content", wire.Array(wire.TextBlock(text))))}
}

// answered takes the place of a route where the gateway has the result itself.
type answered struct{ result *wire.Message }

func (answered) Error() string { return "the gateway has answered" }

// loginOffer is a login that a request needs.
type loginOffer struct {
	backend, link string
	made          time.Time
}

// offerLogin returns the login that would mend an error, or else the error to give.
// The link is made only here, for the caller of this request, and stays out of the log.
func (x *exchange) offerLogin(ctx context.Context, err error) (*loginOffer, error) {
	needed, ok := errors.AsType[*auth.LoginError](err)
	if !ok {
		return nil, err
	}
	config, offer := x.gateway.config.Load(), &loginOffer{backend: AsWireError(err).Data.Get("backend").Text(), made: time.Now()}
	b := config.backend(offer.backend)
	if b == nil {
		return nil, err
	}
	credentials, ok := b.Credentials.(auth.LoginCredentials)
	if !ok {
		return nil, err
	}
	if offer.link, err = credentials.Link(ctx, x.Caller, needed); err != nil {
		config.Pool.Logger.Warn("a login cannot start", zap.String("backend", b.Name), zap.String("caller", x.Caller.ID), zap.Error(err))
		return nil, repairable{wire.Errorf(wire.CodeBackendUnavailable, "backend %q needs a login, which cannot start: %v", b.Name, err).
			WithData("backend", wire.String(b.Name))}
	}
	var purpose string
	if len(needed.Scopes) > 0 {
		purpose = " and grant " + wire.Excerpt(strings.Join(needed.Scopes, " "))
	}
	return offer, repairable{wire.Errorf(wire.CodeLoginRequired,
		"backend %q needs the user to log in%s, so the call was not run. Ask them to open this link, and then repeat the call: %s", b.Name, purpose, offer.link).
		WithData("backend", wire.String(b.Name)).WithData("url", wire.String(offer.link))}
}

func (offer *loginOffer) elicitation() *wire.Message {
	return wire.NewRequest(wire.MethodElicit, wire.Object{}.With("mode", wire.String("url")).With("url", wire.String(offer.link)).
		With("message", wire.String(fmt.Sprintf("Log in to connect your account to %s.", offer.backend))))
}

func (x *exchange) canElicit(offer *loginOffer) bool {
	return offer != nil && lacking(x.capabilities, offer.elicitation()) == nil
}

// elicitLogin sends a session's user to the link, and reports whether they have logged in.
func (x *exchange) elicitLogin(ctx context.Context, offer *loginOffer) bool {
	ctx, cancel := context.WithTimeout(ctx, loginPatience)
	defer cancel()
	x.stepAside()
	request, id := offer.elicitation(), wire.String(rand.Text())
	response, err := x.Ask(ctx, request.WithBody(request.Body.With("elicitationId", id)), x.Outlet.Send, nil)
	if err != nil || response.Body.Get("action").Text() != "accept" || !x.awaitLogin(ctx, offer.backend, offer.made) {
		return false
	}
	x.sendOrDivert(wire.NewNotification(wire.NotifyElicitationDone, wire.Object{}.With("elicitationId", id)))
	return x.absence() == nil // A call must not run minutes later, with nobody there.
}

func (x *exchange) awaitLogin(ctx context.Context, backend string, since time.Time) bool {
	ctx, cancel := context.WithTimeout(ctx, loginPatience)
	defer cancel()
	defer context.AfterFunc(x.gateway.draining, cancel)()
	x.stepAside()
	o, refusal := x.seat.glance()
	return refusal == nil && o.port(backend) != nil && o.port(backend).AwaitLogin(ctx, since) == nil
}
