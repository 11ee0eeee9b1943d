package cli

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/caddyserver/caddy/v2"
	"github.com/spf13/cobra"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/caddymcpgateway/caddy-mcp-gateway/backends"
	"github.com/caddymcpgateway/caddy-mcp-gateway/backends/remote"
	"github.com/caddymcpgateway/caddy-mcp-gateway/internal/catalog"
	"github.com/caddymcpgateway/caddy-mcp-gateway/wire"
)

// client speaks to any MCP server, as the gateway does to a backend.
type client struct{ *backends.Conn }

// bystander is a client's side of a connection, which offers nothing and shows progress.
type bystander struct{}

func (bystander) Limits() wire.Limits { return wire.Limits{MaxMessage: maxLine} }
func (bystander) Output(_, _ string)  {}
func (bystander) Missed()             {}

func (bystander) Notification(m *wire.Message) {
	if text := m.Body.Get("message").Text(); m.Method == wire.NotifyProgress && text != "" {
		fmt.Fprintln(os.Stderr, wire.Legible(text))
	}
}

func (bystander) Request(context.Context, *wire.Message) *wire.Message {
	return wire.Errorf(wire.CodeMethodNotFound, "this client answers no questions").Response(nil)
}

// clientCommand completes a command whose first argument is a URL.
func clientCommand(cmd *cobra.Command, run func(ctx context.Context, p *printer, c client, args []string) error) *cobra.Command {
	flags := cmd.Flags()
	headers := flags.StringArrayP("header", "H", nil, "A header to send, such as 'Authorization: Bearer {env.TOKEN}'")
	era := flags.String("era", "", "Insist on sessions or on stateless (default: whichever the server speaks)")
	timeout := flags.Duration("timeout", time.Minute, "How long all of it may take")
	return command(cmd, func(p *printer, args []string) error {
		ctx, cancel := context.WithTimeoutCause(cmd.Context(), *timeout, fmt.Errorf("no answer came within the --timeout of %s; the call may still be running, or waiting for approval", *timeout))
		defer cancel()
		conn, err := dial(ctx, args[0], *headers, *era)
		if err != nil {
			return err
		}
		defer conn.Close()
		return run(ctx, p, client{conn}, args[1:])
	})
}

func dial(ctx context.Context, address string, headers []string, era string) (*backends.Conn, error) {
	revision, ok := map[string]wire.Revision{"": wire.StatelessRevision, "stateless": wire.StatelessRevision, "sessions": wire.NewestSessionRevision}[era]
	if !ok {
		return nil, errors.New("--era takes sessions or stateless")
	}
	parsed, err := parseHeaders(headers)
	server := &remote.HTTP{Endpoint: remote.Endpoint{URL: address, Headers: parsed}}
	if err := errors.Join(err, server.Provision(caddy.Context{})); err != nil {
		return nil, err
	}
	conn, err := backends.Connect(ctx, server, &backends.Options{
		Host: bystander{}, Profile: backends.Profile{Revision: revision, Capabilities: "{}"}, Known: revision, Identity: wire.Value(`{"name":"caddy-mcp","version":"1"}`),
	})
	if status, ok := errors.AsType[*backends.StatusError](err); ok && (status.Status == http.StatusUnauthorized || status.Status == http.StatusForbidden) {
		err = fmt.Errorf("the server answered HTTP %d; give a token that it accepts with -H 'Authorization: Bearer {env.TOKEN}'", status.Status)
	}
	if err == nil && era != "" && conn.Server().Revision.Stateless() != revision.Stateless() {
		conn.Close()
		err = fmt.Errorf("the server speaks %s, which is not of the era %s", conn.Server().Revision, era)
	}
	if err != nil {
		return nil, exitUnreachable.because(err)
	}
	return conn, nil
}

func (c client) tools(ctx context.Context) ([]wire.Value, error) {
	pages, err := catalog.ReadPages(ctx, func(ctx context.Context, m *wire.Message) (*wire.Message, error) {
		return c.Call(ctx, &backends.Call{Message: m, Listener: bystander{}})
	}, wire.MethodListTools, catalog.Tools.Field())
	if err != nil {
		return nil, exitNo.because(err)
	}
	return pages.Items, nil
}

