package session

import (
	"bufio"
	"bytes"
	"fmt"
	"io"
	"math"
	"sync"

	"github.com/modelcontextprotocol/go-sdk/jsonrpc"

	"spindle/internal/jsonscan"
	"spindle/internal/panics"
	"spindle/sdk/protocol"
)

// The SDK copies an incoming message about ten times. The result in a message of at least minLargeMessageBytes,
// such as a screenshot, bypasses the SDK, which decodes placeholderResult instead.
const (
	minLargeMessageBytes = 64 << 10
	placeholderResult    = `{"spindle/large":true}`
)

// extractLargeResult returns a large message with placeholderResult substituted, and its original result.
// It returns any other message unchanged, with a nil result.
func extractLargeResult(message []byte) (reduced []byte, result protocol.Raw) {
	if len(message) < minLargeMessageBytes {
		return message, nil
	}
	reduced, err := protocol.ReplaceMembers(message, func(name []byte, value protocol.Raw) protocol.Raw {
		if string(name) == "result" {
			result, value = value, protocol.Raw(placeholderResult)
		}
		return value
	})
	if err != nil {
		return message, nil
	}
	return reduced, result
}

// decodeMessage does not retain data.
func decodeMessage(data []byte) (jsonrpc.Message, error) {
	reduced, result := extractLargeResult(data)
	message, err := jsonrpc.DecodeMessage(reduced)
	if response, ok := message.(*jsonrpc.Response); ok && result != nil {
		response.Result = bytes.Clone(result)
	}
	return message, err
}

// largeResults holds the results, by request id, whose placeholders the SDK has not yet returned.
type largeResults struct{ byID sync.Map }

func (l *largeResults) restoreResult(response *jsonrpc.Response) {
	result, ok := l.byID.LoadAndDelete(response.ID)
	if ok && string(response.Result) == placeholderResult {
		response.Result = result.([]byte)
	}
}

// eventFilter reads a server-sent event stream and replaces its large results with placeholders.
type eventFilter struct {
	io.Closer
	source  *io.LimitedReader // the reader that input wraps
	input   *bufio.Reader
	results *largeResults

	hasData bool // whether the current event has had a data line
	line    []byte
	err     error
}

func (l *largeResults) filterEvents(events io.ReadCloser) io.ReadCloser {
	source := &io.LimitedReader{R: events}
	return &eventFilter{Closer: events, source: source, input: bufio.NewReaderSize(source, minLargeMessageBytes), results: l}
}

func (f *eventFilter) Read(buffer []byte) (int, error) {
	if len(f.line) == 0 && f.err == nil {
		if err := panics.Run(f.readLine); err != nil { // Read runs on a goroutine of the SDK
			f.line, f.err = nil, err
		}
	}
	if len(f.line) == 0 {
		return 0, f.err
	}
	n := copy(buffer, f.line)
	f.line = f.line[n:]
	return n, nil
}

func (f *eventFilter) readLine() {
	// Pass on enough of an overlong line for the SDK to reject it.
	// The SDK would treat a read error as an interrupted stream and request it again.
	f.source.N = maxMessageBytes + 1
	f.line, f.err = jsonscan.ReadLine(f.input, math.MaxInt)
	if len(f.line) > maxMessageBytes {
		return
	}
	data, isData := bytes.CutPrefix(f.line, []byte("data:"))
	isFirstDataLine := isData && !f.hasData // a later data line is a fragment of a message, even if it is valid JSON
	f.hasData = isData || f.hasData && len(bytes.TrimRight(f.line, "\r\n")) > 0
	if !isFirstDataLine || f.err != nil {
		return
	}
	reduced, result := extractLargeResult(data)
	if result == nil {
		return
	}
	message, _ := jsonrpc.DecodeMessage(reduced) // the SDK reports an invalid message
	if response, ok := message.(*jsonrpc.Response); ok {
		f.results.byID.Store(response.ID, []byte(result))
		f.line = fmt.Appendf(nil, "data: %s\n", reduced)
	}
}
