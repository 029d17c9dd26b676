// Command manytools is an MCP server with 200 tools, each of which returns its index and its arguments.
package main

import (
	"context"
	"encoding/json/jsontext"
	"fmt"
	"log"

	"github.com/modelcontextprotocol/go-sdk/mcp"
)

func main() {
	server := mcp.NewServer(&mcp.Implementation{Name: "manytools", Version: "1"}, nil)
	for index := range 200 {
		definition := &mcp.Tool{
			Name: fmt.Sprint("list_records_", index), Description: fmt.Sprintf("Lists the customer records of region%d.", index),
			InputSchema: jsontext.Value(`{"type":"object","properties":{"count":{"type":"integer"}}}`),
		}
		server.AddTool(definition, func(_ context.Context, request *mcp.CallToolRequest) (*mcp.CallToolResult, error) {
			text := fmt.Sprintf("%d %s", index, request.Params.Arguments)
			return &mcp.CallToolResult{Content: []mcp.Content{&mcp.TextContent{Text: text}}}, nil
		})
	}
	if err := server.Run(context.Background(), &mcp.StdioTransport{}); err != nil {
		log.Fatal(err)
	}
}
