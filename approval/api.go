package approval

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strings"

	"github.com/caddymcpgateway/caddy-mcp-gateway/audit"
	"github.com/caddymcpgateway/caddy-mcp-gateway/wire"
)

// MaxComment bounds what a reviewer says with a decision.
const MaxComment = 4 << 10

// API is the REST API of some desks, for one reviewer.
type API []Seat

// Seat is a reviewer at a desk.
type Seat struct {
	*Desk
	// ReviewerOf returns who they are to a backend, or nil if they do not review its calls.
	ReviewerOf func(backend string) *Reviewer
}

// Serve answers a request. path is what follows "approvals" in its URL, without slashes at the ends.
func (a API) Serve(w http.ResponseWriter, r *http.Request, path string) {
	id, verb, _ := strings.Cut(path, "/")
	decision, isDecision := map[string]audit.Outcome{"approve": audit.Approved, "reject": audit.Rejected}[verb]
	switch {
	case path == "" && r.Method == http.MethodGet:
		a.list(r.Context(), w)
	case isDecision && r.Method == http.MethodPost:
		a.decide(w, r, id, decision)
	case path == "" || isDecision:
		w.Header().Set("Allow", map[bool]string{true: http.MethodPost, false: http.MethodGet}[isDecision])
		Fail(w, http.StatusMethodNotAllowed, errors.New("use "+w.Header().Get("Allow")))
	default:
		Fail(w, http.StatusNotFound, errors.New("use GET approvals/, or POST approvals/{id}/approve or approvals/{id}/reject"))
	}
}

func (a API) list(ctx context.Context, w http.ResponseWriter) {
	all := []Request{}
	for _, desk := range a {
		pending, err := desk.Pending(ctx)
		if err != nil {
			Fail(w, http.StatusServiceUnavailable, err)
			return
		}
		all = append(all, slices.DeleteFunc(pending, func(r Request) bool { return desk.ReviewerOf(r.Backend) == nil })...)
	}
	Respond(w, http.StatusOK, all)
}

func (a API) decide(w http.ResponseWriter, r *http.Request, id string, decision audit.Outcome) {
	var body struct {
		Comment string `json:"comment"`
	}
	decoder := json.NewDecoder(http.MaxBytesReader(w, r.Body, MaxComment))
	decoder.DisallowUnknownFields()
	if err := decoder.Decode(&body); err != nil && !errors.Is(err, io.EOF) {
		Fail(w, http.StatusBadRequest, fmt.Errorf(`the body must be empty, or {"comment": "..."} in at most %d bytes: %w`, MaxComment, err))
		return
	}
	for _, desk := range a {
		switch request, err := desk.Decide(r.Context(), id, decision, body.Comment, desk.ReviewerOf); {
		case errors.Is(err, ErrUnknown):
			continue
		case err != nil:
			Fail(w, StatusOf(err), err)
		default:
			Respond(w, http.StatusOK, request)
		}
		return
	}
	Fail(w, http.StatusNotFound, ErrUnknown)
}

// StatusOf returns the HTTP status for an error of [Desk.Decide].
func StatusOf(err error) int {
	switch {
	case errors.Is(err, ErrUnknown):
		return http.StatusNotFound
	case errors.Is(err, ErrDecided):
		return http.StatusConflict
	case errors.Is(err, ErrOwnCall):
		return http.StatusForbidden
	}
	return http.StatusServiceUnavailable
}

// Fail answers a reviewer with an error, in the form of Caddy's admin API.
func Fail(w http.ResponseWriter, status int, err error) {
	Respond(w, status, map[string]string{"error": err.Error()})
}

// Respond answers a reviewer with JSON in which nothing is invisible, so that what they read is what is there.
func Respond(w http.ResponseWriter, status int, value any) {
	text, err := encode(value)
	if err != nil {
		Fail(w, http.StatusInternalServerError, err)
		return
	}
	header := w.Header()
	header.Set("Content-Type", "application/json")
	header.Set("X-Content-Type-Options", "nosniff")
	header.Set("Cache-Control", "no-store")
	w.WriteHeader(status)
	_, _ = w.Write(wire.Value(text).Visible()) // A reviewer who has left cannot be told.
}
