// Command stateless is the SDK's MCP server, restricted to protocol version 2026-07-28.
// It uses stdio, or with the argument "http" it prints the URL that it serves.
package main

import (
	"context"
	"fmt"
	"log"
	"net"
	"net/http"
	"os"
	"strconv"
	"sync/atomic"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"spindle/sdk/protocol"
)

func main() {
	server := newServer()
	if len(os.Args) == 1 {
		log.Fatal(server.Run(context.Background(), &mcp.StdioTransport{}))
	}
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		log.Fatal(err)
	}
	fmt.Printf("http://%s\n", listener.Addr())
	options := &mcp.StreamableHTTPOptions{Stateless: true, PropagateRequestCancellation: true}
	log.Fatal(http.Serve(listener, mcp.NewStreamableHTTPHandler(func(*http.Request) *mcp.Server { return server }, options)))
}

func newServer() *mcp.Server {
	options := &mcp.ServerOptions{Instructions: "STATELESS-GUIDANCE", SupportedProtocolVersions: []string{"2026-07-28"}}
	server := mcp.NewServer(&mcp.Implementation{Name: "stateless", Version: "1"}, options)
	type runFunc func(context.Context, *mcp.CallToolParamsRaw) *mcp.CallToolResult
	addTool := func(name, properties string, run runFunc) {
		tool := &mcp.Tool{Name: name, InputSchema: protocol.Raw(`{"type":"object","properties":{` + properties + `}}`)}
		server.AddTool(tool, func(ctx context.Context, request *mcp.CallToolRequest) (*mcp.CallToolResult, error) {
			return run(ctx, request.Params), nil
		})
	}
	// On HTTP, the SDK rejects a call whose headers differ from these arguments.
	const headerProperties = `"text":{"type":"string","x-mcp-header":"Text"},
		"nested":{"type":"object","properties":{"count":{"type":"integer","x-mcp-header":"Count"}}}`
	echo := func(_ context.Context, params *mcp.CallToolParamsRaw) *mcp.CallToolResult {
		return &mcp.CallToolResult{StructuredContent: params.Arguments}
	}
	addTool("echo", headerProperties, echo)
	addTool("ask", "", requestInput)
	addTool("grow", "", func(context.Context, *mcp.CallToolParamsRaw) *mcp.CallToolResult {
		addTool("grown", "", echo)
		return &mcp.CallToolResult{}
	})
	var hangingCount atomic.Int64
	addTool("hang", "", func(ctx context.Context, _ *mcp.CallToolParamsRaw) *mcp.CallToolResult {
		hangingCount.Add(1)
		defer hangingCount.Add(-1)
		<-ctx.Done()
		return &mcp.CallToolResult{}
	})
	addTool("hanging", "", func(context.Context, *mcp.CallToolParamsRaw) *mcp.CallToolResult {
		return &mcp.CallToolResult{StructuredContent: map[string]int64{"count": hangingCount.Load()}}
	})
	server.AddResource(&mcp.Resource{Name: "note", URI: "note://a"},
		func(context.Context, *mcp.ReadResourceRequest) (*mcp.ReadResourceResult, error) {
			return &mcp.ReadResourceResult{Contents: []*mcp.ResourceContents{{URI: "note://a", Text: "noted"}}}, nil
		})
	return server
}

// requestInput makes the client poll twice, then sends a form, and returns the response to it.
func requestInput(_ context.Context, params *mcp.CallToolParamsRaw) *mcp.CallToolResult {
	round, _ := strconv.Atoi(params.RequestState) // the first round has no state
	if round > 2 {
		return &mcp.CallToolResult{StructuredContent: params.InputResponses}
	}
	result := &mcp.CallToolResult{RequestState: strconv.Itoa(round + 1)}
	if round == 2 {
		schema := protocol.Raw(`{"type":"object","properties":{"name":{"type":"string"}}}`)
		result.InputRequests = mcp.InputRequestMap{"form": &mcp.ElicitParams{Message: "Who?", RequestedSchema: schema}}
	}
	return result
}
