package gateway

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/caddyserver/caddy/v2/caddyconfig"
	"go.uber.org/zap"

	"github.com/caddymcpgateway/caddy-mcp-gateway/checks"
	"github.com/caddymcpgateway/caddy-mcp-gateway/wire"
)

const dossiers = "conversations"

// dossier is what is stored of a conversation: all that another process needs to go on with it.
// One that has been stored or loaded does not change.
type dossier struct {
	ID       string        `json:"id"`
	Caller   string        `json:"caller"`
	Revision wire.Revision `json:"revision"`
	// Owner is the process that has its backend connections, if any has. Takeovers counts the changes of that.
	Owner     string `json:"owner,omitempty"`
	Takeovers int    `json:"takeovers,omitempty"`

	Started time.Time `json:"started"`
	// Active is behind by up to an eighth of the idle timeout.
	Active   time.Time      `json:"active"`
	Requests int64          `json:"requests,omitempty"`
	History  checks.History `json:"history,omitzero"`

	// Capabilities, LogLevel and Subscriptions are a session's.
	Capabilities  string   `json:"capabilities,omitempty"`
	LogLevel      uint32   `json:"log_level,omitempty"`
	Subscriptions []string `json:"subscriptions,omitempty"`

	Links []issued `json:"links,omitempty"`
	Tasks []issued `json:"tasks,omitempty"`

	// Stateful is the backends at which the client believes that it has state. Lost, if set, is why it does not.
	Stateful []string `json:"stateful,omitempty"`
	Lost     string   `json:"lost,omitempty"`
	// Ended is set if only that is left, for a stateless client, who cannot see the end.
	Ended bool `json:"ended,omitempty"`
}

// dossierName is a digest, since a key has the session's id. It does not depend on the secret, which may change.
func dossierName(callerID, key string) string {
	return fmt.Sprintf("%x", sha256.Sum256(fmt.Appendf(nil, "%q %s", callerID, key)))
}

func dossierBinding(name string) []byte { return []byte("conversation " + name) }

// openDossier returns nil for one that is missing, or was sealed under a secret that is gone.
func (g *Gateway) openDossier(name string, sealed []byte) (d *dossier) {
	if text, err := g.Store().Keys.Open(sealed, dossierBinding(name)); err != nil || json.Unmarshal(text, &d) != nil {
		return nil
	}
	return d
}

func (g *Gateway) loadDossier(ctx context.Context, name string) (d *dossier, sealed []byte, err error) {
	sealed, err = g.state.Get(ctx, dossiers, name)
	return g.openDossier(name, sealed), sealed, err
}

// swapDossier stores d, or deletes if that is nil, unless what is stored is no longer old.
func (g *Gateway) swapDossier(ctx context.Context, name string, old []byte, d *dossier) (sealed []byte, swapped bool, err error) {
	if d != nil {
		sealed = g.Store().Keys.Seal(caddyconfig.JSON(d, nil), dossierBinding(name))
	}
	swapped, err = g.state.Swap(ctx, dossiers, name, old, sealed)
	return sealed, swapped, err
}

// keeping is how a conversation stands to its dossier.
type keeping struct {
	// name is empty for a conversation that ends with this process.
	name string
	// began is set if this process has made the dossier.
	began bool
	// last is the dossier as this process last knew it, and term is the node's when it last wrote that.
	last atomic.Pointer[dossier]
	term atomic.Int64
	// behind is set while the conversation has something that the dossier lacks.
	behind atomic.Bool

	// mu is held while the store is used. sealed is nil until the dossier has been stored, and era is the store's then.
	mu     sync.Mutex
	sealed []byte
	era    string
}

// errNotHere says that a conversation has just ended at this process, and is to be looked for again.
var errNotHere = &Elsewhere{}

var (
	errMoved = wire.Errorf(wire.CodeInterrupted, "another node of the gateway has taken this conversation over; the call may have run, and was not repeated")
	errEnded = wire.Errorf(wire.CodeInterrupted, "the conversation has been ended at another node of the gateway")
)

// owned reports whether the conversation may have backends' state in this process.
func (c *Conversation) owned() bool {
	if c.kept.name == "" {
		return !c.history.Provisional
	}
	return c.kept.last.Load().Owner == c.gateway.id
}

// roams reports whether other nodes may be serving the conversation too.
func (c *Conversation) roams() bool {
	return c.gateway.node != nil && c.kept.name != "" && c.revision.Stateless()
}

// save stores the conversation as it is now, with an edit, which may be nil, and may be made more than once.
// It is the only way for a process to become or stay the owner: a write fails if anyone else's has come between.
func (c *Conversation) save(ctx context.Context, edit func(*dossier) error) error {
	g, k := c.gateway, &c.kept
	if k.name == "" {
		return nil
	}
	k.mu.Lock()
	defer k.mu.Unlock()
	for c.Ended() == nil {
		switch saved, err := c.writeLocked(ctx, edit); {
		case saved:
			return nil
		case err != nil:
			return err
		}
		if err := c.readLocked(ctx); err != nil {
			return g.storeFailure(err)
		}
	}
	return errNotHere
}

