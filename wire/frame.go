package wire

import (
	"bytes"
	"io"
	"net"
	"slices"
)

// From this size on, referring to a value costs less than copying it.
const largeValue = 16 << 10

// Frame is an encoded message in pieces, which lets a large value go out from
// the buffer that it arrived in.
type Frame [][]byte

// Len returns the length of the whole.
func (f Frame) Len() (n int) {
	for _, piece := range f {
		n += len(piece)
	}
	return n
}

// Reader returns a reader of the whole. For one piece it is of a type that net/http sends together with the headers.
func (f Frame) Reader() io.Reader {
	if len(f) == 1 {
		return bytes.NewReader(f[0])
	}
	return new(net.Buffers(slices.Clone(f)))
}

// WriteTo writes the pieces in order.
func (f Frame) WriteTo(w io.Writer) (written int64, err error) {
	for _, piece := range f {
		n, err := w.Write(piece)
		if written += int64(n); err != nil {
			return written, err
		}
	}
	return written, nil
}

// Encode returns the message's text.
func (m *Message) Encode() Frame { return m.encode("", "", false) }

// EncodeLine returns the message on one line between prefix and suffix, as stdio
// and SSE need it.
func (m *Message) EncodeLine(prefix, suffix string) Frame { return m.encode(prefix, suffix, true) }

func (m *Message) encode(prefix, suffix string, oneLine bool) Frame {
	size := m.Size()
	if size >= largeValue {
		size = 512
	}
	e := encoder{buffer: append(make([]byte, 0, len(prefix)+size+len(suffix)), prefix...), oneLine: oneLine}
	e.buffer = append(e.buffer, '{')
	if m.envelope == nil {
		e.buffer = append(e.buffer, `"jsonrpc":"2.0"`...)
	}
	needID, needBody := m.ID != nil, m.Body.Exists()
	for i, member := range m.envelope {
		e.key(i, member)
		switch {
		case needID && string(member.name) == "id":
			e.write(m.ID)
			needID = false
		case needBody && string(member.name) == m.bodyKey():
			e.object(m.Body)
			needBody = false
		default:
			e.write(member.value)
		}
		e.write(member.tail)
	}
	if needID {
		e.buffer = append(append(e.buffer, `,"id":`...), m.ID...)
	}
	if m.envelope == nil && m.Method != "" {
		e.buffer = append(append(e.buffer, `,"method":`...), String(m.Method)...)
	}
	if needBody {
		e.buffer = append(append(append(e.buffer, `,"`...), m.bodyKey()...), `":`...)
		e.object(m.Body)
	}
	return append(e.frame, append(append(e.buffer, '}'), suffix...))
}

// OneLine returns the same value without line breaks, which JSON allows only as white space.
func (v Value) OneLine() Value {
	if bytes.IndexByte(v, '\n') < 0 && bytes.IndexByte(v, '\r') < 0 {
		return v
	}
	v = bytes.Clone(v)
	for i, c := range v {
		if c == '\n' || c == '\r' {
			v[i] = ' '
		}
	}
	return v
}

type encoder struct {
	frame   Frame
	buffer  []byte // the small pieces since the last large one
	copyAll bool
	oneLine bool
}

func (e *encoder) write(text []byte) {
	if e.oneLine {
		text = Value(text).OneLine()
	}
	if len(text) < largeValue || e.copyAll {
		e.buffer = append(e.buffer, text...)
		return
	}
	e.frame = append(e.frame, e.buffer, text)
	e.buffer = e.buffer[len(e.buffer):]
}

func (e *encoder) key(index int, m member) {
	if index > 0 {
		e.buffer = append(e.buffer, ',')
	}
	if m.head != nil {
		e.write(m.head)
		return
	}
	e.buffer = append(appendQuoted(e.buffer, m.name), ':')
}

func (e *encoder) object(o Object) {
	if o.text != nil {
		e.write(o.text)
		return
	}
	e.buffer = append(e.buffer, '{')
	for i, m := range o.members {
		e.key(i, m)
		e.write(m.value)
		e.write(m.tail)
	}
	e.buffer = append(e.buffer, '}')
}
