package remote

import (
	"context"
	"errors"
	"maps"
	"net/http"
	"strings"

	"github.com/caddymcpgateway/caddy-mcp-gateway/auth"
	"github.com/caddymcpgateway/caddy-mcp-gateway/backends"
	"github.com/caddymcpgateway/caddy-mcp-gateway/wire"
)

// do makes a request with the backend's token, if it has one. A server that
// refuses a token has not run the message, so that is sent once more with a better one.
func (t target) do(ctx context.Context, method string, header http.Header, m *wire.Message) (*http.Response, error) {
	token, err := t.inbox.Token(ctx, nil)
	for final := false; err == nil; final = true {
		var response *http.Response
		response, err = t.send(ctx, method, t.withToken(header, token), m)
		if err != nil || response.StatusCode != http.StatusUnauthorized && response.StatusCode != http.StatusForbidden {
			return response, err
		}
		rebuff := &auth.Rebuff{Token: token, Status: response.StatusCode, Challenge: auth.BearerChallenge(response.Header), Final: final}
		token, err = t.inbox.Token(ctx, rebuff)
		same := err == nil && (final || token == rebuff.Token)
		if same && (token == "" || rebuff.Status == http.StatusForbidden) {
			return response, nil
		}
		if discard(response); same {
			err = &backends.UnsentError{Cause: auth.Denial("the server answered HTTP 401: it does not accept the token that the gateway has for it")}
		}
	}
	return nil, err
}

func (t target) withToken(header http.Header, token string) http.Header {
	if token == "" && t.tokenHeaders == nil {
		return header
	}
	header = maps.Clone(header)
	if t.tokenHeaders == nil {
		header["Authorization"] = []string{"Bearer " + token}
	}
	for name, value := range t.tokenHeaders {
		if token != "" {
			header[name] = []string{strings.ReplaceAll(value, backends.TokenPlaceholder, token)}
		}
	}
	return header
}

func (t target) tokenUse() backends.TokenUse {
	switch {
	case t.tokenHeaders != nil:
		return backends.RequiredToken
	case t.header["Authorization"] != nil:
		return backends.NoToken
	}
	return backends.OptionalToken
}

func checkPlaceholders(value string) error {
	if strings.Contains(strings.ReplaceAll(value, backends.TokenPlaceholder, ""), "{mcp.") {
		return errors.New("the only placeholder in a header that starts with {mcp. is " + backends.TokenPlaceholder)
	}
	return nil
}
