package outbound

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strings"

	"github.com/caddyserver/caddy/v2"
	"go.uber.org/zap"
	"golang.org/x/oauth2"
	"golang.org/x/oauth2/clientcredentials"

	"github.com/caddymcpgateway/caddy-mcp-gateway/auth"
	"github.com/caddymcpgateway/caddy-mcp-gateway/internal/provider"
	"github.com/caddymcpgateway/caddy-mcp-gateway/internal/secrets"
	"github.com/caddymcpgateway/caddy-mcp-gateway/internal/syntax"
)

const (
	maxToken      = 16 << 10
	resourceOff   = "off"
	resourceHint  = "; if the provider does not take the parameter resource, set resource off, or resource <uri>, in the backend's credentials"
	methodBasic   = "client_secret_basic"
	methodPost    = "client_secret_post"
	methodNone    = "none"
	invalidClient = "invalid_client"
	invalidTarget = "invalid_target"
)

// Client is the gateway as a client of an authorization server.
type Client struct {
	// The authorization server. Default: the one that the backend names.
	Issuer string `json:"issuer,omitempty"`

	// The token endpoint, of a server that publishes no metadata.
	TokenURL string `json:"token_url,omitempty"`

	// The gateway's registration there.
	ClientID string `json:"client_id,omitempty"`

	// Best given as {env.NAME} or {file./path}.
	ClientSecret string `json:"client_secret,omitempty"`

	// How the secret is sent: client_secret_basic or client_secret_post. Default: the first of these that the server takes.
	AuthMethod string `json:"auth_method,omitempty"`

	// The scopes to ask for.
	Scopes []string `json:"scopes,omitempty"`

	// What tokens are asked for (RFC 8707), or "off" to leave that out. Default: the backend's URL.
	Resource string `json:"resource,omitempty"`

	// Further parameters of the request that asks for access, such as audience.
	Parameters map[string]string `json:"parameters,omitempty"`

	// Hosts that may be at a private address, besides those of the URLs in this backend's config.
	TrustedHosts []string `json:"trusted_hosts,omitempty"`

	binding    auth.Binding
	configured registration
	http       provider.Guarded
	keeper     *keeper
	logger     *zap.Logger
}

// registration is who the gateway is at one server.
type registration struct {
	ID     string `json:"id"`
	Secret string `json:"secret,omitempty"`
	Method string `json:"method,omitempty"`
}

func (c *Client) options() syntax.Options {
	return syntax.Options{
		"issuer":        syntax.Text("<url>", &c.Issuer),
		"token_url":     syntax.Text("<url>", &c.TokenURL),
		"client_id":     syntax.Text("<id>", &c.ClientID),
		"client_secret": syntax.Text("<secret>", &c.ClientSecret).Checked(func() error { return secrets.Check(c.ClientSecret) }),
		"auth_method":   syntax.Choice(&c.AuthMethod, methodBasic, methodPost),
		"scopes":        syntax.List("<scopes...>", &c.Scopes, checkScope),
		"resource":      syntax.Text("<uri>|off", &c.Resource),
		"parameter":     syntax.Pair("<key> <value>", &c.Parameters, checkParameter),
		"trusted_hosts": syntax.List("<hosts...>", &c.TrustedHosts, provider.CheckHost),
	}
}

func checkScope(scope string) error {
	if strings.Contains(scope, ",") {
		return errors.New("separate scopes with spaces; for a provider that wants commas, use the JSON config")
	}
	return auth.CheckScope(scope)
}

func checkParameter(name, value string) error {
	if name == "resource" {
		return errors.New("resource is an option of its own")
	}
	return provider.CheckParameter(name, value)
}

func (c *Client) check() (err error) {
	if c.Issuer != "" {
		err = provider.CheckIssuer(c.Issuer)
	}
	if _, unfit := provider.ParseURL(c.TokenURL); c.TokenURL != "" && unfit != nil {
		err = cmp.Or(err, fmt.Errorf("token_url: %w", unfit))
	}
	if c.ClientSecret != "" && c.ClientID == "" {
		err = cmp.Or(err, errors.New("a client_secret needs its client_id"))
	}
	if !slices.Contains([]string{"", methodBasic, methodPost}, c.AuthMethod) {
		err = cmp.Or(err, errors.New("auth_method must be "+methodBasic+" or "+methodPost))
	}
	for name, value := range c.Parameters {
		err = cmp.Or(err, checkParameter(name, value))
	}
	return err
}

