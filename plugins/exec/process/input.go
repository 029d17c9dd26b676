package process

import (
	"errors"
	"os"
	"sync"

	"spindle/internal/subprocess"
)

// maxUnreadBytes limits the input that is queued for a command.
const maxUnreadBytes = 128 << 20

// Errors of a write to stdin.
var (
	ErrNoStdin     = errors.New("the process has no stdin to write to")
	ErrStdinClosed = errors.New("stdin is already closed")
	ErrStdinFull   = errors.New("stdin is full: the limit of unread input is 128 MiB")
)

// inputQueue buffers stdin, so that a command that does not read cannot block the request that kills it.
type inputQueue struct {
	file  *os.File
	isPTY bool

	mu          sync.Mutex
	queue       [][]byte
	unreadBytes int
	closed      bool
	flushing    bool
}

func (in *inputQueue) write(data []byte, isLast bool) error {
	if in == nil {
		return ErrNoStdin
	}
	in.mu.Lock()
	defer in.mu.Unlock()
	switch {
	case in.closed && isLast:
		return nil
	case in.closed:
		return ErrStdinClosed
	case in.unreadBytes+len(data) > maxUnreadBytes:
		return ErrStdinFull
	case isLast && in.isPTY:
		data = []byte{4, 4} // Ctrl-D twice, since the first only flushes an incomplete line
	}
	in.queue, in.unreadBytes, in.closed = append(in.queue, data), in.unreadBytes+len(data), isLast
	if !in.flushing {
		in.flushing = true
		go in.flush()
	}
	return nil
}

func (in *inputQueue) flush() {
	in.mu.Lock()
	defer in.mu.Unlock()
	for len(in.queue) > 0 {
		data := in.queue[0]
		in.queue[0], in.queue = nil, in.queue[1:]
		in.mu.Unlock()
		if len(data) > largeReadBytes && !in.isPTY {
			_ = subprocess.UseDescriptor(in.file, growPipe) // only for speed
		}
		_, err := in.file.Write(data)
		in.mu.Lock()
		in.unreadBytes -= len(data)
		in.closed = in.closed || err != nil
	}
	in.flushing = false
	if in.closed && !in.isPTY {
		closeAll(in.file)
	}
}