func (c *Conversation) writeLocked(ctx context.Context, edit func(*dossier) error) (saved bool, err error) {
	g, k := c.gateway, &c.kept
	k.behind.Store(false)
	next := c.snapshot()
	term, era := g.standing()
	if edit != nil {
		err = edit(next)
	}
	var sealed []byte
	if err == nil {
		if sealed, saved, err = g.swapDossier(ctx, k.name, k.sealed, next); err != nil {
			err = g.storeFailure(err)
			// Another Caddy may have the embedded store. What has never been stored cannot come back out of date, so it may go on.
			if g.node == nil && k.sealed == nil {
				c.learn(next)
				return true, nil
			}
		}
	}
	if !saved {
		k.behind.Store(true)
		return false, err
	}
	k.sealed, k.era = sealed, era
	k.term.Store(term)
	c.learn(next)
	return true, nil
}

// refresh takes in what other nodes have stored.
func (c *Conversation) refresh(ctx context.Context) error {
	c.kept.mu.Lock()
	defer c.kept.mu.Unlock()
	if err := c.readLocked(ctx); err != nil {
		return c.gateway.storeFailure(err)
	}
	if c.Ended() != nil {
		return errNotHere
	}
	return nil
}

// readLocked ends the conversation at this process if the store says that it is no longer its to serve.
func (c *Conversation) readLocked(ctx context.Context) error {
	g, k := c.gateway, &c.kept
	d, sealed, err := g.loadDossier(ctx, k.name)
	switch _, era := g.standing(); {
	case err != nil:
		return err
	case sealed == nil && (k.sealed == nil || k.era != era): // It was never stored, or the store has lost it.
		k.sealed = nil
		k.behind.Store(true)
	case d == nil && sealed != nil && g.node == nil: // A reload has changed the secret.
		k.sealed = sealed
	case d == nil || d.ID != c.ID || d.Ended:
		c.drop(errEnded)
	case c.owned() && d.Owner != g.id:
		c.drop(errMoved)
	default:
		k.sealed, k.era = sealed, era
		c.takeIn(d)
		c.learn(d)
	}
	return nil
}

// snapshot returns the last dossier, brought up to date.
func (c *Conversation) snapshot() *dossier {
	d, now := new(*c.kept.last.Load()), time.Now()
	if active := c.ActiveAt(now); active.After(d.Active) {
		d.Active = active
	}
	d.Requests, d.History, d.LogLevel = max(d.Requests, c.Use().Requests), c.history.Export(), c.logLevel.Load()
	d.Tasks = c.tasks.export(d.Tasks)
	c.mu.Lock()
	defer c.mu.Unlock()
	d.Subscriptions, d.Links = slices.Clone(c.subscribed), c.exportLinksLocked()
	return d
}

// takeIn adds what a dossier has to what the conversation knows.
func (c *Conversation) takeIn(d *dossier) {
	c.history.Import(d.History)
	c.importLinks(d.Links)
}

// learn notes the latest dossier. If that makes this process the owner, whatever state the client had is elsewhere, or gone.
func (c *Conversation) learn(d *dossier) {
	if before := c.kept.last.Load(); d.Owner == c.gateway.id && (before == nil || before.Owner != d.Owner) {
		c.assumeLost(epitaph{backends: d.Stateful, reason: cmp.Or(d.Lost, "the gateway's process that had the connection has stopped")})
	}
	c.kept.last.Store(d)
}

var errStoreDown = wire.Errorf(wire.CodeStoreUnavailable, "the gateway's store is unavailable, so the request was not run; try it again shortly")

// storeFailure returns the error for a client. Only the log gets the cause, which names files or hosts.
func (g *Gateway) storeFailure(cause error) error {
	g.complaints.Do(func() { g.config.Load().Pool.Logger.Error("keeping a conversation", zap.Error(cause)) })
	return errStoreDown
}

// remember stores, before a request is sent, what a successor must know of it. Most requests have nothing new.
func (p *passage) remember(ctx context.Context) error {
	x := p.exchange
	last := x.kept.last.Load()
	if last == nil {
		return nil
	}
	backend := p.port.backend
	builds := p.request.Method == wire.MethodCallTool && !slices.Contains(last.Stateful, backend) && p.outlook.keepsState(backend)
	if !builds && !x.history.Outgrows(last.History, p.outlook.config.readsOwnHistory) {
		return nil
	}
	return x.save(ctx, func(d *dossier) error {
		if builds && !slices.Contains(d.Stateful, backend) {
			d.Stateful, d.Lost = append(slices.Clip(d.Stateful), backend), ""
		}
		return nil
	})
}

// noteSubscription stores whether a session wants updates of a resource.
func (c *Conversation) noteSubscription(ctx context.Context, uri string, wanted bool) {
	c.mu.Lock()
	had := slices.Contains(c.subscribed, uri)
	if !wanted {
		c.subscribed = slices.DeleteFunc(c.subscribed, func(other string) bool { return other == uri })
	} else if !had && len(uri) <= maxLinkURI && len(c.subscribed) < maxWatched {
		c.subscribed = append(c.subscribed, uri)
	}
	if c.mu.Unlock(); had != wanted {
		c.saveSoon(ctx)
	}
}

// saveSoon is for what need not fail a request. If the store is down, a later sweep stores it.
func (c *Conversation) saveSoon(ctx context.Context) { _ = c.save(ctx, nil) }
