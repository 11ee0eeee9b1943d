package wire

import (
	"bytes"
	"slices"
	"sync"
)

const (
	// MaxBatch is how many messages one batch may hold.
	MaxBatch = 256
	// maxID bounds the ids that are kept while a call runs.
	maxID = 1024
)

// Kind is one of the four shapes of a JSON-RPC message.
type Kind uint8

// The kinds of message.
const (
	Request Kind = iota + 1
	Notification
	Result
	Failure
)

// Message is one JSON-RPC message.
type Message struct {
	Kind Kind
	// ID is nil in a notification, and may be nil or null in a failure.
	ID Value
	// Method is empty in a result or failure.
	Method string
	// Body is the params, the result or the error.
	Body Object

	envelope  []member // as it arrived; nil for a message of our own
	text      []byte
	obscured  bool
	occupancy *occupancy
}

// MayContain reports whether some decoded string of the body may hold a word of
// [IsPlain] characters, given a search for it in the text. That costs far less than decoding.
func (m *Message) MayContain(search func(text []byte) bool) bool {
	return m.obscured || m.Body.Exists() && search(m.Body.Value())
}

// Rescanned returns m for a body that has parts which were not in the text that it was parsed from, so that [Message.MayContain] assumes nothing.
func (m *Message) Rescanned() *Message {
	copied := *m
	copied.obscured = true
	return &copied
}

// NewRequest returns a request without an id; the connection that sends it gives it one.
func NewRequest(method string, params Object) *Message {
	return &Message{Kind: Request, Method: method, Body: params}
}

// NewNotification returns a notification.
func NewNotification(method string, params Object) *Message {
	return &Message{Kind: Notification, Method: method, Body: params}
}

// NewResult returns the successful answer to the request with the given id.
func NewResult(id Value, result Object) *Message {
	if !result.Exists() {
		result = NewObject()
	}
	return &Message{Kind: Result, ID: id, Body: result}
}

// NewToolError returns a tool result that tells the model why its call failed.
func NewToolError(id Value, text string) *Message {
	return NewResult(id, Object{}.With("content", Array(TextBlock(text))).With("isError", True))
}

// TextBlock returns a content block of type text.
func TextBlock(text string) Value {
	return Object{}.With("type", String("text")).With("text", String(text)).Value()
}

// IsResponse reports whether m answers a request.
func (m *Message) IsResponse() bool { return m.Kind == Result || m.Kind == Failure }

// WithID returns m with another id.
func (m *Message) WithID(id Value) *Message {
	edited := *m
	edited.ID = id
	return &edited
}

// WithBody returns m with other params, result or error.
func (m *Message) WithBody(body Object) *Message {
	if body.is(m.Body) {
		return m
	}
	edited := *m
	edited.Body = body
	return &edited
}

// Err returns the error that m carries, or nil unless m is a failure.
func (m *Message) Err() *Error {
	if m.Kind != Failure {
		return nil
	}
	code, _ := m.Body.Get("code").Int()
	return &Error{Code: Code(code), Message: m.Body.Get("message").Text(), Data: m.Body.Get("data")}
}

// Size estimates the length of the encoded message.
func (m *Message) Size() int {
	size := len(`{"jsonrpc":"2.0","id":,"method":"","params":}`) + len(m.ID) + len(m.Method) + m.Body.size()
	for _, member := range m.envelope {
		if !isBodyKey(member.name) {
			size += len(member.value)
		}
	}
	return size
}

func (m *Message) bodyKey() string {
	switch m.Kind {
	case Result:
		return "result"
	case Failure:
		return "error"
	default:
		return "params"
	}
}

func isBodyKey(name []byte) bool {
	return string(name) == "params" || string(name) == "result" || string(name) == "error"
}

// Parse checks one message and indexes it. The message refers to data, which
// must not change afterwards.
//
// Besides what is not JSON-RPC, it refuses only what two parsers could read
// differently: duplicate keys, a key or method that the gateway acts on in
// another letter case, and a request without an id.
func Parse(data []byte) (*Message, *Error) {
	scratch := scratchPool.Get().(*scratch) //nolint:forcetypeassert // The pool holds nothing else.
	defer scratch.release()
	s := &scratch.scanner
	*s = scanner{data: data, strict: true, body: &scratch.body, keys: scratch.keys[:0]}
	scratch.envelope, scratch.body = scratch.members[:0:6], scratch.members[6:6]
	text := s.value(&scratch.envelope)
	if err := s.finish(); err != nil {
		return nil, err
	}
	if !text.IsObject() {
		return nil, Errorf(CodeInvalidRequest, "a JSON-RPC message must be an object")
	}
	members := append(append(make([]member, 0, len(scratch.envelope)+len(scratch.body)), scratch.envelope...), scratch.body...)
	envelope, body := members[:len(scratch.envelope)], members[len(scratch.envelope):]
	m := &Message{text: data, obscured: s.obscured}
	if err := m.classify(Object{members: envelope}); err != nil {
		return nil, err
	}
	if text := (Object{members: m.envelope}).Get(m.bodyKey()); text.IsObject() {
		m.Body = Object{text: text, members: body}
	} else if text.IsSet() {
		return nil, Errorf(CodeInvalidRequest, "%q must be an object", m.bodyKey())
	}
	if err := m.checkContent(); err != nil {
		return nil, err
	}
	return m, nil
}

