package condition

import (
	"strings"

	"cel.dev/cel-go/common/types"
	"cel.dev/cel-go/common/types/ref"
	"cel.dev/cel-go/common/types/traits"
	"cel.dev/cel-go/interpreter"

	"github.com/caddymcpgateway/caddy-mcp-gateway/auth"
	"github.com/caddymcpgateway/caddy-mcp-gateway/checks"
	"github.com/caddymcpgateway/caddy-mcp-gateway/wire"
)

// facts gives an expression its variables, each only when it is asked for.
type facts struct {
	condition *Condition
	caller    *auth.Caller
	target    *checks.Target
	message   *checks.Message
	blanks    *checks.Blanks
}

func (*facts) Parent() interpreter.Activation { return nil }

func (f *facts) ResolveName(name string) (any, bool) {
	if f.blanks != nil && f.blanks.Hides(factIn(name)) {
		return types.NewErr("%s is not known", name), true
	}
	switch name {
	case "caller.id":
		return f.caller.ID, true
	case "caller.name":
		return f.caller.Name, true
	case "caller.groups":
		return f.caller.Groups, true
	case "caller.claims":
		return f.caller.Claims, true
	case "backend":
		return f.target.Backend, true
	case "tool", "prompt", "uri":
		return f.name(kindNamedBy[name]), true
	case "args":
		decoded, err := f.message.DecodedArguments()
		if err != nil {
			return types.WrapErr(err), true
		}
		return strictAdapter{}.NativeToValue(decoded), true
	case historyVariable:
		return f.history(), true
	}
	if hint, ok := strings.CutPrefix(name, "annotations."); ok {
		return f.hint(hint), true
	}
	return nil, false
}

func factIn(variable string) checks.Fact {
	switch {
	case variable == "args":
		return checks.FactArguments
	case variable == "caller.name":
		return checks.FactName
	case variable == "caller.groups":
		return checks.FactGroups
	case variable == "caller.claims":
		return checks.FactClaims
	case strings.HasPrefix(variable, "annotations."):
		return checks.FactAnnotations
	}
	return ""
}

func (f *facts) name(kind checks.Kind) string {
	switch {
	case f.target.Kind != kind:
		return ""
	case kind == checks.Resource:
		return checks.ResolveURI(f.target.Name)
	}
	return f.target.Name
}

// hint applies the defaults of the specification, which take a tool that says nothing for a dangerous one.
func (f *facts) hint(name string) bool {
	annotations := f.target.Definition.Get("annotations")
	readOnly := annotations.Get("readOnlyHint").IsTrue()
	switch name {
	case "destructiveHint":
		return !readOnly && string(annotations.Get(name)) != "false"
	case "openWorldHint":
		return string(annotations.Get(name)) != "false"
	}
	return annotations.Get(name).IsTrue()
}

// strictAdapter makes CEL values of arguments.
type strictAdapter struct{}

func (a strictAdapter) NativeToValue(value any) ref.Val {
	switch value := value.(type) {
	case map[string]any:
		return strictMap{types.NewStringInterfaceMap(a, value), value}
	case []any:
		return types.NewDynamicList(a, value)
	}
	return types.DefaultTypeAdapter.NativeToValue(value)
}

// strictMap fails the look-up of a key that it also has in another letter case.
// A server that ignores case, as those in Go do, would act on a value that the rule never saw.
type strictMap struct {
	traits.Mapper
	members map[string]any
}

func (m strictMap) Find(key ref.Val) (ref.Val, bool) {
	if wanted, ok := key.(types.String); ok {
		for name := range m.members {
			if name != string(wanted) && strings.EqualFold(name, string(wanted)) {
				return types.NewErr("the argument %s differs from %s only in letter case", wire.Excerpt(name), wire.Excerpt(string(wanted))), false
			}
		}
	}
	return m.Mapper.Find(key)
}

func (m strictMap) Get(key ref.Val) ref.Val {
	if value, _ := m.Find(key); value != nil {
		return value
	}
	return m.Mapper.Get(key)
}

func (m strictMap) Contains(key ref.Val) ref.Val {
	value, found := m.Find(key)
	if types.IsError(value) {
		return value
	}
	return types.Bool(found)
}
