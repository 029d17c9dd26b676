package jsonscan

import (
	"bytes"
	"encoding/binary"
	"math/bits"
	"strings"

	"github.com/segmentio/asm/ascii"
)

const (
	maxDepth   = 10_000 // as in the JSON library
	blockBytes = 1 << 10
)

// Visitor receives an array element, or an object member with its name still quoted. It returns false to stop the walk.
type Visitor func(quotedName, value []byte) bool

// Walk calls visit for each member or element of the object or array in data, and validates the syntax. It returns
// false at a syntax error, after it has visited the preceding values.
//
// It accepts the same input as jsontext with AllowInvalidUTF8 and AllowDuplicateNames, but is several times faster: it
// has no state and scans strings many bytes at a time. Use jsontext to get an error message.
func Walk(data []byte, visit Visitor) (valid bool) {
	start := skipSpace(data, 0)
	end := findContainerEnd(data, start, 1, visit)
	return end == stopped || end != invalid && skipSpace(data, end) == len(data)
}

// Sentinel values that the find functions return instead of an offset.
const (
	invalid = -1
	stopped = -2
)

// byteAt returns data[i], or 0 if i is out of range. No JSON token contains the byte 0.
func byteAt(data []byte, i int) byte {
	if uint(i) < uint(len(data)) {
		return data[i]
	}
	return 0
}

func skipSpace(data []byte, i int) int {
	for c := byteAt(data, i); c == ' ' || c == '\n' || c == '\r' || c == '\t'; c = byteAt(data, i) {
		i++
	}
	return i
}

func findValueEnd(data []byte, i, depth int) int {
	switch byteAt(data, i) {
	case '"':
		return findStringEnd(data, i)
	case '{', '[':
		return findContainerEnd(data, i, depth+1, nil)
	case 't':
		return findLiteralEnd(data, i, "true")
	case 'f':
		return findLiteralEnd(data, i, "false")
	case 'n':
		return findLiteralEnd(data, i, "null")
	}
	return findNumberEnd(data, i)
}

func findContainerEnd(data []byte, i, depth int, visit Visitor) int {
	opening := byteAt(data, i)
	if opening != '{' && opening != '[' || depth > maxDepth {
		return invalid
	}
	closing := opening + 2 // in ASCII, '}' is '{'+2 and ']' is '['+2
	i = skipSpace(data, i+1)
	if byteAt(data, i) == closing {
		return i + 1
	}
	for {
		var name []byte
		if opening == '{' {
			name, i = scanMemberName(data, i)
			if name == nil {
				return invalid
			}
		}
		end := findValueEnd(data, i, depth)
		if end == invalid {
			return invalid
		}
		if visit != nil && !visit(name, data[i:end:end]) {
			return stopped
		}
		i = skipSpace(data, end)
		switch byteAt(data, i) {
		case closing:
			return i + 1
		case ',':
			i = skipSpace(data, i+1)
		default:
			return invalid
		}
	}
}

// scanMemberName returns the quoted name at offset i, or nil, and the offset of the member's value.
func scanMemberName(data []byte, i int) (quoted []byte, valueOffset int) {
	if byteAt(data, i) != '"' {
		return nil, invalid
	}
	end := findStringEnd(data, i)
	colon := skipSpace(data, end)
	if byteAt(data, colon) != ':' {
		return nil, invalid
	}
	return data[i:end], skipSpace(data, colon+1)
}

func findStringEnd(data []byte, i int) int {
	i++ // the opening quote
	for {
		i = skipUnescaped(data, i)
		switch c := byteAt(data, i); {
		case c == '"':
			return i + 1
		case c < ' ':
			return invalid
		case c != '\\':
			i++
		case strings.IndexByte(`"\/bfnrt`, byteAt(data, i+1)) >= 0:
			i += 2
		case byteAt(data, i+1) == 'u' && isHex(byteAt(data, i+2)) && isHex(byteAt(data, i+3)) &&
			isHex(byteAt(data, i+4)) && isHex(byteAt(data, i+5)):
			i += 6
		default:
			return invalid
		}
	}
}

// skipUnescaped returns the offset of the next quote, backslash or control character, or an offset within eight bytes
// of the end.
func skipUnescaped(data []byte, i int) int {
	const lowBits, highBits = 0x0101010101010101, 0x8080808080808080
	for blockScanStart := i + blockBytes; i+8 <= len(data); i += 8 {
		if i == blockScanStart {
			i = skipBlocks(data, i)
		}
		// Each subtraction sets the high bit of every byte that is less than the subtrahend's byte.
		word := binary.LittleEndian.Uint64(data[i:])
		matchMask := ((word - lowBits*' ') | ((word ^ lowBits*'"') - lowBits) | ((word ^ lowBits*'\\') - lowBits)) &^ word & highBits
		if matchMask != 0 {
			return i + bits.TrailingZeros64(matchMask)/8
		}
	}
	return i
}

// skipBlocks skips whole blocks of a long string without escapes, such as base64. At least eight bytes remain after the
// result.
func skipBlocks(data []byte, i int) int {
	for ; i+blockBytes+8 <= len(data); i += blockBytes {
		block := data[i : i+blockBytes]
		if bytes.IndexByte(block, '"') >= 0 || bytes.IndexByte(block, '\\') >= 0 || !ascii.ValidPrint(block) {
			break
		}
	}
	return i
}

func isHex(c byte) bool { return isDigit(c) || 'a' <= c|0x20 && c|0x20 <= 'f' }

func isDigit(c byte) bool { return '0' <= c && c <= '9' }

func findLiteralEnd(data []byte, i int, literal string) int {
	if end := i + len(literal); end <= len(data) && string(data[i:end]) == literal {
		return end
	}
	return invalid
}

func findNumberEnd(data []byte, i int) int {
	if byteAt(data, i) == '-' {
		i++
	}
	if byteAt(data, i) == '0' {
		i++
	} else {
		i = findDigitsEnd(data, i)
	}
	if byteAt(data, i) == '.' {
		i = findDigitsEnd(data, i+1)
	}
	if byteAt(data, i)|0x20 == 'e' {
		i++
		if byteAt(data, i) == '+' || byteAt(data, i) == '-' {
			i++
		}
		i = findDigitsEnd(data, i)
	}
	return i
}

func findDigitsEnd(data []byte, i int) int {
	if !isDigit(byteAt(data, i)) {
		return invalid
	}
	for isDigit(byteAt(data, i)) {
		i++
	}
	return i
}
