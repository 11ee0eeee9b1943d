package sandbox

import (
	"os"
	"slices"
	"sync"
	"time"

	"github.com/caddymcpgateway/caddy-mcp-gateway/internal/sandbox/launcher"
)

// lingering is how long after its end a child may still be the author of an edit that has just been noticed.
const lingering = 5 * time.Second

// tenant is a confined child, and the files that it cannot write.
type tenant struct {
	covered []os.FileInfo
	// ruled is set if it has rules beyond the default.
	ruled bool
	ended time.Time
}

var (
	tenantsMu sync.Mutex
	tenants   []*tenant
)

func noteTenant(plan *launcher.Plan, rules Rules) (end func()) {
	t := &tenant{ruled: rules.explicit()}
	for _, path := range slices.Concat(plan.Hidden, plan.ReadOnly) {
		if info, err := os.Stat(path); err == nil && plan.Mounts {
			t.covered = append(t.covered, info)
		}
	}
	tenantsMu.Lock()
	defer tenantsMu.Unlock()
	tenants = append(slices.DeleteFunc(tenants, (*tenant).gone), t)
	return func() {
		tenantsMu.Lock()
		defer tenantsMu.Unlock()
		t.ended = time.Now()
	}
}

func (t *tenant) gone() bool { return !t.ended.IsZero() && time.Since(t.ended) > lingering }

// Exposed reports whether some confined child could have just written a file. A child's view covers the file
// that was there when it started, and not one that has taken its place, which is how many editors save.
func Exposed(path string) bool { return exposed(path, false) }

// ExposedToRuled is [Exposed] for the children with rules beyond the default, to whom a command in the default sandbox is a way out.
func ExposedToRuled(path string) bool { return exposed(path, true) }

func exposed(path string, onlyRuled bool) bool {
	info, err := os.Stat(path)
	tenantsMu.Lock()
	defer tenantsMu.Unlock()
	return slices.ContainsFunc(tenants, func(t *tenant) bool {
		return !t.gone() && (t.ruled || !onlyRuled) &&
			(err != nil || !slices.ContainsFunc(t.covered, func(covered os.FileInfo) bool { return os.SameFile(covered, info) }))
	})
}
