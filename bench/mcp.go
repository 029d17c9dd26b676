package main

import (
	"context"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"spindle/sdk/protocol"
)

// startMcpServer serves tools and resources at /open, and requires a login at /guarded.
func startMcpServer(toolCount int) *httptest.Server {
	type arguments struct {
		Query string `json:"query" jsonschema:"what to look for"`
	}
	resultTexts := map[string]string{"small": "found", "large": generateText(4_000_000)}
	server := mcp.NewServer(&mcp.Implementation{Name: "bench", Version: "1"}, nil)
	for i := range toolCount {
		mcp.AddTool(server, &mcp.Tool{Name: fmt.Sprint("tool_", i), Description: strings.Join(generateWords(30), "")},
			func(_ context.Context, _ *mcp.CallToolRequest, args arguments) (*mcp.CallToolResult, any, error) {
				return &mcp.CallToolResult{Content: []mcp.Content{&mcp.TextContent{Text: resultTexts[args.Query]}}}, nil, nil
			})
	}
	for name, text := range resultTexts {
		server.AddResource(
			&mcp.Resource{Name: name, URI: "note://" + name},
			func(context.Context, *mcp.ReadResourceRequest) (*mcp.ReadResourceResult, error) {
				return &mcp.ReadResourceResult{Contents: []*mcp.ResourceContents{{URI: "note://" + name, Text: text}}}, nil
			},
		)
	}

	mux := http.NewServeMux()
	mux.Handle("/open", mcp.NewStreamableHTTPHandler(func(*http.Request) *mcp.Server { return server }, nil))
	mux.HandleFunc("/guarded", func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("WWW-Authenticate", fmt.Sprintf(`Bearer resource_metadata="http://%s/about"`, r.Host))
		w.WriteHeader(http.StatusUnauthorized)
	})
	for path, document := range map[string]string{
		"/about": `{"resource":"URL/guarded","authorization_servers":["URL/realm"]}`,
		"/enrol": `{"client_id":"bench","redirect_uris":[]}`,
		"/.well-known/oauth-authorization-server/realm": `{"issuer":"URL/realm",
			"authorization_endpoint":"URL/grant","token_endpoint":"URL/issue",
			"registration_endpoint":"URL/enrol","response_types_supported":["code"],"code_challenge_methods_supported":["S256"]}`,
	} {
		mux.HandleFunc(path, func(w http.ResponseWriter, r *http.Request) {
			w.Header().Set("Content-Type", "application/json")
			fmt.Fprint(w, strings.ReplaceAll(document, "URL", "http://"+r.Host))
		})
	}
	return httptest.NewServer(mux)
}

func measureMcpTools(t *target, toolCount int) {
	endpoint := startMcpServer(toolCount)
	defer endpoint.Close()
	defer t.stopAll()
	t.writeConfig(fmt.Sprintf("mcp_servers.bench.url = \"%s/open\"\n", endpoint.URL))

	s := t.launch()
	threadID := s.startThread()
	s.runTurn(threadID, "Hello.")
	t.recordTime(fmt.Sprintf("short turn with %d MCP tools", toolCount), 1, measureMedian(20, func() { s.runTurn(threadID, "And again.") }))
	t.recordTime(fmt.Sprintf("`mcpServer/tool/call` among %d tools", toolCount), 1, measureMedian(50, func() {
		call(
			s,
			protocol.McpServerToolCall,
			protocol.McpServerToolCallParams{
				ThreadID:  threadID,
				Server:    "bench",
				Tool:      "tool_1",
				Arguments: protocol.Raw(`{"query":"small"}`),
			},
		)
	}))
}
