package subprocess

import (
	"sync"
	"unicode/utf8"
)

// OutputBuffer retains the head and the tail of a process's output in bounded memory, and counts
// the bytes omitted between them. It is safe for concurrent use. Set the limits before the first write.
//
// It does not cut inside a UTF-8 sequence, provided that no write to the head ends inside one.
// The tail can therefore exceed TailLimit by up to 3 bytes.
type OutputBuffer struct {
	HeadLimit, TailLimit int // in bytes; either may be 0

	mu           sync.Mutex
	head, tail   []byte
	omittedBytes int64
	isHeadFull   bool
}

// Write appends data. It never fails.
func (b *OutputBuffer) Write(data []byte) (int, error) {
	b.Append(data)
	return len(data), nil
}

// Append appends data.
func (b *OutputBuffer) Append[T string | []byte](data T) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if !b.isHeadFull {
		headLength := FindRuneStart(data, min(len(data), b.HeadLimit-len(b.head)))
		b.isHeadFull = headLength < len(data)
		b.head = append(b.head, data[:headLength]...)
		data = data[headLength:]
	}
	// Avoid copying the part of a large write that would be trimmed anyway.
	if excess := len(data) - b.TailLimit - utf8.UTFMax; excess > 0 {
		b.discardTail(int64(excess))
		data = data[excess:]
	}
	b.tail = append(b.tail, data...)
	if len(b.tail) > 2*b.TailLimit {
		b.trimTail()
	}
}

// Skip records that the producer dropped byteCount bytes at this position. The buffer represents
// only one gap, so the current tail is omitted too.
func (b *OutputBuffer) Skip(byteCount int64) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if byteCount > 0 {
		b.isHeadFull = true
		b.discardTail(byteCount)
	}
}

// Size returns the number of bytes appended or skipped, including those that are omitted.
func (b *OutputBuffer) Size() int64 {
	b.mu.Lock()
	defer b.mu.Unlock()
	return int64(len(b.head)+len(b.tail)) + b.omittedBytes
}

// Contents returns the retained output and the size of the gap between its two parts.
func (b *OutputBuffer) Contents() (head string, omittedBytes int64, tail string) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.trimTail()
	return string(b.head), b.omittedBytes, string(b.tail)
}

// Tail returns the end of the output. It excludes the head, so it is for buffers whose HeadLimit is 0.
func (b *OutputBuffer) Tail() string {
	_, _, tail := b.Contents()
	return tail
}

func (b *OutputBuffer) discardTail(gapBytes int64) {
	b.omittedBytes += int64(len(b.tail)) + gapBytes
	b.tail = b.tail[:0]
}

func (b *OutputBuffer) trimTail() {
	if excess := len(b.tail) - b.TailLimit; excess > 0 {
		start := FindRuneStart(b.tail, excess)
		b.omittedBytes += int64(start)
		b.tail = append(b.tail[:0], b.tail[start:]...)
	}
}

// FindRuneStart moves offset back, by at most 3 bytes, to the start of the UTF-8 sequence that contains it.
func FindRuneStart[T string | []byte](text T, offset int) int {
	minOffset := max(0, offset-(utf8.UTFMax-1))
	for offset > minOffset && offset < len(text) && !utf8.RuneStart(text[offset]) {
		offset--
	}
	return offset
}
