package serverfile

import (
	"bytes"
	"errors"
	"fmt"
	"regexp"
	"strings"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
	"github.com/tailscale/hujson"

	"github.com/caddymcpgateway/caddy-mcp-gateway/wire"
)

var notStructure = regexp.MustCompile(`(?s)"(?:[^"\\]|\\.)*"|//[^\n]*|/\*.*?\*/`)

func nestsTooDeep(text []byte) bool {
	if bytes.Count(text, []byte("{"))+bytes.Count(text, []byte("[")) <= maxNesting {
		return false
	}
	depth := 0
	for _, c := range notStructure.ReplaceAll(text, nil) {
		if depth += strings.Count("{[", string(c)) - strings.Count("}]", string(c)); depth > maxNesting {
			return true
		}
	}
	return false
}

// parse says where the fault is, and never quotes the file, which has credentials.
func parse(text []byte, into any) error {
	if len(bytes.TrimSpace(text)) == 0 {
		return errors.New("it is empty")
	}
	if nestsTooDeep(text) {
		return fmt.Errorf("it nests deeper than %d levels", maxNesting)
	}
	// Comments become spaces, so positions stay. The last comment may lack its line break.
	standard, err := hujson.Standardize(append(bytes.Clone(text), '\n'))
	if err != nil {
		fault := strings.TrimPrefix(err.Error(), "hujson: ")
		if place, _, quotes := strings.Cut(fault, "invalid literal"); quotes {
			fault = place + `this is no JSON value; text needs straight double quotes, and \\ for a backslash`
		}
		return errors.New(fault)
	}
	err = json.Unmarshal(standard, into, json.MatchCaseInsensitiveNames(true))
	if err == nil {
		return nil
	}
	offset, fault := explain(err)
	return fmt.Errorf("line %d: %s", 1+bytes.Count(standard[:min(offset, len(standard))], []byte("\n")), fault)
}

func decode(text jsontext.Value, into any) error {
	if err := json.Unmarshal(text, into, json.MatchCaseInsensitiveNames(true)); err != nil {
		_, fault := explain(err)
		return errors.New(fault)
	}
	return nil
}

func explain(err error) (offset int, fault string) {
	if syntax, ok := errors.AsType[*jsontext.SyntacticError](err); ok {
		if errors.Is(err, jsontext.ErrDuplicateName) {
			return int(syntax.ByteOffset), wire.Excerpt(syntax.JSONPointer.LastToken()) + " is there twice; keep one"
		}
		return int(syntax.ByteOffset), "this is not valid text; save the file as UTF-8"
	}
	semantic, ok := errors.AsType[*json.SemanticError](err)
	switch {
	case !ok:
		return 0, err.Error()
	case errors.Is(err, json.ErrUnknownName):
		return int(semantic.ByteOffset), wire.Excerpt(string(semantic.JSONPointer)) + " is unknown"
	case semantic.JSONPointer == "":
		return 0, "it must be an object"
	}
	return int(semantic.ByteOffset), wire.Excerpt(string(semantic.JSONPointer)[1:]) + " has a value of the wrong type"
}
