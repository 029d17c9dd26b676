package model

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"

	"spindle/sdk/protocol"
)

// maxSocketFailures is the number of consecutive connections that may break during a response before POST is used instead.
const maxSocketFailures = 2

// Socket sends a thread's requests to the Responses API over one WebSocket, which lasts across turns.
// The zero value is ready to use. It is not safe for concurrent use.
type Socket struct {
	connection *socketConnection // nil if there is none

	baseURL      string // the provider that failureCount is for
	failureCount int
}

// Close closes the connection, if there is one. A later request opens another.
func (s *Socket) Close() {
	if s.connection != nil {
		s.connection.close()
		s.connection = nil
	}
}

// errConnectionUnusable means that no response has started, and that another connection may succeed.
var errConnectionUnusable = errors.New("the connection ended before a response")

// streamResponse uses the open connection, or else a new one, or else POST.
func (s *Socket) streamResponse(ctx context.Context, request *encodedRequest) (Result, error) {
	if s.baseURL != request.provider.BaseURL {
		s.baseURL, s.failureCount = request.provider.BaseURL, 0
	}
	if s.failureCount >= maxSocketFailures {
		return request.post(ctx)
	}
	if s.connection != nil && s.connection.canServe(request.provider) {
		result, err := s.exchangeFrames(ctx, request)
		if !errors.Is(err, errConnectionUnusable) {
			return result, err
		}
	}
	s.Close()
	connection, err := dialSocket(ctx, request)
	if err != nil {
		return s.fallBackToPost(ctx, request, err)
	}
	s.connection = connection
	result, err := s.exchangeFrames(ctx, request)
	if errors.Is(err, errConnectionUnusable) {
		return s.fallBackToPost(ctx, request, err)
	}
	return result, err
}

// fallBackToPost sends request with POST. It disables the WebSocket only if POST
// succeeds; otherwise the cause is one that both share, such as an expired credential.
func (s *Socket) fallBackToPost(ctx context.Context, request *encodedRequest, cause error) (Result, error) {
	if ctx.Err() != nil {
		return Result{}, ctx.Err()
	}
	result, err := request.post(ctx)
	if err == nil {
		s.failureCount = maxSocketFailures
		emitFallbackWarning(request, cause)
	}
	return result, err
}

func emitFallbackWarning(request *encodedRequest, cause error) {
	if errors.Is(cause, errUpgradeDeclined) {
		return
	}
	const format = "The WebSocket to model provider `%s` failed, so this thread uses POST until it is loaded again: %s"
	details := shortenText(RedactCredentials(request.provider, cause.Error()))
	request.emit(Event{Kind: Warning, Delta: fmt.Sprintf(format, request.provider.ID, details)})
}

// exchangeFrames streams one response on s.connection. It closes the connection after any failure, since more frames may follow.
func (s *Socket) exchangeFrames(ctx context.Context, request *encodedRequest) (Result, error) {
	isReusable := false
	defer func() { // also after a panic in the consumer
		if !isReusable {
			s.Close()
		}
	}()
	stream := s.connection.newStream(ctx, request)
	result, err := stream.run()
	if err == nil {
		s.failureCount, isReusable = 0, true
		return result, nil
	}
	failure := toFailure(err)
	switch {
	case ctx.Err() != nil:
	case !stream.hasOutput && stream.isUnusable(failure):
		return Result{}, fmt.Errorf("%w: %s", errConnectionUnusable, failure.Message)
	case stream.transportErr != nil:
		s.failureCount++
		if s.failureCount == maxSocketFailures {
			emitFallbackWarning(request, stream.transportErr)
		}
	}
	return result, failure
}

// isUnusable reports whether failure is a property of the connection rather than of the request.
func (s *socketStream) isUnusable(failure *Failure) bool {
	if failure.cause == nil {
		return s.transportErr != nil && s.lastEvent == nil && !errors.Is(s.transportErr, errIdleTimeout) && failure.RetryStream
	}
	codes := []string{"previous_response_not_found", "websocket_connection_limit_reached"}
	// The paths in a rejection refer to the frame, so a repair needs the rejection of the whole input.
	isRejection := failure.cause.isInvalidRequest() && failure.HTTPStatus != http.StatusUnauthorized
	// Only POST shows whether an error that has no class is about the content or about the frame's format.
	return slices.Contains(codes, failure.cause.code) || isRejection && (s.isIncremental || failure.cause.classifyError() == "")
}

// getResponseID returns the id in the last event of a response.
func getResponseID(event protocol.Raw) string {
	return GetStringMember(protocol.Member(event, "response"), "id")
}
