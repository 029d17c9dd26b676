package process

import (
	"errors"
	"os"
	"time"

	"github.com/creack/pty"
	"golang.org/x/sys/unix"

	"spindle/internal/subprocess"
	"spindle/plugins/exec/sandbox"
)

// A stream starts with a small read buffer. Once a read fills it, the read buffer and the pipe buffer are enlarged.
const (
	smallReadBytes = 16 << 10
	largeReadBytes = 180 << 10 // fits in one link frame after base64 encoding
	largePipeBytes = 1 << 20
)

func (p *Process) openPipes(command *sandbox.Command, spec Spec) (err error) {
	openOutput := func() (*os.File, error) {
		parentEnd, childEnd, err := os.Pipe()
		p.outputs = append(p.outputs, parentEnd)
		return childEnd, err
	}
	command.Stdout, err = openOutput()
	command.Stderr = command.Stdout
	if err == nil && !spec.MergeStderr {
		command.Stderr, err = openOutput()
	}
	if err == nil && spec.OpenStdin {
		p.input = &inputQueue{}
		command.Stdin, p.input.file, err = os.Pipe()
	}
	return err
}

func (p *Process) openTerminal(command *sandbox.Command, size Size) error {
	blocking, childEnd, err := pty.Open()
	if err != nil {
		return err
	}
	defer blocking.Close()
	command.Stdin, command.Stdout, command.Stderr, command.Terminal = childEnd, childEnd, childEnd, childEnd.Name()

	// Only a non-blocking file supports deadlines.
	fd, err := subprocess.DuplicateDescriptor(blocking)
	if err != nil {
		return err
	}
	err = unix.SetNonblock(fd, true)
	parentEnd := os.NewFile(uintptr(fd), "pty")
	p.outputs, p.input = []*os.File{parentEnd}, &inputQueue{file: parentEnd, isPTY: true}
	return errors.Join(err, resizeTerminal(parentEnd, size))
}

func resizeTerminal(terminal *os.File, size Size) error {
	return subprocess.UseDescriptor(terminal, func(fd int) error {
		return unix.IoctlSetWinsize(fd, unix.TIOCSWINSZ, &unix.Winsize{Row: size.Rows, Col: size.Cols})
	})
}

// readStream passes output to consume until EOF or the read deadline, and reports whether it reached EOF.
func readStream(output *os.File, consume func([]byte)) (ended bool) {
	buffer := make([]byte, smallReadBytes)
	for {
		n, err := output.Read(buffer)
		if errors.Is(err, os.ErrDeadlineExceeded) {
			return drainBuffered(output, buffer, consume)
		} else if err != nil { // a pty ends with EIO
			return true
		}
		consume(buffer[:n])
		if n == len(buffer) && n < largeReadBytes {
			buffer = make([]byte, largeReadBytes)
			_ = subprocess.UseDescriptor(output, growPipe) // only for speed
		}
	}
}

// drainBuffered reads the data that is already in the pipe, so that a slow sink loses no output at the deadline.
func drainBuffered(output *os.File, buffer []byte, consume func([]byte)) (ended bool) {
	_ = output.SetReadDeadline(time.Time{})
	for total, n := 0, 0; total <= largePipeBytes; total += n {
		err := subprocess.UseDescriptor(output, func(fd int) (err error) {
			n, err = unix.Read(fd, buffer)
			return err
		})
		if n <= 0 {
			return !errors.Is(err, unix.EAGAIN)
		}
		consume(buffer[:n])
	}
	return false
}
