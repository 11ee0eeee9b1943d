package outbound

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/caddymcpgateway/caddy-mcp-gateway/auth"
	"github.com/caddymcpgateway/caddy-mcp-gateway/store"
)

const (
	linkLifetime = time.Hour
	maxScopes    = 8 << 10
)

// A caller has at most one link and one attempt for a backend, both under their ticket.
var links, attempts = store.Collection{Name: "links"}, store.Collection{Name: "attempts"}

// offer is a grant that a caller may make.
type offer struct {
	Grant   *grant    `json:"grant"`
	Name    string    `json:"name"`
	Expires time.Time `json:"expires"`
	// State and Verifier are set once the browser has been sent to the server.
	State    string `json:"state,omitempty"`
	Verifier string `json:"verifier,omitempty"`
}

// Link implements [auth.LoginCredentials]. What it stands for is stored, since a model must be able to repeat it.
func (o *OAuth) Link(ctx context.Context, caller *auth.Caller, needed *auth.LoginError) (string, error) {
	if err := o.mayGrant(caller); err != nil {
		return "", err
	}
	earlier, err := o.grantOf(ctx, o.ownerOf(caller.ID))
	if err != nil {
		return "", err
	}
	earlier = cmp.Or(earlier, &grant{Server: new(authority)})
	g := &grant{By: caller.ID, Metadata: cmp.Or(needed.Metadata, earlier.Metadata)}
	if g.Server, err = o.discover(ctx, g.Metadata); err == nil {
		err = cmp.Or(o.checkServer(g.Server), o.chooseScopes(g, earlier, needed.Scopes))
	}
	if err != nil {
		return "", err
	}
	records := o.binding.Store()
	o.pruning.Do(func() {
		before := time.Now().Add(-24 * time.Hour)
		_ = o.storageFailure(errors.Join(records.Prune(ctx, links, before), records.Prune(ctx, attempts, before))) // It is logged.
	})
	ticket := records.Keys.Digest(o.site.Binding("link " + o.recordName(caller.ID)))
	err = records.SaveJSON(ctx, links, o.ticketName(ticket), offer{Grant: g, Name: caller.Name, Expires: time.Now().Add(linkLifetime)})
	return o.address("connect?ticket=" + ticket), o.storageFailure(err)
}

// ticketName has the terms that a link was made under, so that it lapses with them.
func (o *OAuth) ticketName(ticket string) string {
	return fmt.Sprint(o.recordName(ticket), o.Shared, o.Granters)
}

// mayGrant keeps just anyone from having everybody's calls go to an account of their own.
func (o *OAuth) mayGrant(caller *auth.Caller) error {
	if allowed, err := o.granters.HoldsFor(caller, nil); o.Shared && (!allowed || err != nil || caller.Indistinct) {
		return errors.New("all callers share one login there, and this one may not make it; an operator names who may, after shared in the backend's credentials")
	}
	return nil
}

// chooseScopes keeps those of the earlier grant, so that a login for one tool does not cost another.
func (o *OAuth) chooseScopes(g, earlier *grant, challenged []string) error {
	scopes := slices.Concat(o.Scopes, challenged)
	if earlier.Server.Issuer == g.Server.Issuer {
		scopes = append(scopes, earlier.Scopes...)
	}
	if len(scopes) == 0 {
		scopes = g.Server.ResourceScopes
	}
	// Alone it would take the place of the server's default scopes.
	if len(scopes) > 0 && o.Scopes == nil && slices.Contains(g.Server.Scopes, "offline_access") {
		scopes = append(scopes, "offline_access")
	}
	g.Scopes, g.Server.Scopes = slices.Compact(slices.Sorted(slices.Values(scopes))), nil
	if len(strings.Join(g.Scopes, " ")) > maxScopes || slices.ContainsFunc(g.Scopes, func(scope string) bool { return auth.CheckScope(scope) != nil }) {
		return errors.New("the backend asks for scopes that are malformed, or more than 8 KiB; set scopes")
	}
	return nil
}
