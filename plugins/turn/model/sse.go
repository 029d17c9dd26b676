package model

import (
	"bufio"
	"bytes"
	"errors"
	"io"
)

// maxEventBytes is well above the size of the largest real event, a response with generated images.
const maxEventBytes = 64 << 20

// EndOfStream is the data of the last event on many servers.
const EndOfStream = "[DONE]"

var errEventTooLarge = errors.New("the provider sent an event of more than 64 MiB")

// sseReader reads server-sent events. It ignores event names, which every API repeats in the data.
type sseReader struct {
	input      *bufio.Reader
	line, data []byte
}

// readEvent returns the data of the next event, which is valid until the next call.
func (r *sseReader) readEvent() ([]byte, error) {
	r.data = r.data[:0]
	for {
		line, err := r.readLine()
		if value, ok := bytes.CutPrefix(bytes.TrimPrefix(line, []byte("\uFEFF")), []byte("data:")); ok {
			if len(r.data) > 0 {
				r.data = append(r.data, '\n')
			}
			r.data = append(r.data, bytes.TrimPrefix(value, []byte(" "))...)
		}
		switch {
		case len(r.data) > maxEventBytes:
			return nil, errEventTooLarge
		case len(line) == 0 && len(r.data) > 0 && (err == nil || errors.Is(err, io.EOF)):
			return r.data, nil
		case err != nil:
			return nil, err
		}
	}
}

// readLine returns the next line without its terminator. With a read error, it returns the incomplete line.
func (r *sseReader) readLine() ([]byte, error) {
	line, err := r.input.ReadSlice('\n')
	if err != nil {
		r.line = append(r.line[:0], line...)
		for errors.Is(err, bufio.ErrBufferFull) {
			if len(r.line) > maxEventBytes {
				return nil, errEventTooLarge
			}
			line, err = r.input.ReadSlice('\n')
			r.line = append(r.line, line...)
		}
		line = r.line
	}
	return bytes.TrimSuffix(bytes.TrimSuffix(line, []byte("\n")), []byte("\r")), err
}
