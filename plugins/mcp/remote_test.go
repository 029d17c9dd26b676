package mcp_test

import (
	"context"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"spindle/internal/assert"
	"spindle/sdk/protocol"
	"spindle/sdk/sdktest"
)

// newRemoteServer returns the SDK's server on streamable HTTP. Its tool "who" returns the request's headers.
func newRemoteServer(options *mcp.StreamableHTTPOptions) (*mcp.Server, http.Handler) {
	server := mcp.NewServer(&mcp.Implementation{Name: "remote", Version: "1"}, nil)
	addTool(server, "who", func(_ context.Context, request *mcp.CallToolRequest) (any, error) {
		header := request.Extra.Header
		return []string{
			header.Get("Authorization"),
			header.Get("X-Fixed"),
			header.Get("X-From-Env"),
			header.Get("Mcp-Protocol-Version"),
		}, nil
	})
	addTool(server, "ask", func(ctx context.Context, request *mcp.CallToolRequest) (any, error) {
		return request.Session.Elicit(ctx, &mcp.ElicitParams{Message: "Who?", RequestedSchema: protocol.Raw(formSchema)})
	})
	return server, mcp.NewStreamableHTTPHandler(func(*http.Request) *mcp.Server { return server }, options)
}

func addTool(server *mcp.Server, name string, run func(context.Context, *mcp.CallToolRequest) (any, error)) {
	server.AddTool(
		&mcp.Tool{Name: name, InputSchema: protocol.Raw(`{"type":"object"}`)},
		func(ctx context.Context, request *mcp.CallToolRequest) (*mcp.CallToolResult, error) {
			value, err := run(ctx, request)
			return &mcp.CallToolResult{StructuredContent: value}, err
		},
	)
}

func startHTTPServer(t *testing.T, handler http.Handler) string {
	server := httptest.NewServer(handler)
	t.Cleanup(func() {
		server.CloseClientConnections()
		server.Close()
	})
	return server.URL
}

func formatHTTPTable(name, url, extraLines string) string {
	return fmt.Sprintf("[mcp_servers.%s]\nurl = %q\n%s\n", name, url, extraLines)
}

func TestRemote_SendsHeaders(t *testing.T) {
	t.Parallel()
	for name, options := range map[string]*mcp.StreamableHTTPOptions{
		"stream": nil, "json": {JSONResponse: true}, "stateless": {Stateless: true},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			_, handler := newRemoteServer(options)
			url := startHTTPServer(t, handler)
			f := startWithOptions(t, sdktest.Start, sdktest.Options{
				Config: formatHTTPTable(
					"r",
					url+"/mcp?key=hidden",
					"bearer_token_env_var = 'PASS'\nhttp_headers.X-Fixed = 'f'\nenv_http_headers.X-From-Env = 'OTHER'",
				),
				Env: []string{"PASS=p", "OTHER=o"},
			})
			version := "2025-11-25"
			if name == "stateless" {
				version = "2026-07-28"
			}
			assert.Equal(t, "headers", f.callTool("r", "who", "{}"), `["Bearer p","f","o","`+version+`"]`)
			status := f.getStatus("r")
			assert.Equal(
				t,
				"auth status and URLs",
				[]string{string(status.AuthStatus), *status.HTTPOrigin, *status.HTTPURL},
				[]string{"bearerToken", url, url + "/mcp"},
			)
		})
	}
}

func TestRemote_ConcurrentLargeResults(t *testing.T) {
	t.Parallel()
	for name, options := range map[string]*mcp.StreamableHTTPOptions{"stream": nil, "json": {JSONResponse: true}} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			server, handler := newRemoteServer(options)
			addTool(server, "echo", func(_ context.Context, request *mcp.CallToolRequest) (any, error) {
				return request.Params.Arguments, nil
			})
			f := startHost(t, formatHTTPTable("r", startHTTPServer(t, handler), ""))
			results := map[string]<-chan string{}
			for _, size := range []int{10, 6_000, 7_000, 200_000} {
				arguments := sdktest.JSON(t, map[string]string{"result": strings.Repeat("é\n\"data:", size)})
				results[arguments] = f.callToolAsync(f.Conn, "r", "echo", arguments)
			}
			for arguments, result := range results {
				output := <-result
				if !strings.Contains(output, arguments) {
					t.Errorf("a result of %d bytes was altered", len(arguments))
				}
			}
		})
	}
}

