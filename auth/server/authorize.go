package server

import (
	"cmp"
	"crypto/rand"
	"errors"
	"net/http"
	"net/url"
	"regexp"
	"strings"
	"time"

	"go.uber.org/zap"
	"golang.org/x/oauth2"

	"github.com/caddymcpgateway/caddy-mcp-gateway/auth"
	"github.com/caddymcpgateway/caddy-mcp-gateway/internal/provider"
	"github.com/caddymcpgateway/caddy-mcp-gateway/internal/web"
	"github.com/caddymcpgateway/caddy-mcp-gateway/wire"
)

// maxAttempt leaves room in a cookie of 4 KiB for its name and our verifier.
const maxAttempt = 3500

var (
	challengeShape = regexp.MustCompile(`^[\w-]{43}$`)

	errStale = fault{"invalid_request", "This login has expired, or began in another browser. Start it again from your client, with cookies allowed."}
)

// attempt is a login in progress. It is sealed in the consent form, and then in a cookie.
type attempt struct {
	Client, Redirect, State, Challenge string
	// Back takes the place of those where the gateway only wants to know who is in the browser.
	Back string `json:",omitempty"`
	// Verifier is ours towards the provider.
	Verifier string
	Expires  int64
}

func (a *attempt) renewed() *attempt {
	a.Expires = time.Now().Add(web.StepTimeout).Unix()
	return a
}

func (s *Server) openAttempt(purpose, sealed string) (*attempt, error) {
	a := new(attempt)
	if !s.site.Open(purpose, sealed, a) || time.Now().Unix() > a.Expires {
		return nil, errStale
	}
	return a, nil
}

// askConsent comes before the provider. That knows only the gateway as a client, and may let a user through without a word.
func (s *Server) askConsent(w http.ResponseWriter, r *http.Request) error {
	query := r.URL.Query()
	switch {
	case repeats(query):
		return fault{"invalid_request", "Each parameter may be given once."}
	case query.Get("response_type") != "code":
		return fault{"unsupported_response_type", "The response_type must be code."}
	case query.Get("code_challenge_method") != "S256" || !challengeShape.MatchString(query.Get("code_challenge")):
		return fault{"invalid_request", "The client must use PKCE, with the code_challenge_method S256."}
	}
	if err := s.checkResource(query); err != nil {
		return err
	}
	id := query.Get("client_id")
	c, err := s.describe(r.Context(), id)
	if err != nil {
		return err
	}
	redirect, err := c.redirectFor(query.Get("redirect_uri"))
	if err != nil {
		return err
	}
	browser := cmp.Or(s.site.Cookie(r, "browser"), rand.Text())
	s.site.SetCookie(w, "browser", browser)
	a := attempt{Client: clientKey(id), Redirect: cmp.Or(query.Get("redirect_uri"), c.Redirects[0]), State: query.Get("state"), Challenge: query.Get("code_challenge")}
	page := s.consentPage(id, c, redirect)
	if page.Question = s.site.Seal("consent "+browser, a.renewed()); len(page.Question) > maxAttempt {
		return fault{"invalid_request", "The state and the redirect_uri may have about 2 KiB together."}
	}
	page.Show(w, http.StatusOK)
	return nil
}

func (s *Server) consentPage(id string, c client, redirect *url.URL) web.Page {
	receiver := redirect.Host
	if onLoopback(redirect) {
		receiver = "A program on this computer"
	} else if redirect.Scheme != "https" {
		receiver = "The app that opens " + redirect.Scheme + ": links"
	}
	facts := []web.Fact{{Label: "The client calls itself", Value: cmp.Or(wire.Shorten(c.Name, maxClientName), "(no name)")}}
	if hasDocument(id) {
		facts = append(facts, web.Fact{Label: "It is described at", Value: id})
	}
	return web.Page{
		Title: "Let this client act as you?",
		Facts: append(facts,
			web.Fact{Label: "Access goes to", Value: receiver},
			web.Fact{Label: "At the address", Value: redirect.String()},
			web.Fact{Label: "It can use every tool that you can at", Value: s.issuer}),
		Text: "Allow it only if you have just asked this client to connect. Anyone can choose any name, so check where access goes.",
	}
}

