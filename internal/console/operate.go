package console

import (
	"context"
	"net/http"
	"slices"
	"time"

	"github.com/caddymcpgateway/caddy-mcp-gateway/internal/gateway"
	"github.com/caddymcpgateway/caddy-mcp-gateway/internal/telemetry"
)

// listPatience is how long a page waits for backends to start.
const listPatience = 20 * time.Second

func (v *visit) showBackends(string) error {
	return v.render(http.StatusOK, "backends", "Backends", v.gateway.WholeStatus(v.r.Context()))
}

func (v *visit) restart(backend string) error {
	if err := v.gateway.Restart(backend); err != nil {
		return err
	}
	return v.goTo("backends")
}

func (v *visit) showTools(string) error {
	tools, silent := v.gateway.Tools()
	var withheld, usable []gateway.Tool
	for _, tool := range tools {
		if tool.Withheld != nil {
			withheld = append(withheld, tool)
		} else {
			usable = append(usable, tool)
		}
	}
	return v.render(http.StatusOK, "tools", "Tools", struct {
		listing[gateway.Tool]
		Usable, Withheld int
		Silent           []string
	}{paged(v.r.URL.Query(), append(withheld, usable...), func(t *gateway.Tool) string {
		return t.Backend + " " + t.Name + " " + t.ListedAs + " " + t.Description
	}), len(usable), len(withheld), silent})
}

func (v *visit) listTools(string) error {
	ctx, cancel := context.WithTimeout(v.r.Context(), listPatience)
	defer cancel()
	if _, err := v.gateway.Try(ctx, v.caller); err != nil {
		return err
	}
	return v.goTo("tools")
}

func (v *visit) showConversations(id string) error {
	all := v.gateway.Conversations(v.r.Context())
	if id == "" {
		return v.render(http.StatusOK, "conversations", "Conversations", paged(v.r.URL.Query(), all, func(s *gateway.Summary) string { return s.ID + " " + s.Caller + " " + s.Node }))
	}
	moments := v.gateway.Timeline(v.r.Context(), id)
	slices.Reverse(moments)
	page := struct {
		listing[telemetry.Moment]
		ID string
		// Open is nil once it has ended.
		Open *gateway.Summary
	}{ID: id, listing: paged(v.r.URL.Query(), moments, func(m *telemetry.Moment) string {
		return string(m.Kind) + " " + string(m.Outcome) + " " + m.Backend + " " + m.Tool + " " + m.Target
	})}
	if i := slices.IndexFunc(all, func(s gateway.Summary) bool { return s.ID == id }); i >= 0 {
		page.Open = &all[i]
	} else if moments == nil {
		return errNoPage
	}
	return v.render(http.StatusOK, "conversation", "Conversation", page)
}

func (v *visit) endConversation(id string) error {
	if err := v.gateway.End(v.r.Context(), id, v.name()); err != nil {
		return err
	}
	return v.goTo("conversations")
}
