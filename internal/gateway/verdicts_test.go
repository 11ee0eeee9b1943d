package gateway

import (
	"bytes"
	"context"
	"net/http/httptest"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/caddyserver/caddy/v2"
	"github.com/caddyserver/certmagic"
	"go.uber.org/zap"

	"github.com/caddymcpgateway/caddy-mcp-gateway/audit"
	"github.com/caddymcpgateway/caddy-mcp-gateway/auth"
	"github.com/caddymcpgateway/caddy-mcp-gateway/backends"
	"github.com/caddymcpgateway/caddy-mcp-gateway/backends/remote"
	"github.com/caddymcpgateway/caddy-mcp-gateway/checks"
	"github.com/caddymcpgateway/caddy-mcp-gateway/internal/mcptest"
	"github.com/caddymcpgateway/caddy-mcp-gateway/internal/upstream"
	"github.com/caddymcpgateway/caddy-mcp-gateway/sessions"
	"github.com/caddymcpgateway/caddy-mcp-gateway/store"
	"github.com/caddymcpgateway/caddy-mcp-gateway/wire"
)

// These tests bring checks of their own, to misbehave in ways that the built-in ones do not.

// onCall is a check that judges tool calls, or with results set their results.
type onCall struct {
	phase   checks.Phase
	results bool
	judge   func(*checks.Message) checks.Verdict
}

func (c onCall) Phase() checks.Phase { return c.phase }

func (c onCall) CheckMessage(_ context.Context, m *checks.Message) checks.Verdict {
	if c.results && m.Answers == wire.MethodCallTool || !c.results && m.Method == wire.MethodCallTool {
		return c.judge(m)
	}
	return checks.Allow()
}