// checkResource takes the ways in which clients write this gateway: also with their query, and as its origin alone.
func (s *Server) checkResource(parameters url.Values) error {
	for _, resource := range parameters["resource"] {
		resource, _, _ = strings.Cut(resource, "?")
		if trimmed := strings.TrimSuffix(resource, "/"); resource != "" && !strings.EqualFold(trimmed, s.issuer) && !strings.EqualFold(trimmed, s.origin) {
			return fault{"invalid_target", "The only resource here is " + s.site.PublicURL}
		}
	}
	return nil
}

func (s *Server) takeConsent(w http.ResponseWriter, r *http.Request) error {
	if new(http.CrossOriginProtection).Check(r) != nil {
		return fault{"access_denied", "The answer did not come from the gateway's own page."}
	}
	a, err := s.openAttempt("consent "+s.site.Cookie(r, "browser"), r.PostFormValue("question"))
	if err != nil {
		return err
	}
	if r.PostFormValue("answer") != "allow" {
		s.sendBack(w, a, "error", "access_denied")
		return nil
	}
	return s.sendUpstream(w, r, a)
}

func (s *Server) sendUpstream(w http.ResponseWriter, r *http.Request, a *attempt) error {
	state := rand.Text()
	a.Verifier = oauth2.GenerateVerifier()
	address, err := s.Upstream.loginURL(r.Context(), state, a.Verifier)
	if err != nil {
		return err
	}
	// Only this browser can finish, so sending the provider's link to someone else gains nothing.
	s.site.SetCookie(w, state, s.site.Seal("login "+state, a.renewed()))
	web.SeeOther(w, address)
	return nil
}

func (s *Server) finishLogin(w http.ResponseWriter, r *http.Request) error {
	query := r.URL.Query()
	state := query.Get("state")
	a, err := s.openAttempt("login "+state, s.site.Cookie(r, state))
	if err != nil {
		return err
	}
	s.site.SetCookie(w, state, "")
	l := &login{ID: rand.Text(), Client: a.Client, Redirect: a.Redirect, Challenge: a.Challenge, Began: time.Now()}
	if l.testimony, err = s.Upstream.redeem(r.Context(), query, a.Verifier); errors.Is(err, provider.ErrDeclined) && a.Back != "" {
		return fault{"access_denied", "The login has been declined."}
	} else if errors.Is(err, provider.ErrDeclined) {
		s.logger.Info("a login was declined", zap.Error(err))
		s.sendBack(w, a, "error", "access_denied")
		return nil
	} else if err != nil {
		return err
	}
	caller, err := s.admit(l)
	if err != nil {
		return fault{"access_denied", "You have logged in, but " + err.Error() + "."}
	}
	if err := s.noteVisitor(r.Context(), w, caller); err != nil {
		return err
	}
	if a.Back != "" {
		web.SeeOther(w, a.Back)
		return nil
	}
	if l.RefreshToken == "" {
		s.warning.Do(func() {
			s.logger.Warn("the provider gives no refresh token, so the gateway cannot learn that a user has been disabled")
		})
	}
	if err := s.addLogin(r.Context(), caller.ID, l); err != nil {
		return err
	}
	s.logger.Info("a user has logged in", zap.String("caller", caller.ID), zap.String("redirect_uri", a.Redirect))
	s.site.NoteLogin(auth.Login{Caller: caller.ID})
	s.sendBack(w, a, "code", s.site.Seal(grantCode, ticket{User: caller.ID, Login: l.ID}))
	return nil
}

func (s *Server) sendBack(w http.ResponseWriter, a *attempt, name, value string) {
	answer, separator := url.Values{name: {value}, "iss": {s.issuer}}, "?"
	if a.State != "" {
		answer.Set("state", a.State)
	}
	if strings.Contains(a.Redirect, "?") {
		separator = "&"
	}
	web.SeeOther(w, a.Redirect+separator+answer.Encode())
}
