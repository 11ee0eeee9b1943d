package cluster

import (
	"cmp"
	"encoding/json"
	"net/http"
	"slices"

	"github.com/caddymcpgateway/caddy-mcp-gateway/store"
)

// Reply is the answer to another node's call.
type Reply struct {
	w     http.ResponseWriter
	head  head
	keys  *store.Keys
	place int
	// part is the next frame, with its first byte.
	part []byte
	err  error
}

// Serve takes another node's call, whose content may have so many bytes. Nothing of it is read before its head has verified.
func (n *Node) Serve(w http.ResponseWriter, r *http.Request, most int, handle func(topic string, content []byte, reply *Reply)) {
	reply := &Reply{w: w, keys: n.keys.Load(), part: []byte{partLast}}
	text, err := readFrame(r.Body, reply.keys, n.headBinding(), maxHead)
	if err != nil || json.Unmarshal(text, &reply.head) != nil {
		http.Error(w, "this is only for the gateway's other nodes", http.StatusForbidden)
		return
	}
	if reply.head.To != n.ID {
		http.Error(w, "this is another node", http.StatusMisdirectedRequest)
		return
	}
	w.Header().Set("Content-Type", contentType)
	w.Header().Set("Cache-Control", "no-store, no-transform")
	if !n.replays.admit(reply.head.From, reply.head.Number) {
		reply.part[0] = partRepeated
	} else if content, err := readFrame(r.Body, reply.keys, reply.head.binding(0), most); err != nil {
		reply.Decline()
	} else {
		_, _ = r.Body.Read(make([]byte, 1)) // Only then does the server watch for the caller's leaving.
		handle(reply.head.Topic, content, reply)
	}
	reply.send()
}

// Decline says that nothing was done. It takes the place of writing.
func (r *Reply) Decline() { r.part[0] = partDeclined }

// Write implements [io.Writer].
func (r *Reply) Write(data []byte) (int, error) {
	for part := range slices.Chunk(data, maxPart) {
		if len(r.part)+len(part) > maxPart+1 {
			r.sendMore()
		}
		r.part = append(r.part, part...)
	}
	if r.err != nil {
		return 0, r.err
	}
	return len(data), nil
}

// FlushError serves [http.ResponseController].
func (r *Reply) FlushError() error {
	r.sendMore()
	return cmp.Or(r.err, http.NewResponseController(r.w).Flush())
}

// Unwrap serves [http.ResponseController].
func (r *Reply) Unwrap() http.ResponseWriter { return r.w }

func (r *Reply) sendMore() {
	r.part[0] = partMore
	r.send()
	r.part = append(r.part[:0], partLast)
}

func (r *Reply) send() {
	if r.place++; r.err == nil {
		_, r.err = r.w.Write(appendFrame(nil, r.keys, r.part, r.head.binding(r.place)))
	}
}
