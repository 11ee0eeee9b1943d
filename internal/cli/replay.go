package cli

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/caddymcpgateway/caddy-mcp-gateway/audit"
	"github.com/caddymcpgateway/caddy-mcp-gateway/audit/record"
	"github.com/caddymcpgateway/caddy-mcp-gateway/checks"
	"github.com/caddymcpgateway/caddy-mcp-gateway/internal/gateway"
	"github.com/caddymcpgateway/caddy-mcp-gateway/internal/sensitive"
	"github.com/caddymcpgateway/caddy-mcp-gateway/wire"
)

// replayed is a record, and what another config makes of its calls.
type replayed struct {
	Path string `json:"file"`
	*record.File
	Calls []rejudged `json:"calls,omitempty"`
}

type rejudged struct {
	Line    int            `json:"line"`
	Backend string         `json:"backend"`
	Tool    string         `json:"tool"`
	Was     checks.Ruling  `json:"was"`
	Now     checks.Finding `json:"now"`

	recorded *record.Line
}

func (r rejudged) unknown() bool { return r.Now.Ruling == checks.RulingUnknown }
func (r rejudged) differs() bool { return r.Now.Ruling != r.Was && !r.unknown() }

func replayCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "replay <files...>", Short: "Shows recorded conversations, verifies them, and tries other rules on them", Args: cobra.MinimumNArgs(1)}
	flags := cmd.Flags()
	config, adapter := flags.StringP("config", "c", "", "A config whose rules are to judge the calls"), flags.StringP("adapter", "a", "", "The adapter for that config")
	head := flags.String("head", "", "The digest that Caddy's log has for the file's last line")
	return command(cmd, func(p *printer, paths []string) error {
		if *head != "" && len(paths) > 1 {
			return errors.New("--head is that of one file")
		}
		records, err := readRecords(paths)
		if err == nil && *config != "" {
			err = rehearse(*config, *adapter, func(gateways []*gateway.Gateway) error { return rejudgeAll(cmd.Context(), gateways, records) })
		}
		if err != nil {
			return err
		}
		p.answer(records, func() {
			for _, r := range records {
				if *config == "" {
					showEvents(p, r)
				} else {
					showDifferences(p, r)
				}
				showChain(p, r)
			}
		})
		return judgeReplay(records, *head)
	})
}

func readRecords(paths []string) (records []*replayed, err error) {
	for _, path := range paths {
		content, err := os.ReadFile(path) //nolint:gosec // The user's own choice.
		if err != nil {
			return nil, err
		}
		file, err := record.Read(content)
		if err != nil {
			return nil, fmt.Errorf("%s: %w", path, err)
		}
		records = append(records, &replayed{Path: path, File: file})
	}
	return records, nil
}

func judgeReplay(records []*replayed, head string) (verdict error) {
	for _, r := range records {
		switch {
		case head != "" && r.Head != head:
			return exitNo.because(fmt.Errorf("%s does not end in the line that --head names", r.Path))
		case r.Broken != 0, slices.ContainsFunc(r.Calls, rejudged.differs):
			verdict = exitNo
		case r.Torn != nil, slices.ContainsFunc(r.Calls, rejudged.unknown):
			verdict = cmp.Or[error](verdict, exitNeedsPerson)
		}
	}
	return verdict
}

func rejudgeAll(ctx context.Context, gateways []*gateway.Gateway, records []*replayed) error {
	for _, r := range records {
		i := slices.IndexFunc(gateways, func(g *gateway.Gateway) bool { return len(gateways) == 1 || g.Name() == r.Lines[0].Gateway })
		if i < 0 {
			return fmt.Errorf("%s is of the gateway %s, which the config does not have", r.Path, r.Lines[0].Gateway)
		}
		r.Calls = ruledCalls(r.Lines)
		history := new(checks.Conversation)
		for j, call := range r.Calls {
			r.Calls[j].Now = gateways[i].Reconsider(ctx, history, gateway.RecordedCall{
				CallerID: call.recorded.Caller, Ran: call.recorded.Kind == audit.Call, Backend: call.Backend, Tool: call.Tool, Arguments: argumentsOf(call.recorded),
			})
		}
	}
	return nil
}

// argumentsOf returns nil if the record has them only as a digest, or with parts masked.
func argumentsOf(line *record.Line) wire.Value {
	if line.Arguments == "" {
		return wire.EmptyObject
	}
	if arguments, err := wire.ParseValue(line.Body); err == nil && !bytes.Contains(arguments, []byte(sensitive.MaskMark)) {
		return arguments
	}
	return nil
}

// ruledCalls returns the tool calls that ran, and those that a rule of access or a reviewer refused.
func ruledCalls(lines []record.Line) (calls []rejudged) {
	for i := range lines {
		line := &lines[i]
		call := rejudged{Line: line.Number, Backend: line.Backend, Tool: line.Tool, Was: checks.RulingAllow, recorded: line}
		switch {
		case line.Method != wire.MethodCallTool:
			continue
		case line.Kind == audit.Call, line.Outcome == audit.Unapproved:
			if strings.Contains(line.Rule, "require") { // Any other hold is that of a check which is not asked again.
				call.Was = checks.RulingHold
			}
		case line.Kind == audit.Denial && slices.Contains([]string{"policy", "approval", "servers_from"}, line.Check):
			call.Was = checks.RulingDeny
		default:
			continue
		}
		calls = append(calls, call)
	}
	return calls
}

func showEvents(p *printer, r *replayed) {
	p.line("%s", words(r.Lines[0].Conversation, r.Lines[0].Caller, r.Lines[0].Time.Format(time.DateOnly)))
	table(p, r.Lines, "", "LINE UTC EVENT BACKEND WHAT DETAIL", func(l record.Line) []any {
		var took string
		if l.Microseconds != 0 {
			took = (time.Duration(l.Microseconds) * time.Microsecond).String()
		}
		return []any{l.Number, l.Time.Format("15:04:05.000"), l.Kind, l.Backend, cmp.Or(l.Tool, l.Target, l.Method),
			words(string(l.Outcome), took, l.Reviewer, byWhat(checks.Finding{Check: l.Check, Rule: l.Rule}), wire.Shorten(words(l.Reason, string(l.Body)), 160))}
	})
}

func showDifferences(p *printer, r *replayed) {
	notable := slices.DeleteFunc(slices.Clone(r.Calls), func(call rejudged) bool { return call.Was == call.Now.Ruling })
	table(p, notable, "No call would be decided differently.", "LINE BACKEND TOOL WAS NOW WHY", func(call rejudged) []any {
		why := byWhat(call.Now)
		if call.unknown() {
			why = words(why, call.Now.Reason)
		}
		return []any{call.Line, call.Backend, call.Tool, call.Was, call.Now.Ruling, why}
	})
	differing := len(slices.DeleteFunc(slices.Clone(notable), rejudged.unknown))
	p.line("Calls: %d. Decided differently: %d. Cannot be judged: %d.", len(r.Calls), differing, len(notable)-differing)
}

func showChain(p *printer, r *replayed) {
	if r.Torn != nil {
		p.line("%s: these lines are not whole: %v", r.Path, r.Torn)
	}
	if r.Broken != 0 {
		p.line("%s: the chain is BROKEN: line %d does not follow from the one before it", r.Path, r.Broken)
	} else {
		p.line("%s: the chain holds, and its head is %s", r.Path, r.Head)
	}
}
