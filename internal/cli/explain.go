package cli

import (
	"net/http"

	"github.com/spf13/cobra"

	"github.com/caddymcpgateway/caddy-mcp-gateway/checks"
	"github.com/caddymcpgateway/caddy-mcp-gateway/internal/admin"
	"github.com/caddymcpgateway/caddy-mcp-gateway/internal/gateway"
)

func explainCommand() *cobra.Command {
	q := new(admin.Question)
	cmd := callerFlags(&cobra.Command{
		Use: "explain <tool> [<arguments>]", Short: "Shows what each check would make of a call, without making it", Args: cobra.RangeArgs(1, 2),
		Long: "The tool is written as clients see it, or as backend:name. The arguments are a JSON object, or - for standard input.",
	}, q)
	cmd.Flags().StringVar(&q.Conversation, "session", "", "An open conversation, whose caller and history are to count")
	for _, flag := range []string{"caller", "name", "group", "claims"} {
		cmd.MarkFlagsMutuallyExclusive("session", flag)
	}
	return adminCommand(cmd, func(p *printer, caddy *running, args []string) error {
		arguments, err := readArguments(args[1:])
		if err != nil {
			return err
		}
		q.Tool, q.Arguments = args[0], []byte(arguments)
		e, err := ask[gateway.Explanation](caddy, http.MethodPost, q, "explain")
		if err != nil {
			return err
		}
		p.answer(e, func() {
			table(p, e.Findings, "", "CHECK VERDICT RULE REASON", func(f checks.Finding) []any { return []any{f.Check, f.Ruling, f.Rule, f.Reason} })
			p.line("")
			p.line("%s: %s:%s for %s", words(string(e.Ruling), byWhat(e.Finding)), e.Backend, e.Tool, e.Caller)
		})
		return map[checks.Ruling]error{checks.RulingDeny: exitNo, checks.RulingHold: exitNeedsPerson, checks.RulingUnknown: exitNeedsPerson}[e.Ruling]
	})
}

func byWhat(f checks.Finding) string {
	if f.Check == "" {
		return ""
	}
	return "(" + words(f.Check, f.Rule) + ")"
}
