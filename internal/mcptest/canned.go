package mcptest

import (
	"bufio"
	"crypto/rand"
	"encoding/json"
	"fmt"
	"io"
	mathrand "math/rand/v2"
	"net/http"
	"os"
	"slices"
	"strconv"
	"strings"
)

// Canned is a server for benchmarks. Its large answers are made in advance. Its tool
// echo returns its message, read a document before that, and look an image.
type Canned struct {
	Revision string
	// Tools is how many it lists, and Size about how many bytes its document and its image have.
	Tools, Size int
	// Events makes each answer over HTTP an event stream.
	Events bool

	catalog string
	blocks  map[string]string
}

// Prepare makes the answers.
func (c Canned) Prepare() *Canned {
	random := mathrand.New(mathrand.NewPCG(1, 2))
	vocabulary := strings.Fields(`the a of to and in is for with that service request token key value returns error
		user file config should when after before "quoted" path/to/file.go v2.11.9 2026-07-28 (optional) id=42 x86_64 naïve`)
	prose := func(size int) string {
		var text strings.Builder
		for text.Len() < size {
			text.WriteString(vocabulary[random.IntN(len(vocabulary))] + []string{" ", " ", " ", " ", " ", ", ", ". ", ".\n"}[random.IntN(8)])
		}
		return text.String()
	}
	names := []string{"echo", "read", "look"}
	for i := len(names); i < c.Tools; i++ {
		names = append(names, fmt.Sprint("tool_", i))
	}
	var catalog []Object
	for _, name := range names {
		catalog = append(catalog, Object{"name": name, "description": prose(300), "annotations": Object{"readOnlyHint": true},
			"inputSchema": Object{"type": "object", "required": []string{"message"}, "properties": Object{
				"message": Object{"type": "string", "description": prose(100)}, "limit": Object{"type": "integer", "description": prose(100)},
			}}})
	}
	image := make([]byte, c.Size*3/4)
	_, _ = mathrand.NewChaCha8([32]byte{}).Read(image)
	c.catalog, c.blocks = encode(catalog), map[string]string{
		"read": encode(text(prose(c.Size))) + ",",
		"look": encode(Object{"type": "image", "mimeType": "image/png", "data": image}) + ",",
	}
	return &c
}

// cannedRequest leaves a large argument undecoded.
type cannedRequest struct {
	ID     json.RawMessage
	Method string
	Params struct {
		Name      string
		Arguments struct{ Message json.RawMessage }
	}
}

// answer returns the response in pieces, or nil for a method that the server does not have.
func (c *Canned) answer(m *cannedRequest) []string {
	stateless := c.Revision == Stateless
	var fields []string
	switch {
	case m.Method == "initialize" && !stateless:
		fields = []string{`"protocolVersion":"` + c.Revision + `","capabilities":{"tools":{}},"serverInfo":{"name":"canned","version":"1"}`}
	case m.Method == "server/discover" && stateless:
		fields = []string{`"supportedVersions":["` + c.Revision + `"],"capabilities":{"tools":{}}`}
	case m.Method == "tools/list":
		fields = []string{`"tools":`, c.catalog}
	case m.Method == "tools/call":
		fields = []string{`"content":[`, c.blocks[m.Params.Name], `{"type":"text","text":` + string(m.Params.Arguments.Message) + `}]`}
	default:
		return nil
	}
	if stateless {
		fields = append(fields, `,"resultType":"complete"`)
	}
	return slices.Concat([]string{`{"jsonrpc":"2.0","id":` + string(m.ID) + `,"result":{`}, fields, []string{`}}`})
}

func (c *Canned) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	var m cannedRequest
	_ = json.NewDecoder(r.Body).Decode(&m) // What is no request has no id.
	answer := c.answer(&m)
	switch {
	case r.Method != http.MethodPost:
		w.WriteHeader(http.StatusMethodNotAllowed)
		return
	case m.ID == nil:
		w.WriteHeader(http.StatusAccepted)
		return
	case answer == nil:
		w.WriteHeader(http.StatusBadRequest)
		return
	case m.Method == "initialize":
		w.Header().Set("Mcp-Session-Id", rand.Text())
	}
	if w.Header().Set("Content-Type", "text/event-stream"); c.Events {
		answer = slices.Concat([]string{"event: message\ndata: "}, answer, []string{"\n\n"})
	} else {
		length := 0
		for _, piece := range answer {
			length += len(piece)
		}
		w.Header().Set("Content-Type", "application/json")
		w.Header().Set("Content-Length", strconv.Itoa(length))
	}
	for _, piece := range answer {
		_, _ = io.WriteString(w, piece)
	}
}

// ServeStdio serves until the input ends.
func (c *Canned) ServeStdio() {
	input, output := json.NewDecoder(os.Stdin), bufio.NewWriter(os.Stdout)
	for m := new(cannedRequest); input.Decode(m) == nil; m = new(cannedRequest) {
		answer := c.answer(m)
		if m.ID == nil {
			continue
		} else if answer == nil {
			answer = []string{`{"jsonrpc":"2.0","id":` + string(m.ID) + `,"error":{"code":-32601,"message":"method not found"}}`}
		}
		for _, piece := range append(answer, "\n") {
			_, _ = output.WriteString(piece)
		}
		_ = output.Flush() // The input ends too.
	}
}
