// Package private lists what of Caddy's a child process must not touch. The list is the
// process's and not a config's: a file that an earlier config used still has its secret.
package private

import (
	"maps"
	"path/filepath"
	"sync"
)

// Guard is how a path is kept from children.
type Guard uint8

// The guards, from the weakest.
const (
	ReadOnly Guard = iota + 1
	Hidden
	// HiddenFolder is made if it is missing, so that no child can make it first.
	HiddenFolder
)

var (
	mu sync.Mutex
	// paths has only what operators have named in configs.
	paths = map[string]Guard{}
	ports = map[uint]int{}
)

// Keep guards a path from the children that start from now on.
func Keep(path string, guard Guard) {
	if full, err := filepath.Abs(path); err == nil && path != "" {
		mu.Lock()
		defer mu.Unlock()
		paths[full] = max(paths[full], guard)
	}
}

// Paths returns the guards by path.
func Paths() map[string]Guard {
	mu.Lock()
	defer mu.Unlock()
	return maps.Clone(paths)
}

// KeepPort notes, until release is called, that a gateway on a port trusts whoever is on this machine.
func KeepPort(port uint) (release func()) {
	count := func(change int) {
		mu.Lock()
		defer mu.Unlock()
		if ports[port] += change; ports[port] == 0 {
			delete(ports, port)
		}
	}
	count(1)
	return func() { count(-1) }
}

// IsKeptPort reports whether one does.
func IsKeptPort(port uint) bool {
	mu.Lock()
	defer mu.Unlock()
	return ports[port] > 0
}
