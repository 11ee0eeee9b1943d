package router

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/caddymcpgateway/caddy-mcp-gateway/internal/catalog"
	"github.com/caddymcpgateway/caddy-mcp-gateway/wire"
)

// The names of the meta-tools.
const (
	searchTools    = "search_tools"
	getToolDetails = "get_tool_details"
	useTool        = "use_tool"
	useReadOnly    = "use_read_only_tool"
	listPackages   = "list_tool_packages"
	listTools      = "list_tools"
	getHelp        = "get_help"
	authenticate   = "authenticate"
	healthCheck    = "health_check_all"
)

type metaTool struct {
	name, description string
	// parameters has the required ones first.
	parameters []parameter
	required   int
	acts       bool
}

type parameter struct {
	name, kind string
	// more is further members of its schema.
	more string
}

var (
	packageID = parameter{name: "package_id", kind: "string"}
	toolID    = parameter{name: "tool_id", kind: "string"}
	detail    = parameter{"detail", "string", `,"enum":["brief","full"],"description":"full adds the schemas"`}
	limit     = parameter{name: "limit", kind: "integer"}
	forUse    = []parameter{packageID, toolID,
		{"args", "object", `,"additionalProperties":true,"description":"As the tool's inputSchema says"`},
		{"dry_run", "boolean", `,"description":"Only check the call"`},
	}
)

// allMetaTools is in every prompt, so each word must earn its place.
var allMetaTools = []*metaTool{
	{name: searchTools, required: 1, parameters: []parameter{{"query", "string", `,"description":"What you want to do"`}, limit, packageID, detail},
		description: "Find tools for a task, best first. Start here. Packages: "},
	{name: getToolDetails, required: 2, parameters: []parameter{packageID, toolID},
		description: "Get a tool's full description and inputSchema. Do this before its first use."},
	{name: useTool, required: 2, parameters: forUse, acts: true,
		description: "Call a tool of a package."},
	{name: useReadOnly, required: 2, parameters: forUse,
		description: "Call a tool that is marked read_only. Prefer this to use_tool for those."},
	{name: listPackages,
		description: "List the packages, with what each is for."},
	{name: listTools, parameters: []parameter{packageID, detail, limit, {"cursor", "string", `,"description":"A next_cursor"`},
		{"etag", "string", `,"description":"An earlier etag, to ask whether anything has changed"`}},
		description: "List the tools of one package, with its instructions, or of all."},
	{name: authenticate, required: 1, parameters: []parameter{packageID}, acts: true,
		description: "Have the user log in to a package that needs it."},
	{name: healthCheck,
		description: "Tell which packages work, and why others do not."},
	{name: getHelp, parameters: []parameter{packageID},
		description: "Explain how to use these tools, or a package."},
}

var metaTools = func() map[string]*metaTool {
	byName := map[string]*metaTool{}
	for _, t := range allMetaTools {
		byName[t.name] = t
	}
	return byName
}()

func metaDefinitions(packageNames string) (definitions []wire.Value) {
	for _, t := range allMetaTools {
		properties, required, description := wire.NewObject(), []string(nil), t.description
		for i, p := range t.parameters {
			if properties = properties.With(p.name, fmt.Appendf(nil, `{"type":%q%s}`, p.kind, p.more)); i < t.required {
				required = append(required, p.name)
			}
		}
		schema := wire.Object{}.With("type", wire.String("object")).With("properties", properties.Value())
		if required != nil {
			schema = schema.With("required", wire.Strings(required...))
		}
		if t.name == searchTools {
			description += packageNames
		}
		definitions = append(definitions, wire.Object{}.With("name", wire.String(t.name)).With("description", wire.String(description)).
			With("inputSchema", schema.Value()).With("annotations", fmt.Appendf(nil, `{"readOnlyHint":%t}`, !t.acts)).Value())
	}
	return definitions
}

// Call is a call of a meta-tool, with arguments that fit it.
type Call struct {
	tool      *metaTool
	arguments wire.Object
	// decoded is set if args came as text.
	decoded bool
	// PackageID and ToolID are empty if it names none.
	PackageID, ToolID string
}

