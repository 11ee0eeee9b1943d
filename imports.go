// Package mcpgateway registers every module of the MCP gateway with Caddy.
package mcpgateway

import (
	// Each import registers modules.
	_ "github.com/caddymcpgateway/caddy-mcp-gateway/audit/record"
	_ "github.com/caddymcpgateway/caddy-mcp-gateway/auth/inbound"
	_ "github.com/caddymcpgateway/caddy-mcp-gateway/auth/outbound"
	_ "github.com/caddymcpgateway/caddy-mcp-gateway/auth/server"
	_ "github.com/caddymcpgateway/caddy-mcp-gateway/backends/remote"
	_ "github.com/caddymcpgateway/caddy-mcp-gateway/backends/stdio"
	_ "github.com/caddymcpgateway/caddy-mcp-gateway/caddyfile"
	_ "github.com/caddymcpgateway/caddy-mcp-gateway/checks/approval"
	_ "github.com/caddymcpgateway/caddy-mcp-gateway/checks/budget"
	_ "github.com/caddymcpgateway/caddy-mcp-gateway/checks/guardrails"
	_ "github.com/caddymcpgateway/caddy-mcp-gateway/checks/overrides"
	_ "github.com/caddymcpgateway/caddy-mcp-gateway/checks/policy"
	_ "github.com/caddymcpgateway/caddy-mcp-gateway/checks/redact"
	_ "github.com/caddymcpgateway/caddy-mcp-gateway/checks/rugpull"
	_ "github.com/caddymcpgateway/caddy-mcp-gateway/checks/serverrequests"
	_ "github.com/caddymcpgateway/caddy-mcp-gateway/checks/validate"
	_ "github.com/caddymcpgateway/caddy-mcp-gateway/checks/webhook"
	_ "github.com/caddymcpgateway/caddy-mcp-gateway/internal/admin"
	_ "github.com/caddymcpgateway/caddy-mcp-gateway/internal/cli"
	_ "github.com/caddymcpgateway/caddy-mcp-gateway/mcphandler"
	_ "github.com/caddymcpgateway/caddy-mcp-gateway/store/valkey"
)
