package cli

import (
	"bufio"
	"cmp"
	"errors"
	"fmt"
	"net/http"
	"os"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"golang.org/x/term"

	"github.com/caddymcpgateway/caddy-mcp-gateway/approval"
	"github.com/caddymcpgateway/caddy-mcp-gateway/checks/rugpull"
	"github.com/caddymcpgateway/caddy-mcp-gateway/wire"
)

// tokenVariable has a reviewer's token. A flag would show it to every process.
const tokenVariable = "MCP_REVIEWER_TOKEN" //nolint:gosec // It is the name.

func (c *running) useToken() { c.token = strings.TrimSpace(os.Getenv(tokenVariable)) }

// confirm keeps an agent with a shell from approving for itself in passing. One that is set on it can use the admin endpoint.
func (c *running) confirm(question string, show func(p *printer)) error {
	if c.token != "" {
		return nil
	}
	if !term.IsTerminal(int(os.Stdin.Fd())) {
		return exitNeedsPerson.because(errors.New("this is for a person to decide: run it at a terminal, or with the reviewer token in " + tokenVariable))
	}
	prompt := &printer{out: bufio.NewWriter(os.Stderr)}
	show(prompt)
	_, _ = fmt.Fprint(prompt.out, question, " Type yes: ")
	if err := prompt.out.Flush(); err != nil {
		return err
	}
	if answer, _ := bufio.NewReader(os.Stdin).ReadString('\n'); !strings.EqualFold(strings.TrimSpace(answer), "yes") {
		return exitNeedsPerson.because(errors.New("that was not confirmed, so nothing has changed"))
	}
	return nil
}

func approvalsCommand() *cobra.Command {
	return listing("approvals", "Lists, approves and rejects held calls", func(p *printer, caddy *running, _ []string) error {
		pending, err := ask[[]approval.Request](caddy, http.MethodGet, nil, "approvals")
		if err == nil {
			p.answer(pending, func() {
				table(p, pending, "No call is waiting.", "ID GATEWAY CALLER BACKEND TOOL EXPIRES_IN RULE ARGUMENTS", func(r approval.Request) []any {
					return []any{r.ID, r.Gateway, r.Caller, r.Backend, cmp.Or(r.Tool, r.Target), -since(r.Expires), r.Rule, wire.Shorten(string(r.Arguments), 80)}
				})
			})
		}
		return err
	}, decideCall("approve", "Lets a held call run"), decideCall("reject", "Refuses a held call"))
}

func decideCall(verb, short string) *cobra.Command {
	cmd := &cobra.Command{Use: verb + " <id>", Short: short, Args: cobra.ExactArgs(1)}
	comment := cmd.Flags().String("comment", "", "What to record with it; the model reads that of a rejection")
	return adminCommand(cmd, func(p *printer, caddy *running, args []string) error {
		if caddy.useToken(); verb == "approve" {
			if err := confirmCall(caddy, args[0]); err != nil {
				return err
			}
		}
		r, err := ask[approval.Request](caddy, http.MethodPost, map[string]string{"comment": *comment}, "approvals", args[0], verb)
		if err == nil {
			p.answer(r, func() { p.line("%s %s of %s for %s", r.State, cmp.Or(r.Tool, r.Target), r.Backend, r.Caller) })
		}
		return err
	})
}

func confirmCall(caddy *running, id string) error {
	pending, err := ask[[]approval.Request](caddy, http.MethodGet, nil, "approvals")
	i := slices.IndexFunc(pending, func(r approval.Request) bool { return r.ID == id })
	if err != nil || i < 0 {
		return cmp.Or(err, approval.ErrUnknown)
	}
	return caddy.confirm("Approve this call?", func(p *printer) {
		r := pending[i]
		p.json(r.Arguments)
		p.line("%s wants %s of %s with the arguments above. It is held by: %s", r.Caller, cmp.Or(r.Tool, r.Target), r.Backend, words(r.Rule, r.Reason))
	})
}

func pinsCommand() *cobra.Command {
	diff := adminCommand(&cobra.Command{Use: "diff [<ids...>]", Short: "Shows how they have changed"}, func(p *printer, caddy *running, ids []string) error {
		changes, err := changesOf(caddy, ids)
		if err == nil {
			p.answer(changes, func() { showDiffs(p, changes) })
		}
		return err
	})
	return listing("pins", "Reviews definitions that backends have changed", func(p *printer, caddy *running, _ []string) error {
		changes, err := changesOf(caddy, nil)
		if err == nil {
			p.answer(changes, func() { showChanges(p, changes) })
		}
		return err
	}, diff, decideChanges("accept", "Lets clients use them"), decideChanges("reject", "Keeps them withheld"))
}

// changesOf returns all if there are no ids.
func changesOf(caddy *running, ids []string) ([]rugpull.Change, error) {
	changes, err := ask[[]rugpull.Change](caddy, http.MethodGet, nil, "pins")
	for _, id := range ids {
		if err == nil && !slices.ContainsFunc(changes, func(c rugpull.Change) bool { return c.ID == id }) {
			err = fmt.Errorf("there is no change %q", id)
		}
	}
	return slices.DeleteFunc(changes, func(c rugpull.Change) bool { return len(ids) > 0 && !slices.Contains(ids, c.ID) }), err
}

const noChanges = "No definition has changed."

func showChanges(p *printer, changes []rugpull.Change) {
	table(p, changes, noChanges, "ID GATEWAY BACKEND KIND NAME STATE AGE USER", func(c rugpull.Change) []any {
		return []any{c.ID, c.Gateway, c.Backend, c.Kind, c.Name, c.State, since(c.Seen), c.User}
	})
}

func showDiffs(p *printer, changes []rugpull.Change) {
	if len(changes) == 0 {
		p.line(noChanges)
	}
	for _, c := range changes {
		p.line("%s: %s of %s, %s", c.ID, words(string(c.Kind), c.Name), c.Backend, c.State)
		p.lines(c.Diff)
	}
}

func decideChanges(verb, short string) *cobra.Command {
	return adminCommand(&cobra.Command{Use: verb + " <ids...>", Short: short, Args: cobra.MinimumNArgs(1)}, func(p *printer, caddy *running, ids []string) error {
		caddy.useToken()
		changes, err := changesOf(caddy, ids)
		if err == nil && verb == "accept" {
			err = caddy.confirm("Accept this?", func(p *printer) { showDiffs(p, changes) })
		}
		if err == nil {
			changes, err = ask[[]rugpull.Change](caddy, http.MethodPost, nil, "pins", strings.Join(ids, ","), verb)
		}
		if err == nil {
			p.answer(changes, func() { showChanges(p, changes) })
		}
		return err
	})
}
