package subprocess_test

import (
	"math/rand/v2"
	"strings"
	"testing"
	"unicode/utf8"

	"spindle/internal/assert"
	"spindle/internal/subprocess"
)

func TestOutputBuffer_RandomWritesRetainHeadAndTail(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	runes := []rune("ab\né€😀")
	for range 2000 {
		buffer := &subprocess.OutputBuffer{HeadLimit: random.IntN(20), TailLimit: random.IntN(20)}
		var written strings.Builder
		for range random.IntN(8) {
			chunk := make([]rune, random.IntN(15))
			for i := range chunk {
				chunk[i] = runes[random.IntN(len(runes))]
			}
			buffer.Append(string(chunk))
			written.WriteString(string(chunk))
		}
		output := written.String()
		headEnd := subprocess.FindRuneStart(output, min(len(output), buffer.HeadLimit))
		tailStart := max(headEnd, subprocess.FindRuneStart(output, max(0, len(output)-buffer.TailLimit)))

		head, omittedBytes, tail := buffer.Contents()
		assert.Equal(t, "head", head, output[:headEnd])
		assert.Equal(t, "tail", tail, output[tailStart:])
		assert.Equal(t, "omitted bytes", omittedBytes, int64(tailStart-headEnd))
		assert.Equal(t, "size", buffer.Size(), int64(len(output)))
		assert.Equal(t, "valid UTF-8", utf8.ValidString(head) && utf8.ValidString(tail), true)
	}
}

func TestOutputBuffer_SkipMergesGaps(t *testing.T) {
	buffer := &subprocess.OutputBuffer{HeadLimit: 8, TailLimit: 8}
	buffer.Append("head")
	buffer.Skip(10)
	buffer.Append([]byte("mid"))
	buffer.Skip(100)
	buffer.Append("tail")
	buffer.Skip(0)
	head, omittedBytes, tail := buffer.Contents()
	assert.Equal(t, "contents", []any{head, omittedBytes, tail}, []any{"head", int64(113), "tail"})
}

func TestOutputBuffer_InvalidUTF8IsBounded(t *testing.T) {
	buffer := &subprocess.OutputBuffer{TailLimit: 8}
	for range 100 {
		buffer.Append("\x80\x80\x80")
	}
	assert.Equal(t, "tail length", len(buffer.Tail()), 8+3)
}
