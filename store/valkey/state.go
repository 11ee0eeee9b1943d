package valkey

import (
	"context"
	_ "embed"
	"encoding/hex"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	valkeygo "github.com/valkey-io/valkey-go"

	"github.com/caddymcpgateway/caddy-mcp-gateway/store"
)

var (
	//go:embed spend.lua
	spendSource string
	//go:embed swap.lua
	swapSource string
	//go:embed nodes.lua
	nodesSource string

	spendScript, swapScript, nodesScript = valkeygo.NewLuaScript(spendSource), valkeygo.NewLuaScript(swapSource), valkeygo.NewLuaScript(nodesSource)
)

// state is one gateway's keys. A collection is a hash, and a tally a string that expires.
type state struct {
	options valkeygo.ClientOption
	prefix  string

	mu sync.Mutex
	// client is nil until the server has first been reached. After that it reconnects by itself.
	client valkeygo.Client
	closed bool
}

func (s *state) connect() (valkeygo.Client, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.closed {
		return nil, valkeygo.ErrClosing
	}
	if s.client == nil {
		client, err := valkeygo.NewClient(s.options)
		if err != nil {
			if client != nil {
				client.Close()
			}
			return nil, err
		}
		s.client = client
	}
	return s.client, nil
}

func (s *state) do(ctx context.Context, build func(valkeygo.Builder) valkeygo.Completed) valkeygo.ValkeyResult {
	client, err := s.connect()
	if err != nil {
		return valkeygo.NewErrorResult(err)
	}
	return client.Do(ctx, build(client.B()))
}

func (s *state) run(ctx context.Context, script *valkeygo.Lua, keys []string, args ...string) valkeygo.ValkeyResult {
	client, err := s.connect()
	if err != nil {
		return valkeygo.NewErrorResult(err)
	}
	return script.Exec(ctx, client, keys, args)
}

func (s *state) hashOf(collection string) string { return s.prefix + "entries:" + collection }

func (s *state) Get(ctx context.Context, collection, name string) ([]byte, error) {
	value, err := s.do(ctx, func(b valkeygo.Builder) valkeygo.Completed {
		return b.Hget().Key(s.hashOf(collection)).Field(name).Build()
	}).AsBytes()
	if valkeygo.IsValkeyNil(err) {
		return nil, nil
	}
	return value, err
}

// All reads a page at a time, since the server does nothing else meanwhile.
func (s *state) All(ctx context.Context, collection string) (map[string][]byte, error) {
	const pageSize = 128
	values := map[string][]byte{}
	for cursor := uint64(0); ; {
		page, err := s.do(ctx, func(b valkeygo.Builder) valkeygo.Completed {
			return b.Hscan().Key(s.hashOf(collection)).Cursor(cursor).Count(pageSize).Build()
		}).AsScanEntry()
		if err != nil {
			return nil, err
		}
		if addPairs(values, page.Elements); page.Cursor == 0 {
			return values, nil
		}
		cursor = page.Cursor
	}
}

func addPairs(values map[string][]byte, pairs []string) map[string][]byte {
	for pair := range slices.Chunk(pairs, 2) {
		values[pair[0]] = []byte(pair[1])
	}
	return values
}

func (s *state) Put(ctx context.Context, collection, name string, value []byte) error {
	return s.do(ctx, func(b valkeygo.Builder) valkeygo.Completed {
		if len(value) == 0 {
			return b.Hdel().Key(s.hashOf(collection)).Field(name).Build()
		}
		return b.Hset().Key(s.hashOf(collection)).FieldValue().FieldValue(name, string(value)).Build()
	}).Error()
}

func (s *state) Swap(ctx context.Context, collection, name string, old, value []byte) (bool, error) {
	return s.run(ctx, swapScript, []string{s.hashOf(collection)}, name, string(old), string(value)).AsBool()
}

func (s *state) talliesOf(limits []store.Limit) []string {
	keys := make([]string, len(limits))
	for i, limit := range limits {
		key := limit.Key()
		keys[i] = s.prefix + "tally:" + hex.EncodeToString(key[:16])
	}
	return keys
}

