package cli

import (
	"cmp"
	"encoding/json"
	"fmt"
	"net/http"
	"os"
	"slices"

	"github.com/caddyserver/caddy/v2/caddyconfig"
	"github.com/spf13/cobra"

	"github.com/caddymcpgateway/caddy-mcp-gateway/internal/admin"
	"github.com/caddymcpgateway/caddy-mcp-gateway/internal/console"
	"github.com/caddymcpgateway/caddy-mcp-gateway/internal/gateway"
	"github.com/caddymcpgateway/caddy-mcp-gateway/internal/sandbox"
	"github.com/caddymcpgateway/caddy-mcp-gateway/internal/upstream"
)

func statusCommand() *cobra.Command {
	return adminCommand(&cobra.Command{Use: "status", Short: "Shows each backend's health", Args: cobra.NoArgs}, func(p *printer, caddy *running, _ []string) error {
		all, err := ask[[]admin.Status](caddy, http.MethodGet, nil, "status")
		if err != nil {
			return err
		}
		p.answer(all, func() {
			if len(all) == 0 {
				p.line("This Caddy has no gateway.")
			}
			for _, status := range all {
				p.line("Gateway %s, conversations: %d", status.Name, status.Conversations)
				showStatus(p, status.Status)
			}
		})
		if len(all) == 0 || slices.ContainsFunc(all, func(s admin.Status) bool { return isUnwell(s.Status) }) {
			return exitNo
		}
		return nil
	})
}

func isFailing(b upstream.Status) bool { return b.State == upstream.Failing }

func isUnwell(s gateway.Status) bool {
	return s.StoreError != "" || slices.ContainsFunc(s.Backends, isFailing) ||
		slices.ContainsFunc(s.Nodes, func(n gateway.NodeStatus) bool { return n.State == gateway.Unreachable })
}

func showNodes(p *printer, status gateway.Status) {
	table(p, status.Nodes, "", "NODE ADDRESS STATE CONVERSATIONS CONNECTIONS", func(n gateway.NodeStatus) []any {
		return []any{n.ID, n.Address, n.State, n.Conversations, n.Connections}
	})
	for _, n := range status.Nodes {
		if n.Error != "" {
			p.line("error: %s", n.Error)
		}
	}
	if status.StoreError != "" {
		p.line("error: the store is unavailable: %s", status.StoreError)
	}
}

func showStatus(p *printer, status gateway.Status) {
	if status.Nodes != nil {
		showNodes(p, status)
	}
	table(p, status.Backends, "It has no backends.", "BACKEND STATE REVISION TOOLS CONNECTIONS SPARES CONFINEMENT", func(b upstream.Status) []any {
		var confinement *sandbox.Confinement
		if json.Unmarshal(caddyconfig.JSON(b.Confinement, nil), &confinement) != nil || confinement == nil {
			return []any{b.Name, b.State, b.Revision, b.Tools, b.Connections, b.Spares, ""}
		}
		return []any{b.Name, b.State, b.Revision, b.Tools, b.Connections, b.Spares, confinement}
	})
	for _, b := range status.Backends {
		if b.Error != "" {
			p.line("error: %s: %s", b.Name, b.Error)
		}
		for _, line := range b.Stderr {
			p.line("  | %s", line)
		}
		for _, problem := range b.Problems {
			p.line("warning: %s: %s", b.Name, problem)
		}
	}
	for _, warning := range status.Warnings {
		p.line("warning: %s", warning)
	}
	const mostWithheld = 20
	for _, w := range status.Withheld[:min(len(status.Withheld), mostWithheld)] {
		p.line("withheld: %s: %s, by %s: %s", w.Backend, words(string(w.Kind), w.Name), w.Check, w.Rule)
	}
	if more := len(status.Withheld) - mostWithheld; more > 0 {
		p.line("withheld: %d more, which --json shows", more)
	}
}

// listing returns a command that lists by itself, and also when told to.
func listing(use, short string, list func(*printer, *running, []string) error, others ...*cobra.Command) *cobra.Command {
	cmd := adminCommand(&cobra.Command{Use: use, Short: short, Args: cobra.NoArgs}, list)
	cmd.AddCommand(append(others, adminCommand(&cobra.Command{Use: "list", Short: "Lists them", Args: cobra.NoArgs}, list))...)
	return cmd
}

