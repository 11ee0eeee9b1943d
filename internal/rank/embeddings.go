package rank

import (
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/caddyserver/caddy/v2/caddyconfig/caddyfile"
	lru "github.com/hashicorp/golang-lru/v2"
	"go.uber.org/zap"

	"github.com/caddymcpgateway/caddy-mcp-gateway/internal/post"
	"github.com/caddymcpgateway/caddy-mcp-gateway/internal/secrets"
	"github.com/caddymcpgateway/caddy-mcp-gateway/internal/syntax"
	"github.com/caddymcpgateway/caddy-mcp-gateway/wire"
)

const (
	batchSize    = 32
	batchTimeout = time.Minute
	maxAnswer    = 16 << 20
	// longestText fits the smallest common models.
	longestText = 1500
	// patience is how long a search waits for vectors, and pause how long a failed endpoint is left alone.
	patience = 3 * time.Second
	pause    = 30 * time.Second
)

// These outlast reloads. Queries are kept apart, so that they evict no tool. Only a size below one fails.
var (
	toolVectors, _  = lru.New[[sha256.Size]byte, Vector](50_000)
	queryVectors, _ = lru.New[[sha256.Size]byte, Vector](1000)
)

// Embeddings is an endpoint that works as OpenAI's /v1/embeddings does.
type Embeddings struct {
	// The endpoint's URL. /embeddings is added unless its path ends so.
	URL string `json:"url"`

	// The model to ask for.
	Model string `json:"model,omitempty"`

	// Sent as a bearer token. Best given as {env.NAME} or {file./path}.
	APIKey string `json:"api_key,omitempty"`

	address *url.URL
	header  http.Header
	logger  *zap.Logger
	// life ends with the config, and with it any filling.
	life        context.Context
	filling     chan struct{}
	pausedUntil atomic.Int64
}

// Provision dials nothing.
func (e *Embeddings) Provision(life context.Context, logger *zap.Logger) (err error) {
	if e.address, err = post.ExpandURL(e.URL); err != nil {
		return err
	}
	if !strings.HasSuffix(strings.TrimSuffix(e.address.Path, "/"), "/embeddings") {
		e.address = e.address.JoinPath("embeddings")
	}
	e.header, e.logger, e.life, e.filling = http.Header{}, logger, life, make(chan struct{}, 1)
	key, err := new(secrets.Expander).Expand(e.APIKey)
	if key != "" {
		e.header.Set("Authorization", "Bearer "+key)
	}
	return err
}

// UnmarshalCaddyfile reads:
//
//	embeddings <url> {
//		model <name>
//		api_key <key>
//	}
func (e *Embeddings) UnmarshalCaddyfile(d *caddyfile.Dispenser) error {
	return syntax.Options{
		"model":   syntax.Text("<name>", &e.Model),
		"api_key": syntax.Text("<key>", &e.APIKey).Checked(func() error { return secrets.Check(e.APIKey) }),
	}.Line(d, syntax.Text("<url>", &e.URL).Checked(func() error { return post.CheckURL(e.URL) }))
}

func (e *Embeddings) key(text string) [sha256.Size]byte {
	return sha256.Sum256(fmt.Appendf(nil, "%q %q %s", e.address, e.Model, text))
}

func (e *Embeddings) paused() bool { return time.Now().UnixNano() < e.pausedUntil.Load() }

// OfQuery returns nil if the endpoint does not answer in time.
func (e *Embeddings) OfQuery(ctx context.Context, query string) Vector {
	query = wire.Shorten(query, longestText)
	vector, known := queryVectors.Get(e.key(query))
	if known || e.paused() {
		return vector
	}
	vectors := e.request(ctx, patience, []string{query})
	if vectors == nil {
		return nil
	}
	queryVectors.Add(e.key(query), vectors[0])
	return vectors[0]
}

// OfDocuments returns nil if some are still missing after a short wait. Those go on being fetched.
func (e *Embeddings) OfDocuments(ctx context.Context, documents []Document) []Vector {
	vectors, missing := e.known(documents)
	if missing == nil {
		return vectors
	}
	if e.paused() {
		return nil
	}
	select {
	case e.filling <- struct{}{}:
	default:
		return nil
	}
	filled := make(chan struct{})
	go func() {
		defer close(filled)
		defer func() { <-e.filling }()
		for batch := range slices.Chunk(missing, batchSize) {
			fetched := e.request(e.life, batchTimeout, batch)
			if fetched == nil {
				return
			}
			for i, text := range batch {
				toolVectors.Add(e.key(text), fetched[i])
			}
		}
	}()
	select {
	case <-filled:
	case <-ctx.Done():
	case <-time.After(patience):
	}
	if vectors, missing = e.known(documents); missing != nil {
		return nil
	}
	return vectors
}

func (e *Embeddings) known(documents []Document) (vectors []Vector, missing []string) {
	vectors = make([]Vector, len(documents))
	for i, d := range documents {
		text := wire.Shorten(fmt.Sprintf("%s: %s\n%s", d.Name, d.Description, d.Package), longestText)
		if vectors[i], _ = toolVectors.Get(e.key(text)); vectors[i] == nil && !d.Private {
			missing = append(missing, text)
		}
	}
	return vectors, missing
}

// request returns nil, and starts a pause, if the endpoint fails.
func (e *Embeddings) request(ctx context.Context, timeout time.Duration, texts []string) []Vector {
	limited, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	body := wire.Object{}.With("input", wire.Strings(texts...)).With("model", wire.String(e.Model))
	answer, err := post.JSON(limited, e.address, e.header, body.Value(), maxAnswer)
	var vectors []Vector
	if err == nil {
		vectors, err = decodeVectors(answer, len(texts))
	}
	if err != nil && ctx.Err() == nil {
		e.pausedUntil.Store(time.Now().Add(pause).UnixNano())
		e.logger.Warn("the embeddings endpoint has failed, so searches go by words alone for now", zap.Error(err))
	}
	return vectors
}

func decodeVectors(answer []byte, count int) ([]Vector, error) {
	var decoded struct {
		Data []struct {
			Index     *int
			Embedding Vector
		}
	}
	errUnfit := errors.New("its answer does not have one vector for each input")
	if json.Unmarshal(answer, &decoded) != nil || len(decoded.Data) != count {
		return nil, errUnfit
	}
	vectors := make([]Vector, count)
	for i, item := range decoded.Data {
		if item.Index != nil {
			i = *item.Index
		}
		length := float32(math.Sqrt(float64(item.Embedding.dot(item.Embedding))))
		if i < 0 || i >= count || vectors[i] != nil || length == 0 {
			return nil, errUnfit
		}
		for j := range item.Embedding {
			item.Embedding[j] /= length
		}
		vectors[i] = item.Embedding
	}
	return vectors, nil
}
