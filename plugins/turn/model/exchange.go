package model

import (
	"bufio"
	"bytes"
	"cmp"
	"context"
	"errors"
	"io"
	"net"
	"net/http"
	"net/url"
	"strings"
	"sync"
	"syscall"
	"time"

	"spindle/internal/version"
	"spindle/sdk/services"
)

const (
	defaultIdleTimeout = 5 * time.Minute
	maxErrorBodyBytes  = 16 << 10
)

var errIdleTimeout = errors.New("idle timeout waiting for an event")

var readerPool = sync.Pool{New: func() any { return bufio.NewReaderSize(nil, 16<<10) }}

func buildHeaders(provider services.Provider, request *Request) http.Header {
	header := http.Header{
		"Accept":       {"text/event-stream"},
		"Content-Type": {"application/json"},
		"User-Agent":   {"spindle/" + version.Number},
	}
	for _, field := range [...]struct{ name, value string }{
		{"Originator", request.Originator},
		{"Session-Id", request.SessionID},
		{"Thread-Id", request.ThreadID},
		{"X-Client-Request-Id", request.ThreadID},
		{"X-Openai-Subagent", request.SubAgent},
	} {
		if field.value != "" {
			header.Set(field.name, field.value)
		}
	}
	for name, value := range provider.Headers {
		header.Set(name, value)
	}
	return header
}

// exchange is one HTTP request and its response. It is canceled when the caller's
// context is, or when the provider sends no event for idleTimeout.
type exchange struct {
	ctx             context.Context
	cancel          context.CancelCauseFunc
	stopPropagation func() bool // stops the caller's context from canceling ctx
	idleTimeout     time.Duration
	idleTimer       *time.Timer
	isWaiting       bool // idleTimer has been started for the next event
	response        *http.Response
}

func getIdleTimeout(provider services.Provider) time.Duration {
	return cmp.Or(time.Duration(provider.StreamIdleTimeoutMs)*time.Millisecond, defaultIdleTimeout)
}

// post sends the request with POST, and streams its response.
func (r *encodedRequest) post(ctx context.Context) (Result, error) {
	endpoint, err := BuildURL(r.provider, r.prepared.codec.Path())
	if err != nil {
		return Result{}, newPermanentFailure("%v", err)
	}
	e := &exchange{idleTimeout: getIdleTimeout(r.provider)}
	e.ctx, e.cancel = context.WithCancelCause(context.Background())
	e.stopPropagation = context.AfterFunc(ctx, func() { e.cancel(context.Canceled) })
	e.idleTimer = time.AfterFunc(e.idleTimeout, func() { e.cancel(errIdleTimeout) })
	defer e.close()

	httpRequest, err := http.NewRequestWithContext(e.ctx, http.MethodPost, endpoint.String(), bytes.NewReader(r.body))
	if err == nil {
		httpRequest.Header = buildHeaders(r.provider, &r.prepared.Request)
		// A nil value is not sent. It allows net/http to resend the request if the server has closed an idle connection.
		httpRequest.Header["Idempotency-Key"] = nil
		e.response, err = HTTPClient().Do(httpRequest) //nolint:bodyclose // exchange.close closes it
	}
	if err != nil {
		return Result{}, e.classifySendError(err, FormatPublicURL(endpoint))
	}
	r.emit(Event{Kind: ResponseHeaders, Headers: e.response.Header})
	if e.response.StatusCode != http.StatusOK {
		errorBody, _ := io.ReadAll(io.LimitReader(e.response.Body, maxErrorBodyBytes)) // the status suffices after a read error
		return Result{}, parseErrorResponse(e.response, errorBody, FormatPublicURL(endpoint))
	}
	return e.readResponse(r.prepared.codec.NewDecoder(&Output{request: r.prepared, emit: r.emit}))
}

func (e *exchange) classifySendError(err error, publicURL string) *Failure {
	if e.ctx.Err() != nil {
		return NewDisconnectFailure(context.Cause(e.ctx).Error())
	}
	if urlErr, ok := errors.AsType[*url.Error](err); ok {
		err = urlErr.Err // the text of urlErr includes the query
	}
	// A server may close an idle connection just as it is reused, so that is retried silently. Other
	// errors cause a Retrying event immediately, so that a user whose server is down sees the cause.
	isConnectionClosed := errors.Is(err, syscall.ECONNRESET) || errors.Is(err, syscall.EPIPE) ||
		errors.Is(err, net.ErrClosed) || errors.Is(err, io.EOF)
	return &Failure{
		Message: "cannot reach the model at " + publicURL + ": " + err.Error(), Info: newConnectionFailedInfo(nil),
		RetryRequest: isConnectionClosed, RetryStream: true,
	}
}

// readResponse passes the response's events to decoder.
func (e *exchange) readResponse(decoder Decoder) (Result, error) {
	reader := sseReader{input: readerPool.Get().(*bufio.Reader)}
	reader.input.Reset(e)
	err := decodeEvents(decoder, func() ([]byte, error) { return e.readEvent(&reader) })
	reader.input.Reset(nil)
	readerPool.Put(reader.input)
	if err != nil {
		return Result{}, err
	}
	result, err := decoder.Finish()
	if err == nil {
		return result, nil
	}
	failure := toFailure(err)
	contentType := e.response.Header.Get("Content-Type")
	if contentType != "" && !strings.HasPrefix(contentType, "text/event-stream") {
		failure.Message += " (the reply was " + contentType + ", not an event stream; check base_url)"
	}
	return result, failure
}

// readEvent returns the next event. The idle timer runs only during the call, so that a slow consumer cannot expire it.
func (e *exchange) readEvent(reader *sseReader) ([]byte, error) {
	data, err := reader.readEvent()
	if e.isWaiting {
		e.idleTimer.Stop()
		e.isWaiting = false
	}
	if e.ctx.Err() != nil {
		return nil, context.Cause(e.ctx)
	}
	return data, err
}

// Read reads the response body. Only the first read for an event starts the idle timer, so that SSE comments do not extend it.
func (e *exchange) Read(buffer []byte) (int, error) {
	if !e.isWaiting {
		e.idleTimer.Reset(e.idleTimeout)
		e.isWaiting = true
	}
	return e.response.Body.Read(buffer)
}

// close releases the exchange. Body.Close drains the rest of the response, so that the connection is reused.
func (e *exchange) close() {
	e.stopPropagation()
	e.idleTimer.Stop()
	if e.response != nil {
		_ = e.response.Body.Close() // closing a response body cannot lose data
	}
	e.cancel(nil)
}
