package jsonscan_test

import (
	"bufio"
	"errors"
	"io"
	"math/rand/v2"
	"strings"
	"testing"

	"spindle/internal/bufpool"
	"spindle/internal/jsonscan"
)

func TestReadLine_RandomLineLengths(t *testing.T) {
	const bufferBytes, limit = bufpool.MinPooledBytes, 3 * bufpool.MinPooledBytes
	random := rand.New(rand.NewPCG(1, 1))
	var expected []string
	for i := range 100 {
		expected = append(expected, strings.Repeat(string(rune('a'+i%26)), max(0, random.IntN(6)*bufferBytes+random.IntN(5)-3))+"\n")
	}
	expected = append(expected, "last line without a newline")
	input := bufio.NewReaderSize(strings.NewReader(strings.Join(expected, "")), bufferBytes)
	actual, errs := make([][]byte, len(expected)), make([]error, len(expected))
	for i := range expected { // read all lines before comparing, to detect a reused buffer
		actual[i], errs[i] = jsonscan.ReadLine(input, limit)
	}
	for i, line := range expected {
		var expectedErr error
		if len(line) > limit {
			line, expectedErr = line[:bufferBytes], jsonscan.ErrLineTooLong
		} else if i == len(expected)-1 {
			expectedErr = io.EOF
		}
		if string(actual[i]) != line || !errors.Is(errs[i], expectedErr) {
			t.Errorf("line %d: %d bytes and %v, expected %d and %v", i, len(actual[i]), errs[i], len(line), expectedErr)
		}
	}
}
