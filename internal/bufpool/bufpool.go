// Package bufpool reuses large buffers. Writing to newly mapped memory is about ten times slower than writing to
// memory that the process has already touched.
package bufpool

import (
	"math/bits"
	"sync"
)

// MinPooledBytes is the smallest capacity that is pooled.
const MinPooledBytes = 32 << 10

// poolsBySize has one pool per power of two, so that a small request does not take a huge buffer.
var poolsBySize [bits.UintSize + 1]sync.Pool

// Get returns an empty buffer with a capacity of at least size. The memory is not zeroed.
func Get(size int) []byte {
	if size >= MinPooledBytes {
		pooled, _ := poolsBySize[bits.Len(uint(size))].Get().(*[]byte)
		if pooled != nil && cap(*pooled) >= size {
			return (*pooled)[:0]
		}
	}
	return make([]byte, 0, size)
}

// Put takes ownership of buffer, which need not come from [Get]. No other reference to it may remain.
func Put(buffer []byte) {
	if cap(buffer) >= MinPooledBytes {
		poolsBySize[bits.Len(uint(cap(buffer)))].Put(new(buffer))
	}
}
