package serverfile

import (
	"cmp"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/caddymcpgateway/caddy-mcp-gateway/wire"
)

var (
	variable     = regexp.MustCompile(`\$\{([^{}]+)\}`)
	variableName = regexp.MustCompile(`^(?:env:)?([A-Za-z_][\w()]*)(:-.*)?$`)
	bareVariable = regexp.MustCompile(`^\$[A-Z_][A-Z0-9_]*$`)
)

// variables turns those of one entry into placeholders, and keeps the first that has no value as an error.
type variables struct {
	workspace string
	// forChild is the entry's env. An argument may name one of those for the program to expand.
	forChild map[string]string
	err      error
}

func inEditorFolder(file string) bool {
	folder := filepath.Dir(file)
	return slices.Contains([]string{".vscode", ".cursor"}, filepath.Base(folder)) && filepath.Dir(folder) != Abs("~", "")
}

// workspaceOf returns the project that a file belongs to, or else the working folder.
func workspaceOf(file string) string {
	switch {
	case inEditorFolder(file):
		return filepath.Dir(filepath.Dir(file))
	case filepath.Base(file) == ".mcp.json":
		return filepath.Dir(file)
	}
	return Abs(".", "")
}

func (v *variables) translateAll(written map[string]scalar) map[string]string {
	translated := map[string]string{}
	for name, value := range written {
		// A value such as $ECRET may also be a password, so it counts as a variable only if there is one.
		if bareVariable.MatchString(string(value)) && os.Getenv(string(value[1:])) != "" {
			value = "${" + value[1:] + "}"
		}
		translated[name] = v.translate(string(value))
	}
	return translated
}

func (v *variables) translate(text string) string {
	return variable.ReplaceAllStringFunc(text, func(written string) string {
		inner := written[2 : len(written)-1]
		switch kind, rest, _ := strings.Cut(inner, ":"); kind {
		case "workspaceFolder", "workspaceRoot":
			return v.workspace
		case "workspaceFolderBasename":
			return filepath.Base(v.workspace)
		case "userHome":
			return Abs("~", "")
		case "pathSeparator", "/":
			return string(filepath.Separator)
		case "file":
			return "{file." + Abs(rest, v.workspace) + "}"
		case "input", "command", "config":
			v.err = cmp.Or(v.err, fmt.Errorf("only an editor can fill in %s; write ${env:NAME} in its place", wire.Excerpt(written)))
			return written
		}
		parts := variableName.FindStringSubmatch(inner)
		if parts == nil {
			return written // It may be for a shell.
		}
		value, set := os.LookupEnv(parts[1])
		_, own := v.forChild[parts[1]]
		switch {
		case own && inner == parts[1]:
			return written
		case value != "":
			return "{env." + parts[1] + "}"
		case !set && parts[2] == "":
			v.err = cmp.Or(v.err, fmt.Errorf("it needs the variable %s, which is not set where the gateway runs", parts[1]))
		}
		return strings.TrimPrefix(parts[2], ":-")
	})
}
