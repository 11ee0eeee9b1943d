package web

import (
	"encoding/base64"
	"encoding/json"
	"net/http"
	"strings"
	"time"

	"github.com/caddymcpgateway/caddy-mcp-gateway/auth"
)

// StepTimeout is how long a person gets for one page of a login, ours or a provider's.
const StepTimeout = 10 * time.Minute

// Sealer gives browsers and clients values to keep that they can neither read nor alter.
type Sealer struct{ auth.Site }

// Address returns the URL of what is below <path>/oauth/.
func (s Sealer) Address(endpoint string) string {
	return strings.TrimSuffix(s.PublicURL, "/") + "/oauth/" + endpoint
}

// Binding has the URL, since two gateways may share a secret.
func (s Sealer) Binding(purpose string) []byte { return []byte(s.Address("1 " + purpose)) }

// Seal returns a value as text that only [Sealer.Open] can read, and only for the same purpose.
func (s Sealer) Seal(purpose string, value any) string {
	encoded, err := json.Marshal(value)
	if err != nil {
		panic(err) // The values are structs of strings and numbers.
	}
	return base64.RawURLEncoding.EncodeToString(s.Store().Keys.Seal(encoded, s.Binding(purpose)))
}

// Open reverses [Sealer.Seal], and reports whether it could.
func (s Sealer) Open(purpose, text string, into any) bool {
	sealed, err := base64.RawURLEncoding.Strict().DecodeString(text)
	if err == nil {
		sealed, err = s.Store().Keys.Open(sealed, s.Binding(purpose))
	}
	return err == nil && json.Unmarshal(sealed, into) == nil
}

// cookie returns one that no other host can set, where the site has HTTPS.
func (s Sealer) cookie(name, value string) *http.Cookie {
	secure := strings.HasPrefix(s.PublicURL, "https:")
	if name = "mcp-gateway-" + name; secure {
		name = "__Host-" + name
	}
	//nolint:gosec // Only a gateway on loopback can be without HTTPS.
	return &http.Cookie{Name: name, Value: value, Path: "/", MaxAge: int(StepTimeout.Seconds()), Secure: secure, HttpOnly: true, SameSite: http.SameSiteLaxMode}
}

// SetCookie sets one that lasts for a step, or removes it if the value is empty.
func (s Sealer) SetCookie(w http.ResponseWriter, name, value string) {
	cookie := s.cookie(name, value) //nolint:gosec // As any other of ours.
	if value == "" {
		cookie.MaxAge = -1
	}
	http.SetCookie(w, cookie)
}

// Cookie returns the value of one, or nothing.
func (s Sealer) Cookie(r *http.Request, name string) string {
	if cookie, err := r.Cookie(s.cookie(name, "").Name); err == nil {
		return cookie.Value
	}
	return ""
}

// SeeOther redirects a browser.
func SeeOther(w http.ResponseWriter, address string) {
	w.Header().Set("Cache-Control", "no-store")
	w.Header().Set("Location", address)
	w.WriteHeader(http.StatusSeeOther)
}
