// Package client is a typed Go client for Spindle, or any server of its protocol.
package client

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"sync"

	"spindle/sdk/protocol"
)

// ErrClosed is wrapped by the error of a call that failed because the connection closed.
var ErrClosed = errors.New("the connection to the server is closed")

// Message is a response, notification or request from the server.
type Message struct {
	ID     protocol.Raw // empty for a notification
	Method string       // empty for a response
	Params protocol.Raw
	Result protocol.Raw
	Error  *protocol.Error

	// Line is the raw JSON of the message.
	Line []byte
}

// IsRequest reports whether the server expects a response.
func (m Message) IsRequest() bool { return m.Method != "" && m.ID != nil }

// Client is one connection. It is safe for concurrent use.
type Client struct {
	transport Transport
	onMessage func(Message)
	done      chan struct{}
	cause     error

	mu             sync.Mutex
	lastID         int64
	pendingReplies map[string]chan Message
}

// New returns a client and starts reading from transport. onMessage, if not nil, is called with every message in order,
// including responses. It runs on the reader goroutine, so it must not wait for a call. Respond to a server request
// with [Answer] or [Client.Reject], during onMessage or later.
func New(transport Transport, onMessage func(Message)) *Client {
	c := &Client{transport: transport, onMessage: onMessage, done: make(chan struct{}), pendingReplies: map[string]chan Message{}}
	go c.readLoop()
	return c
}

// Call sends a request and waits for its response. An error response is returned as a [*protocol.Error].
func Call[P, R any](ctx context.Context, c *Client, method protocol.Method[P, R], params P) (response R, err error) {
	payload, err := protocol.Marshal(params)
	if err != nil {
		return response, err
	}
	result, err := c.CallJSON(ctx, method.Name, payload)
	if err == nil {
		err = protocol.Unmarshal(result, &response)
	}
	return response, err
}

// Initialize sends the initialize request, with the experimental API enabled.
func (c *Client) Initialize(ctx context.Context, name, version string) (protocol.InitializeResponse, error) {
	return Call(ctx, c, protocol.Initialize, protocol.InitializeParams{
		ClientInfo:   protocol.ClientInfo{Name: name, Version: version},
		Capabilities: &protocol.InitializeCapabilities{ExperimentalAPI: true},
	})
}

// CallJSON is like [Call] for params that are one line of JSON, or empty.
func (c *Client) CallJSON(ctx context.Context, method string, params protocol.Raw) (protocol.Raw, error) {
	pending, err := c.Begin(method, params)
	if err != nil {
		return nil, err
	}
	return pending.Wait(ctx)
}

// Pending is a request that has been sent.
type Pending struct {
	client *Client
	id     string
	reply  chan Message
}

// Begin sends a request without waiting for its response, so that requests can be pipelined.
func (c *Client) Begin(method string, params protocol.Raw) (Pending, error) {
	encodedMethod, err := protocol.Marshal(method)
	if err != nil {
		return Pending{}, err
	}
	c.mu.Lock()
	c.lastID++
	id := strconv.FormatInt(c.lastID, 10)
	pending := Pending{client: c, id: id, reply: make(chan Message, 1)}
	c.pendingReplies[id] = pending.reply
	c.mu.Unlock()

	line := fmt.Appendf(make([]byte, 0, len(params)+len(encodedMethod)+64), `{"id":%s,"method":%s`, id, []byte(encodedMethod))
	if len(params) > 0 {
		line = append(append(line, `,"params":`...), params...)
	}
	err = c.Send(append(line, '}'))
	if err != nil {
		pending.unregister()
	}
	return pending, err
}

func (p Pending) unregister() {
	p.client.mu.Lock()
	defer p.client.mu.Unlock()
	delete(p.client.pendingReplies, p.id)
}

// Wait returns the request's result. Call it once.
func (p Pending) Wait(ctx context.Context) (protocol.Raw, error) {
	var reply Message
	select {
	case reply = <-p.reply:
	case <-ctx.Done():
		p.unregister()
		return nil, ctx.Err()
	case <-p.client.done:
		if len(p.reply) == 0 {
			return nil, p.client.cause
		}
		reply = <-p.reply
	}
	if reply.Error != nil {
		return nil, reply.Error
	}
	return reply.Result, nil
}

// Send writes one message unmodified.
func (c *Client) Send(message []byte) error {
	if err := c.transport.Write(message); err != nil {
		return fmt.Errorf("%w: %w", ErrClosed, err)
	}
	return nil
}

// Done returns a channel that is closed when reading from the server has ended.
func (c *Client) Done() <-chan struct{} { return c.done }

// Close closes the transport. On stdio, replies may still arrive until [Client.Done].
func (c *Client) Close() error { return c.transport.Close() }

func (c *Client) readLoop() {
	defer close(c.done)
	for {
		line, err := c.transport.Read()
		if err != nil {
			c.cause = fmt.Errorf("%w: %w", ErrClosed, err)
			return
		}
		message, err := parseMessage(line)
		if err != nil {
			c.cause = fmt.Errorf("%w: the server sent %.200q: %w", ErrClosed, line, err)
			return
		}
		if c.onMessage != nil {
			c.onMessage(message)
		}
		if message.Method == "" {
			c.deliverResponse(message)
		}
	}
}

// Err returns the reason why reading ended. It is valid once [Client.Done] is closed.
func (c *Client) Err() error { return c.cause }

func (c *Client) deliverResponse(response Message) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if reply, ok := c.pendingReplies[string(response.ID)]; ok {
		delete(c.pendingReplies, string(response.ID))
		reply <- response
	}
}

func parseMessage(line []byte) (Message, error) {
	message := Message{Line: line}
	var decodeErr error
	err := protocol.Members(line, func(name []byte, value protocol.Raw) bool {
		switch string(name) {
		case "id":
			message.ID = value
		case "method":
			message.Method = protocol.Text(value)
		case "params":
			message.Params = value
		case "result":
			message.Result = value
		case "error":
			decodeErr = protocol.Unmarshal(value, &message.Error)
		}
		return true
	})
	return message, errors.Join(err, decodeErr)
}
