package conformance

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"net/url"
	"testing"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"spindle/sdk/protocol"
)

// startWebServer serves an MCP server at /mcp, and /upload, which accepts any body. If requiresLogin is set
// ($GUARDED, as opposed to $WEB), /mcp requires an OAuth token and /open serves the same tools without one.
func startWebServer(t *testing.T, requiresLogin bool) string {
	mux := http.NewServeMux()
	web := httptest.NewServer(mux)
	t.Cleanup(func() {
		web.CloseClientConnections()
		web.Close()
	})
	tools := withEvents(mcp.NewStreamableHTTPHandler(func(*http.Request) *mcp.Server { return newMCPServer() }, nil))
	if requiresLogin {
		serveOAuth(mux, web.URL, tools)
		mux.Handle("/open", tools)
	} else {
		mux.Handle("/mcp", tools)
	}
	mux.HandleFunc("POST /upload", func(_ http.ResponseWriter, r *http.Request) { _, _ = io.Copy(io.Discard, r.Body) })
	return web.URL
}

func newMCPServer() *mcp.Server {
	server := mcp.NewServer(&mcp.Implementation{Name: "shed", Version: "1"}, nil)
	add := func(name string, readOnly bool, run func(context.Context, *mcp.CallToolRequest) (string, error)) {
		tool := &mcp.Tool{Name: name, Description: "The " + name + " tool", InputSchema: protocol.Raw(`{"type":"object"}`)}
		if readOnly {
			tool.Annotations = &mcp.ToolAnnotations{ReadOnlyHint: true}
		}
		server.AddTool(tool, func(ctx context.Context, request *mcp.CallToolRequest) (*mcp.CallToolResult, error) {
			text, err := run(ctx, request)
			return &mcp.CallToolResult{Content: []mcp.Content{&mcp.TextContent{Text: text}}, IsError: name == "break"}, err
		})
	}
	echo := func(_ context.Context, request *mcp.CallToolRequest) (string, error) {
		return "got " + protocol.Text(protocol.Member(request.Params.Arguments, "word")), nil
	}
	add("look", true, echo)
	add("paint", false, echo)
	add("break", true, echo)
	add("ask", true, func(ctx context.Context, request *mcp.CallToolRequest) (string, error) {
		form := protocol.Raw(`{"type":"object","properties":{"colour":{"type":"string"}}}`)
		answer, err := request.Session.Elicit(ctx, &mcp.ElicitParams{Message: "Which colour?", RequestedSchema: form})
		if err != nil {
			return "", err
		}
		return fmt.Sprint(answer.Action, " ", answer.Content["colour"]), nil
	})
	server.AddResource(
		&mcp.Resource{Name: "note", URI: "shed://note"},
		func(context.Context, *mcp.ReadResourceRequest) (*mcp.ReadResourceResult, error) {
			return &mcp.ReadResourceResult{
				Contents: []*mcp.ResourceContents{{URI: "shed://note", MIMEType: "text/plain", Text: "Oil the hinge."}},
			}, nil
		},
	)
	return server
}

// withEvents handles events/stream, which the MCP library does not implement.
func withEvents(next http.Handler) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body) // the library rejects a truncated body
		if protocol.Text(protocol.Member(body, "method")) != "events/stream" {
			r.Body = io.NopCloser(bytes.NewReader(body))
			next.ServeHTTP(w, r)
			return
		}
		w.Header().Set("Content-Type", "text/event-stream")
		fmt.Fprintf(
			w,
			`data: {"jsonrpc":"2.0","method":"notifications/events/active",`+
				`"params":{"_meta":{"io.modelcontextprotocol/subscriptionId":%s}}}`+"\n\n",
			string(protocol.Member(body, "id")),
		)
		w.(http.Flusher).Flush()
		<-r.Context().Done()
	}
}

// serveOAuth adds an OAuth issuer that grants every authorization request, and requires its token for /mcp.
func serveOAuth(mux *http.ServeMux, base string, private http.Handler) {
	for path, json := range map[string]string{
		"/.well-known/oauth-protected-resource/mcp": `{"resource":"$WEB/mcp","authorization_servers":["$WEB"]}`,
		"/.well-known/oauth-authorization-server": `{"issuer":"$WEB","authorization_endpoint":"$WEB/authorize",
			"token_endpoint":"$WEB/token",
			"registration_endpoint":"$WEB/register","response_types_supported":["code"],"code_challenge_methods_supported":["S256"]}`,
		"/register": `{"client_id":"client","redirect_uris":[]}`,
		"/token":    `{"access_token":"let-me-in","token_type":"Bearer","expires_in":3600}`,
	} {
		mux.HandleFunc(path, func(w http.ResponseWriter, _ *http.Request) {
			w.Header().Set("Content-Type", "application/json")
			fmt.Fprint(w, bindings{"$WEB": base}.expand(json))
		})
	}
	mux.HandleFunc("/authorize", func(w http.ResponseWriter, r *http.Request) {
		query := url.Values{"code": {"granted"}, "state": {r.FormValue("state")}}
		http.Redirect(w, r, r.FormValue("redirect_uri")+"?"+query.Encode(), http.StatusFound)
	})
	mux.HandleFunc("/mcp", func(w http.ResponseWriter, r *http.Request) {
		if r.Header.Get("Authorization") == "Bearer let-me-in" {
			private.ServeHTTP(w, r)
			return
		}
		w.Header().Set("WWW-Authenticate", `Bearer resource_metadata="`+base+`/.well-known/oauth-protected-resource/mcp"`)
		w.WriteHeader(http.StatusUnauthorized)
	})
}