func TestRemote_ServerInitiatedMessages(t *testing.T) {
	t.Parallel()
	server, handler := newRemoteServer(nil)
	f := startHost(t, formatHTTPTable("r", startHTTPServer(t, handler), ""))
	result := f.callToolAsync(f.Conn, "r", "ask", "{}")
	sdktest.AwaitRequest(f, protocol.McpServerElicitationRequest).Answer(newAcceptResponse(`{"z":"me"}`))
	assert.Contains(t, <-result, `"z":"me"`)

	addTool(server, "added", nil)
	sdktest.WaitUntil(t, "the new tool", func() bool { return len(f.getStatus("r").Tools) == 3 })

	f.deleteThread()
	sdktest.WaitUntil(t, "the session's end", func() bool {
		for range server.Sessions() {
			return false
		}
		return true
	})
}

func TestRemote_ReconnectsAfterSessionLoss(t *testing.T) {
	t.Parallel()
	var current atomic.Pointer[http.Handler]
	restart := func() {
		_, handler := newRemoteServer(nil)
		current.Store(&handler)
	}
	restart()
	f := startHost(
		t,
		formatHTTPTable(
			"r",
			startHTTPServer(t, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { (*current.Load()).ServeHTTP(w, r) })),
			"",
		),
	)
	before := f.callTool("r", "who", "{}")
	restart()
	assert.Equal(t, "result after the restart", f.callTool("r", "who", "{}"), before)
}

func TestRemote_BadRequest(t *testing.T) {
	t.Parallel()
	for rejection, isSessionLost := range map[string]bool{
		`{"code":-32000,"message":"Bad Request: No valid session ID provided"}`: true,
		`{"code":-32000,"message":"Bad Request: Server not initialized"}`:       true,
		`{"code":-32602,"message":"session_name must be a string"}`:             false,
		`{"code":-32600,"message":"request too long"}`:                          false,
	} {
		t.Run(rejection, func(t *testing.T) {
			t.Parallel()
			_, handler := newRemoteServer(nil)
			var callCount atomic.Int64
			url := startHTTPServer(t, interceptMethod("tools/call", func(w http.ResponseWriter, r *http.Request) {
				callNumber := callCount.Add(1)
				if callNumber == 1 {
					newResponder(http.StatusBadRequest, `{"jsonrpc":"2.0","id":1,"error":`+rejection+`}`)(w, r)
				} else {
					handler.ServeHTTP(w, r)
				}
			}, handler))
			f := startHost(t, formatHTTPTable("r", url, ""))
			expected := protocol.Text(protocol.Member([]byte(rejection), "message"))
			if isSessionLost {
				expected = "2025-11-25"
			}
			assert.Contains(t, <-f.callToolAsync(f.Conn, "r", "who", "{}"), expected)
		})
	}
}

func TestRemote_ErrorsOmitURLQuery(t *testing.T) {
	t.Parallel()
	var reached atomic.Bool
	targetURL := startHTTPServer(t, http.HandlerFunc(func(http.ResponseWriter, *http.Request) { reached.Store(true) }))
	untrusted := httptest.NewTLSServer(nil) // its certificate is not trusted
	t.Cleanup(untrusted.Close)
	f := startHost(
		t,
		formatHTTPTable(
			"moved",
			startHTTPServer(t, http.RedirectHandler(targetURL, http.StatusTemporaryRedirect))+"?key=hidden",
			"http_headers.X-Key = 'k'",
		)+
			formatHTTPTable(
				"untrusted",
				untrusted.URL+"?key=hidden",
				"",
			)+
			formatHTTPTable(
				"page",
				startHTTPServer(
					t,
					http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, "<html>") }),
				)+"?key=hidden",
				"",
			),
	)
	for server, cause := range map[string]string{
		"moved": "redirects to another origin", "untrusted": "certificate", "page": "unsupported content type",
	} {
		text := *f.awaitStatus(server, failed).Error
		assert.Contains(t, text, cause)
		assert.NotContains(t, text, "hidden")
	}
	assert.Equal(t, "redirect target was reached", reached.Load(), false)
}
