package fileio

import (
	"bytes"
	"os"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// ReadText reads a hand-written file and decodes it with [DecodeText].
func ReadText(path string) ([]byte, error) {
	data, err := os.ReadFile(path)
	if err != nil {
		return nil, err
	}
	return DecodeText(data)
}

// DecodeText converts data to UTF-8 with LF line endings. A byte order mark selects the encoding and is removed.
// Without one, invalid UTF-8 is left unchanged for the caller's parser to report.
func DecodeText(data []byte) ([]byte, error) {
	text, _, err := transform.Bytes(unicode.BOMOverride(transform.Nop), data)
	return bytes.ReplaceAll(text, []byte("\r\n"), []byte("\n")), err
}
