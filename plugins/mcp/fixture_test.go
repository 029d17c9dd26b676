package mcp_test

import (
	"fmt"
	"os"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"spindle/sdk/client"
	"spindle/sdk/protocol"
	"spindle/sdk/sdktest"
	"spindle/sdk/services"
)

// The data.kind values of the plugin's errors.
const (
	kindUnknownServer = "unknownMcpServer"
	kindStartupFailed = "mcpStartupFailed"
	kindLoginRequired = "mcpLoginRequired"
	kindToolDisabled  = "mcpToolDisabled"
	kindCallFailed    = "mcpCallFailed"
	kindTimeout       = "mcpTimeout"
	kindLoginFailed   = "mcpLoginFailed"
)

// fixture is a host and one thread.
type fixture struct {
	*sdktest.Server
	t        *testing.T
	threadID string
}

// formatStdioTable returns the config.toml table for the test server. env alternates names and values.
func formatStdioTable(t *testing.T, name, extraLines string, env ...string) string {
	table := fmt.Sprintf("[mcp_servers.%s]\ncommand = %q\n%s\n", name, sdktest.Build(t, "spindle/plugins/mcp/testdata/server"), extraLines)
	for i := 0; i < len(env); i += 2 {
		table += fmt.Sprintf("env.%s = %q\n", env[i], env[i+1])
	}
	return table
}

func startHost(t *testing.T, config string) *fixture {
	return startWithOptions(t, sdktest.Start, sdktest.Options{Config: config})
}

func startWithProbe(t *testing.T, config string) *fixture {
	return startWithOptions(t, sdktest.Start, sdktest.Options{Config: config, Plugins: map[string]string{"probe": "./testdata/probe"}})
}

func startWithOptions(t *testing.T, run func(testing.TB, sdktest.Options) *sdktest.Server, options sdktest.Options) *fixture {
	t.Helper()
	options.Model = sdktest.NewModel(t)
	f := &fixture{Server: run(t, options), t: t}
	return f.newThread(protocol.ThreadStartParams{})
}

func (f *fixture) newThread(params protocol.ThreadStartParams) *fixture {
	f.t.Helper()
	if params.ApprovalPolicy == nil {
		params.ApprovalPolicy = protocol.AskForApprovalOnRequest
	}
	return &fixture{Server: f.Server, t: f.t, threadID: f.StartThread(params)}
}

func (f *fixture) reload() { sdktest.Call(f, protocol.ConfigMcpServerReload, protocol.Empty{}) }

func (f *fixture) deleteThread() {
	sdktest.Call(f, protocol.ThreadDelete, protocol.ThreadDeleteParams{ThreadID: f.threadID})
}

func (f *fixture) newCallParams(server, tool, arguments string) protocol.McpServerToolCallParams {
	return protocol.McpServerToolCallParams{ThreadID: f.threadID, Server: server, Tool: tool, Arguments: protocol.Raw(arguments)}
}

// callTool returns a tool's structured content.
func (f *fixture) callTool(server, tool, arguments string) string {
	f.t.Helper()
	return string(sdktest.Call(f, protocol.McpServerToolCall, f.newCallParams(server, tool, arguments)).StructuredContent)
}

// assertCallFails checks that the call fails with this data.kind and with each of values in its message.
func (f *fixture) assertCallFails(server, tool, arguments, kind string, values ...string) {
	f.t.Helper()
	sdktest.CallErrorKind(f, protocol.McpServerToolCall, f.newCallParams(server, tool, arguments), kind, values...)
}

// callToolAsync calls a tool in the background. The channel receives the structured content or the error message.
func (f *fixture) callToolAsync(from *sdktest.Conn, server, tool, arguments string) <-chan string {
	result := make(chan string, 1)
	go func() {
		response, err := client.Call(f.t.Context(), from.Client, protocol.McpServerToolCall, f.newCallParams(server, tool, arguments))
		if err != nil {
			result <- err.Error()
		} else {
			result <- string(response.StructuredContent)
		}
	}()
	return result
}

type serverState struct {
	PID, Calls, Cancelled int
	Cwd                   string
	Env                   []string
	InitializeParams      protocol.Raw
}

func (f *fixture) getState(server string) (state serverState) {
	f.t.Helper()
	sdktest.Must(f.t, protocol.Unmarshal([]byte(f.callTool(server, "state", "{}")), &state))
	return state
}

func (f *fixture) awaitStatus(server string, status protocol.McpServerStartupState) protocol.McpServerStatusUpdatedNotification {
	f.t.Helper()
	return sdktest.Await(f, protocol.McpServerStartupStatusUpdatedEvent, func(n protocol.McpServerStatusUpdatedNotification) bool {
		return n.Name == server && n.Status == status && *n.ThreadID == f.threadID
	})
}

func (f *fixture) getStatus(server string) protocol.McpServerStatus {
	f.t.Helper()
	params := protocol.ListMcpServerStatusParams{ThreadID: &f.threadID, ServerName: &server}
	return sdktest.Call(f, protocol.McpServerStatusList, params).Data[0]
}

var probeTools = protocol.Method[services.McpThread, []services.McpTool]{Name: "probe/tools"}

func (f *fixture) getScope() services.McpThread {
	return services.McpThread{ThreadID: f.threadID, Scope: services.ConfigScope{Cwd: f.Work}}
}

// getTurnTools returns the tools that a turn receives, keyed by SERVER/TOOL. It requires [startWithProbe].
func (f *fixture) getTurnTools() map[string]services.McpTool {
	f.t.Helper()
	tools := map[string]services.McpTool{}
	for _, tool := range sdktest.Call(f, probeTools, f.getScope()) {
		tools[tool.Server+"/"+tool.Name] = tool
	}
	return tools
}

// readLaunchPIDs returns the pids in a STARTS file.
func readLaunchPIDs(t *testing.T, path string) (pids []int) {
	t.Helper()
	data, _ := os.ReadFile(path) // a missing file means no launch
	for field := range strings.FieldsSeq(string(data)) {
		pid, err := strconv.Atoi(field)
		sdktest.Must(t, err)
		pids = append(pids, pid)
	}
	return pids
}

func awaitExit(t *testing.T, pids ...int) {
	t.Helper()
	for _, pid := range pids {
		sdktest.WaitUntil(t, fmt.Sprint("the exit of process ", pid), func() bool {
			stat, _ := os.ReadFile(fmt.Sprintf("/proc/%d/stat", pid)) // a container's init process may not reap zombies
			return syscall.Kill(pid, 0) != nil || strings.Contains(string(stat), ") Z ")
		})
	}
}
