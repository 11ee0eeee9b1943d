package cluster

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptrace"
	"sync"
	"time"

	"github.com/caddyserver/caddy/v2/caddyconfig"

	"github.com/caddymcpgateway/caddy-mcp-gateway/backends"
	"github.com/caddymcpgateway/caddy-mcp-gateway/store"
)

// askTimeout is how long a node gets to answer an operator's question.
const askTimeout = 5 * time.Second

// A call that fails with one of these has had no effect. After any other error it may have.
var (
	// ErrDeclined says that the node could not be reached, or has not taken the call. It may take another.
	ErrDeclined = errors.New("it has not taken the request")
	// ErrAbsent says that something else answers at the node's address. Anyone could say so, so the call must not go there again.
	ErrAbsent = errors.New("it is not what answers at the address that it advertises; check the path, and that its site takes that host name")
)

var errRepeated = errors.New("its answer was lost")

func newClient() *http.Client {
	return &http.Client{
		Transport: &http.Transport{
			DialContext:         (&net.Dialer{Timeout: 2 * time.Second}).DialContext,
			TLSHandshakeTimeout: 5 * time.Second,
			MaxIdleConnsPerHost: 256,
			IdleConnTimeout:     time.Minute,
			DisableCompression:  true,
		},
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
	}
}

// Answer is what a node sends back. It must be closed.
type Answer struct {
	head  head
	keys  *store.Keys
	body  io.ReadCloser
	place int
	// part is the frame at hand, with its first byte, until it has been taken.
	part  []byte
	ended bool
	end   func()
}

// Call sends content to another node, where it takes effect at most once, and returns as soon as the answer begins.
func (n *Node) Call(ctx context.Context, peer *Peer, topic string, content []byte) (*Answer, error) {
	ctx, cancel := context.WithCancel(ctx)
	unwatch := context.AfterFunc(peer.present, cancel)
	a := &Answer{head: head{n.ID, peer.ID, n.lastCall.Add(1), topic}, keys: n.keys.Load(), end: func() { unwatch(); cancel() }}
	frames := appendFrame(nil, a.keys, caddyconfig.JSON(a.head, nil), n.headBinding())
	frames = appendFrame(frames, a.keys, content, a.head.binding(0))
	err := n.send(ctx, peer, frames, a)
	// A kept connection breaks whenever the other node reloads its config.
	for tries, uncertain := 0, err != nil && !IsUnsent(err); uncertain && tries < 3 && !errors.Is(err, errRepeated); tries++ {
		if !backends.Sleep(ctx, time.Duration(tries)*leastPause) {
			break
		}
		again := n.send(ctx, peer, frames, a)
		if again == nil || len(a.part) > 0 { // Only the node's own word settles it.
			err = again
			break
		}
	}
	if err != nil {
		a.end()
		n.Poke()
		return nil, fmt.Errorf("node %s at %s: %w", peer.ID, peer.Address, err)
	}
	return a, nil
}

// IsUnsent reports whether a call that has failed has had no effect.
func IsUnsent(err error) bool { return errors.Is(err, ErrDeclined) || errors.Is(err, ErrAbsent) }

func (n *Node) send(ctx context.Context, peer *Peer, frames []byte, a *Answer) error {
	connected := false
	ctx = httptrace.WithClientTrace(ctx, &httptrace.ClientTrace{
		// The transport starts over only if it has written nothing.
		GetConn: func(string) { connected = false },
		GotConn: func(httptrace.GotConnInfo) { connected = true },
	})
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, peer.Address+Path, bytes.NewReader(frames))
	if err != nil {
		return fmt.Errorf("%w: %w", ErrAbsent, err)
	}
	request.Header.Set("Content-Type", contentType)
	response, err := n.client.Do(request)
	switch {
	case err != nil && !connected:
		return fmt.Errorf("%w: %w", ErrDeclined, err)
	case err != nil:
		return err
	case response.StatusCode >= http.StatusInternalServerError:
		err = fmt.Errorf("HTTP %d", response.StatusCode)
	case response.Header.Get("Content-Type") != contentType:
		err = fmt.Errorf("%w (HTTP %d)", ErrAbsent, response.StatusCode)
	default:
		a.body, a.place = response.Body, 0
		if err = a.read(); err == nil {
			err = map[byte]error{partDeclined: ErrDeclined, partRepeated: errRepeated}[a.part[0]]
		}
	}
	if err != nil {
		_ = response.Body.Close()
	}
	return err
}

func (a *Answer) read() (err error) {
	a.place++
	if a.part, err = readFrame(a.body, a.keys, a.head.binding(a.place), maxPart+1); len(a.part) == 0 {
		return fmt.Errorf("the answer broke off: %v", err) //nolint:errorlint // Its io.EOF must not pass for the end.
	}
	if a.ended = a.part[0] != partMore; a.ended {
		_, _ = a.body.Read(make([]byte, 1)) // Only a body that has been read to its end frees its connection.
	}
	return nil
}

// Next returns what the node has flushed next, and whether that is the last.
func (a *Answer) Next() (data []byte, last bool, err error) {
	if a.part == nil {
		if err := a.read(); err != nil {
			return nil, false, err
		}
	}
	data, a.part = a.part[1:], nil
	return data, a.ended, nil
}

// Close tells the node that nobody is listening any more.
func (a *Answer) Close() {
	_ = a.body.Close()
	a.end()
}

// Outcome is one node's answer to a question.
type Outcome[T any] struct {
	Peer   *Peer
	Answer T
	Err    error
}

// AskAll puts a question to every other node at once. The nil Node has none.
func AskAll[T any](ctx context.Context, n *Node, topic string, question any) []Outcome[T] {
	if n == nil {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, askTimeout)
	defer cancel()
	peers := n.Peers()
	outcomes := make([]Outcome[T], len(peers))
	var asking sync.WaitGroup
	for i, peer := range peers {
		asking.Go(func() {
			outcomes[i].Peer = peer
			outcomes[i].Err = n.ask(ctx, peer, topic, question, &outcomes[i].Answer)
		})
	}
	asking.Wait()
	return outcomes
}

// Reach returns why this node cannot be called at the address that it advertises, or nil.
func (n *Node) Reach(ctx context.Context, topic string) error {
	ctx, cancel := context.WithTimeout(ctx, askTimeout)
	defer cancel()
	return n.ask(ctx, &Peer{ID: n.ID, description: description{Address: n.Address()}, present: ctx}, topic, nil, new(any))
}

func (n *Node) ask(ctx context.Context, peer *Peer, topic string, question, into any) error {
	answer, err := n.Call(ctx, peer, topic, caddyconfig.JSON(question, nil))
	if err != nil {
		return err
	}
	defer answer.Close()
	var text []byte
	for last := false; !last; {
		var data []byte
		if data, last, err = answer.Next(); err != nil {
			return err
		}
		text = append(text, data...)
	}
	return json.Unmarshal(text, into)
}
