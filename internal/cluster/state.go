package cluster

import (
	"context"
	"fmt"
	"time"

	"github.com/caddymcpgateway/caddy-mcp-gateway/store"
)

// use bounds a use of the store, and refuses at once while that is known to be down.
// It lets no caller cut it short, who would then not know whether it had happened.
func use[T any](ctx context.Context, n *Node, do func(context.Context) (T, error)) (T, error) {
	return useWithin(ctx, n, storeTimeout, do)
}

func useWithin[T any](ctx context.Context, n *Node, timeout time.Duration, do func(context.Context) (T, error)) (result T, err error) {
	if err = n.Trouble(); err == nil {
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), timeout)
		defer cancel()
		if result, err = do(ctx); err == nil {
			return result, nil
		}
		n.Poke()
	}
	return result, fmt.Errorf("%w: %w", ErrUnavailable, err)
}

func (n *Node) change(ctx context.Context, do func(context.Context) error) error {
	_, err := use(ctx, n, func(ctx context.Context) (struct{}, error) { return struct{}{}, do(ctx) })
	return err
}

// Get implements [store.State].
func (n *Node) Get(ctx context.Context, collection, name string) ([]byte, error) {
	return use(ctx, n, func(ctx context.Context) ([]byte, error) { return n.shared.Get(ctx, collection, name) })
}

// All implements [store.State].
func (n *Node) All(ctx context.Context, collection string) (map[string][]byte, error) {
	return useWithin(ctx, n, 5*storeTimeout, func(ctx context.Context) (map[string][]byte, error) { return n.shared.All(ctx, collection) })
}

// Put implements [store.State].
func (n *Node) Put(ctx context.Context, collection, name string, value []byte) error {
	return n.change(ctx, func(ctx context.Context) error { return n.shared.Put(ctx, collection, name, value) })
}

// Swap implements [store.State].
func (n *Node) Swap(ctx context.Context, collection, name string, old, value []byte) (bool, error) {
	return use(ctx, n, func(ctx context.Context) (bool, error) { return n.shared.Swap(ctx, collection, name, old, value) })
}

// Spend implements [store.State].
func (n *Node) Spend(ctx context.Context, limits ...store.Limit) (*store.Exceeded, error) {
	return use(ctx, n, func(ctx context.Context) (*store.Exceeded, error) { return n.shared.Spend(ctx, limits...) })
}

// Spent implements [store.State].
func (n *Node) Spent(ctx context.Context, limits ...store.Limit) ([]int, error) {
	return use(ctx, n, func(ctx context.Context) ([]int, error) { return n.shared.Spent(ctx, limits...) })
}

// Forget implements [store.State].
func (n *Node) Forget(ctx context.Context, limits ...store.Limit) error {
	return n.change(ctx, func(ctx context.Context) error { return n.shared.Forget(ctx, limits...) })
}

var _ store.State = (*Node)(nil)