// Provision dials nothing, so that a provider which is down does not stop Caddy.
func (c *Client) Provision(ctx caddy.Context) error {
	var badID, badSecret error
	c.configured.ID, badID = new(secrets.Expander).Expand(c.ClientID)
	c.configured.Secret, badSecret = new(secrets.Expander).Expand(c.ClientSecret)
	c.configured.Method, c.keeper, c.logger = c.AuthMethod, newKeeper(), ctx.Logger()
	return errors.Join(badID, badSecret)
}

func (c *Client) bind(binding auth.Binding) error {
	if binding.URL == "" && c.Issuer == "" && c.TokenURL == "" {
		return errors.New("only a remote backend can name its authorization server; set issuer")
	}
	trusted := slices.Clone(c.TrustedHosts)
	for _, configured := range []string{binding.URL, c.Issuer, c.TokenURL} {
		if address, err := url.Parse(configured); err == nil && address.Host != "" {
			trusted = append(trusted, address.Hostname())
		}
	}
	c.binding, c.http = binding, provider.NewGuarded(trusted)
	return nil
}

// asking returns the parameters of the request that asks for access.
func (c *Client) asking(scopes []string) url.Values {
	parameters := url.Values{}
	for name, value := range c.Parameters {
		parameters.Set(name, value)
	}
	if len(scopes) > 0 {
		parameters.Set("scope", strings.Join(scopes, " "))
	}
	return parameters
}

// refusal is a token endpoint's no.
type refusal struct {
	auth.Denial
	code string
}

func (r refusal) Unwrap() error { return r.Denial }

// request asks for a token by any grant type. The library's other flows cannot name a resource when they refresh.
func (c *Client) request(ctx context.Context, server *authority, client registration, form url.Values) (*oauth2.Token, error) {
	if server.Resource != "" {
		form.Set("resource", server.Resource)
	}
	methods := server.AuthMethods
	if client.Method != "" {
		methods = []string{client.Method}
	}
	config := clientcredentials.Config{
		ClientID: client.ID, ClientSecret: client.Secret, TokenURL: server.TokenURL, EndpointParams: form, AuthStyle: provider.AuthStyle(client.Secret, methods),
	}
	issued, err := config.Token(context.WithValue(ctx, oauth2.HTTPClient, c.http.Client))
	if err != nil {
		return nil, explain(err, client.Secret, form.Get("code"), form.Get("code_verifier"), form.Get("refresh_token"), form.Get("subject_token"))
	}
	if token := issued.AccessToken; len(token) > maxToken || strings.ContainsFunc(token, func(r rune) bool { return r < ' ' || r > '~' }) {
		return nil, errors.New("the token endpoint has issued a token that no header can carry")
	}
	return issued, nil
}

// explain masks what was sent, since the server may quote it.
func explain(err error, sent ...string) error {
	mask := secrets.NewMasker(sent).Mask
	refused, ok := errors.AsType[*oauth2.RetrieveError](err)
	switch {
	case !ok:
		return errors.New("the token endpoint has failed: " + mask(withHint(err).Error()))
	case refused.Response.StatusCode >= http.StatusTooManyRequests:
		return fmt.Errorf("the token endpoint answered HTTP %d", refused.Response.StatusCode)
	case refused.ErrorCode == "":
		return refusal{Denial: auth.Denial(fmt.Sprint("the token endpoint answered HTTP ", refused.Response.StatusCode))}
	}
	hint := map[string]string{invalidTarget: resourceHint, invalidClient: "; check client_id and client_secret"}[refused.ErrorCode]
	text := fmt.Sprintf("the token endpoint answered %.400q%s", mask(strings.TrimSuffix(refused.ErrorCode+": "+refused.ErrorDescription, ": ")), hint)
	return refusal{auth.Denial(text), refused.ErrorCode}
}

func withHint(err error) error {
	if errors.Is(err, provider.ErrNotPublic) {
		return fmt.Errorf("%w; to allow that, list its host under trusted_hosts", err)
	}
	return err
}
