package providertest_test

import (
	"bytes"
	"context"
	"encoding/base64"
	"fmt"
	"image"
	"image/png"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"testing"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"spindle/internal/assert"
	"spindle/plugins/turn/model"
	"spindle/plugins/turn/model/providertest"
	"spindle/sdk/protocol"
	"spindle/sdk/sdktest"
)

const irregularSchema = `{"$schema":"http://json-schema.org/draft-07/schema#","type":"object","properties":{
	"filter[name]":{"type":"string","format":"uri"},"$top":{"type":"string"},
	"rows":{"type":"array","items":{"type":"object","properties":{"tags":{"type":"array"}}}},
	"point":{"type":"array","items":[{"type":"number"},{"type":["string","null"]}],"additionalItems":false},
	"count":{"type":"integer","minimum":0,"exclusiveMinimum":true},
	"mode":{"oneOf":[{"const":"fast"},{"$ref":"#/definitions/tree"}]}},
	"required":["filter[name]"],"additionalProperties":false,
	"definitions":{"tree":{"type":"object","properties":{"children":{"type":"array","items":{"$ref":"#/definitions/tree"}}}}}}`

const echoTool, imageTool = "mcp__irregular__echo", "mcp__irregular__draw"

func encodeImage(t *testing.T) []byte {
	var buffer bytes.Buffer
	assert.NoError(t, png.Encode(&buffer, image.NewGray(image.Rect(0, 0, 4, 4))))
	return buffer.Bytes()
}

// startMCPServer serves a tool with an irregular schema, one that returns an image, and more tools than some providers accept.
func startMCPServer(t *testing.T) (url string) {
	server := mcp.NewServer(&mcp.Implementation{Name: "irregular", Version: "1"}, nil)
	addTool := func(name, schema string, getContent func(arguments []byte) mcp.Content) {
		tool := &mcp.Tool{Name: name, InputSchema: protocol.Raw(schema), Annotations: &mcp.ToolAnnotations{ReadOnlyHint: true}}
		server.AddTool(tool, func(_ context.Context, request *mcp.CallToolRequest) (*mcp.CallToolResult, error) {
			return &mcp.CallToolResult{Content: []mcp.Content{getContent(request.Params.Arguments)}}, nil
		})
	}
	listNames := func(arguments []byte) mcp.Content {
		var names []string
		_ = protocol.Members(arguments, func(name []byte, _ protocol.Raw) bool { // the test compares the names
			names = append(names, string(name))
			return true
		})
		slices.Sort(names)
		return &mcp.TextContent{Text: "received " + strings.Join(names, " and ")}
	}
	imageData := encodeImage(t)
	addTool("echo", irregularSchema, listNames)
	addTool("draw", `{"type":"object"}`, func([]byte) mcp.Content { return &mcp.ImageContent{Data: imageData, MIMEType: "image/png"} })
	for i := range 125 {
		addTool(fmt.Sprint("filler", i), `{"type":"object"}`, listNames)
	}
	httpServer := httptest.NewServer(mcp.NewStreamableHTTPHandler(func(*http.Request) *mcp.Server { return server }, nil))
	t.Cleanup(httpServer.Close)
	return httpServer.URL
}

// runToolTurn runs a turn with an image, reasoning and parallel calls, and returns its last request.
func runToolTurn(t *testing.T, host *sdktest.Server, threadID string, server *providertest.Server) *providertest.Request {
	t.Helper()
	server.Enqueue(
		providertest.Reply{Calls: []string{echoTool, imageTool}},
		providertest.Reply{Text: "again", Calls: []string{echoTool}, NoReasoning: true},
	)
	url := "data:image/png;base64," + base64.StdEncoding.EncodeToString(encodeImage(t))
	input := append(sdktest.Text("look"), &protocol.UserInputImage{URL: &url})
	started := sdktest.Call(host, protocol.TurnStart, protocol.TurnStartParams{ThreadID: threadID, Input: input})
	turn := host.AwaitTurn(started.Turn.ID)
	assert.Equal(t, "rejections by "+server.ID, server.ListRejections(), nil)
	assert.Equal(t, "error of the turn on "+server.ID, turn.Error, nil)
	requests := server.ListRequests()
	return requests[len(requests)-1]
}

// One thread is forked from each provider to the next, and finally back to the first, so each receives the history of others.
func TestProviders_ToolTurnAndSwitch(t *testing.T) {
	config := fmt.Sprintf("mcp_servers.irregular = { url = %q, required = true }\n", startMCPServer(t))
	var servers []*providertest.Server
	for _, service := range providertest.ListServices() {
		servers = append(servers, providertest.Start(t, service))
		config += servers[len(servers)-1].FormatConfig()
	}
	host := sdktest.StartWithModel(t, sdktest.Options{Config: config})
	threadID := host.StartThread(protocol.ThreadStartParams{ModelProvider: &servers[0].ID, Model: &servers[0].Model})
	for i, server := range append(servers, servers[0]) {
		if i > 0 {
			params := protocol.ThreadForkParams{ThreadID: threadID, ModelProvider: &server.ID, Model: &server.Model}
			threadID = sdktest.Call(host, protocol.ThreadFork, params).Thread.ID
		}
		body := string(runToolTurn(t, host, threadID, server).Body)
		assert.Equal(t, "echoes of the original names at "+server.ID, strings.Count(body, "received $top and filter[name]"), 2*(i+1))
		assert.Equal(t, "images at "+server.ID, strings.Count(body, "image/png"), 2*(i+1))
		hasReasoning := strings.Contains(body, "signature-") || strings.Contains(body, providertest.ReasoningText)
		assert.Equal(t, "reasoning is replayed to "+server.ID, hasReasoning, server.ID != "openai-chat")
		assert.NotContains(t, body, "spindle_")
	}
	assert.Equal(t, "retries", len(sdktest.Notifications(host, protocol.ErrorEvent)), 0)
	warnings := sdktest.JSON(t, sdktest.Notifications(host, protocol.WarningEvent))
	assert.Contains(t, warnings, "accepts 128 tools", "enabled_tools", "accepts tools only without reasoning")
}

func TestProviders_InvalidProfileFailsTheTurn(t *testing.T) {
	host := sdktest.StartWithModel(t, sdktest.Options{Config: "model_providers.local.profile.call_ids = \"short\"\n"})
	turn := host.AwaitTurn(host.StartTurn(host.StartThread(protocol.ThreadStartParams{}), "hi"))
	assert.Contains(t, sdktest.JSON(t, turn.Error), "[model_providers.local.profile]", "call_ids", "alphanumeric9")
}

func TestServices_CoverEveryProfile(t *testing.T) {
	var names []string
	for _, service := range providertest.ListServices() {
		names = append(names, service.Profile)
	}
	slices.Sort(names)
	assert.Equal(t, "profiles", slices.Compact(names), model.ListProfileNames())
}