func (s *state) tally(ctx context.Context, slotsPerWindow int, limits []store.Limit) ([]int64, error) {
	if len(limits) == 0 {
		return nil, nil
	}
	args := []string{strconv.Itoa(slotsPerWindow)}
	for _, limit := range limits {
		args = append(args, strconv.FormatInt(max(limit.Span().Milliseconds(), 1), 10), strconv.Itoa(limit.Most))
	}
	return s.run(ctx, spendScript, s.talliesOf(limits), args...).AsIntSlice()
}

func (s *state) Spend(ctx context.Context, limits ...store.Limit) (*store.Exceeded, error) {
	full, err := s.tally(ctx, store.SlotsPerWindow, limits)
	if len(full) == 0 {
		return nil, err
	}
	return &store.Exceeded{Index: int(full[0]), Wait: time.Duration(full[1]) * time.Millisecond}, err
}

func (s *state) Spent(ctx context.Context, limits ...store.Limit) ([]int, error) {
	totals, err := s.tally(ctx, 0, limits)
	counts := make([]int, len(totals))
	for i, total := range totals {
		counts[i] = int(total)
	}
	return counts, err
}

func (s *state) Forget(ctx context.Context, limits ...store.Limit) error {
	if len(limits) == 0 {
		return nil
	}
	return s.do(ctx, func(b valkeygo.Builder) valkeygo.Completed { return b.Del().Key(s.talliesOf(limits)...).Build() }).Error()
}

func (s *state) Attend(ctx context.Context, node string, description []byte, life time.Duration) (bool, error) {
	return s.run(ctx, nodesScript, []string{s.prefix + "nodes"}, node, string(description), strconv.FormatInt(life.Milliseconds(), 10)).AsBool()
}

func (s *state) Nodes(ctx context.Context) (map[string][]byte, error) {
	pairs, err := s.run(ctx, nodesScript, []string{s.prefix + "nodes"}).AsStrSlice()
	return addPairs(map[string][]byte{}, pairs), err
}

func (s *state) Publish(ctx context.Context, message []byte) error {
	return s.do(ctx, func(b valkeygo.Builder) valkeygo.Completed {
		return b.Publish().Channel(s.prefix + "notices").Message(string(message)).Build()
	}).Error()
}

// Subscribe has a connection to itself, so that take can use the store.
func (s *state) Subscribe(ctx context.Context, begun func(), take func([]byte)) error {
	client, err := s.connect()
	if err != nil {
		return err
	}
	own, _ := client.Dedicate()
	defer own.Close()
	ctx = valkeygo.WithOnSubscriptionHook(ctx, func(change valkeygo.PubSubSubscription) {
		if change.Kind == "subscribe" {
			begun()
		}
	})
	return own.Receive(ctx, own.B().Subscribe().Channel(s.prefix+"notices").Build(), func(m valkeygo.PubSubMessage) { take([]byte(m.Message)) })
}

func (s *state) Warnings(ctx context.Context) (warnings []string) {
	// A server that keeps this to itself gets the benefit of the doubt.
	info, _ := s.do(ctx, func(b valkeygo.Builder) valkeygo.Completed { return b.Info().Build() }).ToString()
	settings := strings.Fields(info)
	if slices.Contains(settings, "aof_enabled:0") && slices.Contains(settings, "connected_slaves:0") {
		warnings = append(warnings, "the store has neither appendonly nor a replica, so its crash would undo pins, counts and the use of approvals")
	}
	if info != "" && !slices.Contains(settings, "maxmemory:0") && !slices.Contains(settings, "maxmemory_policy:noeviction") {
		warnings = append(warnings, "the store would drop counts or pins when it is full; set its maxmemory-policy to noeviction")
	}
	return warnings
}

func (s *state) Close() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.closed = true; s.client != nil {
		s.client.Close()
	}
	return nil
}