// scratch is what a parse needs only while it runs. Pooling it leaves a message one allocation for its index.
type scratch struct {
	scanner        scanner
	envelope, body []member
	members        [12]member
	keys           [16][]byte
}

var scratchPool = sync.Pool{New: func() any { return new(scratch) }}

func (s *scratch) release() {
	*s = scratch{} // It must not keep the message alive.
	scratchPool.Put(s)
}

func (m *Message) classify(envelope Object) *Error {
	if err := envelope.CheckSpelling("jsonrpc", "id", "method", "params", "result", "error"); err != nil {
		return err
	}
	if version := envelope.Get("jsonrpc"); string(version) != `"2.0"` && version.Text() != "2.0" {
		return Errorf(CodeInvalidRequest, `"jsonrpc" must be "2.0"`)
	}
	m.ID = envelope.Get("id")
	method, result, failure := envelope.Get("method"), envelope.Get("result"), envelope.Get("error")
	switch {
	case method != nil && (result != nil || failure != nil), result.IsSet() && failure.IsSet(),
		method == nil && envelope.Get("params") != nil:
		return Errorf(CodeInvalidRequest, `a message is one of a call ("method", "params"), a "result" or an "error", never a mix`)
	case method != nil:
		if m.Kind, m.Method = Request, method.Text(); m.Method == "" {
			return Errorf(CodeInvalidRequest, `"method" must be a string that is not empty`)
		}
		if m.ID == nil {
			m.Kind = Notification
		}
	// Some libraries write the unused one of result and error as null, which strict peers refuse.
	case failure.IsSet():
		m.Kind, envelope = Failure, envelope.Without("result")
	case result != nil:
		m.Kind, envelope = Result, envelope.Without("error")
	default:
		return Errorf(CodeInvalidRequest, `a message needs a "method", a "result" or an "error"`)
	}
	m.envelope = envelope.members
	if needsID := m.Kind == Request || m.Kind == Result || m.ID.IsSet(); needsID && !ValidID(m.ID) {
		return Errorf(CodeInvalidRequest, `"id" must be a string or an integer of at most %d bytes`, maxID)
	}
	return nil
}

// ValidID reports whether id is a string or an integer, as MCP requires.
func ValidID(id Value) bool {
	return len(id) <= maxID && (id.IsString() || len(id) > 0 && len(bytes.TrimLeft(id, "-0123456789")) == 0)
}

func (m *Message) checkContent() *Error {
	if m.Kind == Failure {
		if _, ok := m.Body.Get("code").Int(); !ok {
			return Errorf(CodeInvalidRequest, `an "error" needs an integer "code"`)
		}
		return m.Body.CheckSpelling("code", "message", "data")
	}
	if m.Kind == Result {
		return nil
	}
	if err := checkMethod(m.Method, m.Kind); err != nil {
		return err
	}
	keys := inspectedParams
	if !KnownMethod(m.Method) {
		keys = []string{"_meta"}
	}
	return m.Body.checkSpellingWithMeta(keys)
}

// CheckResult applies the letter-case rule of [Parse] to the result of a known
// method, which only whoever sent the request can recognise.
func CheckResult(result Object) *Error { return result.checkSpellingWithMeta(inspectedResults) }

func (o Object) checkSpellingWithMeta(keys []string) *Error {
	if err := o.CheckSpelling(keys...); err != nil {
		return err
	}
	return o.Get("_meta").Object().CheckSpelling(inspectedMeta...)
}

// IsBatch reports whether data starts as an array does.
func IsBatch(data []byte) bool {
	s := scanner{data: data}
	return s.peek() == '['
}

// SplitBatch returns the elements of a batch, each still to be parsed, so that
// a fault in one need not fail the others.
func SplitBatch(data []byte) ([]Value, *Error) {
	s := scanner{data: data}
	batch := s.value(nil)
	if s.end(); s.err != nil {
		return nil, s.err
	}
	var elements []Value
	for element := range batch.Elements() {
		if elements = append(elements, element); len(elements) > MaxBatch {
			return nil, Errorf(CodeInvalidRequest, "a batch may hold at most %d messages", MaxBatch)
		}
	}
	if len(elements) == 0 {
		return nil, Errorf(CodeInvalidRequest, "the batch is empty")
	}
	return slices.Clip(elements), nil
}
