package gateway

import (
	"context"
	"time"

	"go.uber.org/zap"
)

// lastNotices is how long the other nodes get to hear that this one has left, and the last requests to be read.
const lastNotices = 200 * time.Millisecond

// Retire gives the calls in flight the drain timeout to finish, and hands each conversation over as soon as it has none.
// Until it is closed, a node then passes all requests on to the others. Every caller waits for the end of it.
func (g *Gateway) Retire() {
	g.retiring.Do(func() {
		if g.drain(); g.node != nil {
			g.node.Drain()
			g.drainUntil(func() bool {
				forEach(g.conversations.All(), func(c *Conversation) { c.handOver(errShuttingDown.Message, time.Now()) })
				return g.conversations.Len() == 0
			})
		} else {
			g.drainUntil(func() bool { return g.inFlight.Load() == 0 })
		}
		forEach(g.conversations.All(), func(c *Conversation) { c.handOver(errShuttingDown.Message, time.Time{}) })
		forEach(g.unburied.Keys(), func(b *burial) { _, _ = g.bury(context.Background(), b) }) // It is the last try.
		if g.node != nil {
			g.node.Leave()
			time.Sleep(lastNotices)
		}
	})
}

func (g *Gateway) drainUntil(done func() bool) {
	for deadline := time.Now().Add(g.config.Load().DrainTimeout); !done() && time.Now().Before(deadline); {
		time.Sleep(10 * time.Millisecond)
	}
}

// Close retires the gateway, lets what it has passed on finish, and ends every process. Every caller waits for all of that.
func (g *Gateway) Close() {
	g.closing.Do(func() {
		g.Retire()
		if g.markClosing(); g.node != nil {
			time.Sleep(lastNotices)
			g.drainUntil(func() bool { return g.inFlight.Load() == 0 })
		}
		g.markClosed()
		g.pool.Close()
		g.routines.Wait()
		g.desk.Close()
		if err := g.state.Close(); err != nil {
			g.config.Load().Pool.Logger.Error("closing the store", zap.Error(err))
		}
	})
}

// Pass counts a request that is for another node as in flight, until done is called. Its context ends
// with the gateway, or, for a stream without an end of its own, as soon as that begins to close.
func (g *Gateway) Pass(ctx context.Context, endless bool) (_ context.Context, done func()) {
	g.inFlight.Add(1)
	ctx, cancel := context.WithCancel(ctx)
	end := g.closed
	if endless {
		end = g.closingDown
	}
	unwatch := context.AfterFunc(end, cancel)
	return ctx, func() {
		unwatch()
		cancel()
		g.inFlight.Add(-1)
	}
}
