//go:build interop

package interop

import (
	"context"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"spindle/sdk/protocol"
)

// serveTools starts an MCP server for the clients to configure: without authentication at /mcp, and with OAuth at
// /guarded. The tool greet sends an elicitation, and wipe requires approval.
func serveTools(t *testing.T) (url string) {
	tools := mcp.NewServer(&mcp.Implementation{Name: "tools", Version: "1"}, nil)
	newTextResult := func(text string) *mcp.CallToolResult {
		return &mcp.CallToolResult{Content: []mcp.Content{&mcp.TextContent{Text: text}}}
	}
	emptySchema := protocol.Raw(`{"type":"object","properties":{}}`)
	nonDestructive := &mcp.ToolAnnotations{DestructiveHint: new(false), OpenWorldHint: new(false)}
	tools.AddTool(
		&mcp.Tool{Name: "greet", InputSchema: emptySchema, Annotations: nonDestructive},
		func(ctx context.Context, request *mcp.CallToolRequest) (*mcp.CallToolResult, error) {
			answer, err := request.Session.Elicit(ctx, &mcp.ElicitParams{
				Message: "Pick a greeting.",
				RequestedSchema: protocol.Raw(
					`{"type":"object","required":["word"],"properties":{"word":{"type":"string","enum":["Ahoy","Howdy"]}}}`,
				),
			})
			if err != nil {
				return nil, err
			}
			return newTextResult(fmt.Sprint("greeted with ", answer.Content["word"])), nil
		},
	)
	tools.AddTool(
		&mcp.Tool{Name: "wipe", InputSchema: emptySchema},
		func(context.Context, *mcp.CallToolRequest) (*mcp.CallToolResult, error) {
			return newTextResult("wiped clean"), nil
		},
	)

	mux := http.NewServeMux()
	handler := mcp.NewStreamableHTTPHandler(func(*http.Request) *mcp.Server { return tools }, nil)
	mux.Handle("/mcp", handler)
	mux.Handle("/guarded", requireOAuth(mux, handler))
	server := httptest.NewServer(mux)
	t.Cleanup(func() {
		server.CloseClientConnections()
		server.Close()
	})
	return server.URL
}

// requireOAuth adds an OAuth issuer that grants every request to mux, and returns handler wrapped in a token check.
func requireOAuth(mux *http.ServeMux, handler http.Handler) http.HandlerFunc {
	for path, body := range map[string]string{
		"/.well-known/oauth-protected-resource/guarded": `{"resource":"URL/guarded","authorization_servers":["URL"]}`,
		"/.well-known/oauth-authorization-server": `{"issuer":"URL","authorization_endpoint":"URL/grant","token_endpoint":"URL/issue",` +
			`"registration_endpoint":"URL/enrol","response_types_supported":["code"],"code_challenge_methods_supported":["S256"]}`,
		"/enrol": `{"client_id":"enrolled","redirect_uris":[]}`,
		"/issue": `{"token_type":"Bearer","access_token":"granted","expires_in":3600}`,

		"/api/accounts/deviceauth/usercode": `{"device_auth_id":"device","user_code":"ABCD-1234","interval":1}`,
	} {
		mux.HandleFunc(path, func(w http.ResponseWriter, r *http.Request) {
			w.Header().Set("Content-Type", "application/json")
			fmt.Fprint(w, strings.ReplaceAll(body, "URL", "http://"+r.Host))
		})
	}
	mux.HandleFunc("/grant", func(w http.ResponseWriter, r *http.Request) {
		http.Redirect(w, r, r.FormValue("redirect_uri")+"?code=code&state="+r.FormValue("state"), http.StatusFound)
	})
	return func(w http.ResponseWriter, r *http.Request) {
		if r.Header.Get("Authorization") == "Bearer granted" {
			handler.ServeHTTP(w, r)
			return
		}
		w.Header().Set("WWW-Authenticate",
			fmt.Sprintf(`Bearer resource_metadata="http://%s/.well-known/oauth-protected-resource/guarded"`, r.Host))
		w.WriteHeader(http.StatusUnauthorized)
	}
}
