package gateway

import (
	"context"
	"errors"
	"hash/maphash"
	"maps"
	"slices"

	"github.com/caddymcpgateway/caddy-mcp-gateway/checks"
	"github.com/caddymcpgateway/caddy-mcp-gateway/store"
)

// errHistoryMoved says that a call must be screened again, since another has been made while the rules
// were looking at what had been called. Otherwise parallel calls would all pass "only once".
var errHistoryMoved = errors.New("the history has changed")

var turnSeed = maphash.MakeSeed()

// recollection changes whenever an answer of called() can.
type recollection struct {
	variety int
	// called has whether each of the config's recalls holds. It is nil if that could not be read.
	called map[store.Limit]bool
}

func (p *passage) makesHistory() bool { return p.screened.IsToolCall() && !p.screened.Counted }

func (p *passage) historyNow(ctx context.Context) (now recollection) {
	x, recalls := p.exchange, p.outlook.config.recalls
	if !p.outlook.config.readsHistory || !p.makesHistory() {
		return now
	}
	if now.variety = x.history.Variety(); recalls == nil {
		return now
	}
	limits := make([]store.Limit, len(recalls))
	for i, recall := range recalls {
		limits[i] = recall.Limit(x.Caller)
	}
	if counts, err := x.gateway.state.Spent(ctx, limits...); err == nil { // The rule itself meets a failure.
		now.called = make(map[store.Limit]bool, len(limits))
		for i, count := range counts {
			now.called[limits[i]] = count > 0
		}
	}
	return now
}

var historyLocks = store.Collection{Name: "history"}

// inHistoryTurn runs add, unless the history has moved since the screening, while no other call of the caller's moves it.
func (p *passage) inHistoryTurn(ctx context.Context, add func(context.Context) error) (err error) {
	g, caller := p.exchange.gateway, p.exchange.Caller
	turn := &g.historyTurns[maphash.String(turnSeed, caller.ID)%uint64(len(g.historyTurns))]
	turn.Lock()
	defer turn.Unlock()
	// Only the first call within a window changes what a rule sees. Any other may count as made when it read the history.
	first := slices.ContainsFunc(p.outlook.config.recalls, func(recall checks.Recall) bool {
		return recall.Pattern.Matches(&p.Target) && !p.history.called[recall.Limit(caller)]
	})
	switch {
	case p.exchange.history.Variety() != p.history.variety && p.outlook.config.readsOwnHistory:
		return errHistoryMoved
	case !first:
		return add(ctx)
	}
	if failure := g.Store().Among(ctx, historyLocks, caller.ID, func() error {
		if err = errHistoryMoved; maps.Equal(p.historyNow(ctx).called, p.history.called) {
			err = add(ctx)
		}
		return nil
	}); failure != nil {
		return p.failClosed("history", failure)
	}
	return err
}

func (p *passage) noteHistory(ctx context.Context) error {
	if !p.makesHistory() {
		return nil
	}
	x := p.exchange
	x.history.NoteCall(&p.Target)
	var limits []store.Limit
	for _, recall := range p.outlook.config.recalls {
		if recall.Pattern.Matches(&p.Target) {
			limits = append(limits, recall.Limit(x.Caller))
		}
	}
	if limits == nil {
		return nil
	}
	_, err := x.gateway.state.Spend(ctx, limits...)
	return err
}
