package session

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"strconv"
	"time"

	"github.com/modelcontextprotocol/go-sdk/jsonrpc"
	"github.com/modelcontextprotocol/go-sdk/mcp"

	"spindle/sdk/protocol"
)

// CallTool is the method that runs a tool.
const CallTool = "tools/call"

const (
	cancelTimeout = 5 * time.Second

	// drainTimeout is how long an HTTP response may take to end after its call, so that its connection can be reused.
	drainTimeout = time.Second
)

// ErrTimeout is wrapped by the error of a call that exceeded Request.Timeout.
var ErrTimeout = errors.New("timed out")

// Request is a call to the server.
type Request struct {
	Method string
	Params any // a struct, or nil; its _meta comes from Meta
	Meta   map[string]protocol.Raw

	// Timeout is paused while a request from the server is pending. Zero means no timeout.
	Timeout time.Duration

	// OnNotification receives the call's progress or event notifications, in order, on the calling goroutine. An error ends the call.
	OnNotification func(method string, params protocol.Raw) error

	// Handler, if set, handles the server's requests while this is the newest pending call and all pending calls have an equal Origin.
	Handler RequestHandler
	Origin  any
}

// call is a pending [Request].
type call struct {
	Request
	round inputRound
	id    int64
	inbox chan jsonrpc.Message
	done  chan struct{}

	// abandoned is cancelled if the caller stops waiting before the response arrives.
	abandoned context.Context
	timeout   *pausableTimer
}

// Call sends a request and decodes its result. An error response of the server is returned unchanged as a [*protocol.Error].
func (s *Session) Call(ctx context.Context, request Request, result any) error {
	if request.Timeout > 0 {
		s.addTimedCalls(1)
		defer s.addTimedCalls(-1)
	}
	encoded, err := s.callUntilComplete(ctx, request)
	if rejection, ok := errors.AsType[*protocol.Error](err); ok && rejection.Code == mcp.CodeHeaderMismatch && request.Method == CallTool {
		s.RefreshTools() // the tool's header parameters may have changed
	}
	if err != nil {
		return err
	}
	if err := protocol.Unmarshal(encoded, result); err != nil {
		return fmt.Errorf("malformed result of %s: %w", request.Method, err)
	}
	return nil
}

// callOnce sends one JSON-RPC request and returns its result.
func (s *Session) callOnce(ctx context.Context, request Request, round inputRound) (protocol.Raw, error) {
	abandoned, abandon := context.WithCancelCause(context.Background())
	defer context.AfterFunc(ctx, func() { abandon(context.Cause(ctx)) })()
	defer context.AfterFunc(s.ctx, func() { abandon(s.Err()) })()
	c := s.registerCall(abandoned, request, func() {
		abandon(fmt.Errorf("%w awaiting %s after %v", ErrTimeout, request.Method, request.Timeout))
	})
	defer s.unregisterCall(c)
	c.round = round

	response, err := s.sendAndAwait(c)
	if err != nil {
		abandon(err)
		go s.sendCancellation(c)
		return nil, err
	}
	return response.Result, toProtocolError(response.Error)
}

func (s *Session) registerCall(abandoned context.Context, request Request, expire func()) *call {
	c := &call{Request: request, inbox: make(chan jsonrpc.Message, 16), done: make(chan struct{}), abandoned: abandoned}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.lastID++
	c.id, c.timeout = s.lastID, &pausableTimer{remaining: request.Timeout, expire: expire}
	if len(s.incoming) == 0 {
		c.timeout.resume()
	}
	s.calls[c.id] = c
	return c
}

func (s *Session) unregisterCall(c *call) {
	close(c.done)
	s.mu.Lock()
	defer s.mu.Unlock()
	c.timeout.pause()
	delete(s.calls, c.id)
}

