package condition

import (
	"errors"

	"cel.dev/cel-go/cel"
	"cel.dev/cel-go/common/ast"
	"cel.dev/cel-go/common/operators"
	"cel.dev/cel-go/common/types"
	"cel.dev/cel-go/common/types/ref"
	"github.com/caddyserver/caddy/v2"

	"github.com/caddymcpgateway/caddy-mcp-gateway/checks"
)

// historyVariable holds the answers to an expression's calls of called(). No expression can spell it.
const historyVariable = "@called"

// calledMacro takes the arguments of called() at load, so that the gateway knows what to remember.
func (c *Condition) calledMacro() cel.EnvOption {
	return cel.Macros(cel.GlobalVarArgMacro("called", func(factory cel.MacroExprFactory, _ ast.Expr, args []ast.Expr) (ast.Expr, *cel.Error) {
		recall, err := parseRecall(args)
		if err != nil {
			return nil, factory.NewError(factory.NewIdent("called").ID(), err.Error())
		}
		c.asked = append(c.asked, recall)
		return factory.NewCall(operators.Index, factory.NewIdent(historyVariable), factory.NewLiteral(types.Int(len(c.asked)-1))), nil
	}))
}

func parseRecall(args []ast.Expr) (recall checks.Recall, err error) {
	var texts []string
	for _, arg := range args {
		if text, ok := arg.AsLiteral().(types.String); ok {
			texts = append(texts, string(text))
		}
	}
	if len(texts) != len(args) || len(texts) == 0 || len(texts) > 2 {
		return recall, errors.New(`write called("<pattern>") or called("<pattern>", "<duration>"), with literal strings`)
	}
	if len(texts) == 2 {
		if recall.Within, err = caddy.ParseDuration(texts[1]); err != nil || recall.Within <= 0 {
			return recall, errors.New(`the second argument of called must be a positive duration, such as "1h"`)
		}
	}
	recall.Pattern, err = checks.Restricting(texts[0])
	return recall, err
}

// Recalls returns what the conditions ask of a caller's history.
func Recalls(conditions []*Condition) (recalls []checks.Recall) {
	for _, c := range conditions {
		recalls = append(recalls, c.asked...)
	}
	return recalls
}

// Patterns returns the patterns that the conditions have.
func Patterns(conditions []*Condition) (patterns []checks.Pattern) {
	for _, recall := range Recalls(conditions) {
		patterns = append(patterns, recall.Pattern)
	}
	return patterns
}

func (f *facts) history() ref.Val {
	answers := make([]ref.Val, len(f.condition.asked))
	for i, recall := range f.condition.asked {
		called, known := f.message.Conversation.HasCalled(recall.Pattern)
		if recall.Within > 0 && f.blanks.Hides(checks.FactHistory) {
			known = false
		} else if recall.Within > 0 {
			has, err := recall.HasCalled(f.message, f.caller)
			called, known = has, err == nil
		}
		if !known {
			return types.NewErr("what has been called cannot be established")
		}
		answers[i] = types.Bool(called)
	}
	return types.NewRefValList(types.DefaultTypeAdapter, answers)
}
