package cli

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"slices"
	"syscall"

	"github.com/caddyserver/caddy/v2"
	caddycmd "github.com/caddyserver/caddy/v2/cmd"
	"github.com/spf13/cobra"

	"github.com/caddymcpgateway/caddy-mcp-gateway/auth/inbound"
	"github.com/caddymcpgateway/caddy-mcp-gateway/internal/gateway"
	"github.com/caddymcpgateway/caddy-mcp-gateway/internal/runtime"
	"github.com/caddymcpgateway/caddy-mcp-gateway/internal/upstream"
	"github.com/caddymcpgateway/caddy-mcp-gateway/wire"
)

// rehearse loads a config, and has its gateways looked at. See [runtime.App.Rehearse].
func rehearse(file, adapter string, look func([]*gateway.Gateway) error) error {
	written, found, _, err := caddycmd.LoadConfig(file, adapter)
	if err != nil || found == "" {
		return cmp.Or(err, errors.New("there is no Caddyfile here; give --config"))
	}
	config := new(caddy.Config)
	if err := caddy.StrictUnmarshalJSON(caddy.RemoveMetaFields(written), config); err != nil {
		return fmt.Errorf("%s: %w", found, err)
	}
	// The config's own logs may be a running Caddy's files.
	config.Logging = &caddy.Logging{Logs: map[string]*caddy.CustomLog{"default": {BaseLog: caddy.BaseLog{WriterRaw: json.RawMessage(`{"output":"discard"}`)}}}}
	ctx, err := caddy.ProvisionContext(config)
	if err != nil {
		return err
	}
	loaded, _ := ctx.AppIfConfigured(runtime.AppID)
	app, ok := loaded.(*runtime.App)
	if !ok {
		return fmt.Errorf("%s has no mcp_gateway", found)
	}
	folder, err := os.MkdirTemp("", "caddy-mcp")
	if err != nil {
		return err
	}
	defer func() { _ = os.RemoveAll(folder) }()
	gateways, err := app.Rehearse(folder)
	for _, g := range gateways {
		defer g.Close()
	}
	if err != nil {
		return err
	}
	return look(gateways)
}

func checkCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "check", Short: "Validates a config, with no server running", Args: cobra.NoArgs}
	flags := cmd.Flags()
	file, adapter := flags.StringP("config", "c", "", "The config (default: the Caddyfile here)"), flags.StringP("adapter", "a", "", "The adapter for that config")
	connect := flags.Bool("connect", false, "Also start or reach each backend, and try the patterns on what it lists")
	return command(cmd, func(p *printer, _ []string) error {
		return rehearse(*file, *adapter, func(gateways []*gateway.Gateway) (err error) {
			ctx, stop := signal.NotifyContext(cmd.Context(), os.Interrupt, syscall.SIGTERM)
			defer stop()
			statuses := make([]gateway.Status, len(gateways))
			for i, g := range gateways {
				if statuses[i] = g.Status(); *connect {
					if statuses[i], err = tryBackends(ctx, g); err != nil {
						return err
					}
				}
			}
			p.answer(statuses, func() {
				for _, status := range statuses {
					p.line("The config of gateway %s is valid.", status.Name)
					showStatus(p, status)
				}
			})
			if slices.ContainsFunc(statuses, func(s gateway.Status) bool { return len(s.Warnings) > 0 || slices.ContainsFunc(s.Backends, isFailing) }) {
				return exitNo
			}
			return nil
		})
	})
}

func tryBackends(ctx context.Context, g *gateway.Gateway) (gateway.Status, error) {
	failures, err := g.Try(ctx, inbound.LocalCaller())
	status := g.Status()
	for i := range status.Backends {
		b := &status.Backends[i]
		switch failure := failures[b.Name]; {
		case failure == nil:
			b.State = "ok"
		// No stored login and no caller's token is at hand here.
		case failure.Code == wire.CodeLoginRequired, b.Personal && b.State != upstream.Failing:
			b.State, b.Problems = "untried", append(b.Problems, "it takes a caller's credentials: "+failure.Message)
		default:
			b.State, b.Error = upstream.Failing, cmp.Or(b.Error, failure.Message)
		}
	}
	if len(failures) > 0 && len(failures) < len(status.Backends) {
		for _, warning := range g.Unmatched() {
			if !slices.Contains(status.Warnings, warning) {
				status.Warnings = append(status.Warnings, warning+" of the backends that have answered")
			}
		}
	}
	return status, cmp.Or(err, ctx.Err())
}
