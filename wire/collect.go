package wire

import (
	"context"
	"fmt"

	"github.com/dustin/go-humanize"
)

// TooLargeError reports a message over the limit. Readers can go on after it.
type TooLargeError struct {
	Limit int
	// Outline is nil where the message was not read to its end.
	Outline *Outline
}

func (e *TooLargeError) Error() string {
	return fmt.Sprintf("the message is larger than the gateway's max_message of %s", humanize.IBytes(uint64(max(e.Limit, 0))))
}

// chunkSize is that of the buffers in which a message of unknown length is gathered. They are used again.
const chunkSize = 128 << 10

// collector gathers one message from pieces, and past the limit only its outline.
// Chunks are joined once at the end, so for that moment a message costs twice its size.
type collector struct {
	// ctx ends a wait for room.
	ctx context.Context
	// start is all of a small message. The chunks follow it.
	start   []byte
	chunks  [][]byte
	size    int
	outline *Outline
	// claim lasts until it is released, which is after the message has been taken.
	claim *Claim
}

// add fails only for want of room.
func (c *collector) add(piece []byte, limits Limits) error {
	if c.size += len(piece); c.size > limits.MaxMessage && c.outline == nil {
		c.outline = new(Outline)
		_, _ = append(Frame{c.start}, c.chunks...).WriteTo(c.outline)
		c.drop()
		c.release()
	}
	switch {
	case c.outline != nil:
		_, _ = c.outline.Write(piece)
		return nil
	case c.size <= largeValue:
		c.start = append(c.start, piece...)
		return nil
	}
	var err error
	if c.claim, err = limits.claim(c.ctx, c.claim, c.size); err != nil {
		return err
	}
	for len(piece) > 0 {
		if len(c.chunks) == 0 || len(c.chunks[len(c.chunks)-1]) == chunkSize {
			c.chunks = append(c.chunks, allocate(chunkSize)[:0])
		}
		last := &c.chunks[len(c.chunks)-1]
		fits := min(len(piece), chunkSize-len(*last))
		*last, piece = append(*last, piece[:fits]...), piece[fits:]
	}
	return nil
}

func (c *collector) drop() {
	for _, chunk := range c.chunks {
		recycle(chunk)
	}
	c.start, c.chunks = nil, nil
}

func (c *collector) release() {
	c.claim.Release()
	c.claim = nil
}

func (c *collector) take(limits Limits) (data []byte, err error) {
	if data = c.start; c.chunks != nil {
		data = allocate(c.size)[:0]
		data = append(data, c.start...)
		for _, chunk := range c.chunks {
			data = append(data, chunk...)
		}
	}
	if c.outline != nil {
		err = &TooLargeError{Limit: limits.MaxMessage, Outline: c.outline}
	}
	c.drop()
	c.size, c.outline = 0, nil
	return data, err
}