func sessionsCommand() *cobra.Command {
	end := adminCommand(&cobra.Command{Use: "end <id>", Short: "Ends one, with its calls and processes", Args: cobra.ExactArgs(1)},
		func(p *printer, caddy *running, args []string) error {
			return do(p, caddy, http.MethodDelete, nil, "sessions", args[0])
		})
	return listing("sessions", "Lists and ends conversations", func(p *printer, caddy *running, _ []string) error {
		all, err := ask[[]gateway.Summary](caddy, http.MethodGet, nil, "sessions")
		if err == nil {
			p.answer(all, func() {
				heading, clustered := "ID GATEWAY CALLER REVISION AGE IDLE REQUESTS IN_FLIGHT", slices.ContainsFunc(all, func(s gateway.Summary) bool { return s.Node != "" })
				if clustered {
					heading += " NODE"
				}
				table(p, all, "No conversation is open.", heading, func(s gateway.Summary) []any {
					row := []any{s.ID, s.Gateway, s.Caller, s.Revision, since(s.Started), since(s.Active), s.Requests, s.InFlight}
					if clustered {
						row = append(row, s.Node)
					}
					return row
				})
			})
		}
		return err
	}, end)
}

func do(p *printer, caddy *running, method string, body any, path ...string) error {
	done, err := ask[admin.Done](caddy, method, body, path...)
	if err == nil {
		p.answer(done, func() { p.line("%s", done.Done) })
	}
	return err
}

func restartCommand() *cobra.Command {
	return adminCommand(&cobra.Command{Use: "restart <backend>", Short: "Replaces a backend's processes or connections, once their calls have finished", Args: cobra.ExactArgs(1)},
		func(p *printer, caddy *running, args []string) error {
			return do(p, caddy, http.MethodPost, nil, "backends", args[0], "restart")
		})
}

// printLink leaves standard output to the link alone.
func printLink(p *printer, caddy *running, advice string, body any, path ...string) error {
	link, err := ask[admin.Link](caddy, http.MethodPost, body, path...)
	if err == nil {
		p.answer(link, func() {
			fmt.Fprintln(os.Stderr, advice)
			p.line("%s", link.URL)
		})
	}
	return err
}

func consoleCommand() *cobra.Command {
	return adminCommand(&cobra.Command{Use: "console", Short: "Prints a one-time link to the web console", Args: cobra.NoArgs}, func(p *printer, caddy *running, _ []string) error {
		return printLink(p, caddy, fmt.Sprintf("This link logs one browser in, within %.0f minutes:", console.LinkLifetime.Minutes()), nil, "console")
	})
}

func callerFlags(cmd *cobra.Command, q *admin.Question) *cobra.Command {
	flags := cmd.Flags()
	flags.StringVar(&q.Caller, "caller", "", "The caller's id, such as static:ann (default: the user that Caddy runs as)")
	flags.StringVar(&q.Name, "name", "", "Their name (default: as in their latest open conversation)")
	flags.StringArrayVar(&q.Groups, "group", nil, "A group of theirs, or \"\" for none (default: likewise)")
	flags.Func("claims", "Their claims, as a JSON object (default: likewise)", func(text string) error { return json.Unmarshal([]byte(text), &q.Claims) })
	return cmd
}

func loginCommand() *cobra.Command {
	q := new(admin.Question)
	return adminCommand(callerFlags(&cobra.Command{Use: "login <backend>", Short: "Prints the link at which a caller logs in to a backend", Args: cobra.ExactArgs(1)}, q),
		func(p *printer, caddy *running, args []string) error {
			return printLink(p, caddy, cmp.Or(q.Caller, "You")+" can log in at:", q, "backends", args[0], "login")
		})
}

func logoutCommand() *cobra.Command {
	q := new(admin.Question)
	cmd := &cobra.Command{Use: "logout <backend>", Short: "Forgets a caller's login at a backend", Args: cobra.ExactArgs(1)}
	cmd.Flags().StringVar(&q.Caller, "caller", "", "The caller's id, such as static:ann (default: the user that Caddy runs as)")
	return adminCommand(cmd, func(p *printer, caddy *running, args []string) error {
		return do(p, caddy, http.MethodPost, q, "backends", args[0], "logout")
	})
}
