package jsonscan

import (
	"bufio"
	"bytes"
	"errors"

	"spindle/internal/bufpool"
)

// ErrLineTooLong is returned with the first part of a line that exceeds the limit. The rest of the line has been
// skipped, so the caller can continue reading.
var ErrLineTooLong = errors.New("the line is too long")

// ReadLine returns a copy of the next line, including its newline. The line may be longer than the reader's buffer, up
// to limit bytes. A last line without a newline is returned with the read error that ended it.
func ReadLine(input *bufio.Reader, limit int) ([]byte, error) {
	var chunks [][]byte
	defer func() {
		for _, chunk := range chunks {
			bufpool.Put(chunk)
		}
	}()
	for size := 0; ; {
		chunk, err := input.ReadSlice('\n')
		size += len(chunk)
		switch {
		case errors.Is(err, bufio.ErrBufferFull):
			if size <= limit || chunks == nil {
				chunks = append(chunks, append(bufpool.Get(len(chunk)), chunk...))
			}
		case size > limit:
			return bytes.Clone(append(chunks, chunk)[0]), ErrLineTooLong
		case chunks == nil:
			return bytes.Clone(chunk), err
		default:
			line := bufpool.Get(size)
			for _, earlier := range chunks {
				line = append(line, earlier...)
			}
			return append(line, chunk...), err
		}
	}
}
