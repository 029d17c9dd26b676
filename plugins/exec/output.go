package exec

import (
	"sync"
	"time"
	"unicode/utf8"

	"spindle/internal/subprocess"
	"spindle/sdk/services"
)

// Each stream is rate-limited by a token bucket. Of the output above the limit, only the last tailBytes are retained, and
// they are sent after tailFlushDelay. So excessive output is cheap, and later output of the same process still arrives.
const (
	burstBytes              = 1 << 20
	sustainedBytesPerSecond = 64 << 10
	tailBytes               = 256 << 10
	tailFlushDelay          = 2 * time.Second

	recentOutputBytes = 8 << 10
)

// agentOutput converts a command's output to rate-limited events that end at a rune boundary.
type agentOutput struct {
	emit func(services.RunEvent)

	mu             sync.Mutex
	stdout, stderr rateLimitedStream
	recentOutput   subprocess.OutputBuffer
}

type rateLimitedStream struct {
	isStderr    bool
	creditBytes int
	creditedAt  time.Time

	// pending is an incomplete rune or, while flushTimer is set, the tail of the output above the rate limit.
	pending      []byte
	omittedBytes int64
	flushTimer   *time.Timer
}

func newAgentOutput(emit func(services.RunEvent)) *agentOutput {
	stream := rateLimitedStream{creditBytes: burstBytes, creditedAt: time.Now()}
	o := &agentOutput{emit: emit, stdout: stream, stderr: stream, recentOutput: subprocess.OutputBuffer{TailLimit: recentOutputBytes}}
	o.stderr.isStderr = true
	return o
}

func (o *agentOutput) write(isStderr bool, data []byte) {
	o.mu.Lock()
	defer o.mu.Unlock()
	c := &o.stdout
	if isStderr {
		c = &o.stderr
	}
	o.recentOutput.Append(data)
	if c.flushTimer == nil {
		now := time.Now()
		c.creditBytes, c.creditedAt = min(burstBytes, c.creditBytes+int(now.Sub(c.creditedAt).Seconds()*sustainedBytesPerSecond)), now
		n := min(len(data), c.creditBytes)
		c.pending, c.creditBytes, data = append(c.pending, data[:n]...), c.creditBytes-n, data[n:]
		o.emitPending(c, findRuneBoundary(c.pending))
		if len(data) == 0 {
			return
		}
		c.flushTimer = time.AfterFunc(tailFlushDelay, func() {
			o.mu.Lock()
			defer o.mu.Unlock()
			c.trimToTail()
			o.emitPending(c, findRuneBoundary(c.pending))
			c.flushTimer = nil
		})
	}
	c.pending = append(c.pending, data...)
	if len(c.pending) > 4*tailBytes {
		c.trimToTail()
	}
}

// finish emits the pending output, and returns the last recentOutputBytes of both streams.
func (o *agentOutput) finish() string {
	o.mu.Lock()
	defer o.mu.Unlock()
	for _, c := range []*rateLimitedStream{&o.stdout, &o.stderr} {
		if c.flushTimer != nil {
			c.flushTimer.Stop()
			c.trimToTail()
		}
		o.emitPending(c, len(c.pending))
	}
	return o.recentOutput.Tail()
}

// emitPending emits the first n pending bytes. The JSON encoder replaces invalid UTF-8.
func (o *agentOutput) emitPending(c *rateLimitedStream, n int) {
	if n > 0 {
		o.emit(services.RunEvent{Output: string(c.pending[:n]), Stderr: c.isStderr, Omitted: c.omittedBytes})
		c.pending, c.omittedBytes = retainSuffix(c.pending, len(c.pending)-n), 0
	}
}

// trimToTail drops all but the last tailBytes of the pending output, starting at a rune boundary.
func (c *rateLimitedStream) trimToTail() {
	drop := len(c.pending) - tailBytes
	if drop <= 0 {
		return
	}
	for limit := drop + utf8.UTFMax - 1; drop < limit && !utf8.RuneStart(c.pending[drop]); {
		drop++
	}
	c.pending, c.omittedBytes = retainSuffix(c.pending, len(c.pending)-drop), c.omittedBytes+int64(drop)
}

// retainSuffix moves the last n bytes to the start of buffer, so that its capacity is reused.
func retainSuffix(buffer []byte, n int) []byte {
	return buffer[:copy(buffer, buffer[max(0, len(buffer)-n):])]
}

// findRuneBoundary returns the length of text without an incomplete trailing rune.
func findRuneBoundary(text []byte) int {
	for start := len(text) - 1; start >= max(0, len(text)-utf8.UTFMax+1); start-- {
		if utf8.RuneStart(text[start]) && !utf8.FullRune(text[start:]) {
			return start
		}
	}
	return len(text)
}
