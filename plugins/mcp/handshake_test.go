package mcp_test

import (
	"bytes"
	"fmt"
	"io"
	"net/http"
	"sync/atomic"
	"testing"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"spindle/internal/assert"
	"spindle/sdk/protocol"
)

// interceptMethod passes the requests for an MCP method to intercept, and the others to next.
func interceptMethod(method string, intercept http.HandlerFunc, next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body) // the handler rejects a truncated body
		r.Body = io.NopCloser(bytes.NewReader(body))
		if protocol.Text(protocol.Member(body, "method")) == method {
			intercept(w, r)
		} else {
			next.ServeHTTP(w, r)
		}
	})
}

func newResponder(status int, body string) http.HandlerFunc {
	return func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Type", "application/json")
		w.WriteHeader(status)
		fmt.Fprint(w, body)
	}
}

func TestHandshake_OlderHTTPServerIsProbedOnce(t *testing.T) {
	t.Parallel()
	for name, respond := range map[string]http.HandlerFunc{
		"no session":        newResponder(400, `{"jsonrpc":"2.0","id":null,"error":{"code":-32000,"message":"No valid session ID"}}`),
		"unknown method":    newResponder(200, `{"jsonrpc":"2.0","id":1,"error":{"code":-32601,"message":"Method not found"}}`),
		"empty result":      newResponder(200, `{"jsonrpc":"2.0","id":1,"result":{}}`),
		"not JSON":          newResponder(200, "<html>"),
		"accepted":          newResponder(202, ""),
		"unauthorized":      newResponder(401, ""),
		"not found":         newResponder(404, ""),
		"server error":      newResponder(500, ""),
		"closed connection": func(http.ResponseWriter, *http.Request) { panic(http.ErrAbortHandler) },
		"no response":       func(_ http.ResponseWriter, r *http.Request) { <-r.Context().Done() },
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			var probeCount atomic.Int64
			_, handler := newRemoteServer(nil)
			url := startHTTPServer(t, interceptMethod("server/discover", func(w http.ResponseWriter, r *http.Request) {
				probeCount.Add(1)
				respond(w, r)
			}, handler))
			f := startHost(t, formatHTTPTable("r", url, ""))
			assert.Contains(t, f.callTool("r", "who", "{}"), "2025-11-25")
			assert.Contains(t, f.newThread(protocol.ThreadStartParams{}).callTool("r", "who", "{}"), "2025-11-25")
			assert.Equal(t, "probe count", probeCount.Load(), 1)
		})
	}
}

func TestHandshake_ServerIsUpgraded(t *testing.T) {
	t.Parallel()
	var isUpgraded atomic.Bool
	_, olderHandler := newRemoteServer(nil)
	_, newerHandler := newRemoteServer(&mcp.StreamableHTTPOptions{Stateless: true})
	const rejection = `{"jsonrpc":"2.0","id":1,"error":{"code":-32022,"message":"Unsupported protocol version"}}`
	newerHandler = interceptMethod("initialize", newResponder(400, rejection), newerHandler)
	f := startHost(t, formatHTTPTable("r", startHTTPServer(t, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if isUpgraded.Load() {
			newerHandler.ServeHTTP(w, r)
		} else {
			olderHandler.ServeHTTP(w, r)
		}
	})), ""))
	assert.Contains(t, f.callTool("r", "who", "{}"), "2025-11-25")
	isUpgraded.Store(true)
	assert.Contains(t, f.newThread(protocol.ThreadStartParams{}).callTool("r", "who", "{}"), "2026-07-28")
}
