package runtime

import (
	"net"
	"net/http"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/caddyserver/caddy/v2/modules/caddyhttp"
)

const (
	// settling is how long clients get to send the request that they were about
	// to, and afterwards to notice that their idle connections have been closed.
	settling = 50 * time.Millisecond
	// longestSettling bounds the wait for quiet, and longestLull the whole pause.
	longestSettling = 500 * time.Millisecond
	longestLull     = 2 * time.Second
)

// lull keeps a reload from failing the calls of busy clients.
//
// Caddy replaces its HTTP servers on every reload, and the old one drops any
// request that arrives as it closes. Clients do not repeat a POST. But a client
// that is waiting for a response sends nothing, so responses are held back from
// just before the old server closes until just after. They then say
// "Connection: close", and the next request goes to the new server.
// HTTP/2 announces a shutdown, but its clients then connect anew, and a
// connection that is being made as the next reload closes the listener is reset.
type lull struct {
	// over is set during a lull, and closed at its end.
	over atomic.Pointer[chan struct{}]
	// lastTraffic is when a response was last due, in Unix nanoseconds.
	lastTraffic atomic.Int64
}

func (l *lull) noteTraffic() { l.lastTraffic.Store(time.Now().UnixNano()) }

// begin starts a lull, and returns the function that ends it.
func (l *lull) begin() (end func()) {
	// Responses that an earlier lull lets go must not land in the middle of this one.
	if earlier := l.over.Load(); earlier != nil {
		<-*earlier
		l.noteTraffic()
	}
	over := make(chan struct{})
	l.over.Store(&over)
	end = sync.OnceFunc(func() {
		l.over.CompareAndSwap(&over, nil)
		close(over)
	})
	time.AfterFunc(longestLull, end)
	return end
}

func (l *lull) awaitQuiet() {
	for deadline := time.Now().Add(longestSettling); time.Now().Before(deadline); {
		left := settling - time.Since(time.Unix(0, l.lastTraffic.Load()))
		if left <= 0 {
			return
		}
		time.Sleep(min(left, settling))
	}
}

// Writer returns the writer for a response of the gateway's, which waits out a lull.
func (live *Live) Writer(w http.ResponseWriter, r *http.Request) http.ResponseWriter {
	return &lullWriter{w, &live.runtime.lull, r.ProtoMajor == 1}
}

type lullWriter struct {
	http.ResponseWriter
	lull  *lull
	http1 bool
}

func (l *lull) waitOut() {
	if over := l.over.Load(); over != nil {
		l.noteTraffic()
		<-*over
	}
}

// Write holds back the events of open streams too, since a client answers a changed list with a request.
func (w *lullWriter) Write(data []byte) (int, error) {
	w.lull.waitOut()
	return w.ResponseWriter.Write(data)
}

func (w *lullWriter) WriteHeader(status int) {
	w.lull.waitOut()
	// A stream may outlast its server, and could not say so then.
	if header := w.Header(); w.http1 && slices.Contains(header["Content-Type"], "text/event-stream") {
		header.Set("Connection", "close")
	}
	w.lull.noteTraffic()
	w.ResponseWriter.WriteHeader(status)
}

// Unwrap serves [http.ResponseController].
func (w *lullWriter) Unwrap() http.ResponseWriter { return w.ResponseWriter }

// closeUnusedOnShutdown closes the connections that clients have opened in
// advance. The server would leave them open for five more seconds, and drop the first request on each.
func closeUnusedOnShutdown(server *caddyhttp.Server) {
	var unused sync.Map // Bounded by the open connections; the value is when each was accepted.
	server.RegisterConnState(func(conn net.Conn, state http.ConnState) {
		if state == http.StateNew {
			unused.Store(conn, time.Now())
		} else if state != http.StateIdle {
			unused.Delete(conn)
		}
	})
	server.RegisterOnShutdown(func() {
		for conn, accepted := range unused.Range {
			// A younger one may be in the handshake for HTTP/2, which would end well.
			if time.Since(accepted.(time.Time)) >= settling { //nolint:forcetypeassert // Stored just above.
				_ = conn.(net.Conn).Close() //nolint:forcetypeassert // Likewise.
			}
		}
	})
}
