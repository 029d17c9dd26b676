//go:build !linux

package transport

import (
	"io"
	"os"
)

// NewPollable returns stream unchanged.
func NewPollable(stream *os.File, _ int) io.ReadWriter { return stream }
