package server

import (
	"context"
	"errors"
	"net/http"

	"github.com/caddyserver/caddy/v2/modules/caddyhttp"
	"go.uber.org/zap"

	"github.com/caddymcpgateway/caddy-mcp-gateway/internal/provider"
	"github.com/caddymcpgateway/caddy-mcp-gateway/internal/web"
)

const maxRequest = 64 << 10

var (
	grantTypes  = []string{grantCode, grantRefresh}
	authMethods = []string{"none", "client_secret_basic", "client_secret_post"}
)

// fault is an error as OAuth puts it (RFC 6749, section 5.2).
type fault struct {
	Code        string `json:"error"`
	Description string `json:"error_description"`
}

func (f fault) Error() string { return f.Description }

// Metadata implements [auth.ServingSource].
func (s *Server) Metadata() any {
	return map[string]any{
		"issuer":                 s.issuer,
		"authorization_endpoint": s.site.Address("authorize"),
		"token_endpoint":         s.site.Address("token"),
		"registration_endpoint":  s.site.Address("register"),
		"revocation_endpoint":    s.site.Address("revoke"),
		"jwks_uri":               s.site.Address("keys"),

		"response_types_supported":                       []string{"code"},
		"grant_types_supported":                          grantTypes,
		"code_challenge_methods_supported":               []string{"S256"},
		"token_endpoint_auth_methods_supported":          authMethods,
		"revocation_endpoint_auth_methods_supported":     authMethods,
		"authorization_response_iss_parameter_supported": true,
		"client_id_metadata_document_supported":          true,
	}
}

// ServeOAuth implements [auth.ServingSource].
func (s *Server) ServeOAuth(w http.ResponseWriter, r *http.Request, endpoint string) {
	// What has begun to rotate a token must finish, even if the client goes.
	ctx, cancel := context.WithTimeout(context.WithoutCancel(r.Context()), 2*provider.Timeout)
	defer cancel()
	r = r.WithContext(ctx)
	r.Body = http.MaxBytesReader(w, r.Body, maxRequest)
	switch endpoint {
	case "authorize":
		if r.Method == http.MethodPost {
			s.servePage(w, r, s.takeConsent)
		} else {
			s.servePage(w, r, s.askConsent)
		}
	case "callback":
		caddyhttp.SetVar(ctx, caddyhttp.LogSkipVar, true) // The request has the provider's code, and the answer has ours.
		s.servePage(w, r, s.finishLogin)
	case "register":
		s.serveAPI(w, r, http.MethodPost, http.StatusCreated, s.register)
	case "token":
		s.serveAPI(w, r, http.MethodPost, http.StatusOK, s.grant)
	case "revoke":
		s.serveAPI(w, r, http.MethodPost, http.StatusOK, s.revoke)
	case "keys":
		s.serveAPI(w, r, http.MethodGet, http.StatusOK, s.publicKeys)
	default:
		http.NotFound(w, r)
	}
}

func (s *Server) serveAPI(w http.ResponseWriter, r *http.Request, method string, status int, serve func(*http.Request) (any, error)) {
	if !web.AdmitAnyOrigin(w, r, method) {
		return
	}
	answer, err := serve(r)
	if err != nil {
		status, answer = s.explain(err)
	}
	if status == http.StatusUnauthorized {
		w.Header().Set("WWW-Authenticate", `Basic realm="clients"`)
	}
	web.WriteJSON(w, status, answer)
}

// servePage shows an error and never redirects with it: anyone can register any address (RFC 9700, section 4.11.2).
func (s *Server) servePage(w http.ResponseWriter, r *http.Request, serve func(http.ResponseWriter, *http.Request) error) {
	w.Header().Set("Cache-Control", "no-store")
	if err := serve(w, r); err != nil {
		status, why := s.explain(err)
		if status == http.StatusUnauthorized { // That would ask for a password.
			status = http.StatusBadRequest
		}
		web.Page{Title: "The login cannot go on", Text: why.Description, Facts: []web.Fact{{Label: "Error", Value: why.Code}}}.Show(w, status)
	}
}

// explain keeps the causes that are not the client's for the log.
func (s *Server) explain(err error) (status int, why fault) {
	why, ok := errors.AsType[fault](err)
	switch {
	case !ok:
		s.logger.Error("serving a login", zap.Error(err))
		return http.StatusServiceUnavailable, fault{"temporarily_unavailable", "The gateway or its identity provider has failed. Caddy's log has the cause."}
	case why.Code == "invalid_client":
		return http.StatusUnauthorized, why
	case why.Code == "access_denied":
		return http.StatusForbidden, why
	}
	return http.StatusBadRequest, why
}
