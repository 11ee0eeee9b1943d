package serverfile

import (
	"crypto/sha256"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
)

// servedVariable tells a child which files the gateways above it serve. However an
// entry starts another gateway, that one then refuses to serve them too, and start itself again.
const servedVariable = "MCP_GATEWAY_SERVED"

func identify(path string) string {
	if resolved, err := filepath.EvalSymlinks(path); err == nil {
		path = resolved
	}
	return fmt.Sprintf("%.8x", sha256.Sum256([]byte(path)))
}

func servedAbove(path string) bool {
	return strings.Contains(os.Getenv(servedVariable), identify(path))
}

func servedBelow(path string) string {
	return strings.TrimSpace(os.Getenv(servedVariable) + " " + identify(path))
}

// startsItself spots the usual case without starting anything: the entry with which a client starts this gateway.
func (s *Set) startsItself(args []string, folder string) bool {
	i := slices.Index(args, "serve")
	return i > 0 && args[i-1] == "mcp" && slices.ContainsFunc(args[i:], func(arg string) bool {
		return slices.ContainsFunc(s.read, func(path string) bool { return identify(path) == identify(Abs(arg, folder)) })
	})
}