func toolsCommand() *cobra.Command {
	return clientCommand(&cobra.Command{Use: "tools <url>", Short: "Lists the tools of any MCP server", Args: cobra.ExactArgs(1)},
		func(ctx context.Context, p *printer, c client, _ []string) error {
			tools, err := c.tools(ctx)
			if err == nil {
				p.answer(json.RawMessage(wire.Array(tools...)), func() {
					table(p, tools, "It has no tools.", "NAME DESCRIPTION", func(tool wire.Value) []any {
						summary, _, _ := strings.Cut(strings.TrimSpace(tool.Get("description").Text()), "\n")
						return []any{wire.Shorten(tool.Get("name").Text(), 128), wire.Shorten(summary, 100)}
					})
				})
			}
			return err
		})
}

func callCommand() *cobra.Command {
	return clientCommand(&cobra.Command{
		Use: "call <url> <tool> [<arguments>]", Short: "Calls a tool of any MCP server", Args: cobra.RangeArgs(2, 3),
		Long: "The arguments are a JSON object, or - for standard input.",
	}, func(ctx context.Context, p *printer, c client, args []string) error {
		arguments, err := readArguments(args[1:])
		if err != nil {
			return err
		}
		response, err := c.call(ctx, args[0], arguments)
		if err != nil {
			return exitUnreachable.because(err)
		}
		result := response.Body
		p.answer(json.RawMessage(result.Value()), func() { showResult(p, result) })
		switch {
		case response.Kind == wire.Failure:
			return exitNo.because(fmt.Errorf("%s (code %d)", response.Err().Message, response.Err().Code))
		case result.Get("resultType").Text() == wire.ResultInputRequired:
			return exitNeedsPerson.because(errors.New("the tool asks for input, which this client cannot give"))
		case result.Get("isError").IsTrue():
			return exitNo
		}
		return nil
	})
}

func (c client) call(ctx context.Context, tool string, arguments wire.Value) (*wire.Message, error) {
	params := wire.Object{}.With("name", wire.String(tool)).With("arguments", arguments).WithMeta(wire.MetaProgressToken, wire.Int(1))
	call := &backends.Call{Message: wire.NewRequest(wire.MethodCallTool, params), Listener: bystander{}}
	if c.Server().Revision.Stateless() { // Its definition says which arguments go into headers too.
		tools, _ := c.tools(ctx) // The call meets any failure too.
		if i := slices.IndexFunc(tools, func(t wire.Value) bool { return t.Get("name").Text() == tool }); i >= 0 {
			call.ParamHeaders, _ = wire.ParamHeaders(tools[i].Get("inputSchema"))
		}
	}
	return c.Call(ctx, call)
}

func showResult(p *printer, result wire.Object) {
	shown := false
	for block := range result.Get("content").Elements() {
		if shown = true; block.Get("type").Text() == "text" {
			p.lines(block.Get("text").Text())
		} else {
			p.line("[%s of %d bytes, which --json shows]", block.Get("type").Text(), len(block))
		}
	}
	if structured := result.Get("structuredContent"); !shown && structured != nil {
		p.json(json.RawMessage(structured))
	}
}

// readArguments takes what is left of the command line: nothing, JSON, or "-".
func readArguments(rest []string) (_ wire.Value, err error) {
	if len(rest) == 0 {
		return wire.EmptyObject, nil
	}
	text := []byte(rest[0])
	if rest[0] == "-" {
		if text, err = io.ReadAll(transform.NewReader(io.LimitReader(os.Stdin, maxLine), unicode.BOMOverride(transform.Nop))); err != nil {
			return nil, err
		}
	}
	arguments, err := wire.ParseValue(text)
	if err != nil || !arguments.IsObject() {
		return nil, errors.Join(errors.New(`the arguments must be one JSON object of at most 32 MiB, such as '{"text": "hello"}'`), err)
	}
	return arguments, nil
}
