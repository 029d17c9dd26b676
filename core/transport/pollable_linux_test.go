package transport

import (
	"errors"
	"io"
	"os"
	"os/exec"
	"testing"

	"golang.org/x/sys/unix"

	"spindle/internal/assert"
	"spindle/internal/tuning"
)

// BenchmarkPollable_RoundTrip exchanges a line with another process over blocking pipes, as a client's stdio is.
func BenchmarkPollable_RoundTrip(b *testing.B) {
	tuning.LimitProcs()
	for name, wrap := range map[string]func(*os.File, int) io.ReadWriter{
		"NewPollable": NewPollable,
		"Blocking":    func(file *os.File, _ int) io.ReadWriter { return file },
	} {
		b.Run(name, func(b *testing.B) {
			childStdin, output := createBlockingPipe(b)
			input, childStdout := createBlockingPipe(b)
			cmd := exec.CommandContext(b.Context(), "cat")
			cmd.Stdin, cmd.Stdout = childStdin, childStdout
			assert.NoError(b, cmd.Start())
			b.Cleanup(func() { _ = cmd.Wait() }) // killed by the context
			reader, writer := wrap(input, os.O_RDONLY), wrap(output, os.O_WRONLY)

			// As in the host, one goroutine reads and another writes.
			received := make(chan error, 1)
			go func() {
				var err error
				for buffer := make([]byte, 100); err == nil; received <- err {
					_, err = io.ReadFull(reader, buffer)
				}
			}()
			line := make([]byte, 100)
			for b.Loop() {
				_, err := writer.Write(line)
				assert.NoError(b, err)
				assert.NoError(b, <-received)
			}
		})
	}
}

func createBlockingPipe(b *testing.B) (reader, writer *os.File) {
	var fds [2]int
	assert.NoError(b, unix.Pipe2(fds[:], unix.O_CLOEXEC))
	reader, writer = os.NewFile(uintptr(fds[0]), "reader"), os.NewFile(uintptr(fds[1]), "writer")
	b.Cleanup(func() { _ = errors.Join(reader.Close(), writer.Close()) })
	return reader, writer
}
