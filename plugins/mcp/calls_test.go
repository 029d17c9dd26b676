package mcp_test

import (
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"spindle/internal/assert"
	"spindle/sdk/paging"
	"spindle/sdk/protocol"
	"spindle/sdk/sdktest"
	"spindle/sdk/services"
)

func TestCall_PreservesJSON(t *testing.T) {
	t.Parallel()
	f := startHost(t, formatStdioTable(t, "s", `disabled_tools = ["crash"]`))
	params := f.newCallParams("s", "echo", `{"z":9007199254740993,"a":"é\n"}`)
	params.Meta = protocol.Raw(`{"mine":1,"threadId":"forged"}`)
	echoed := sdktest.Call(f, protocol.McpServerToolCall, params).StructuredContent
	assert.Equal(
		t,
		"echoed params",
		string(echoed),
		`{"_meta":{"mine":1,"threadId":"`+f.threadID+`"},"name":"echo","arguments":{"z":9007199254740993,"a":"é\n"}}`,
	)
	assert.Contains(t, f.callTool("s", "echo", "null"), `"arguments":{}`)
	assert.Equal(t, "isError", sdktest.Call(f, protocol.McpServerToolCall, f.newCallParams("s", "fail", "{}")).IsError, new(true))
	serverError := sdktest.CallError(f, protocol.McpServerToolCall, f.newCallParams("s", "nope", "{}"), "")
	assert.Equal(t, "server's error", serverError, &protocol.Error{Code: -32602, Message: "no such tool", Data: protocol.Raw("[1]")})

	unknownServer := sdktest.CallErrorKind(
		f,
		protocol.McpServerToolCall,
		f.newCallParams("x", "echo", "{}"),
		kindUnknownServer,
		"MCP server 'x'",
	)
	assert.Equal(t, "error code", unknownServer.Code, -32603)
	f.assertCallFails("s", "crash", "{}", kindToolDisabled, "'crash'", "'s'")
	f.assertCallFails("s", "echo", "3", protocol.KindInvalidParams, "arguments", "JSON object")
	params.Meta = protocol.Raw("3")
	sdktest.CallErrorKind(f, protocol.McpServerToolCall, params, protocol.KindInvalidParams, "_meta", "JSON object")
	params.Meta, params.EnvironmentID = nil, new("remote")
	sdktest.CallErrorKind(f, protocol.McpServerToolCall, params, protocol.KindNotSupported, "`remote`")
	f.threadID = "01a2d6be-6f50-7e63-8758-a4a5b4dc8dcc"
	f.assertCallFails("s", "echo", "{}", services.KindThreadNotFound, "thread not found")
}

// Concurrent calls of random sizes each receive their own response from one server process.
func TestCall_Concurrent(t *testing.T) {
	t.Parallel()
	launchLog := filepath.Join(t.TempDir(), "starts")
	f := startHost(t, formatStdioTable(t, "s", "", "STARTS", launchLog))
	random := rand.New(rand.NewPCG(7, 7))
	pending := map[string]<-chan string{}
	for i := range 60 {
		arguments := fmt.Sprintf(`{"id":%d,"text":"%s"}`, i, strings.Repeat("é", random.IntN(1<<random.IntN(18))))
		pending[arguments] = f.callToolAsync(f.Conn, "s", "echo", arguments)
	}
	for arguments, result := range pending {
		assert.Contains(t, <-result, arguments)
	}
	assert.Equal(t, "launch count", len(readLaunchPIDs(t, launchLog)), 1)
}

func TestCall_TimeoutCancelsOnlyThatCall(t *testing.T) {
	t.Parallel()
	f := startHost(t, formatStdioTable(t, "quick", "tool_timeout_sec = 0.05")+formatStdioTable(t, "slow", ""))
	f.callToolAsync(f.Conn, "slow", "hang", "{}")
	f.assertCallFails("quick", "hang", "{}", kindTimeout, "`quick/hang`", "tools/call", "50ms")
	assert.Equal(t, "call count", f.getState("slow").Calls, 1)

	f.WriteConfig(formatStdioTable(t, "quick", ""))
	f.reload()
	sdktest.WaitUntil(t, "the cancellation notification", func() bool { return f.getState("quick").Cancelled == 1 })
}

func TestCall_TimeoutWhenServerStopsReading(t *testing.T) {
	t.Parallel()
	f := startHost(t, formatStdioTable(t, "s", "tool_timeout_sec = 0.1", "MODE", "stop-reading"))
	for range 3 {
		f.assertCallFails("s", "echo", `{"a":"`+strings.Repeat("a", 1<<20)+`"}`, kindTimeout, "tools/call")
	}
}

