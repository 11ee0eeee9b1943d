// Package condition compiles and evaluates the CEL expressions of rules. docs/rules.md is its reference.
package condition

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"cel.dev/cel-go/cel"
	"cel.dev/cel-go/common/ast"
	"cel.dev/cel-go/common/types"
	"cel.dev/cel-go/ext"

	"github.com/caddymcpgateway/caddy-mcp-gateway/auth"
	"github.com/caddymcpgateway/caddy-mcp-gateway/checks"
	"github.com/caddymcpgateway/caddy-mcp-gateway/wire"
)

// loopTimeout bounds an expression that loops over what a client has sent.
const loopTimeout = time.Second

var callerEnvironment = sync.OnceValues(func() (*cel.Env, error) {
	// With dotted names, rather than maps, a misspelled field fails at load.
	return cel.NewEnv(
		cel.Variable("caller.id", cel.StringType),
		cel.Variable("caller.name", cel.StringType),
		cel.Variable("caller.groups", cel.ListType(cel.StringType)),
		cel.Variable("caller.claims", cel.MapType(cel.StringType, cel.DynType)),
		cel.CrossTypeNumericComparisons(true), cel.OptionalTypes(), ext.Strings(),
		cel.ASTValidators(cel.ValidateRegexLiterals(), cel.ValidateDurationLiterals(), cel.ValidateTimestampLiterals()),
	)
})

var requestDeclarations = []cel.EnvOption{
	cel.Variable("backend", cel.StringType),
	cel.Variable("tool", cel.StringType),
	cel.Variable("prompt", cel.StringType),
	cel.Variable("uri", cel.StringType),
	cel.Variable("args", cel.MapType(cel.StringType, cel.DynType)),
	cel.Variable("annotations.readOnlyHint", cel.BoolType),
	cel.Variable("annotations.destructiveHint", cel.BoolType),
	cel.Variable("annotations.idempotentHint", cel.BoolType),
	cel.Variable("annotations.openWorldHint", cel.BoolType),
	cel.Variable(historyVariable, cel.ListType(cel.BoolType)),
	withinFunction, cleanPathFunction,
}

// Condition is a compiled expression.
type Condition struct {
	text    string
	program cel.Program
	loops   bool
	// kinds is what it is about, or nil for everything.
	kinds    []checks.Kind
	usesArgs bool
	// asked is its calls of called(). One without a time is about the conversation.
	asked []checks.Recall
}

// Compile compiles an expression about a request.
func Compile(text string) (*Condition, error) {
	c := &Condition{text: text}
	return c, c.compile(append(slices.Clip(requestDeclarations), c.calledMacro())...)
}

// CompileForCaller compiles an expression about a caller alone.
func CompileForCaller(text string) (*Condition, error) {
	c := &Condition{text: text}
	return c, c.compile()
}

func (c *Condition) compile(declarations ...cel.EnvOption) error {
	env, err := callerEnvironment()
	if err == nil {
		env, err = env.Extend(declarations...)
	}
	if err != nil {
		return err
	}
	checked, issues := env.Compile(c.text)
	if issues.Err() != nil {
		first := issues.Errors()[0]
		return fmt.Errorf("%s, at column %d of %s", strings.TrimSuffix(first.Message, " (in container '')"), first.Location.Column()+1, c.text)
	}
	if output := checked.OutputType(); !output.IsExactType(cel.BoolType) && !output.IsExactType(cel.DynType) {
		return fmt.Errorf("%s is a %s, not true or false", c.text, output)
	}
	for _, reference := range checked.NativeRep().ReferenceMap() {
		variable, _, _ := strings.Cut(reference.Name, ".")
		if kind, ok := kindNamedBy[variable]; ok {
			c.kinds = append(c.kinds, kind)
		}
		c.usesArgs = c.usesArgs || variable == "args"
	}
	if c.kinds == nil && c.usesArgs {
		c.kinds = []checks.Kind{checks.Tool}
	}
	c.loops = len(ast.MatchDescendants(ast.NavigateAST(checked.NativeRep()), ast.KindMatcher(ast.ComprehensionKind))) > 0
	c.program, err = env.Program(checked, cel.EvalOptions(cel.OptOptimize), cel.InterruptCheckFrequency(16))
	return err
}

var kindNamedBy = map[string]checks.Kind{"tool": checks.Tool, "annotations": checks.Tool, "prompt": checks.Prompt, "uri": checks.Resource}

// String returns the expression as it was written.
func (c *Condition) String() string { return c.text }

// Concerns reports whether the expression is about the target: it is if it names
// a variable of the target's kind, or of no kind.
func (c *Condition) Concerns(target *checks.Target) bool {
	return target.Backend != "" && (c.kinds == nil || slices.Contains(c.kinds, target.Kind))
}

// Standing reports whether the expression needs neither arguments nor history, and so can filter lists.
func (c *Condition) Standing() bool { return !c.usesArgs && c.asked == nil }

// Holds evaluates the expression for a request.
func (c *Condition) Holds(ctx context.Context, m *checks.Message) (bool, error) {
	// A call that is under way has been judged by the history before it, and is now a part of that itself.
	if m.Counted && c.asked != nil {
		return false, nil
	}
	holds, err := c.evaluate(ctx, &facts{condition: c, caller: m.Caller, target: m.Target, message: m, blanks: m.Blanks})
	if err == nil && m.Blanks != nil { // The rest of the expression has settled it.
		m.Blanks.Needed = ""
	}
	return holds, err
}

// HoldsFor evaluates a [Condition.Standing] expression. The target is nil for one about a caller alone.
func (c *Condition) HoldsFor(caller *auth.Caller, target *checks.Target) (bool, error) {
	return c.evaluate(context.Background(), &facts{condition: c, caller: caller, target: target})
}

func (c *Condition) evaluate(ctx context.Context, f *facts) (bool, error) {
	evaluate := func() (any, error) {
		value, _, err := c.program.Eval(f)
		return value, err
	}
	if c.loops {
		evaluate = func() (any, error) {
			ctx, cancel := context.WithTimeout(ctx, loopTimeout)
			defer cancel()
			value, _, err := c.program.ContextEval(ctx, f)
			return value, err
		}
	}
	value, err := evaluate()
	if holds, ok := value.(types.Bool); ok || err != nil {
		return bool(holds), err
	}
	return false, errors.New("the result is not true or false")
}

// Failure returns the denial for an expression that could not be evaluated.
func Failure(rule string, err error) checks.Verdict {
	verdict := checks.Deny(rule, "the gateway refused this request, since one of its rules cannot be evaluated for it")
	verdict.Detail = ": " + wire.Shorten(err.Error(), 300)
	return verdict
}
