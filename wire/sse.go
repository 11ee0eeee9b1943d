package wire

import (
	"bufio"
	"bytes"
	"context"
	"io"
	"strconv"
	"time"
)

// maxField bounds the fields of an event other than its data.
const maxField = 4 << 10

// Event is one server-sent event that has data.
type Event struct {
	// Type is "message" unless the event names another.
	Type string
	Data []byte
}

// EventReader reads a text/event-stream as the HTML standard defines it
// (section 9.2.6), in bounded memory.
type EventReader struct {
	// LastID is the id of the last complete event, with or without data.
	LastID string
	// Retry is the reconnection delay that the server asked for, or zero.
	Retry time.Duration

	reader  *bufio.Reader
	limits  Limits
	started bool
	afterCR bool

	id, eventType string
	data          collector
	hasData       bool
}

// NewEventReader reads events from r, and waits for room only until ctx ends. It must be closed.
func NewEventReader(ctx context.Context, r io.Reader, limits Limits) *EventReader {
	return &EventReader{reader: bufio.NewReader(r), limits: limits, data: collector{ctx: ctx}}
}

// Close gives up the room of the last event.
func (r *EventReader) Close() { r.data.release() }

// Next returns the next event, skipping comments and events without data. An
// event that the end of the stream cuts short is dropped.
func (r *EventReader) Next() (Event, error) {
	for r.data.release(); ; {
		blank, err := r.readField()
		if err != nil {
			return Event{}, err
		}
		if !blank {
			continue
		}
		event := Event{Type: r.eventType}
		if event.Type == "" {
			event.Type = "message"
		}
		r.LastID, r.eventType, r.hasData = r.id, "", false
		if event.Data, err = r.data.take(r.limits); err != nil || len(bytes.TrimSpace(event.Data)) > 0 {
			return event, err
		}
		r.data.release()
	}
}

// readField reads one line and applies it to the event so far.
func (r *EventReader) readField() (blank bool, err error) {
	var (
		buffer  [64]byte
		field   = buffer[:0]
		isData  bool
		lineEnd bool
		piece   []byte
	)
	for !lineEnd {
		if piece, lineEnd, err = r.readPiece(); err != nil {
			return false, err
		}
		if isData {
			if err := r.data.add(piece, r.limits); err != nil {
				return false, err
			}
			continue
		}
		// The start of a line is gathered until it shows whether data follows.
		room := min(len(piece), max(len("\uFEFFdata: ")-len(field), 0))
		field, piece = append(field, piece[:room]...), piece[room:]
		if !lineEnd && len(field) < len("\uFEFFdata: ") {
			continue
		}
		if !r.started {
			field, r.started = bytes.TrimPrefix(field, byteOrderMark), true
		}
		if value, ok := bytes.CutPrefix(field, []byte("data:")); ok || lineEnd && len(piece) == 0 && string(field) == "data" {
			if !ok {
				value = nil
			}
			for _, part := range [...][]byte{r.separator(), bytes.TrimPrefix(value, []byte(" ")), piece} {
				if err := r.data.add(part, r.limits); err != nil {
					return false, err
				}
			}
			isData, r.hasData = true, true
		} else {
			field = append(field, piece[:min(len(piece), maxField+1-len(field))]...)
		}
	}
	if !isData && len(field) <= maxField {
		r.setField(field)
	}
	return len(field) == 0, nil
}

// separator returns what comes before the next line of data.
func (r *EventReader) separator() []byte {
	if r.hasData {
		return []byte("\n")
	}
	return nil
}

func (r *EventReader) setField(line []byte) {
	name, value, _ := bytes.Cut(line, []byte(":"))
	value = bytes.TrimPrefix(value, []byte(" "))
	switch string(name) {
	case "event":
		r.eventType = string(value)
	case "id":
		if bytes.IndexByte(value, 0) < 0 {
			r.id = string(value)
		}
	case "retry":
		if ms, err := strconv.ParseUint(string(value), 10, 32); err == nil {
			r.Retry = time.Duration(ms) * time.Millisecond
		}
	}
}

// readPiece returns what has arrived of the current line, valid until the next
// read. A line ends with LF, CRLF or CR; it never waits to see which.
func (r *EventReader) readPiece() (piece []byte, lineEnd bool, err error) {
	if _, err := r.reader.Peek(1); err != nil {
		return nil, false, err
	}
	piece, _ = r.reader.Peek(r.reader.Buffered())
	skip := 0
	if r.afterCR && piece[0] == '\n' {
		skip = 1
	}
	piece, r.afterCR = piece[skip:], false
	if i := bytes.IndexByte(piece, '\n'); i >= 0 {
		piece, lineEnd = piece[:i], true
	}
	if i := bytes.IndexByte(piece, '\r'); i >= 0 {
		piece, lineEnd, r.afterCR = piece[:i], true, true
	}
	if lineEnd {
		skip++
	}
	_, _ = r.reader.Discard(len(piece) + skip)
	return piece, lineEnd, nil
}
