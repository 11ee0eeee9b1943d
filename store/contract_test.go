package store_test

import (
	"path/filepath"
	"testing"

	"github.com/caddymcpgateway/caddy-mcp-gateway/internal/statetest"
	"github.com/caddymcpgateway/caddy-mcp-gateway/store"
)

func TestEmbeddedKeepsTheContract(t *testing.T) {
	embedded := store.NewEmbedded(filepath.Join(t.TempDir(), "state.db"))
	statetest.Run(t, func() store.State { return embedded })
	if err := embedded.Close(); err != nil {
		t.Error(err)
	}
}
