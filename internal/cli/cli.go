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
		Short: "Runs an MCP gateway without a Caddyfile",
		CobraFunc: func(cmd *cobra.Command) {
			cmd.AddCommand(serveCommand(), connectCommand())
		},
	})
}
