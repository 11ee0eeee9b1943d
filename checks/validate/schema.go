package validate

import (
	"cmp"
	"errors"
	"fmt"
	"reflect"
	"strings"
	"sync"

	lru "github.com/hashicorp/golang-lru/v2"
	"github.com/santhosh-tekuri/jsonschema/v6"
	"github.com/santhosh-tekuri/jsonschema/v6/kind"

	"github.com/caddymcpgateway/caddy-mcp-gateway/checks"
	"github.com/caddymcpgateway/caddy-mcp-gateway/wire"
)

const (
	maxSchema  = 1 << 20
	maxSchemas = 4096
	// A few lines of schema can make a validator take exponential time, so it gets only so many steps.
	baseSteps, stepsPerByte, mostSteps = 200_000, 4, 4_000_000
	// Arguments above this size get a copy of the schema, so that they keep nobody else waiting for it.
	largestShared = 32 << 10
	maxFaults     = 12
)

// schemas is keyed by the tool's fingerprint, so it serves every gateway and outlasts reloads.
var schemas, _ = lru.New[string, *schema](maxSchemas) // Only a size below one fails.

type schema struct {
	// unusable says why the schema could not be compiled, if it could not.
	unusable error
	compiled *jsonschema.Schema
	copies   sync.Pool

	mu        sync.Mutex
	stepsLeft int
}

// schemaOf returns a tool's schema, and whether it has only now been compiled.
func schemaOf(tool *checks.Target) (s *schema, fresh bool) {
	if s, ok := schemas.Get(tool.Fingerprint); ok {
		return s, false
	}
	s = newSchema(tool)
	schemas.Add(tool.Fingerprint, s)
	return s, true
}

func newSchema(tool *checks.Target) *schema {
	s := new(schema)
	s.unusable = s.compile(tool.Definition.Get("inputSchema"))
	return s
}

// noLoader replaces the library's, which would read local files for a backend that asked.
type noLoader struct{}

func (noLoader) Load(string) (any, error) {
	return nil, errors.New("the gateway follows no reference out of a schema")
}

func (s *schema) compile(text wire.Value) (err error) {
	const location = "mcp:///inputSchema"
	defer func() {
		if cause := recover(); cause != nil {
			err = fmt.Errorf("compiling it failed: %v", cause)
		}
	}()
	if len(text) > maxSchema {
		return fmt.Errorf("the schema is larger than %d MiB", maxSchema>>20)
	}
	document, err := text.Decode()
	if err != nil {
		return err
	}
	compiler := jsonschema.NewCompiler()
	compiler.DefaultDraft(jsonschema.Draft2020)
	compiler.UseLoader(noLoader{})
	if err := compiler.AddResource(location, document); err != nil {
		return err
	}
	if s.compiled, err = compiler.Compile(location); err != nil {
		return err
	}
	return s.meter(reflect.ValueOf(s.compiled))
}

// meter gives every subschema the format that counts steps, the one hook that the library
// calls on each. That also ends the assertion of real formats, which servers take as hints.
func (s *schema) meter(value reflect.Value) (err error) {
	switch value.Kind() {
	case reflect.Interface:
		return s.meter(value.Elem())
	case reflect.Slice, reflect.Map:
		for _, element := range value.Seq2() {
			err = cmp.Or(err, s.meter(element))
		}
	case reflect.Pointer:
		subschema, _ := value.Interface().(*jsonschema.Schema)
		if subschema == nil || subschema.Format != nil && subschema.Format.Name == metered {
			return nil
		}
		if subschema.Format = s.counter(subschema); subschema.DynamicRef != nil || subschema.RecursiveRef != nil {
			return errors.New("the cost of its dynamic references cannot be bounded")
		}
		for field, member := range value.Elem().Fields() {
			if field.IsExported() {
				err = cmp.Or(err, s.meter(member))
			}
		}
	default:
	}
	return err
}

var errTooIntricate = errors.New("checking them takes too many steps; send arguments that are smaller or less deeply nested")

const metered = "metered by the gateway"

// counter panics when the steps are used up, since the library has no other way to be stopped.
func (s *schema) counter(subschema *jsonschema.Schema) *jsonschema.Format {
	// The library tests an enum before the format, and stops there if it fails, so that test moves behind the count.
	cost := 1 + len(subschema.Required)/8
	if enum := subschema.Enum; enum != nil && len(enum.Values) > 8 {
		cost, subschema.Enum = cost+len(enum.Values)/8, nil
		later := &jsonschema.Schema{Location: subschema.Location, DraftVersion: subschema.DraftVersion, Enum: enum, Format: &jsonschema.Format{Name: metered, Validate: func(any) error { return nil }}}
		subschema.AllOf = append(subschema.AllOf, later)
	}
	return &jsonschema.Format{Name: metered, Validate: func(value any) error {
		s.stepsLeft -= cost
		if text, ok := value.(string); ok && subschema.Pattern != nil {
			s.stepsLeft -= len(text) / 32
		}
		if s.stepsLeft < 0 {
			panic(errTooIntricate)
		}
		return nil
	}}
}

func (s *schema) validate(arguments map[string]any, size int) (err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	defer func() {
		if s.stepsLeft < 0 && recover() != nil {
			err = errTooIntricate
		}
	}()
	s.stepsLeft = min(baseSteps+stepsPerByte*size, mostSteps)
	return s.compiled.Validate(arguments)
}

// explain lists the first faults, each on a line, with alternatives indented under the keyword that offers them.
func explain(err error) string {
	invalid, ok := errors.AsType[*jsonschema.ValidationError](err)
	if !ok {
		return "\n- " + err.Error()
	}
	var lines []string
	var add func(fault *jsonschema.ValidationError, indent string)
	add = func(fault *jsonschema.ValidationError, indent string) {
		switch fault.ErrorKind.(type) {
		case *kind.Schema, *kind.Group, *kind.Reference, *kind.AllOf:
		default:
			alone := *fault
			alone.Causes = nil
			lines, indent = append(lines, "\n"+indent+"- "+wire.Shorten(strings.TrimPrefix(alone.Error(), "at '': "), 400)), indent+"  "
		}
		for _, cause := range fault.Causes {
			if len(lines) < maxFaults {
				add(cause, indent)
			}
		}
	}
	add(invalid, "")
	return strings.Join(lines, "")
}
