//go:build linux

package faults

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"unicode/utf8"

	"spindle/internal/assert"
	"spindle/sdk/client"
	"spindle/sdk/protocol"
)

// stdioTransport also lets a case write arbitrary bytes, such as a partial line.
type stdioTransport struct {
	output io.Closer
	lines  *bufio.Reader

	writeMu sync.Mutex
	input   io.WriteCloser
}

func (s *stdioTransport) Read() ([]byte, error) {
	line, err := s.lines.ReadBytes('\n')
	if err != nil {
		return nil, errors.Join(err, s.output.Close())
	}
	return line, nil
}

func (s *stdioTransport) Write(message []byte) error { return s.writeBytes(append(message, '\n')) }

func (s *stdioTransport) writeBytes(data []byte) error {
	s.writeMu.Lock()
	defer s.writeMu.Unlock()
	_, err := s.input.Write(data)
	return err
}

func (s *stdioTransport) Close() error { return s.input.Close() }

// conn is a client that validates every message that it reads against its pending requests and turns.
type conn struct {
	client.Transport
	fixture *faultFixture
	client  *client.Client

	readMu         sync.Mutex  // held to pause reading
	isDisconnected atomic.Bool // the client has disconnected, so it expects no responses
	autoApprove    atomic.Bool // approve every server request and record no messages

	mu               sync.Mutex
	pendingResponses map[string]int // the number of expected responses, by request id
	turns            map[string]*observedTurn
	completed        map[string]bool  // by turn id and item id
	recorded         []client.Message // excludes deltas and the responses that calls return
}

func newConn(f *faultFixture, transport client.Transport) *conn {
	c := &conn{
		Transport:        transport,
		fixture:          f,
		pendingResponses: map[string]int{},
		turns:            map[string]*observedTurn{},
		completed:        map[string]bool{},
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.client = client.New(c, c.handleMessage)
	return c
}

func (c *conn) Read() ([]byte, error) {
	line, err := c.Transport.Read()
	c.readMu.Lock()
	defer c.readMu.Unlock()
	if err == nil && (!utf8.Valid(line) || protocol.Members(line, func([]byte, protocol.Raw) bool { return true }) != nil) {
		c.fixture.ackLog.recordViolation("the server wrote a line that is not a UTF-8 JSON object: %.200q", line)
	}
	return line, err
}

func (c *conn) Write(message []byte) error {
	if id := protocol.Member(message, "id"); id != nil && protocol.Member(message, "method") != nil {
		c.expectResponse(string(id))
	}
	return c.Transport.Write(message)
}

func (c *conn) expectResponse(id string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.pendingResponses[id]++
}

// stopReading pauses reading until resume is called.
func (c *conn) stopReading() (resume func()) {
	c.readMu.Lock()
	resume = sync.OnceFunc(c.readMu.Unlock)
	c.fixture.t.Cleanup(resume)
	return resume
}

// disconnect closes the connection without waiting for pending responses.
func (c *conn) disconnect() {
	c.isDisconnected.Store(true)
	_ = c.client.Close() // the server may have closed it first
}

func (c *conn) handleMessage(m client.Message) {
	c.mu.Lock()
	defer c.mu.Unlock()
	switch id := string(m.ID); {
	case m.Method != "":
		c.trackTurnEvents(m)
	case c.pendingResponses[id] == 0 || (m.Result == nil) == (m.Error == nil):
		c.fixture.ackLog.recordViolation("a response is malformed or matches no pending request: %.200s", m.Line)
	case c.pendingResponses[id] == 1:
		delete(c.pendingResponses, id)
	default:
		c.pendingResponses[id]--
	}
	switch {
	case !c.autoApprove.Load():
		if !strings.HasSuffix(strings.ToLower(m.Method), "delta") && m.ID.Kind() != '0' || m.IsRequest() {
			c.recorded = append(c.recorded, m)
		}
	case m.IsRequest():
		go func() { _ = c.approve(m) }() // the connection may end first
	}
}

func (c *conn) approve(serverRequest client.Message) error {
	return c.client.Send(fmt.Appendf(nil, `{"id":%s,"result":{"decision":"accept"}}`, serverRequest.ID))
}

// awaitMessage waits for a recorded message that has method ("" for a response) and contains all of texts.
func (c *conn) awaitMessage(method string, texts ...string) (found client.Message) {
	c.fixture.t.Helper()
	c.fixture.waitUntil(fmt.Sprintf("a message %s with %q", method, texts), func() bool {
		closed := isClosed(c.client.Done())
		c.mu.Lock()
		defer c.mu.Unlock()
		i := slices.IndexFunc(c.recorded, func(m client.Message) bool {
			return m.Method == method &&
				!slices.ContainsFunc(texts, func(text string) bool { return !bytes.Contains(m.Line, []byte(text)) })
		})
		if i >= 0 {
			found = c.recorded[i]
		} else if closed {
			c.fixture.t.Error(c.client.Err())
		}
		return i >= 0
	})
	return found
}

func (c *conn) initialize() error {
	ctx, cancel := context.WithTimeout(context.Background(), *waitTimeout)
	defer cancel()
	if _, err := c.client.Initialize(ctx, "faults", "1"); err != nil {
		return fmt.Errorf("initialize: %w", err)
	}
	return c.client.Send([]byte(`{"method":"initialized"}`))
}

// beginCall sends a request and returns a function that waits for its response.
func (c *conn) beginCall(method, params string, args ...any) (wait func() (protocol.Raw, error)) {
	pending, err := c.client.Begin(method, fmt.Appendf(nil, params, args...))
	return func() (result protocol.Raw, _ error) {
		ctx, cancel := context.WithTimeout(context.Background(), *waitTimeout)
		defer cancel()
		if err == nil {
			result, err = pending.Wait(ctx)
		}
		if err != nil {
			return nil, fmt.Errorf("%s: %w", method, err)
		}
		return result, nil
	}
}

func (c *conn) tryCall(method, params string, args ...any) (protocol.Raw, error) {
	return c.beginCall(method, params, args...)()
}

// mustCall sends a request that must succeed.
func (c *conn) mustCall(method, params string, args ...any) protocol.Raw {
	c.fixture.t.Helper()
	result, err := c.tryCall(method, params, args...)
	assert.NoError(c.fixture.t, err)
	return result
}

func callTyped[P, R any](c *conn, method protocol.Method[P, R], params P) (R, error) {
	ctx, cancel := context.WithTimeout(context.Background(), *waitTimeout)
	defer cancel()
	return client.Call(ctx, c.client, method, params)
}

// isErrorResponse reports whether err is an error response from the server, as opposed to a timeout or a closed connection.
func isErrorResponse(err error) bool {
	_, isResponse := errors.AsType[*protocol.Error](err)
	return isResponse
}

// getString returns the string at a path of member names.
func getString(value protocol.Raw, path ...string) string {
	for _, name := range path {
		value = protocol.Member(value, name)
	}
	return protocol.Text(value)
}
