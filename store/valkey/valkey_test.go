//go:build valkey

package valkey

import (
	"crypto/x509"
	"encoding/pem"
	"errors"
	"fmt"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/caddyserver/caddy/v2"

	"github.com/caddymcpgateway/caddy-mcp-gateway/internal/mcptest"
	"github.com/caddymcpgateway/caddy-mcp-gateway/internal/statetest"
	"github.com/caddymcpgateway/caddy-mcp-gateway/store"
)

func opener(t *testing.T, module *Valkey) func() store.Shared {
	t.Helper()
	module.Advertise = "http://127.0.0.1:1/mcp"
	if err := module.Provision(caddy.Context{}); err != nil {
		t.Fatal(err)
	}
	return func() store.Shared {
		s := module.Open("test")
		t.Cleanup(func() { _ = s.Close() })
		return s
	}
}

func keepsTheContract(t *testing.T, module *Valkey) {
	t.Helper()
	open := opener(t, module)
	statetest.Run(t, func() store.State { return open() })

	ctx, one, other := t.Context(), open(), open()
	for i, life := range []time.Duration{time.Hour, time.Hour, 0, time.Millisecond} {
		if lasted, err := one.Attend(ctx, "one", []byte("a description"), life); err != nil || lasted != (i == 1 || i == 2) {
			t.Errorf("entry %d: got %v, %v", i, lasted, err)
		}
	}
	_, err := other.Attend(ctx, "other", []byte("its own\ndescription"), time.Hour)
	mcptest.Eventually(t, "only the lease that lasts is listed", func() bool {
		nodes, _ := one.Nodes(ctx)
		return err == nil && len(nodes) == 1 && string(nodes["other"]) == "its own\ndescription"
	})

	begun, heard := make(chan struct{}), make(chan string, 1)
	go func() { _ = other.Subscribe(ctx, func() { close(begun) }, func(m []byte) { heard <- string(m) }) }()
	<-begun
	if err := one.Publish(ctx, []byte("\x00news")); err != nil || <-heard != "\x00news" {
		t.Errorf("the message has not arrived as it was sent: %v", err)
	}
}

func TestServer(t *testing.T) {
	t.Parallel()
	server := mcptest.StartValkey(t, "user gateway on >p@ss/w+rd= ~mcp_gateway:* &mcp_gateway:* +@all -@dangerous +info")
	keepsTheContract(t, &Valkey{URL: fmt.Sprintf("redis://gateway:p%%40ss/w+rd=@127.0.0.1:%d/3", server.Port)})
}

func TestTLS(t *testing.T) {
	t.Parallel()
	// Go's test server has a certificate for loopback, which here is its own authority and the client's too.
	lender := httptest.NewTLSServer(nil)
	lender.Close()
	key, err := x509.MarshalPKCS8PrivateKey(lender.TLS.Certificates[0].PrivateKey)
	certificateFile, keyFile := filepath.Join(t.TempDir(), "certificate"), filepath.Join(t.TempDir(), "key")
	if err := errors.Join(err,
		os.WriteFile(certificateFile, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: lender.Certificate().Raw}), 0o600),
		os.WriteFile(keyFile, pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: key}), 0o600)); err != nil {
		t.Fatal(err)
	}
	port := mcptest.FreePort()
	mcptest.StartValkey(t, fmt.Sprint("tls-port ", port), "tls-cert-file "+certificateFile, "tls-key-file "+keyFile, "tls-auth-clients no")
	address := fmt.Sprint("rediss://127.0.0.1:", port)
	keepsTheContract(t, &Valkey{URL: address, Trust: certificateFile, Certificate: certificateFile, Key: keyFile})
	if _, err := opener(t, &Valkey{URL: address})().Get(t.Context(), "a", "b"); err == nil || !strings.Contains(err.Error(), "certificate") {
		t.Errorf("a server that nobody vouches for: got %v", err)
	}
}

func TestSentinel(t *testing.T) {
	t.Parallel()
	primary := mcptest.StartValkey(t, "repl-diskless-sync-delay 0")
	replica := mcptest.StartValkey(t, fmt.Sprint("replicaof 127.0.0.1 ", primary.Port))
	mcptest.Eventually(t, "the replica is online", func() bool { return strings.Contains(primary.Ask("info", "replication"), "state=online") })
	sentinel := mcptest.StartValkey(t, fmt.Sprintf("sentinel monitor main 127.0.0.1 %d 1", primary.Port), "sentinel down-after-milliseconds main 2000")
	module := &Valkey{URL: sentinel.URL() + "?master_set=main"}
	keepsTheContract(t, module)

	s := opener(t, module)()
	if err := s.Put(t.Context(), "things", "kept", []byte("x")); err != nil {
		t.Fatal(err)
	}
	mcptest.Eventually(t, "the replica has it", func() bool { return replica.Ask("hget", "mcp_gateway:{test}:entries:things", "kept") == "x" })
	primary.Kill()
	mcptest.Eventually(t, "the replica has taken over", func() bool {
		swapped, _ := s.Swap(t.Context(), "things", "kept", []byte("x"), []byte("y"))
		return swapped
	})
}

func TestCluster(t *testing.T) {
	t.Parallel()
	var shards []*mcptest.Valkey
	for i, slots := range [][]string{{"0", "8191"}, {"8192", "16383"}} {
		bus := strconv.Itoa(mcptest.FreePort())
		shards = append(shards, mcptest.StartValkey(t, "cluster-enabled yes", "cluster-port "+bus))
		shards[i].Ask("cluster", "addslotsrange", slots[0], slots[1])
		shards[0].Ask("cluster", "meet", "127.0.0.1", strconv.Itoa(shards[i].Port), bus)
	}
	for _, shard := range shards {
		mcptest.Eventually(t, "the cluster is whole", func() bool { return strings.Contains(shard.Ask("cluster", "info"), "cluster_state:ok") })
	}
	keepsTheContract(t, &Valkey{URL: fmt.Sprint(shards[0].URL(), "?addr=127.0.0.1:", shards[1].Port)})
}

func TestSettingsThatLoseDataAreNamed(t *testing.T) {
	t.Parallel()
	server := mcptest.StartValkey(t)
	s := opener(t, &Valkey{URL: server.URL()})()
	safe := s.Warnings(t.Context())
	server.Ask("config", "set", "appendonly", "no", "maxmemory", "1gb", "maxmemory-policy", "allkeys-lru")
	if unsafe := s.Warnings(t.Context()); len(safe) != 0 || len(unsafe) != 2 {
		t.Errorf("got %q, and then %q", safe, unsafe)
	}
}
