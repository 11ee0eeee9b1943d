package wire

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"io"
)

var byteOrderMark = []byte("\uFEFF")

// LineReader reads the newline-delimited messages of the stdio transport.
type LineReader struct {
	reader *bufio.Reader
	limits func() Limits
	line   collector
}

// NewLineReader reads from r, and waits for room only until ctx ends. It asks for the limits anew for each message.
func NewLineReader(ctx context.Context, r io.Reader, limits func() Limits) *LineReader {
	return &LineReader{reader: bufio.NewReaderSize(r, 64<<10), limits: limits, line: collector{ctx: ctx}}
}

// Next returns the next line that is not blank, which the caller may keep. That has its room until the next call.
func (r *LineReader) Next() ([]byte, error) {
	for r.line.release(); ; {
		piece, readErr := r.reader.ReadSlice('\n')
		limits := r.limits()
		if err := r.line.add(bytes.TrimSuffix(piece, []byte("\n")), limits); err != nil {
			r.line.release()
			return nil, err
		}
		if errors.Is(readErr, bufio.ErrBufferFull) {
			continue
		}
		line, err := r.line.take(limits)
		if line = bytes.TrimSpace(bytes.TrimPrefix(line, byteOrderMark)); len(line) > 0 || err != nil {
			return line, err
		}
		if r.line.release(); readErr != nil {
			return nil, readErr
		}
	}
}

// ReadBody reads an HTTP body of the declared length, which is negative if unknown. It waits for room only until ctx ends.
// The claim must be released.
func ReadBody(ctx context.Context, body io.Reader, declared int64, limits Limits) (data []byte, claim *Claim, err error) {
	switch {
	case declared > int64(limits.MaxMessage):
		return nil, nil, &TooLargeError{Limit: limits.MaxMessage}
	case declared >= 0 && declared <= largestPooled: // Memory is set aside on a peer's word only up to here.
		if claim, err = limits.claim(ctx, nil, int(declared)); err == nil {
			data = allocate(int(declared))
			_, err = io.ReadFull(body, data)
		}
	default:
		c := collector{ctx: ctx}
		if err = c.addAll(body, limits); err == nil {
			data, err = c.take(limits)
		}
		claim = c.claim
	}
	if full, ok := errors.AsType[*NoRoomError](err); ok { // A peer that is still sending would miss the refusal.
		claim.Release()
		_, _ = io.CopyN(&full.Outline, body, int64(limits.MaxMessage))
	}
	if err != nil { // A buffer that is used again must never be returned partly filled: the rest is another caller's message.
		claim.Release()
		return nil, nil, err
	}
	return bytes.TrimPrefix(data, byteOrderMark), claim, nil
}

func (c *collector) addAll(body io.Reader, limits Limits) error {
	buffer := allocate(chunkSize)
	defer recycle(buffer)
	for {
		n, readErr := body.Read(buffer)
		if c.size+n > limits.MaxMessage {
			return &TooLargeError{Limit: limits.MaxMessage}
		}
		err := c.add(buffer[:n], limits)
		if full, ok := errors.AsType[*NoRoomError](err); ok {
			_, _ = append(append(Frame{c.start}, c.chunks...), buffer[:n]).WriteTo(&full.Outline)
		}
		if err != nil || errors.Is(readErr, io.EOF) {
			return err
		} else if readErr != nil {
			return readErr
		}
	}
}
