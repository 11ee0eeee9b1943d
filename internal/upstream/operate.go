package upstream

import "errors"

var (
	errRestarted = errors.New("an operator restarted it")
	errLoggedOut = errors.New("its account was disconnected")
)

// Restart ends a backend's connections once their calls have, and every pause. It reports whether there is such a backend.
func (p *Pool) Restart(name string) bool {
	p.mu.Lock()
	defer p.unlock()
	b := p.backends[name]
	if b == nil {
		return false
	}
	b.retireLocked(errRestarted)
	b.health = health{catalog: b.health.catalog}
	for _, s := range b.shelves {
		s.startOverLocked()
	}
	return true
}

// NoteLogout ends the connections that a caller's grant has served.
func (p *Pool) NoteLogout(backend, callerID string) {
	p.mu.Lock()
	defer p.unlock()
	b := p.backends[backend]
	if b == nil || b.spec.Credentials == nil {
		return
	}
	for c := range b.connections {
		if c.shelf.servedBy(callerID) {
			c.retireLocked(errLoggedOut)
		}
	}
	for _, s := range b.shelves {
		if s.servedBy(callerID) {
			s.startOverLocked()
		}
	}
}

// servedBy reports whether a caller's login is the shelf's.
func (s *shelf) servedBy(callerID string) bool {
	return s.key.owner == callerID || !s.backend.spec.Credentials.Personal()
}

// Known returns what each backend listed last, to whichever caller.
func (p *Pool) Known(specs []*Spec) []Gathered {
	p.mu.Lock()
	defer p.unlock()
	known := make([]Gathered, len(specs))
	for i, spec := range specs {
		if b := p.backends[spec.Name]; b != nil {
			known[i].Catalog = b.health.catalog
		}
	}
	return known
}
