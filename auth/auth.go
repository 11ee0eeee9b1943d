// Package auth establishes who is calling, and whose credentials a backend gets.
// Identity sources are Caddy modules in the namespace mcp_gateway.auth.
package auth

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"net/http"
	"regexp"
	"strings"
	"time"

	"github.com/caddymcpgateway/caddy-mcp-gateway/store"
)

// Caller is an identity. It does not change once a source has returned it.
type Caller struct {
	// ID is "<source>:<name>", so that the subjects of two sources never collide.
	ID string
	// Name is the subject as its source spells it.
	Name string
	// Groups and Claims are what the source vouches for, for rules to use.
	Groups []string
	Claims map[string]any
	// Ambient marks an identity that took no credential.
	Ambient bool
	// Indistinct marks an identity that strangers share, and that therefore
	// must never be what state is kept under.
	Indistinct bool
	// Recheck, unless zero, is when a stream that is still open must be identified again.
	Recheck time.Time

	// Presented is the caller's OAuth token. It never goes to a backend, and without Upstream it may be exchanged at its issuer.
	Presented string `json:"-"`
	// Upstream, if set, returns the access token that the provider gave the gateway when the caller logged in.
	Upstream func(ctx context.Context, rebuff *Rebuff) (Token, error) `json:"-"`
	// Passed is the tokens that the request has for backends, by their names.
	Passed map[string]string `json:"-"`
}

// NewCaller returns the subject that a source knows by name.
func NewCaller(source, name string) *Caller { return &Caller{ID: source + ":" + name, Name: name} }

var unsafeInPath = regexp.MustCompile(`[^a-z0-9]+`)

// PathName returns a name for the caller that is safe as one element of a path
// or as an argument, and that no other caller has, even where case is ignored.
func (c *Caller) PathName() string {
	readable := strings.Trim(unsafeInPath.ReplaceAllString(strings.ToLower(c.Name), "-"), "-")
	digest := sha256.Sum256([]byte(c.ID))
	return strings.TrimPrefix(readable[:min(len(readable), 32)]+"-"+hex.EncodeToString(digest[:12]), "-")
}

// Source identifies callers.
type Source interface {
	// Identify returns the caller, or a [*Refusal].
	Identify(r *http.Request) (*Caller, error)
}

// AmbientSource is a Source that asks for no credential. It is tried after the
// others, and not at all for a request whose credential was refused.
type AmbientSource interface {
	Source
	Ambient()
}

// BoundSource is a Source whose credentials are made out to one gateway.
type BoundSource interface {
	Source
	// Bind is called once, before Identify.
	Bind(site Site) error
}

// Site is the gateway that a source belongs to.
type Site struct {
	// PublicURL may be empty.
	PublicURL string
	// Store may be called once requests arrive.
	Store func() *store.Store
	// NoteLogin tells the gateway of a login's end.
	NoteLogin func(Login)
}

// ServingSource is a Source that is an authorization server. A gateway can have one.
type ServingSource interface {
	Source
	// ServeOAuth answers <path>/oauth/<endpoint>.
	ServeOAuth(w http.ResponseWriter, r *http.Request, endpoint string)
	// Metadata returns the server's description (RFC 8414).
	Metadata() any
	// Visitor returns the id of the caller who has just logged in with this browser, if any has.
	// The caller is nil if it cannot be read.
	Visitor(r *http.Request) (id string, caller *Caller)
	// Admits reports whether such a caller may still log in.
	Admits(caller *Caller) bool
	// Dismiss makes the browser a stranger again.
	Dismiss(w http.ResponseWriter)
	// Greet has the browser's user log in, and then come back to an address of the gateway's.
	Greet(w http.ResponseWriter, r *http.Request, back string)
}

// OAuthSource is a Source whose tokens clients can get by logging in.
type OAuthSource interface {
	Source
	// Login returns the authorization server, and the scopes to ask it for.
	Login() (issuer string, scopes []string)
}

// Grounds ranks refusals. Where several sources refuse, the caller hears from the one that knows most.
type Grounds uint8

// The grounds of a refusal.
const (
	// NoCredential is for a request that has none of the kind.
	NoCredential Grounds = iota
	// UnknownCredential is for one that another source may know.
	UnknownCredential
	// OwnCredential is for one that is meant for this source.
	OwnCredential
)

// Refusal says why a source does not know a caller.
type Refusal struct {
	// Status is 401, 403, or 503 if the source cannot tell just now.
	Status  int
	Grounds Grounds
	Message string
	// Lacking is all the scopes that are needed, if the token lacks one of them.
	Lacking []string
}

func (r *Refusal) Error() string { return r.Message }

// outranks reports whether r is the more useful. Without a credential that is the one
// which asks for it, and with one it is that of the source which got past validating it.
func (r *Refusal) outranks(other *Refusal) bool {
	if r.Grounds != other.Grounds {
		return r.Grounds > other.Grounds
	}
	if r.Grounds == NoCredential {
		return r.Status == http.StatusUnauthorized && other.Status != http.StatusUnauthorized
	}
	return r.Status > other.Status
}

// Identify asks the sources in order and returns the first caller that one knows.
func Identify(sources []Source, r *http.Request) (*Caller, *Refusal) {
	var refusal *Refusal
	for _, wantAmbient := range []bool{false, true} {
		for _, source := range sources {
			if _, ambient := source.(AmbientSource); ambient != wantAmbient {
				continue
			}
			caller, err := source.Identify(r)
			if err == nil && caller != nil {
				return caller, nil
			}
			latest, ok := errors.AsType[*Refusal](err)
			if !ok {
				latest = &Refusal{Status: http.StatusServiceUnavailable, Message: "the caller could not be identified", Grounds: OwnCredential}
			}
			if refusal == nil || latest.outranks(refusal) {
				refusal = latest
			}
		}
		if refusal != nil && refusal.Grounds != NoCredential {
			break
		}
	}
	if refusal == nil {
		refusal = &Refusal{Status: http.StatusForbidden, Message: "no identity source is configured"}
	}
	return nil, refusal
}

// BearerToken returns the token of a request's Authorization header, if it has one.
func BearerToken(r *http.Request) (token string, ok bool) {
	scheme, token, _ := strings.Cut(r.Header.Get("Authorization"), " ")
	return strings.TrimSpace(token), strings.EqualFold(scheme, "Bearer")
}

// CheckScope refuses what is not one OAuth scope (RFC 6749, section 3.3).
func CheckScope(scope string) error {
	if scope == "" || strings.ContainsFunc(scope, func(r rune) bool { return r <= ' ' || r > '~' || r == '"' || r == '\\' }) {
		return fmt.Errorf("%q is not a scope; write each as a word of its own", scope)
	}
	return nil
}
