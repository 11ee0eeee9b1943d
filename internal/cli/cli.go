// Package cli adds the command "caddy mcp".
package cli

import (
	caddycmd "github.com/caddyserver/caddy/v2/cmd"
	"github.com/spf13/cobra"
)

func init() {
	caddycmd.RegisterCommand(caddycmd.Command{
		Name:  "mcp",
		Usage: "<command>",
		Short: "Runs, checks and operates MCP gateways",
		CobraFunc: func(cmd *cobra.Command) {
			cmd.Args, cmd.RunE = cobra.NoArgs, func(cmd *cobra.Command, _ []string) error { return cmd.Help() }
			cmd.AddCommand(serveCommand(), connectCommand(), checkCommand(), toolsCommand(), callCommand(), replayCommand(),
				statusCommand(), sessionsCommand(), restartCommand(), approvalsCommand(), pinsCommand(), loginCommand(), logoutCommand(), explainCommand(), consoleCommand())
		},
	})
}
