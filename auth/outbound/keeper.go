package outbound

import (
	"context"
	"sync"
	"sync/atomic"

	lru "github.com/hashicorp/golang-lru/v2"
	"golang.org/x/sync/singleflight"

	"github.com/caddymcpgateway/caddy-mcp-gateway/auth"
	"github.com/caddymcpgateway/caddy-mcp-gateway/internal/provider"
)

const maxKept = 10_000

// keeper has the tokens that are in use, and gets a new one once for all the calls that need it.
type keeper struct {
	tokens  *lru.Cache[string, auth.Token]
	flights singleflight.Group
	// forgetting is held to keep a token, unless forgotten has moved on since it was asked for.
	forgetting sync.Mutex
	forgotten  atomic.Int64
	edition    atomic.Int64
}

func newKeeper() *keeper {
	tokens, _ := lru.New[string, auth.Token](maxKept) // Only a size below one fails.
	return &keeper{tokens: tokens}
}

func (k *keeper) forget(key string) {
	k.forgetting.Lock()
	defer k.forgetting.Unlock()
	k.forgotten.Add(1)
	k.tokens.Remove(key)
}

// follow forgets all tokens if the edition of the records that they come from has changed.
func (k *keeper) follow(edition int64) {
	if edition != k.edition.Load() {
		k.forgetting.Lock()
		defer k.forgetting.Unlock()
		k.forgotten.Add(1)
		k.tokens.Purge()
		k.edition.Store(edition)
	}
}

// kept also returns the lack of a token, until a backend asks for one.
func (k *keeper) kept(key string, rebuff *auth.Rebuff) (auth.Token, bool) {
	token, ok := k.tokens.Get(key)
	return token, ok && (token.Usable(rebuff) || rebuff == nil && token.Value == "")
}

func (k *keeper) token(ctx context.Context, key string, rebuff *auth.Rebuff, obtain func(context.Context) (auth.Token, error)) (auth.Token, error) {
	if rebuff != nil && rebuff.Final {
		return auth.Token{Value: rebuff.Token}, nil
	}
	if token, ok := k.kept(key, rebuff); ok {
		return token, nil
	}
	flight := key
	if rebuff != nil { // A flight that knows nothing of the rebuff could come back with the same token.
		flight += "\x00" + rebuff.Token
	}
	landed := k.flights.DoChan(flight, func() (any, error) {
		if token, ok := k.kept(key, rebuff); ok {
			return token, nil
		}
		// A refresh that has begun must be saved, even if the call that began it has gone.
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), 3*provider.Timeout)
		defer cancel()
		before := k.forgotten.Load()
		token, err := obtain(ctx)
		k.forgetting.Lock()
		defer k.forgetting.Unlock()
		if err == nil && before == k.forgotten.Load() {
			k.tokens.Add(key, token)
		}
		return token, err
	})
	select {
	case outcome := <-landed:
		token, _ := outcome.Val.(auth.Token)
		return token, outcome.Err
	case <-ctx.Done():
		return auth.Token{}, context.Cause(ctx)
	}
}
