package sdktest

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"spindle/sdk/client"
	"spindle/sdk/protocol"
)

// Conn is a client connection that records every message from the server.
type Conn struct {
	Client *client.Client

	t              testing.TB
	messageArrived chan struct{}

	mu              sync.Mutex
	messages        []client.Message
	consumedIndexes map[int]bool
}

// Peer is a [Conn], or a [Server], which represents its first connection.
type Peer interface{ conn() *Conn }

func (c *Conn) conn() *Conn { return c }

// Dial connects to a listener; see [Server.Connect].
func Dial(t testing.TB, address string, options Options) *Conn {
	t.Helper()
	transport, err := client.Dial(t.Context(), address, "")
	Must(t, err)
	return newConn(t, transport, options)
}

func newConn(t testing.TB, transport client.Transport, options Options) *Conn {
	t.Helper()
	c := &Conn{t: t, messageArrived: make(chan struct{}, 1), consumedIndexes: map[int]bool{}}
	c.Client = client.New(transport, c.recordMessage)
	t.Cleanup(c.Close)
	if !options.SkipInitialize {
		Call(c, protocol.Initialize, protocol.InitializeParams{
			ClientInfo:   protocol.ClientInfo{Name: "sdktest", Version: "1"},
			Capabilities: cmp.Or(options.Capabilities, &protocol.InitializeCapabilities{ExperimentalAPI: true}),
		})
	}
	return c
}

// Close disconnects; on stdio, it closes the server's stdin.
func (c *Conn) Close() { _ = c.Client.Close() } // it may be closed already

func (c *Conn) recordMessage(message client.Message) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.messages = append(c.messages, message)
	select {
	case c.messageArrived <- struct{}{}:
	default:
	}
}

// Messages returns every message received so far, in order.
func (c *Conn) Messages() []client.Message {
	c.mu.Lock()
	defer c.mu.Unlock()
	return slices.Clip(c.messages)
}

// CallJSON sends any request, with params on one line of JSON or "" for none.
func (c *Conn) CallJSON(method, params string) (protocol.Raw, *protocol.Error) {
	c.t.Helper()
	ctx, cancel := context.WithTimeout(context.Background(), Timeout)
	defer cancel()
	result, err := c.Client.CallJSON(ctx, method, protocol.Raw(params))
	failure, isErrorResponse := errors.AsType[*protocol.Error](err)
	if err != nil && !isErrorResponse {
		c.t.Fatalf("%s: %v\n%s", method, err, c.formatRecentMessages())
	}
	return result, failure
}

// MustCallJSON is [Conn.CallJSON] for a request that must succeed.
func (c *Conn) MustCallJSON(method, params string) protocol.Raw {
	c.t.Helper()
	result, failure := c.CallJSON(method, params)
	if failure != nil {
		c.t.Fatalf("%s failed: %d %s", method, failure.Code, failure.Message)
	}
	return result
}

// CallJSONError is [Conn.CallJSON] for a request that must fail with a message that contains each of substrings.
func (c *Conn) CallJSONError(method, params string, substrings ...string) *protocol.Error {
	c.t.Helper()
	result, failure := c.CallJSON(method, params)
	if failure == nil {
		c.t.Fatalf("%s returned %.500s, expected an error with %q", method, string(result), substrings)
		return nil
	}
	for _, substring := range substrings {
		if !strings.Contains(failure.Message, substring) {
			c.t.Fatalf("%s failed with %q, expected it to contain %q", method, failure.Message, substring)
		}
	}
	return failure
}

// CallJSONErrorKind is [CallErrorKind] for params that are already encoded.
func (c *Conn) CallJSONErrorKind(method, params, kind string, values ...string) *protocol.Error {
	c.t.Helper()
	failure := c.CallJSONError(method, params, values...)
	if !protocol.HasKind(failure, kind) {
		c.t.Fatalf("%s failed with %s, expected kind %q", method, JSON(c.t, failure), kind)
	}
	return failure
}

