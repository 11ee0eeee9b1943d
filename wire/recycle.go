package wire

import (
	"math/bits"
	"sync"
)

// Collecting the buffers of large messages would cost as much as scanning them, so those of these sizes are used again.
const smallestPooled, largestPooled = 1 << 13, 1 << 22

// Sizes go up in four steps for each doubling, so that a buffer which is never recycled wastes little.
const stepsPerDoubling = 4

// buffers[class] has buffers that hold at least sizeOf(class) bytes.
var buffers [bits.UintSize * stepsPerDoubling]sync.Pool

func sizeOf(class int) int {
	return (stepsPerDoubling + class%stepsPerDoubling) << (class / stepsPerDoubling) / stepsPerDoubling
}

// classOf returns the largest whose buffers are no larger than size.
func classOf(size int) int {
	doublings := bits.Len(uint(size)) - 1
	return doublings*stepsPerDoubling + size*stepsPerDoubling>>doublings - stepsPerDoubling
}

// allocate returns a buffer of the size, with any content.
func allocate(size int) []byte {
	if size < smallestPooled || size > largestPooled {
		return make([]byte, size)
	}
	class := classOf(size-1) + 1
	if buffer, ok := buffers[class].Get().(*[]byte); ok {
		return (*buffer)[:size]
	}
	return make([]byte, size, sizeOf(class))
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
		buffers[classOf(cap(buffer))].Put(new(buffer))
	}
}
