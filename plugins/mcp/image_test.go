package mcp_test

import (
	"context"
	"strings"
	"testing"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"spindle/internal/assert"
	"spindle/sdk/protocol"
)

func TestTurn_ImageResultWithZeroDimensions(t *testing.T) {
	t.Parallel()
	const emptyGIF = "GIF89a\x00\x00\x00\x00\x80\x00\x00" + "\x00\x00\x00\xff\xff\xff" + ",\x00\x00\x00\x00\x00\x00\x00\x00\x00" +
		"\x02\x01\x2c\x00;"
	image := &mcp.ImageContent{MIMEType: "image/gif", Data: []byte(emptyGIF + strings.Repeat("\x00", 4<<20))}
	server, handler := newRemoteServer(nil)
	server.AddTool(&mcp.Tool{Name: "screenshot", InputSchema: protocol.Raw(`{"type":"object"}`)},
		func(context.Context, *mcp.CallToolRequest) (*mcp.CallToolResult, error) {
			return &mcp.CallToolResult{Content: []mcp.Content{image}}, nil
		})
	f := startHost(t, formatHTTPTable("s", startHTTPServer(t, handler), autoApproveSettings))
	for range 2 { // the second turn has the first result in its history
		assert.Contains(t, f.awaitToolOutput(f.startCall("screenshot", "{}")), "an image was omitted", "0x0 pixels")
	}
}
