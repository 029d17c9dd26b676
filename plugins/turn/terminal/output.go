package terminal

import (
	"fmt"

	"spindle/internal/subprocess"
)

// retainedOutputBytes is how much of a long output is retained at its start, and again at its end.
const retainedOutputBytes = 512 << 10

func newOutputBuffer() *subprocess.OutputBuffer {
	return &subprocess.OutputBuffer{HeadLimit: retainedOutputBytes, TailLimit: retainedOutputBytes}
}

func formatOutput(buffer *subprocess.OutputBuffer) string {
	head, omittedBytes, tail := buffer.Contents()
	return head + formatGap(omittedBytes) + tail
}

func formatGap(byteCount int64) string {
	if byteCount == 0 {
		return ""
	}
	return fmt.Sprintf("\n... %d bytes omitted ...\n", byteCount)
}
