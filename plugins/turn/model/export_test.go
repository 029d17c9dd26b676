package model

import (
	"bufio"
	"io"
)

const MaxEventBytes = maxEventBytes

var ErrEventTooLarge = errEventTooLarge

// NewOutput returns the output of a request that has no items or tools.
func NewOutput(emit func(Event)) *Output { return &Output{request: &PreparedRequest{}, emit: emit} }

// ReadAllEvents returns the data of the events in input, and the error that ended the stream.
func ReadAllEvents(input io.Reader, bufferSize int) (events []string, err error) {
	reader := sseReader{input: bufio.NewReaderSize(input, bufferSize)}
	for {
		data, err := reader.readEvent()
		if err != nil {
			return events, err
		}
		events = append(events, string(data))
	}
}
