package mcphandler

import (
	"encoding/json"
	"net/http"

	"github.com/caddymcpgateway/caddy-mcp-gateway/internal/upstream"
	"github.com/caddymcpgateway/caddy-mcp-gateway/wire"
)

// serveHealth tells anyone whether the gateway serves, and those whom it knows how its backends are.
func (v *visit) serveHealth() {
	health := struct {
		Status   string            `json:"status"`
		Backends []upstream.Status `json:"backends,omitempty"`
	}{Status: "ok"}
	whole := v.gateway.Status()
	for _, backend := range whole.Backends {
		if backend.Error != "" {
			health.Status = "degraded"
		}
		if backend.Personal { // That may be another caller's account.
			backend.Tools, backend.ETag, backend.Problems, backend.Error = 0, "", nil, ""
		}
		if backend.Stderr, backend.Confinement = nil, nil; v.caller != nil && !v.caller.Indistinct {
			health.Backends = append(health.Backends, backend)
		}
	}
	status := http.StatusOK
	if v.gateway.Draining().Err() != nil {
		status, health.Status = http.StatusServiceUnavailable, "draining"
	} else if whole.StoreError != "" {
		// A balancer that took every node out would answer for them, with less to say, and serve nothing.
		if health.Status = "store_unavailable"; !v.r.URL.Query().Has("balancer") || !v.gateway.SharesOutage() {
			status = http.StatusServiceUnavailable
		}
	}
	body, _ := json.Marshal(health) // Only a time past the year 9999 could fail.
	v.w.Header().Set("Cache-Control", "no-store")
	v.writeJSON(status, wire.Frame{append(body, '\n')})
}
