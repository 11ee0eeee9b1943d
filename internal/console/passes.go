package console

import (
	"context"
	"crypto/rand"
	"crypto/subtle"
	"slices"
	"strings"
	"time"

	"github.com/caddymcpgateway/caddy-mcp-gateway/auth"
	"github.com/caddymcpgateway/caddy-mcp-gateway/store"
)

// passes has a record for each holder, so that nobody's logins push out another's. They are stored so that every node knows them.
var passes = store.Collection{Name: "passes"}

const (
	maxPassesEach = 16
	// linksHolder has the links that have not been opened. Every other holder is a digest.
	linksHolder = "link"
)

// pass is a browser's login. What it allows is decided anew for each request.
type pass struct {
	// ID is its holder, a hyphen and a secret.
	ID      string       `json:"id"`
	Token   string       `json:"token,omitempty"`
	Vouched *auth.Caller `json:"vouched,omitempty"`
	Invited bool         `json:"invited,omitempty"`
	Expires time.Time    `json:"expires"`
}

func holderOf(id string) string {
	holder, _, _ := strings.Cut(id, "-")
	return holder
}

// heldBy returns the passes that have not expired, oldest first.
func heldBy(ctx context.Context, records *store.Store, holder string) (held []pass, err error) {
	_, err = records.LoadJSON(ctx, passes, holder, &held)
	return slices.DeleteFunc(held, func(p pass) bool { return time.Now().After(p.Expires) }), err
}

// find returns nil if there is no such pass.
func find(ctx context.Context, records *store.Store, id string) (*pass, error) {
	held, err := heldBy(ctx, records, holderOf(id))
	if i := slices.IndexFunc(held, func(p pass) bool { return subtle.ConstantTimeCompare([]byte(p.ID), []byte(id)) == 1 }); i >= 0 {
		return &held[i], nil
	}
	return nil, err
}

func change(ctx context.Context, records *store.Store, holder string, edit func([]pass) []pass) error {
	return records.Exclusively(ctx, passes, holder, func() error {
		held, err := heldBy(ctx, records, holder)
		if err != nil {
			return err
		}
		if held = edit(held); len(held) == 0 {
			return records.Delete(ctx, passes, holder)
		}
		return records.SaveJSON(ctx, passes, holder, held)
	})
}

func issue(ctx context.Context, records *store.Store, holder string, p pass) (id string, err error) {
	p.ID = holder + "-" + rand.Text()
	_ = records.Prune(ctx, passes, time.Now().Add(-passLifetime)) // The next login tries again.
	return p.ID, change(ctx, records, holder, func(held []pass) []pass { return append(held[max(len(held)+1-maxPassesEach, 0):], p) })
}

// revoke reports, to only one of those who try at once, that there was such a pass.
func revoke(ctx context.Context, records *store.Store, id string) (had bool, err error) {
	if p, err := find(ctx, records, id); p == nil { // A stranger's guess takes no lock.
		return false, err
	}
	err = change(ctx, records, holderOf(id), func(held []pass) []pass {
		return slices.DeleteFunc(held, func(p pass) bool {
			had = had || p.ID == id
			return p.ID == id
		})
	})
	return had && err == nil, err
}
