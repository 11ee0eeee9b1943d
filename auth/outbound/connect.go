package outbound

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"strings"
	"time"

	"github.com/caddyserver/caddy/v2"
	"github.com/caddyserver/caddy/v2/modules/caddyhttp"
	"golang.org/x/oauth2"

	"github.com/caddymcpgateway/caddy-mcp-gateway/auth"
	"github.com/caddymcpgateway/caddy-mcp-gateway/internal/provider"
	"github.com/caddymcpgateway/caddy-mcp-gateway/internal/web"
	"github.com/caddymcpgateway/caddy-mcp-gateway/store"
)

const maxForm = 64 << 10

var (
	errStale        = errors.New("this login has expired, or began in another browser; start it again from your client, with cookies allowed")
	errUnknownToken = errors.New("the gateway does not know that token; go back and enter it again")
	errOtherUser    = errors.New("this link is for another user of the gateway, and cannot connect your account; start a login from your own client")
)

// ServeLogin implements [auth.LoginCredentials].
func (o *OAuth) ServeLogin(w http.ResponseWriter, r *http.Request, endpoint string) {
	// A code that has been redeemed must be saved, even if the browser goes.
	ctx, cancel := context.WithTimeout(context.WithoutCancel(r.Context()), 3*provider.Timeout)
	defer cancel()
	r = r.WithContext(ctx)
	r.Body = http.MaxBytesReader(w, r.Body, maxForm)
	var err error
	switch {
	case endpoint == "client.json":
		if web.AdmitAnyOrigin(w, r, http.MethodGet) {
			web.WriteJSON(w, http.StatusOK, o.document())
		}
	case endpoint == "connect" && r.Method == http.MethodPost:
		err = o.takeConsent(w, r)
	case endpoint == "connect":
		err = o.askConsent(w, r)
	case endpoint == "callback":
		caddyhttp.SetVar(ctx, caddyhttp.LogSkipVar, true) // The request has the code.
		err = o.finishLogin(w, r)
	default:
		http.NotFound(w, r)
	}
	if err != nil {
		status := http.StatusBadRequest
		if errors.Is(err, errOtherUser) {
			status = http.StatusForbidden
		}
		web.Page{Title: "The login cannot go on", Facts: []web.Fact{{Label: "Backend", Value: o.binding.Backend}, {Label: "Cause", Value: err.Error()}}}.Show(w, status)
	}
}

func (o *OAuth) open(ctx context.Context, c store.Collection, ticket string) (*offer, error) {
	opened := new(offer)
	if _, err := o.binding.Store().LoadJSON(ctx, c, o.ticketName(ticket), opened); err != nil {
		return nil, o.storageFailure(err)
	}
	if time.Now().After(opened.Expires) {
		return nil, errStale
	}
	return opened, nil
}

// greeterOf returns the source at which a caller can log in with a browser, if theirs is one.
func (o *OAuth) greeterOf(callerID string) auth.ServingSource {
	if server := serverOf(o.binding); server != nil && strings.HasPrefix(callerID, caddy.GetModuleName(server)+":") {
		return server
	}
	return nil
}

// visitor returns who is in the browser, as far as the source of the link's caller can tell.
func (o *OAuth) visitor(r *http.Request, callerID string) string {
	if greeter := o.greeterOf(callerID); greeter != nil {
		id, _ := greeter.Visitor(r)
		return id
	}
	if token := strings.TrimSpace(r.PostFormValue("token")); token != "" {
		r = r.Clone(r.Context())
		r.Header.Set("Authorization", "Bearer "+strings.TrimPrefix(token, "Bearer "))
	}
	if caller, _ := auth.Identify(o.binding.Sources, r); caller != nil {
		return caller.ID
	}
	return ""
}

// askConsent comes before the server. That knows only the gateway as a client, and may let a user through without a word.
func (o *OAuth) askConsent(w http.ResponseWriter, r *http.Request) error {
	ticket := r.URL.Query().Get("ticket")
	link, err := o.open(r.Context(), links, ticket)
	if err != nil {
		return err
	}
	g := link.Grant
	visitor, greeter := o.visitor(r, g.By), o.greeterOf(g.By)
	if greeter != nil && visitor == "" {
		greeter.Greet(w, r, o.address("connect?ticket="+ticket))
		return nil
	}
	if greeter != nil && visitor != g.By {
		return errOtherUser
	}
	page := web.Page{
		Title: fmt.Sprintf("Connect your account to %s?", o.binding.Backend), Question: ticket,
		Text: "Allow it only if your own client has just given you this link.",
		Facts: []web.Fact{
			{Label: "The gateway will use it for", Value: link.Name},
			{Label: "You log in at", Value: originOf(g.Server.AuthorizationURL)},
			{Label: "The token goes to", Value: cmp.Or(originOf(o.binding.URL), "A program on the gateway's machine")},
			{Label: "It asks for", Value: cmp.Or(strings.Join(g.Scopes, " "), "The default access")},
		},
	}
	if o.Shared {
		page.Facts[0].Value = "Everybody who can call it"
	}
	if visitor != g.By {
		page.Credential = fmt.Sprintf("To show that you are %s, enter the token that your own client sends to the gateway", link.Name)
	}
	page.Show(w, http.StatusOK)
	return nil
}

