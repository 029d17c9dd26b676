// Package traceparent parses and formats the W3C traceparent header.
package traceparent

import (
	"crypto/rand"
	"encoding/hex"
	"fmt"
	"strings"
)

// ID identifies a span. The zero value means no span.
type ID struct {
	Trace   [16]byte
	Span    [8]byte
	Sampled bool
}

// Parse returns the zero ID for text that is not a traceparent.
func Parse(text string) ID {
	var id ID
	var version, flags [1]byte
	fields := strings.SplitN(text, "-", 5)
	if len(fields) < 4 {
		return ID{}
	}
	for i, destination := range [][]byte{version[:], id.Trace[:], id.Span[:], flags[:]} {
		if len(fields[i]) != 2*len(destination) || fields[i] != strings.ToLower(fields[i]) {
			return ID{}
		}
		if _, err := hex.Decode(destination, []byte(fields[i])); err != nil {
			return ID{}
		}
	}
	// Only a later version may have more fields.
	if version[0] == 0xff || version[0] == 0 && len(fields) > 4 || id.Trace == [16]byte{} || id.Span == [8]byte{} {
		return ID{}
	}
	id.Sampled = flags[0]&1 != 0
	return id
}

// IsZero reports whether id is the zero value.
func (id ID) IsZero() bool { return id == ID{} }

// Child returns a new span ID in the same trace. For the zero ID it starts a new, sampled trace.
func (id ID) Child() ID {
	if id.IsZero() {
		id.Sampled = true
		_, _ = rand.Read(id.Trace[:]) // it never fails
	}
	_, _ = rand.Read(id.Span[:])
	return id
}

func (id ID) String() string {
	flags := 0
	if id.Sampled {
		flags = 1
	}
	return fmt.Sprintf("00-%x-%x-%02x", id.Trace, id.Span, flags)
}
