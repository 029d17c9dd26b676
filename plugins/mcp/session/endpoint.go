package session

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"net/http"
	"net/url"
	"strings"
	"sync/atomic"

	"github.com/modelcontextprotocol/go-sdk/jsonrpc"
	"github.com/modelcontextprotocol/go-sdk/mcp"

	"spindle/internal/httpclient"
	"spindle/internal/panics"
	"spindle/internal/version"
	"spindle/sdk/protocol"
)

const (
	// codeRejected is the error code that the SDK assigns to a request that it could not send.
	codeRejected = -32005

	// maxErrorBodyBytes limits how much of an error response is examined.
	maxErrorBodyBytes = 8 << 10

	maxRedirects = 10
)

// Endpoint is a server that uses the streamable HTTP transport.
type Endpoint struct {
	URL    string
	Header http.Header

	// Transport sends each request, and may add an OAuth token.
	Transport http.RoundTripper

	// UsesHandshake records that the server needs initialize, so that later sessions skip server/discover. [Open] requires it.
	UsesHandshake *atomic.Bool
}

// NewClient returns a client that adds the endpoint's headers and rejects redirects to another origin.
func (e Endpoint) NewClient() *http.Client {
	return &http.Client{Transport: roundTripper(e.send), CheckRedirect: httpclient.RequireSameOrigin(maxRedirects)}
}

func (e Endpoint) send(request *http.Request) (*http.Response, error) {
	request = request.Clone(request.Context())
	request.Header.Set("User-Agent", "spindle/"+version.Number)
	for name, values := range e.Header {
		request.Header[name] = values
	}
	// The SDK also sends from its own goroutines, where a panic would end the process.
	return panics.CatchValue(func() (*http.Response, error) { return e.Transport.RoundTrip(request) })
}

type roundTripper func(*http.Request) (*http.Response, error)

func (f roundTripper) RoundTrip(request *http.Request) (*http.Response, error) { return f(request) }

// httpConn adds the protocol version header and the listening stream, which the SDK provides only to its own ClientSession.
type httpConn struct {
	mcp.Connection
	endpoint     Endpoint
	largeResults largeResults
	version      atomic.Pointer[string]
	listenEnded  chan struct{} // receives a value when the listening stream ends
}

func (e Endpoint) connect(ctx context.Context) (_ mcp.Connection, err error) {
	c := &httpConn{endpoint: e, listenEnded: make(chan struct{}, 1)}
	client := e.NewClient()
	client.Transport = roundTripper(c.send)
	c.Connection, err = (&mcp.StreamableClientTransport{Endpoint: e.URL, HTTPClient: client, MaxEventSize: maxMessageBytes}).Connect(ctx)
	return c, err
}

// listenID is the request id of the call that represents the listening stream.
const listenID = "listen"

// The keys of a request's context.
type (
	listenKey struct{} // set if the request belongs to the listening stream
	headerKey struct{} // the http.Header to add
)

// readListeningStream opens the stream on which the server sends messages outside any call, and blocks until it ends.
// The stream is sent as a ping call that [httpConn.send] converts to a GET, so that the SDK reads and resumes it.
func (c *httpConn) readListeningStream(ctx context.Context, onOpen func()) error {
	id, _ := jsonrpc.MakeID(listenID) // cannot fail for a string
	if err := c.Connection.Write(context.WithValue(ctx, listenKey{}, true), &jsonrpc.Request{ID: id, Method: "ping"}); err != nil {
		return err
	}
	onOpen()
	select {
	case <-c.listenEnded:
	case <-ctx.Done():
	}
	return ctx.Err()
}

func (c *httpConn) send(request *http.Request) (response *http.Response, err error) {
	ctx := request.Context()
	request = request.Clone(ctx)
	if negotiated := c.version.Load(); negotiated != nil {
		request.Header.Set("Mcp-Protocol-Version", *negotiated)
	}
	if header, ok := ctx.Value(headerKey{}).(http.Header); ok {
		maps.Copy(request.Header, header)
	}
	if ctx.Value(listenKey{}) != nil {
		response, err = c.sendListenRequest(request)
	} else {
		response, err = c.sendCallRequest(request)
	}
	if err != nil {
		return nil, err
	}
	if isEventStream(response) {
		response.Body = c.largeResults.filterEvents(response.Body)
	} else {
		response.Body = http.MaxBytesReader(nil, response.Body, maxMessageBytes)
	}
	return response, nil
}

