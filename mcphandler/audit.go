package mcphandler

import (
	"github.com/caddyserver/caddy/v2"
	"github.com/caddyserver/caddy/v2/modules/caddyevents"

	"github.com/caddymcpgateway/caddy-mcp-gateway/audit"
	"github.com/caddymcpgateway/caddy-mcp-gateway/internal/runtime"
	"github.com/caddymcpgateway/caddy-mcp-gateway/internal/telemetry"
)

// sinks returns the configured audit sinks, and then those that every gateway has.
func (h *Handler) sinks(ctx caddy.Context) ([]audit.Sink, error) {
	sinks, err := loadModules[audit.Sink](ctx, h, "AuditRaw")
	if err != nil {
		return nil, err
	}
	events, err := ctx.App("events")
	if err != nil {
		return nil, err
	}
	return append(sinks,
		audit.LogSink{Logger: ctx.Logger(auditLog{})},
		telemetry.Metrics{},
		telemetry.Events{App: events.(*caddyevents.App), Context: h.provisioned}, //nolint:forcetypeassert // Module ids are unique.
	), telemetry.Register(h.provisioned.GetMetricsRegistry(), runtime.Gauges{})
}

// auditLog only lends its name: Caddy routes logs by the id of a module.
type auditLog struct{}

func (auditLog) CaddyModule() caddy.ModuleInfo { return caddy.ModuleInfo{ID: runtime.AppID + ".audit"} }