func (o *OAuth) takeConsent(w http.ResponseWriter, r *http.Request) error {
	if new(http.CrossOriginProtection).Check(r) != nil {
		return errors.New("the answer did not come from the gateway's own page")
	}
	ctx, ticket := r.Context(), r.PostFormValue("question")
	attempt, err := o.open(ctx, links, ticket)
	if err != nil {
		return err
	}
	g := attempt.Grant
	visitor := o.visitor(r, g.By)
	switch {
	case r.PostFormValue("answer") != "allow":
		if visitor == g.By {
			o.binding.NoteLogin(auth.Login{Caller: g.By, Backend: o.binding.Backend, Failure: provider.ErrDeclined})
		}
		web.Page{Title: "Nothing has been connected", Text: "You can close this page."}.Show(w, http.StatusOK)
		return nil
	case visitor == "" && o.greeterOf(g.By) != nil:
		return errStale
	case visitor == "":
		return errUnknownToken
	case visitor != g.By:
		return errOtherUser
	}
	// A server that has forgotten the gateway says so only to the person, whose last attempt then never came back.
	unfinished, _ := o.binding.Store().LoadJSON(ctx, attempts, o.ticketName(ticket), new(offer))
	if err := o.register(ctx, g, unfinished); err != nil {
		o.binding.NoteLogin(auth.Login{Caller: g.By, Backend: o.binding.Backend, Failure: err})
		return err
	}
	attempt.State, attempt.Verifier, attempt.Expires = rand.Text(), oauth2.GenerateVerifier(), time.Now().Add(web.StepTimeout)
	if err := o.binding.Store().SaveJSON(ctx, attempts, o.ticketName(ticket), attempt); err != nil {
		return o.storageFailure(err)
	}
	// Only this browser can finish, so sending the server's link to someone else gains nothing either.
	o.site.SetCookie(w, attempt.State, o.site.Seal("attempt "+attempt.State, ticket))
	web.SeeOther(w, o.loginURL(attempt))
	return nil
}

func (o *OAuth) loginURL(attempt *offer) string {
	g := attempt.Grant
	options := []oauth2.AuthCodeOption{oauth2.S256ChallengeOption(attempt.Verifier)}
	for name, values := range o.asking(g.Scopes) {
		options = append(options, oauth2.SetAuthURLParam(name, values[0]))
	}
	if g.Server.Resource != "" {
		options = append(options, oauth2.SetAuthURLParam("resource", g.Server.Resource))
	}
	config := oauth2.Config{ClientID: o.clientOf(g).ID, RedirectURL: o.address("callback"), Endpoint: oauth2.Endpoint{AuthURL: g.Server.AuthorizationURL}}
	return config.AuthCodeURL(attempt.State, options...)
}

func (o *OAuth) finishLogin(w http.ResponseWriter, r *http.Request) error {
	var ticket string
	ctx, state := r.Context(), r.URL.Query().Get("state")
	if !o.site.Open("attempt "+state, o.site.Cookie(r, state), &ticket) {
		return errStale
	}
	attempt, err := o.open(ctx, attempts, ticket)
	if err != nil || attempt.State != state {
		return cmp.Or(err, errStale)
	}
	o.site.SetCookie(w, state, "")
	if err := o.binding.Store().Delete(ctx, attempts, o.ticketName(ticket)); err != nil {
		return o.storageFailure(err)
	}
	err = o.redeem(ctx, attempt, r.URL.Query())
	if o.binding.NoteLogin(auth.Login{Caller: attempt.Grant.By, Backend: o.binding.Backend, Failure: err}); err == nil {
		web.Page{Title: fmt.Sprintf("Your account is connected to %s", o.binding.Backend), Text: "You can close this page and go back to your client."}.Show(w, http.StatusOK)
	}
	return err
}

func (o *OAuth) redeem(ctx context.Context, attempt *offer, answer url.Values) error {
	g := attempt.Grant
	// With only its endpoints in the config, we do not know what the server calls itself.
	if err := provider.CheckAnswer(answer, cmp.Or(g.Server.Issuer, answer.Get("iss")), g.Server.NamesIssuer); err != nil {
		if answer.Get("error") == invalidTarget {
			return fmt.Errorf("%w%s", err, resourceHint)
		}
		return err
	}
	issued, err := o.request(ctx, g.Server, o.clientOf(g), url.Values{
		"grant_type": {"authorization_code"}, "code": {answer.Get("code")}, "code_verifier": {attempt.Verifier}, "redirect_uri": {o.address("callback")},
	})
	if err != nil {
		o.dropRegistration(ctx, g, err)
		return err
	}
	g.Access, g.Refresh, g.Made = provider.AccessToken(issued), issued.RefreshToken, time.Now()
	owner := o.ownerOf(g.By)
	defer o.forgetToken(owner)
	return o.exclusively(ctx, owner, func() error { return o.save(ctx, owner, g) })
}