func (s *Session) sendAndAwait(c *call) (*jsonrpc.Response, error) {
	message, err := c.encode(protocol.Deref(s.statelessMeta.Load()))
	if err != nil {
		return nil, err
	}
	sendCtx, cancelSend := context.WithCancel(c.abandoned)
	defer func() { time.AfterFunc(drainTimeout, cancelSend) }()
	if c.Method == CallTool && s.isStatelessHTTP() {
		parameters := s.Tools().headers[protocol.Text(protocol.Member(message.Params, "name"))]
		sendCtx = context.WithValue(sendCtx, headerKey{}, parameters.buildHeader(protocol.Member(message.Params, "arguments")))
	}
	if err := s.write(sendCtx, message); err != nil {
		if errors.Is(err, context.Canceled) {
			err = context.Cause(sendCtx)
		}
		return nil, err
	}
	for {
		var next jsonrpc.Message
		select {
		case next = <-c.inbox:
		case <-c.abandoned.Done():
			if len(c.inbox) == 0 { // a server may respond and then exit
				return nil, context.Cause(c.abandoned)
			}
			next = <-c.inbox
		}
		switch next := next.(type) {
		case *jsonrpc.Response:
			return next, nil
		case *jsonrpc.Request:
			if err := c.OnNotification(next.Method, next.Params); err != nil {
				return nil, err
			}
		}
	}
}

func (c *call) encode(statelessMeta map[string]protocol.Raw) (*jsonrpc.Request, error) {
	meta := map[string]protocol.Raw{}
	maps.Copy(meta, c.Meta)
	maps.Copy(meta, statelessMeta)
	if c.OnNotification != nil {
		meta["progressToken"] = strconv.AppendInt(nil, c.id, 10)
	}
	params := protocol.Raw("{}")
	var err error
	if c.Params != nil {
		params, err = protocol.Marshal(c.Params)
	}
	if err == nil && len(meta) > 0 {
		params, err = protocol.Marshal(struct {
			Meta map[string]protocol.Raw `json:"_meta"`
			inputRound
			Params protocol.Raw `json:",embed"`
		}{meta, c.round, params})
	}
	id, _ := jsonrpc.MakeID(float64(c.id)) // cannot fail for a number
	return &jsonrpc.Request{ID: id, Method: c.Method, Params: []byte(params)}, err
}

// sendCancellation notifies the server that the call was abandoned. On stateless HTTP, closing the request has that meaning.
func (s *Session) sendCancellation(c *call) {
	if c.Method == methodInitialize || c.Method == methodDiscover || s.isStatelessHTTP() || s.Err() != nil {
		return
	}
	ctx, stop := context.WithTimeout(s.ctx, cancelTimeout)
	defer stop()
	params := fmt.Appendf(nil, `{"requestId":%d}`, c.id)
	_ = s.write(ctx, &jsonrpc.Request{Method: "notifications/cancelled", Params: params}) // best effort
}

// deliverMessage passes message to the call with this id.
// It blocks while the call's inbox is full, which applies backpressure to the server.
func (s *Session) deliverMessage(id int64, message jsonrpc.Message) {
	s.mu.Lock()
	c := s.calls[id]
	s.mu.Unlock()
	if _, isNotification := message.(*jsonrpc.Request); c == nil || isNotification && c.OnNotification == nil || c.abandoned.Err() != nil {
		return
	}
	select {
	case c.inbox <- message:
	case <-c.done:
	}
}

func toProtocolError(err error) error {
	if rpcErr, ok := errors.AsType[*jsonrpc.Error](err); ok {
		return &protocol.Error{Code: rpcErr.Code, Message: rpcErr.Message, Data: rpcErr.Data}
	}
	return err
}

// pausableTimer calls expire after it has run for a total duration. Session.mu guards it.
type pausableTimer struct {
	remaining time.Duration
	expire    func()
	timer     *time.Timer
	resumedAt time.Time
}

func (t *pausableTimer) resume() {
	if t.remaining > 0 {
		t.resumedAt, t.timer = time.Now(), time.AfterFunc(t.remaining, t.expire)
	}
}

func (t *pausableTimer) pause() {
	if t.timer != nil {
		t.timer.Stop()
		t.remaining, t.timer = max(t.remaining-time.Since(t.resumedAt), 1), nil
	}
}
