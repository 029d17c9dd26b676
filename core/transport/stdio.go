package transport

import (
	"bufio"
	"errors"
	"io"

	"spindle/core/envelope"
	"spindle/internal/jsonscan"
)

const stdioBufferBytes = 64 << 10

type stdio struct {
	input           *bufio.Reader
	output          *bufio.Writer
	maxMessageBytes int
}

// NewStdio returns a connection with one message per line. maxMessageBytes limits the size of an incoming message.
func NewStdio(input io.Reader, output io.Writer, maxMessageBytes int) Conn {
	return &stdio{bufio.NewReaderSize(input, stdioBufferBytes), bufio.NewWriterSize(output, stdioBufferBytes), maxMessageBytes}
}

func (s *stdio) Read() ([]byte, error) {
	line, err := jsonscan.ReadLine(s.input, s.maxMessageBytes)
	switch {
	case errors.Is(err, jsonscan.ErrLineTooLong):
		return line[:min(len(line), oversizePrefixBytes)], ErrTooLarge
	case len(line) == 0:
		return nil, err
	}
	return line, nil
}

// Write ignores the errors of single writes, because Flush returns the first one.
func (s *stdio) Write(batch []envelope.Outgoing) error {
	for i := range batch {
		_, _ = s.output.Write(batch[i].AppendPrefix(s.output.AvailableBuffer()))
		if len(batch[i].Payload) > stdioBufferBytes {
			// Filling the buffer first would misalign the rest of the payload with the pipe's pages by the length of the
			// prefix, which makes the copy several times slower on some AMD processors.
			_ = s.output.Flush()
		}
		_, _ = s.output.Write(batch[i].Payload)
		_, _ = s.output.Write(append(batch[i].AppendSuffix(s.output.AvailableBuffer()), '\n'))
	}
	return s.output.Flush()
}

// Close does nothing: the host exits when its stdio connection closes.
func (*stdio) Close() {}
