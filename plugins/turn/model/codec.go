package model

import (
	"context"
	"errors"
	"io"

	"spindle/sdk/services"
)

// Codec converts between history items and one API that uses HTTP POST and server-sent events.
type Codec interface {
	// Path returns the endpoint's path, relative to the provider's base URL.
	Path() string

	// EncodeItem encodes one history item, or returns the zero value to omit it.
	// The result is cached, so it must depend only on the arguments.
	EncodeItem(item *InputItem, target Target) EncodedItem

	// DeclareTool returns the value whose JSON encoding declares function.
	DeclareTool(function Function) any

	// EncodeBody assembles the request body from the encoded items.
	EncodeBody(request *PreparedRequest) ([]byte, error)

	// NewDecoder returns the decoder for one response.
	NewDecoder(output *Output) Decoder
}

// Decoder converts the server-sent events of one response to calls on an [Output].
type Decoder interface {
	// DecodeEvent consumes the data of one event, which is valid only during the call.
	// Reading stops if it returns an error or isLast is true.
	DecodeEvent(data []byte) (isLast bool, err error)

	// Finish is called after the last event, or at the end of a stream that had none.
	Finish() (Result, error)
}

// NewHTTPProvider returns a provider that posts requests in codec's format. It requires [Request.Cache], which [Client] always sets.
func NewHTTPProvider(codec Codec) Provider { return httpProvider{codec} }

type httpProvider struct{ codec Codec }

func (p httpProvider) Stream(ctx context.Context, access services.Access, request *Request, emit func(Event)) (Result, error) {
	repairs := findRepairs(request.Input, access, request.Model)
	request.Cache.setRepairs(repairs)
	var body []byte
	prepared, err := prepareRequest(p.codec, repairs.applyToRequest(*request), access)
	if err == nil {
		body, err = p.codec.EncodeBody(prepared)
	}
	if err != nil {
		return Result{}, newPermanentFailure("the request to the model cannot be encoded: %v", err)
	}
	for _, warning := range prepared.warnings {
		emit(Event{Kind: Warning, Delta: warning})
	}

	encoded := &encodedRequest{provider: prepared.mergeHeaders(access.Provider), prepared: prepared, body: body, emit: emit}
	var result Result
	if request.Socket != nil && access.Provider.SupportsWebSockets && access.Provider.WireAPI == services.WireResponses {
		result, err = request.Socket.streamResponse(ctx, encoded)
	} else {
		result, err = encoded.post(ctx)
	}
	if err == nil {
		return result, nil
	}
	failure := toFailure(err)
	failure.detectExcessTokens()
	failure.detectOverflow(prepared.Profile)
	failure.proposal = proposeRepair(failure, encoded, repairs)
	return result, failure
}

// encodedRequest is a request that is ready to be sent, and the consumer of its response.
type encodedRequest struct {
	provider services.Provider // with the request's additional headers
	prepared *PreparedRequest
	body     []byte
	emit     func(Event)
}

// decodeEvents passes the events that readEvent returns to decoder, up to the last one or io.EOF.
func decodeEvents(decoder Decoder, readEvent func() ([]byte, error)) error {
	for {
		data, err := readEvent()
		switch {
		case errors.Is(err, io.EOF):
			return nil
		case errors.Is(err, errEventTooLarge):
			return newPermanentFailure("%v", err)
		case err != nil:
			return NewDisconnectFailure(err.Error())
		}
		isLast, err := decoder.DecodeEvent(data)
		if isLast || err != nil {
			return err
		}
	}
}
