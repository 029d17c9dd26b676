package model

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"net/http"
	"net/url"
	"sync/atomic"
	"time"

	"github.com/coder/websocket"

	"spindle/sdk/protocol"
	"spindle/sdk/services"
)

const defaultConnectTimeout = 15 * time.Second

// errUpgradeDeclined is status 426, with which a server requires POST.
var errUpgradeDeclined = errors.New("the server declined the WebSocket")

// socketConnection is one WebSocket to the Responses API.
type socketConnection struct {
	socket   *websocket.Conn
	provider services.Provider
	previous previousResponse

	receiver atomic.Pointer[socketStream] // nil between responses
	readDone chan struct{}
	readErr  error // valid once readDone is closed
}

// dialSocket connects with the client and the headers of POST, so the same proxy and redirect rules apply.
func dialSocket(ctx context.Context, request *encodedRequest) (*socketConnection, error) {
	endpoint, err := BuildURL(request.provider, request.prepared.codec.Path())
	if err != nil {
		return nil, err
	}
	header := buildHeaders(request.provider, &request.prepared.Request)
	header.Del("Accept")
	header.Del("Content-Type")
	header.Add("Openai-Beta", "responses_websockets=2026-02-06")
	timeout := cmp.Or(time.Duration(request.provider.WebSocketConnectTimeoutMs)*time.Millisecond, defaultConnectTimeout)
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	options := &websocket.DialOptions{HTTPClient: HTTPClient(), HTTPHeader: header}
	socket, response, err := websocket.Dial(ctx, endpoint.String(), options) //nolint:bodyclose // the library closes it
	urlErr, isURLError := errors.AsType[*url.Error](err)
	switch {
	case isURLError:
		return nil, urlErr.Err // the text of urlErr includes the query
	case response != nil && response.StatusCode == http.StatusUpgradeRequired:
		return nil, errUpgradeDeclined
	case err != nil:
		return nil, err
	}
	request.emit(Event{Kind: ResponseHeaders, Headers: response.Header})
	socket.SetReadLimit(maxEventBytes)
	connection := &socketConnection{socket: socket, provider: request.provider, readDone: make(chan struct{})}
	go connection.readFrames()
	return connection, nil
}

// canServe reports whether the connection was opened with provider's address and credential.
func (c *socketConnection) canServe(provider services.Provider) bool {
	return c.provider.BaseURL == provider.BaseURL && maps.Equal(c.provider.Query, provider.Query) &&
		maps.Equal(c.provider.Headers, provider.Headers)
}

// readFrames also runs between responses, because the library answers pings only during a read.
func (c *socketConnection) readFrames() {
	defer close(c.readDone)
	defer c.close()
	for {
		_, frame, err := c.socket.Read(context.Background())
		if err != nil {
			c.readErr = err
			return
		}
		stream := c.receiver.Load()
		if stream == nil {
			continue
		}
		select {
		case stream.frames <- frame:
		case <-stream.done:
		}
	}
}

func (c *socketConnection) close() {
	_ = c.socket.CloseNow() // fails only if it is already closed
}

// socketStream is one request and its response on a connection.
type socketStream struct {
	ctx        context.Context
	connection *socketConnection
	request    *encodedRequest
	frames     chan []byte
	done       chan struct{}
	idleTimer  *time.Timer

	isIncremental bool // the request had only the new input
	hasOutput     bool
	outputItems   []protocol.Raw
	lastEvent     []byte
	transportErr  error
}

func (c *socketConnection) newStream(ctx context.Context, request *encodedRequest) *socketStream {
	return &socketStream{
		ctx: ctx, connection: c, request: request, frames: make(chan []byte), done: make(chan struct{}),
		idleTimer: time.NewTimer(getIdleTimeout(request.provider)),
	}
}

func (s *socketStream) run() (Result, error) {
	connection, prepared := s.connection, s.request.prepared
	connection.receiver.Store(s)
	defer connection.receiver.Store(nil)
	defer close(s.done)

	frame, input, isIncremental := connection.previous.buildFrame(s.request)
	s.isIncremental = isIncremental
	s.transportErr = s.writeFrame(frame)
	if s.transportErr != nil {
		return Result{}, NewDisconnectFailure(s.transportErr.Error())
	}
	decoder := prepared.codec.NewDecoder(&Output{request: prepared, emit: s.forwardEvent})
	err := decodeEvents(decoder, s.readEvent)
	if err != nil {
		return Result{}, err
	}
	result, err := decoder.Finish()
	if err == nil {
		connection.previous = newPreviousResponse(getResponseID(s.lastEvent), prepared, input, s.outputItems)
	}
	return result, err
}

func (s *socketStream) writeFrame(frame []byte) error {
	ctx, cancel := context.WithTimeoutCause(s.ctx, getIdleTimeout(s.request.provider), errIdleTimeout)
	defer cancel()
	err := s.connection.socket.Write(ctx, websocket.MessageText, frame)
	if err != nil {
		return cmp.Or(context.Cause(ctx), err)
	}
	return nil
}

func (s *socketStream) forwardEvent(event Event) {
	s.hasOutput = s.hasOutput || event.Kind != ResponseHeaders
	if event.Kind == ItemDone {
		s.outputItems = append(s.outputItems, event.Item)
	}
	s.request.emit(event)
}

// readEvent returns the next frame. The idle timer runs only during the call, so that a slow consumer cannot expire it.
func (s *socketStream) readEvent() ([]byte, error) {
	s.idleTimer.Reset(getIdleTimeout(s.request.provider))
	select {
	case s.lastEvent = <-s.frames:
		return s.lastEvent, nil
	case <-s.ctx.Done():
		return nil, s.ctx.Err()
	case <-s.idleTimer.C:
		s.transportErr = errIdleTimeout
	case <-s.connection.readDone:
		s.transportErr = errors.New(s.connection.readErr.Error()) // not wrapped, since io.EOF would mean a complete stream
		if errors.Is(s.connection.readErr, websocket.ErrMessageTooBig) {
			s.transportErr = errEventTooLarge
		}
	}
	return nil, s.transportErr
}
