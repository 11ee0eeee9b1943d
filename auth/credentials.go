package auth

import (
	"context"
	"errors"
	"net/http"
	"time"

	"github.com/modelcontextprotocol/go-sdk/oauthex"
)

// Credentials gets the token that one backend is given. Its modules are in the namespace mcp_gateway.credentials.
type Credentials interface {
	// Bind is called once, before the others.
	Bind(binding Binding) error
	// Personal reports whether the token depends on the caller. If not, the caller may be nil.
	Personal() bool
	// Token runs for every request to the backend. An empty token sends none. With a rebuff it
	// returns a better token, or the same if it has none. Its error may be a [*LoginError] or a [Denial].
	Token(ctx context.Context, caller *Caller, rebuff *Rebuff) (Token, error)
}

// HeaderCredentials is Credentials that callers bring. The gateway puts them in [Caller.Passed].
type HeaderCredentials interface {
	Credentials
	Header() string
}

// LoginCredentials is Credentials that a person grants in a browser.
type LoginCredentials interface {
	Credentials
	// Link returns the page at which the caller, and nobody else, can grant what is needed.
	Link(ctx context.Context, caller *Caller, needed *LoginError) (string, error)
	// ServeLogin answers <path>/oauth/backends/<name>/<endpoint>.
	ServeLogin(w http.ResponseWriter, r *http.Request, endpoint string)
	// GrantFor describes the grant that serves a caller.
	GrantFor(ctx context.Context, caller *Caller) (Grant, error)
	// Forget deletes that grant, and reports whether there was one.
	Forget(ctx context.Context, callerID string) (had bool, err error)
}

// Grant is what may be shown of a login at a backend.
type Grant struct {
	// Made is zero if there is none that works.
	Made   time.Time
	Scopes []string
	// Shared is set if it serves every caller, and Changeable if this one may make or end it.
	Shared, Changeable bool
}

// Binding is the backend that credentials are for.
type Binding struct {
	Site
	Backend string
	// URL is that of a remote backend, without a user or a query.
	URL string
	// Sources identify the person in a browser.
	Sources []Source
}

// Token is a credential for a backend.
type Token struct {
	Value string `json:"value,omitempty"`
	// Expiry, unless zero, is when to stop using it.
	Expiry time.Time `json:"expiry,omitzero"`
}

// Usable reports whether the token is there, has not expired, and is not the one that was rebuffed.
func (t Token) Usable(rebuff *Rebuff) bool {
	return t.Value != "" && (t.Expiry.IsZero() || time.Now().Before(t.Expiry)) &&
		(rebuff == nil || rebuff.Status != http.StatusUnauthorized || rebuff.Token != t.Value)
}

// Rebuff is a backend's answer of 401 or 403 to a token.
type Rebuff struct {
	Token  string
	Status int
	// Challenge is the parameters of its bearer challenge, if it had one.
	Challenge map[string]string
	// Final is set if the token was already the second try, so that no other will be sent.
	Final bool
}

// BearerChallenge returns the parameters of a response's bearer challenge, or nil if it has none that can be read.
func BearerChallenge(header http.Header) map[string]string {
	challenges, _ := oauthex.ParseWWWAuthenticate(header["Www-Authenticate"])
	for _, challenge := range challenges {
		if challenge.Scheme == "bearer" {
			return challenge.Params
		}
	}
	return nil
}

// Denial says that a provider or a backend has refused, so that trying again soon is of no use.
type Denial string

func (d Denial) Error() string { return string(d) }

// LoginError says that a person must log in.
type LoginError struct {
	// Scopes and Metadata are what the backend's challenge named, if anything.
	Scopes   []string
	Metadata string
	// Partial is set if the backend may serve other requests as things are.
	Partial bool
}

func (*LoginError) Error() string { return "the user must log in" }

// IsRefused reports whether an error is a [Denial] or a [*LoginError].
func IsRefused(err error) bool {
	return errors.As(err, new(Denial)) || errors.As(err, new(*LoginError))
}

// Login is the end of a person's login, at the gateway or at a backend.
type Login struct {
	// Caller is an id. Backend is empty for a login at the gateway.
	Caller, Backend string
	// Failure is nil if it has succeeded.
	Failure error
}
