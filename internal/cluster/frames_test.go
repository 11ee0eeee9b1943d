package cluster

import (
	"bytes"
	"errors"
	"io"
	"maps"
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/caddyserver/caddy/v2/caddyconfig"

	"github.com/caddymcpgateway/caddy-mcp-gateway/store"
)

func TestEachCallIsAdmittedOnce(t *testing.T) {
	var guard replayGuard
	random, seen, latest := rand.New(rand.NewPCG(1, 1)), map[uint64]bool{}, uint64(0)
	for range 100_000 {
		number := latest + 20 - min(latest, uint64(random.IntN(60)))
		switch random.IntN(1000) {
		case 0:
			number += uint64(random.IntN(2 * recentCalls))
		case 1:
			number -= min(number, uint64(random.IntN(2*recentCalls)))
		}
		latest = max(latest, number)
		want := !seen[number] && latest-number < recentCalls
		if got := guard.admit("one", number); got != want {
			t.Fatalf("call %d, with %d the latest: admitted is %v", number, latest, got)
		}
		seen[number] = true
	}
	if !guard.admit("other", latest) {
		t.Error("another node's call of the same number is refused")
	}
}

func testNode(t testing.TB, id string) *Node {
	t.Helper()
	keys, err := store.ParseSecret(strings.Repeat("a", 44))
	if err != nil {
		t.Fatal(err)
	}
	n := &Node{ID: id, gateway: "test", client: newClient()}
	n.keys.Store(keys)
	return n
}

func TestCallIsSealedAndRunsOnce(t *testing.T) {
	from, to := testNode(t, "from"), testNode(t, "to")
	var runs, cuts atomic.Int64
	var overheard atomic.Value
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		r.Body = io.NopCloser(bytes.NewReader(body))
		answer, cut := httptest.NewRecorder(), cuts.Swap(0)
		if cut != 1 {
			to.Serve(answer, r, 100, func(_ string, content []byte, reply *Reply) {
				runs.Add(1)
				_, _ = reply.Write(content)
			})
		}
		if overheard.Store(string(body) + answer.Body.String()); cut != 0 {
			panic(http.ErrAbortHandler)
		}
		maps.Copy(w.Header(), answer.Header())
		w.WriteHeader(answer.Code)
		_, _ = answer.Body.WriteTo(w)
	}))
	defer server.Close()
	call := func(id string) error {
		return from.ask(t.Context(), &Peer{ID: id, description: description{Address: server.URL}, present: t.Context()}, "echo", "a bearer token", new(string))
	}
	for i, c := range []struct {
		name string
		cut  int64
		want error
	}{{"whole", 0, nil}, {"cut before it has run", 1, nil}, {"cut after it has run", 2, errRepeated}} {
		cuts.Store(c.cut)
		if err := call("to"); !errors.Is(err, c.want) || IsUnsent(err) || runs.Load() != int64(i+1) {
			t.Errorf("%s: got %v, after %d runs", c.name, err, runs.Load())
		}
		if text, _ := overheard.Load().(string); strings.Contains(text, "bearer") {
			t.Errorf("%s: the content can be overheard", c.name)
		}
	}
	if err := call("its predecessor"); !errors.Is(err, ErrAbsent) || runs.Load() != 3 {
		t.Errorf("a call for another node: got %v", err)
	}
}

func FuzzServe(f *testing.F) {
	n := testNode(f, "to")
	h := head{From: "from", To: "to", Number: 1}
	whole := appendFrame(appendFrame(nil, n.keys.Load(), caddyconfig.JSON(h, nil), n.headBinding()), n.keys.Load(), []byte("content"), h.binding(0))
	f.Add(whole)
	f.Add([]byte{0xff, 0xff, 0xff, 0xff})
	f.Fuzz(func(t *testing.T, body []byte) {
		testNode(t, "to").Serve(httptest.NewRecorder(), httptest.NewRequest(http.MethodPost, "/", bytes.NewReader(body)), 100, func(_ string, content []byte, _ *Reply) {
			if string(content) != "content" {
				t.Errorf("%q has been taken for a call", content)
			}
		})
	})
}