// Call sends a request that must succeed.
func Call[P, R any](peer Peer, method protocol.Method[P, R], params P) (response R) {
	c := peer.conn()
	c.t.Helper()
	Must(c.t, protocol.Decode(c.MustCallJSON(method.Name, JSON(c.t, params)), &response))
	return response
}

// CallError sends a request that must fail with an error that contains text.
func CallError[P, R any](peer Peer, method protocol.Method[P, R], params P, text string) *protocol.Error {
	c := peer.conn()
	c.t.Helper()
	return c.CallJSONError(method.Name, JSON(c.t, params), text)
}

// CallErrorKind sends a request that must fail with an error whose data.kind is kind,
// and whose message contains each of values.
func CallErrorKind[P, R any](peer Peer, method protocol.Method[P, R], params P, kind string, values ...string) *protocol.Error {
	c := peer.conn()
	c.t.Helper()
	return c.CallJSONErrorKind(method.Name, JSON(c.t, params), kind, values...)
}

// AwaitMessage returns the first message that matches and that no earlier Await function has returned. It considers the
// messages already received, and then waits for new ones.
func (c *Conn) AwaitMessage(description string, match func(client.Message) bool) client.Message {
	c.t.Helper()
	timeout := time.After(Timeout)
	for nextIndex, closed := 0, false; ; {
		for messages := c.Messages(); nextIndex < len(messages); nextIndex++ {
			if !c.consumedIndexes[nextIndex] && match(messages[nextIndex]) {
				c.consumedIndexes[nextIndex] = true
				return messages[nextIndex]
			}
		}
		if closed {
			c.t.Fatalf("no %s: %v\n%s", description, c.Client.Err(), c.formatRecentMessages())
		}
		select {
		case <-c.messageArrived:
		case <-c.Client.Done():
			closed = true
		case <-timeout:
			c.t.Fatalf("no %s within %v\n%s", description, Timeout, c.formatRecentMessages())
		}
	}
}

// Await is [Conn.AwaitMessage] for a notification that passes every filter.
func Await[P any](peer Peer, notification protocol.Notification[P], filters ...func(P) bool) (params P) {
	c := peer.conn()
	c.t.Helper()
	c.AwaitMessage(notification.Name, func(message client.Message) (ok bool) {
		params, ok = client.As(message, notification)
		return ok && !slices.ContainsFunc(filters, func(filter func(P) bool) bool { return !filter(params) })
	})
	return params
}

// Notifications returns the params of every notification of this method received so far.
func Notifications[P any](peer Peer, notification protocol.Notification[P]) []P {
	var notifications []P
	for _, message := range peer.conn().Messages() {
		if params, ok := client.As(message, notification); ok {
			notifications = append(notifications, params)
		}
	}
	return notifications
}

// ServerRequest is a request from the server.
type ServerRequest[P, R any] struct {
	Params  P
	Message client.Message

	conn    *Conn
	request protocol.ServerRequest[P, R]
}

// AwaitRequest is [Conn.AwaitMessage] for a request from the server.
func AwaitRequest[P, R any](peer Peer, request protocol.ServerRequest[P, R]) ServerRequest[P, R] {
	r := ServerRequest[P, R]{conn: peer.conn(), request: request}
	r.conn.t.Helper()
	r.Message = r.conn.AwaitMessage(request.Name, func(message client.Message) (ok bool) {
		r.Params, ok = client.AsRequest(message, request)
		return ok
	})
	return r
}

// Answer sends the result of the request.
func (r ServerRequest[P, R]) Answer(result R) {
	Must(r.conn.t, client.Answer(r.conn.Client, r.Message, r.request, result))
}

// Reject sends an error response with this text.
func (r ServerRequest[P, R]) Reject(text string) {
	Must(r.conn.t, r.conn.Client.Reject(r.Message, &protocol.Error{Code: protocol.CodeInternal, Message: text}))
}

func (c *Conn) formatRecentMessages() string {
	messages := c.Messages()
	var text strings.Builder
	for _, message := range messages[max(0, len(messages)-15):] {
		fmt.Fprintf(&text, "< %.400s\n", message.Line)
	}
	return text.String()
}