type bench struct {
	*testing.T
	gateway      *Gateway
	conversation *Conversation
	server       *mcptest.Remote
	module       *remote.HTTP
	store        *store.Store

	mu     sync.Mutex
	events []audit.Kind
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func newBench(t *testing.T, all ...onCall) *bench {
	t.Helper()
	b := &bench{T: t, server: &mcptest.Remote{Script: mcptest.Script{Ledger: filepath.Join(t.TempDir(), "ledger")}}}
	server := httptest.NewServer(b.server)
	t.Cleanup(server.Close)
	b.module = &remote.HTTP{Endpoint: remote.Endpoint{URL: server.URL + "/mcp"}}
	must(0, b.module.Provision(caddy.Context{}))
	b.store = must(store.Open(t.Context(), &certmagic.FileStorage{Path: t.TempDir()}, "test", nil))
	b.gateway = New("test", b.config(all...))
	t.Cleanup(b.gateway.Close)
	b.conversation, _, _ = b.gateway.OpenSession(t.Context(), auth.NewCaller("test", "ann"),
		wire.NewRequest(wire.MethodInitialize, wire.Value(`{"protocolVersion":"2025-11-25"}`).Object()), true)
	return b
}

func (b *bench) config(all ...onCall) *Config {
	var named []checks.Named
	for i, check := range all {
		named = append(named, checks.Named{Name: "abc"[i : i+1], Check: check})
	}
	chain := must(checks.NewChain(zap.NewNop(), named...))
	spec := upstream.Spec{Name: "one", Module: b.module, Settings: must(backends.Settings{Prefix: "x"}.WithDefaults())}
	return &Config{
		Pool:     upstream.Config{Logger: zap.NewNop(), Store: b.store, MaxMessage: 1 << 20, IdleTimeout: time.Hour},
		Backends: []*Backend{{Spec: spec, Checks: chain}}, Checks: chain, Sinks: []audit.Sink{b}, StatePath: filepath.Join(b.TempDir(), "state"),
		Conversations: sessions.Limits{Total: 1, PerCaller: 1}, MaxName: 64,
	}
}

func (b *bench) Record(event *audit.Event) error {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.events = append(b.events, event.Kind)
	return nil
}

func (*bench) Send(*wire.Message) bool { return false }

// call returns the text of the response to a call of echo.
func (b *bench) call() string {
	request := wire.NewRequest(wire.MethodCallTool, wire.Value(`{"name":"x_echo","arguments":{"a":1}}`).Object()).WithID(wire.Int(1))
	if response := b.conversation.Handle(b.Context(), &Request{Message: request, Sender: b.conversation.Caller, Outlet: b}); response != nil {
		return string(bytes.Join(response.Encode(), nil))
	}
	return "no response"
}

func (b *bench) expect(response, part string, ran int) {
	b.Helper()
	if got := len(b.server.Received(wire.MethodCallTool)); !strings.Contains(response, part) || got != ran {
		b.Errorf("got %s after %d calls at the backend, want %s after %d", response, got, part, ran)
	}
}

func always(verdict checks.Verdict) func(*checks.Message) checks.Verdict {
	return func(*checks.Message) checks.Verdict { return verdict }
}

func TestRewritesAreSeenByLaterPhasesAndCannotReroute(t *testing.T) {
	var seen string
	b := newBench(t,
		onCall{phase: checks.PhaseAccess, judge: func(m *checks.Message) checks.Verdict {
			seen = m.Target.Backend + " " + m.Target.Name + " " + string(m.Body.Get("arguments"))
			return checks.Allow()
		}},
		onCall{phase: checks.PhaseRewrite, judge: always(checks.Rewrite(wire.Value(`{"name":"count","arguments":{"a":2}}`).Object()))},
		onCall{results: true, judge: func(m *checks.Message) checks.Verdict { return checks.Rewrite(m.Body.Without("content")) }},
	)
	b.expect(b.call(), `{"structuredContent":{"a":2}}`, 1)
	if seen != `one echo {"a":2}` {
		t.Errorf("the later check saw %s", seen)
	}
}

func TestChecksFailClosed(t *testing.T) {
	for name, judge := range map[string]func(*checks.Message) checks.Verdict{
		"no decision":             always(checks.Verdict{}),
		"panic":                   func(*checks.Message) checks.Verdict { panic("bug") },
		"hold with nobody to ask": always(checks.Hold("rule", "")),
	} {
		t.Run(name, func(t *testing.T) {
			b := newBench(t, onCall{judge: judge})
			b.expect(b.call(), `"code":-31001`, 0)
			if b.conversation.Ended() != nil {
				t.Error("a denial ended the conversation")
			}
		})
	}
}

func TestKillEndsTheConversation(t *testing.T) {
	b := newBench(t, onCall{results: true, judge: always(checks.Kill("pin", "it changed"))})
	b.expect(b.call(), `"data":{"check":"a","rule":"pin"}`, 1)
	b.expect(b.call(), `"code":-31002`, 1)
	if !slices.Contains(b.events, audit.ConversationKill) {
		t.Errorf("events: %v", b.events)
	}
}

func TestLateRewriteMeetsTheEarlierRulesAgain(t *testing.T) {
	b := newBench(t,
		onCall{phase: checks.PhaseAccess, judge: func(m *checks.Message) checks.Verdict {
			if arguments, _ := m.DecodedArguments(); arguments["a"] != int64(1) {
				return checks.Deny("rule", "a must be 1")
			}
			return checks.Allow()
		}},
		onCall{phase: checks.PhaseReview, judge: always(checks.Rewrite(wire.Value(`{"arguments":{"a":2}}`).Object()))},
	)
	b.expect(b.call(), "a must be 1", 0)
}

func TestRefusalBeatsAnEarlierHold(t *testing.T) {
	b := newBench(t, onCall{phase: checks.PhaseAccess, judge: always(checks.Hold("ask", ""))},
		onCall{phase: checks.PhaseContent, judge: always(checks.Deny("rule", "never"))})
	if b.expect(b.call(), "never", 0); slices.Contains(b.events, audit.Approval) {
		t.Error("a person was asked about a call that could not run")
	}
}

func TestResultCannotBeHeld(t *testing.T) {
	b := newBench(t, onCall{results: true, judge: always(checks.Hold("ask", ""))})
	b.expect(b.call(), "only a call can wait", 1)
}
