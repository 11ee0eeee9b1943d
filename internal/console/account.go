package console

import (
	"encoding/json"
	"net/http"
	"slices"

	"github.com/caddymcpgateway/caddy-mcp-gateway/internal/gateway"
	"github.com/caddymcpgateway/caddy-mcp-gateway/internal/web"
)

type accountPage struct {
	Caller, Endpoint, Snippet string
	Accounts                  []gateway.Account
}

func (v *visit) showAccount(string) (err error) {
	page := accountPage{Endpoint: v.gateway.Endpoint()}
	server := map[string]any{"type": "http", "url": page.Endpoint}
	if v.caller != nil {
		if page.Accounts, err = v.gateway.Accounts(v.r.Context(), v.caller); err != nil {
			return err
		}
		if page.Caller = v.caller.ID; v.Token != "" && v.caller.Presented == "" {
			server["headers"] = map[string]string{"Authorization": "Bearer YOUR_TOKEN"}
		}
	}
	snippet, err := json.MarshalIndent(map[string]any{"mcpServers": map[string]any{"gateway": server}}, "", "  ")
	if page.Snippet = string(snippet); err != nil {
		return err
	}
	return v.render(http.StatusOK, "account", "Account", page)
}

// mayChange returns why the viewer cannot connect or disconnect an account, or nil.
func (v *visit) mayChange(backend string) error {
	if v.caller == nil {
		return errForbidden
	}
	accounts, err := v.gateway.Accounts(v.r.Context(), v.caller)
	if err == nil && !slices.ContainsFunc(accounts, func(a gateway.Account) bool { return a.Backend == backend && a.Changeable }) {
		return errForbidden
	}
	return err
}

// connect needs no form: it only leads to the page that asks for consent.
func (v *visit) connect(backend string) error {
	if err := v.mayChange(backend); err != nil {
		return err
	}
	link, err := v.gateway.LoginLink(v.r.Context(), v.caller, backend)
	if err == nil {
		web.SeeOther(v.w, link)
	}
	return err
}

func (v *visit) disconnect(backend string) error {
	if err := v.mayChange(backend); err != nil {
		return err
	}
	if err := v.gateway.LogOut(v.r.Context(), v.caller.ID, backend, v.name()); err != nil {
		return err
	}
	return v.goTo("account")
}
