package wire

import (
	"math/bits"
	"sync"
)

// Collecting the buffers of large messages would cost as much as scanning them, so those of these sizes are used again.
const smallestPooled, largestPooled = 1 << 15, 1 << 22

// buffers[n] has buffers that hold at least 1<<n bytes.
var buffers [bits.UintSize]sync.Pool

// allocate returns a buffer of the size, with any content.
func allocate(size int) []byte {
	if size < smallestPooled || size > largestPooled {
		return make([]byte, size)
	}
	class := bits.Len(uint(size - 1))
	if buffer, ok := buffers[class].Get().(*[]byte); ok {
		return (*buffer)[:size]
	}
	return make([]byte, size, 1<<class)
}

// Recycle gives up the text that m was parsed from. Neither m, nor any message
// or value that was taken from it or from the same text, may be used afterwards.
func (m *Message) Recycle() {
	m.Vacate()
	recycle(m.text)
	m.text = nil
}

func recycle(buffer []byte) {
	if cap(buffer) >= smallestPooled && cap(buffer) <= largestPooled {
		buffers[bits.Len(uint(cap(buffer)))-1].Put(new(buffer))
	}
}