// Parse returns nil for the params of a tools/call that is not for a meta-tool.
// It refuses what it does not know: with args or dry_run misspelt, a tool would run as nobody meant it to.
func Parse(params wire.Object) (*Call, error) {
	t := metaTools[params.Get("name").Text()]
	if t == nil {
		return nil, nil //nolint:nilnil // It is another tool's.
	}
	c := &Call{tool: t, arguments: params.Get("arguments").Object()}
	for name, value := range c.arguments.All() {
		i := slices.IndexFunc(t.parameters, func(p parameter) bool { return p.name == name })
		if i < 0 {
			return nil, t.mistake("has no parameter " + wire.Excerpt(name))
		}
		if name == "args" && value.IsString() { // Models often write an object that has no schema as text.
			value, _ = wire.ParseValue([]byte(value.Text()))
			c.decoded = true
			if c.arguments = c.arguments.With(name, value); !value.IsObject() {
				return nil, t.mistake("needs args to be an object")
			}
		}
		if value.IsSet() && !t.parameters[i].fits(value) {
			return nil, t.mistake(fmt.Sprintf("needs %s to be of type %s", name, t.parameters[i].kind))
		}
	}
	for _, p := range t.parameters[:t.required] {
		if c.text(p.name) == "" {
			return nil, t.mistake("needs " + p.name)
		}
	}
	c.PackageID, c.ToolID = c.text(packageID.name), c.text(toolID.name)
	return c, nil
}

func (p parameter) fits(value wire.Value) bool {
	switch p.kind {
	case "object":
		return value.IsObject()
	case "boolean":
		return value.IsTrue() || string(value) == "false"
	case "integer":
		_, ok := value.Int()
		return ok
	}
	return value.IsString()
}

func (t *metaTool) mistake(fault string) Mistake {
	names := make([]string, len(t.parameters))
	for i, p := range t.parameters {
		names[i] = p.name
	}
	return Mistake(fmt.Sprintf("%s %s; its parameters are: %s", t.name, fault, cmp.Or(strings.Join(names, ", "), "none")))
}

func (c *Call) text(name string) string { return c.arguments.Get(name).Text() }

// Name returns that of the meta-tool.
func (c *Call) Name() string { return c.tool.name }

// Uses reports whether the call stands for one of a backend's tool.
func (c *Call) Uses() bool { return c.tool.name == useTool || c.tool.name == useReadOnly }

// Suits returns why the call must not go to the tool that it names, or nil.
func (c *Call) Suits(route *catalog.Route) error {
	switch {
	case c.tool.name == useReadOnly && !route.Item.ReadOnly:
		return Mistake(fmt.Sprintf("the tool %s is not marked read-only, so it was not called; call it with use_tool", wire.Excerpt(c.ToolID)))
	case c.arguments.Get("args", "dry_run").IsTrue() && route.Target.Definition.Get("inputSchema", "properties", "dry_run") == nil:
		return Mistake("the tool has no dry_run of its own, so it was not called; put dry_run beside args, not in it")
	}
	return nil
}

// LogsIn reports whether the call asks for a login.
func (c *Call) LogsIn() bool { return c.tool.name == authenticate }

// ChecksHealth reports whether the call asks for the backends to be tried.
func (c *Call) ChecksHealth() bool { return c.tool.name == healthCheck }

// DryRun reports whether the tool must not be called.
func (c *Call) DryRun() bool { return c.arguments.Get("dry_run").IsTrue() }

// Unwrap returns the request as it would be for the tool itself. Routing replaces the name, which here only tells calls apart.
func (c *Call) Unwrap(m *wire.Message) *wire.Message {
	args := c.arguments.Get("args")
	if !args.IsSet() {
		args = wire.EmptyObject
	}
	m = m.WithBody(m.Body.With("name", wire.String(c.PackageID+":"+c.ToolID)).With("arguments", args))
	if c.decoded {
		return m.Rescanned()
	}
	return m
}