func isEventStream(response *http.Response) bool {
	return strings.HasPrefix(response.Header.Get("Content-Type"), "text/event-stream")
}

// sendListenRequest opens or resumes the listening stream.
func (c *httpConn) sendListenRequest(request *http.Request) (*http.Response, error) {
	isResumption := request.Method == http.MethodGet
	request.Method, request.Body, request.GetBody, request.ContentLength = http.MethodGet, nil, nil, 0
	request.Header.Del("Content-Type")
	request.Header.Set("Accept", "text/event-stream")
	response, err := c.endpoint.send(request)
	if err == nil {
		if response.StatusCode == http.StatusOK && isEventStream(response) {
			return response, nil
		}
		_ = response.Body.Close() // only the status matters
		err = fmt.Errorf("cannot open the listening stream (HTTP %d)", response.StatusCode)
		if response.StatusCode == http.StatusMethodNotAllowed || response.StatusCode == http.StatusNotFound {
			err = errNoListeningStream
		}
	}
	if isResumption { // the SDK would end the session on an error, but ends only the stream if it is empty
		return &http.Response{StatusCode: http.StatusOK, Header: http.Header{}, Body: http.NoBody}, nil
	}
	return nil, err
}

// sendCallRequest sends any request but those of the listening stream.
func (c *httpConn) sendCallRequest(request *http.Request) (*http.Response, error) {
	response, err := c.endpoint.send(request)
	switch {
	case err != nil:
		return nil, err
	case request.Header.Get("Mcp-Session-Id") != "" && isSessionLost(response):
		err = notDeliveredError{fmt.Errorf("the server no longer has the session (HTTP %d)", response.StatusCode)}
	case request.Method == http.MethodGet && response.StatusCode >= http.StatusInternalServerError:
		err = fmt.Errorf("cannot resume the response (HTTP %d)", response.StatusCode) // the SDK retries after an error, not after a status
	default:
		return response, nil
	}
	return nil, errors.Join(err, response.Body.Close())
}

// isSessionLost reports whether the response rejects the request's session. MCP specifies 404 for that, but many servers use 400,
// which only the message distinguishes from a rejection of the request itself. The body remains readable.
func isSessionLost(response *http.Response) bool {
	if response.StatusCode != http.StatusBadRequest {
		return response.StatusCode == http.StatusNotFound
	}
	body, _ := io.ReadAll(io.LimitReader(response.Body, maxErrorBodyBytes)) // a read error recurs when the SDK reads the rest
	response.Body = struct {
		io.Reader
		io.Closer
	}{io.MultiReader(bytes.NewReader(body), response.Body), response.Body}
	if string(protocol.Member(protocol.Member(body, "error"), "code")) == fmt.Sprint(jsonrpc.CodeInvalidParams) {
		return false // the message may name a tool's argument
	}
	message := strings.ToLower(string(body))
	return strings.Contains(message, "session") || strings.Contains(message, "not initialized")
}

func (c *httpConn) Read(ctx context.Context) (jsonrpc.Message, error) {
	message, err := c.Connection.Read(ctx)
	response, isResponse := message.(*jsonrpc.Response)
	if isResponse {
		c.largeResults.restoreResult(response)
	}
	if isResponse && response.ID.Raw() == listenID {
		select {
		case c.listenEnded <- struct{}{}:
		default:
		}
	}
	return message, c.sanitizeError(err)
}

func (c *httpConn) Write(ctx context.Context, message jsonrpc.Message) error {
	return c.sanitizeError(c.Connection.Write(ctx, message))
}

// sanitizeError extracts the cause from an SDK error, and removes the URL's query, which may contain a key.
func (c *httpConn) sanitizeError(err error) error {
	if err == nil {
		return nil
	}
	if failure, ok := errors.AsType[*url.Error](err); ok {
		return failure.Err
	}
	if rpcErr, ok := errors.AsType[*jsonrpc.Error](err); ok && rpcErr.Code != codeRejected {
		return toProtocolError(rpcErr)
	}
	if _, query, _ := strings.Cut(c.endpoint.URL, "?"); query != "" {
		return errors.New(strings.ReplaceAll(err.Error(), "?"+query, ""))
	}
	return errors.New(err.Error())
}
