package model

import (
	"bytes"
	"crypto/sha256"

	"spindle/sdk/protocol"
)

// previousResponse describes the conversation that the server holds for a connection. The zero value is none.
type previousResponse struct {
	id, model string

	// length and digest are those of the response's input and output items, as the next request's input array would begin.
	length int
	digest [sha256.Size]byte
}

// newPreviousResponse returns the state after a response. input is the request's array without its closing bracket.
func newPreviousResponse(id string, request *PreparedRequest, input []byte, outputItems []protocol.Raw) previousResponse {
	previous := previousResponse{id: id, model: request.Model, length: len(input)}
	hash := sha256.New()
	hash.Write(input)
	for _, raw := range outputItems {
		item := normalizeItem(raw)
		if item == nil {
			return previousResponse{}
		}
		encoded := request.codec.EncodeItem(item, request.Target)
		if encoded.Kind == KindOmitted { // later requests lack the item, and the server has it in its conversation
			continue
		}
		hash.Write([]byte{','})
		hash.Write(encoded.JSON)
		previous.length += 1 + len(encoded.JSON)
	}
	hash.Sum(previous.digest[:0])
	return previous
}

// findNewItems returns the items that follow the server's conversation in input. isExtension is false if input does not begin with it.
func (p previousResponse) findNewItems(modelName string, input []byte) (items []byte, isExtension bool) {
	if p.id == "" || p.model != modelName || len(input) < p.length || sha256.Sum256(input[:p.length]) != p.digest {
		return nil, false
	}
	return bytes.TrimPrefix(input[p.length:], []byte{','}), true
}

// buildFrame converts the body of a POST to a response.create event, which has only the new
// items if isIncremental is true. input is the body's whole input array without its closing bracket.
func (p previousResponse) buildFrame(request *encodedRequest) (frame, input []byte, isIncremental bool) {
	frame = []byte(`{"type":"response.create"`)
	appendMember := func(name string, value []byte) {
		frame = append(append(frame, `,"`+name+`":`...), value...)
	}
	_ = protocol.Members(request.body, func(name []byte, value protocol.Raw) bool { // the codec has produced a valid object
		switch string(name) {
		case "input":
			input = bytes.TrimSuffix(value, []byte{']'})
		case "stream": // implicit on a WebSocket
		default:
			appendMember(string(name), value)
		}
		return true
	})
	newItems, isIncremental := p.findNewItems(request.prepared.Model, input)
	if isIncremental {
		appendMember("previous_response_id", protocol.MustMarshal(p.id))
		appendMember("input", append([]byte{'['}, newItems...))
	} else {
		appendMember("input", input)
	}
	return append(frame, "]}"...), input, isIncremental
}
