package cli

import (
	"bufio"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"text/tabwriter"
	"time"

	"github.com/spf13/cobra"

	"github.com/caddymcpgateway/caddy-mcp-gateway/wire"
)

// exitCode is an error whose cause has been printed.
type exitCode int

// The exit codes. Any other error is 1.
const (
	exitUnreachable exitCode = 2
	// exitNo is for a command that has worked and found fault: a failing backend, a denial, a broken chain.
	exitNo exitCode = 3
	// exitNeedsPerson is for what a person has yet to confirm, approve or judge.
	exitNeedsPerson exitCode = 4
)

func (c exitCode) Error() string { return fmt.Sprint("exit status ", int(c)) }

// because gives an error its exit code.
func (c exitCode) because(err error) error { return coded{c, err} }

type coded struct {
	code exitCode
	error
}

// printer writes a command's answer. Every text in it may be a client's or a backend's, so none is written as it is.
type printer struct {
	asJSON bool
	out    *bufio.Writer
}

// command completes one with --json, and with exit codes.
func command(cmd *cobra.Command, run func(p *printer, args []string) error) *cobra.Command {
	p := new(printer)
	cmd.Flags().BoolVar(&p.asJSON, "json", false, "Print JSON")
	cmd.Run = func(_ *cobra.Command, args []string) {
		p.out = bufio.NewWriter(os.Stdout)
		err := run(p, args)
		if err = cmp.Or(err, p.out.Flush()); err == nil {
			return
		}
		_ = p.out.Flush()
		code, told := errors.AsType[exitCode](err)
		if !told {
			known, _ := errors.AsType[coded](err)
			code = max(known.code, 1)
			fmt.Fprintln(os.Stderr, "Error:", legibleLines(err.Error()))
		}
		os.Exit(int(code))
	}
	return cmd
}

func legibleLines(text string) string {
	lines := strings.Split(text, "\n")
	for i, line := range lines {
		columns := strings.Split(line, "\t")
		for j := range columns {
			columns[j] = wire.Legible(columns[j])
		}
		lines[i] = strings.Join(columns, "\t")
	}
	return strings.Join(lines, "\n")
}

// answer prints a value as JSON, or has it shown to a person.
func (p *printer) answer(value any, show func()) {
	if p.asJSON {
		p.json(value)
	} else {
		show()
	}
}

func (p *printer) json(value any) {
	var text strings.Builder
	encoder := json.NewEncoder(&text)
	encoder.SetEscapeHTML(false)
	_ = encoder.Encode(value)                                                                           // It has come from JSON, or is made of strings and numbers.
	_, _ = p.out.Write(append(wire.Value(strings.TrimSpace(text.String())).Indented().Visible(), '\n')) // Flush reports a failure.
}

// line prints one, whatever the values hold.
func (p *printer) line(format string, values ...any) {
	_, _ = fmt.Fprintln(p.out, wire.Legible(fmt.Sprintf(format, values...)))
}

// lines prints a text with its line breaks.
func (p *printer) lines(text string) {
	_, _ = fmt.Fprintln(p.out, legibleLines(strings.TrimSuffix(text, "\n")))
}

// table prints a row for each item under the words of heading, or else the sentence for none.
func table[T any](p *printer, items []T, none, heading string, row func(T) []any) {
	if len(items) == 0 {
		p.line("%s", none)
		return
	}
	columns := tabwriter.NewWriter(p.out, 0, 0, 2, ' ', 0)
	_, _ = fmt.Fprintln(columns, strings.ReplaceAll(heading, " ", "\t"))
	for _, item := range items {
		var cells []string
		for _, value := range row(item) {
			cells = append(cells, cmp.Or(wire.Legible(fmt.Sprint(value)), "-"))
		}
		_, _ = fmt.Fprintln(columns, strings.Join(cells, "\t"))
	}
	_ = columns.Flush()
}

func since(then time.Time) time.Duration { return time.Since(then).Round(time.Second) }

// words joins those that are not empty.
func words(all ...string) string {
	return strings.Join(slices.DeleteFunc(all, func(word string) bool { return word == "" }), " ")
}