func TestStdio_SkipsInvalidLines(t *testing.T) {
	t.Parallel()
	assert.Equal(t, "call count", startHost(t, formatStdioTable(t, "s", "", "MODE", "junk")).getState("s").Calls, 1)
}

func TestStdio_EnvironmentAndCwd(t *testing.T) {
	t.Parallel()
	work, bin := t.TempDir(), t.TempDir()
	sdktest.Must(t, os.Mkdir(filepath.Join(work, "sub"), 0o755))
	sdktest.Must(t, os.Symlink(sdktest.Build(t, "spindle/plugins/mcp/testdata/server"), filepath.Join(bin, "found")))
	config := formatStdioTable(t, "s", `env_vars = ["LISTED", {name = "ALSO"}, "UNSET"]`, "Given", "1") +
		fmt.Sprintf("[mcp_servers.path]\ncommand = 'found'\ncwd = 'sub'\nenv.PATH = %q\n", bin)
	f := startWithOptions(
		t,
		sdktest.Start,
		sdktest.Options{Config: config, Work: work, Env: []string{"LISTED=a", "ALSO=b", "OPENAI_API_KEY=k", "LANG=C"}},
	)
	state := f.getState("s")
	for variable, expected := range map[string]bool{
		"LISTED=a": true, "ALSO=b": true, "Given=1": true, "LANG=C": true, "OPENAI_API_KEY=k": false, "UNSET=": false,
	} {
		assert.Equal(t, variable+" is in the environment", slices.Contains(state.Env, variable), expected)
	}
	work, err := filepath.EvalSymlinks(work)
	sdktest.Must(t, err)
	assert.Equal(t, "default cwd", state.Cwd, work)
	assert.Equal(t, "relative cwd", f.getState("path").Cwd, filepath.Join(work, "sub"))
}

func TestResourceRead_WithAndWithoutThread(t *testing.T) {
	t.Parallel()
	f := startHost(t, formatStdioTable(t, "s", ""))
	for _, threadID := range []*string{nil, &f.threadID} {
		params := protocol.McpResourceReadParams{ThreadID: threadID, Server: "s", URI: "note://a"}
		assert.Equal(t, "resource text", *sdktest.Call(f, protocol.McpServerResourceRead, params).Contents[0].Text, "noted")
		params.URI = "note://b"
		serverError := sdktest.CallError(f, protocol.McpServerResourceRead, params, "")
		assert.Equal(
			t,
			"server's error",
			serverError,
			&protocol.Error{Code: -32002, Message: "no such note", Data: protocol.Raw(`{"hint":1}`)},
		)
		params.Server = "x"
		sdktest.CallErrorKind(f, protocol.McpServerResourceRead, params, kindUnknownServer, "'x'")
	}
}

func TestStatusList(t *testing.T) {
	t.Parallel()
	f := startHost(t, formatStdioTable(t, "s", `enabled_tools = ["echo", "look"]`+"\ndisabled_tools = ['echo']")+
		formatStdioTable(t, "off", "enabled = false")+"[mcp_servers.bad]\ncommand = '/no/such/program'\n")
	list := func(params protocol.ListMcpServerStatusParams) protocol.ListMcpServerStatusResponse {
		return sdktest.Call(f, protocol.McpServerStatusList, params)
	}
	var states []string
	for _, server := range list(protocol.ListMcpServerStatusParams{ThreadID: &f.threadID}).Data {
		states = append(
			states,
			fmt.Sprint(server.Name, " ", *server.RuntimeStatus, " ", server.AuthStatus, " ", len(server.Tools), len(server.Resources)),
		)
	}
	assert.Equal(
		t,
		"server states",
		states,
		[]string{"bad failed unsupported 0 0", "off disabled unsupported 0 0", "s connected unsupported 1 1"},
	)

	first := list(protocol.ListMcpServerStatusParams{Limit: new(int64(2))})
	assert.Contains(t, *first.Data[0].ToolsError, "MCP startup failed: fork/exec /no/such/program")
	last := list(protocol.ListMcpServerStatusParams{Cursor: first.NextCursor, Detail: new(protocol.McpServerStatusDetailToolsAndAuthOnly)})
	s := last.Data[0]
	assert.Equal(
		t,
		"last page",
		sdktest.JSON(
			t,
			[]any{last.NextCursor, s.RuntimeStatus, s.ServerInfo.Name, s.ToolListMeta, s.Resources, s.Tools["look"].InputSchema},
		),
		`[null,null,"fixture",{"page":1},[],{"type":"object","properties":{"z":{},"a":{}}}]`,
	)
	sdktest.CallErrorKind(
		f,
		protocol.McpServerStatusList,
		protocol.ListMcpServerStatusParams{Cursor: new("9")},
		paging.KindInvalidCursor,
		"cursor 9 exceeds total MCP servers 3",
	)
}
