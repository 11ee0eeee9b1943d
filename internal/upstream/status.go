package upstream

import (
	"slices"
	"time"

	"go.uber.org/zap"

	"github.com/caddymcpgateway/caddy-mcp-gateway/internal/catalog"
	"github.com/caddymcpgateway/caddy-mcp-gateway/wire"
)

// health is the latest news of a backend.
type health struct {
	catalog *catalog.Catalog
	// failure is cleared when the backend next works.
	failure  string
	failedAt time.Time
	stderr   []string
}

// State sums up a backend's health.
type State string

// The states of a backend.
const (
	Idle     State = "idle"
	Starting State = "starting"
	Running  State = "running"
	Failing  State = "failing"
)

// Status is a backend's health.
type Status struct {
	Name        string        `json:"name"`
	State       State         `json:"state"`
	Revision    wire.Revision `json:"revision,omitempty"`
	Connections int           `json:"connections"`
	Spares      int           `json:"spares"`
	Tools       int           `json:"tools"`
	ETag        string        `json:"etag,omitempty"`
	Problems    []string      `json:"problems,omitempty"`
	Error       string        `json:"error,omitempty"`
	FailedAt    time.Time     `json:"failed_at,omitzero"`
	// Stderr is the last lines before the failure. It is for operators only.
	Stderr      []string `json:"stderr,omitempty"`
	Confinement any      `json:"confinement,omitempty"`
	// Personal is set if the catalog and the failure may be those of one caller's account.
	Personal bool `json:"-"`
}

// Status returns the health of each backend, in the order of the config.
func (p *Pool) Status() []Status {
	p.mu.Lock()
	var all []Status
	specs := p.config.Load().Backends
	for _, spec := range specs {
		all = append(all, p.backends[spec.Name].statusLocked())
	}
	p.unlock()
	for i, spec := range specs {
		if confinement := spec.Module.Traits().Confinement; confinement != nil {
			all[i].Confinement = confinement()
		}
	}
	return all
}

func (b *backend) statusLocked() Status {
	status := Status{Name: b.name, State: Idle, Personal: b.traits.PerCaller}
	for c := range b.connections {
		switch {
		case c.isSpare():
			status.Spares++
		case c.conn != nil && c.life.lost == nil:
			status.State = Running
			status.Connections++
		case c.conn == nil && c.ctx.Err() == nil && status.State == Idle:
			status.State = Starting
			if c.fetch.overdue {
				status.Error = "it is slow to start, so lists go out without it"
			}
		}
	}
	if known := b.health.catalog; known != nil {
		status.Revision, status.Tools, status.ETag = known.Server.Revision, known.Len(catalog.Tools), known.ETag
		status.Problems = b.problemsLocked(known)
	}
	if b.health.failure != "" {
		status.State, status.Error, status.FailedAt, status.Stderr = Failing, b.health.failure, b.health.failedAt, b.health.stderr
	}
	return status
}

func (b *backend) problemsLocked(c *catalog.Catalog) []string {
	problems := c.Problems()
	for i, problem := range problems {
		problems[i] = b.masker.Mask(problem)
	}
	return problems
}

func (b *backend) noteCatalogLocked(c *catalog.Catalog) {
	if b.health.catalog == c {
		return
	}
	b.health.catalog = c
	for _, problem := range b.problemsLocked(c) {
		b.pool.later(func() {
			b.pool.config.Load().Logger.Warn("problem in a backend's catalog", zap.String("backend", b.name), zap.String("problem", problem))
		})
	}
}

// Add counts the same backend at another node too. The worse state stands.
func (s *Status) Add(other Status) {
	order := []State{Idle, Starting, Running, Failing}
	if slices.Index(order, other.State) > slices.Index(order, s.State) {
		s.State, s.Error, s.FailedAt, s.Stderr = other.State, other.Error, other.FailedAt, other.Stderr
	}
	if s.ETag == "" {
		s.Revision, s.Tools, s.ETag, s.Problems = other.Revision, other.Tools, other.ETag, other.Problems
	}
	s.Connections, s.Spares = s.Connections+other.Connections, s.Spares+other.Spares
}
