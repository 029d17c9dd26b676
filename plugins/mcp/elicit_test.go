package mcp_test

import (
	"fmt"
	"slices"
	"testing"

	"spindle/internal/assert"
	"spindle/sdk/client"
	"spindle/sdk/protocol"
	"spindle/sdk/sdktest"
)

const formSchema = `{"type":"object","properties":{"z":{"type":"string"},"a":{"type":"integer","default":30}}}`

func formatAskArguments(method string) string {
	return fmt.Sprintf(
		`{"method":%q,"params":{"message":"Who?","requestedSchema":%s,"_meta":{"k":1,"progressToken":2}}}`,
		method,
		formSchema,
	)
}

func newAcceptResponse(content string) protocol.McpServerElicitationRequestResponse {
	return protocol.McpServerElicitationRequestResponse{Action: protocol.McpServerElicitationActionAccept, Content: protocol.Raw(content)}
}

func TestElicitation_Form(t *testing.T) {
	t.Parallel()
	f := startHost(t, formatStdioTable(t, "s", ""))
	result := f.callToolAsync(f.Conn, "s", "ask", formatAskArguments("elicitation/create"))
	request := sdktest.AwaitRequest(f, protocol.McpServerElicitationRequest)
	assert.Equal[protocol.McpServerElicitationRequestParams](
		t,
		"request params",
		request.Params,
		&protocol.McpServerElicitationRequestParamsForm{
			ThreadID:        f.threadID,
			ServerName:      "s",
			Message:         "Who?",
			RequestedSchema: protocol.Raw(formSchema),
			Meta:            protocol.Raw(`{"k":1}`),
		},
	)
	sdktest.Await(f, protocol.ThreadStatusChangedEvent, func(n protocol.ThreadStatusChangedNotification) bool {
		active, ok := n.Status.(*protocol.ThreadStatusActive)
		return ok && slices.Contains(active.ActiveFlags, protocol.ThreadActiveFlagWaitingOnApproval)
	})
	request.Answer(newAcceptResponse(`{"z":"me"}`))
	assert.Equal(t, "accepted result", <-result, `{"action":"accept","content":{"a":30,"z":"me"}}`)
	sdktest.Await(f, protocol.ServerRequestResolvedEvent)

	result = f.callToolAsync(f.Conn, "s", "ask", formatAskArguments("elicitation/create"))
	sdktest.AwaitRequest(f, protocol.McpServerElicitationRequest).Reject("dialogs are not supported")
	assert.Equal(t, "result of a rejected request", <-result, `{"action":"cancel"}`)
}

func TestElicitation_URL(t *testing.T) {
	t.Parallel()
	f := startHost(t, formatStdioTable(t, "s", ""))
	urlArguments := `{"method":"elicitation/create","params":{"mode":"url","message":"Go","elicitationId":"e1","url":%q}}`
	result := f.callToolAsync(f.Conn, "s", "ask", fmt.Sprintf(urlArguments, "https://example.com/a"))
	request := sdktest.AwaitRequest(f, protocol.McpServerElicitationRequest)
	params := request.Params.(*protocol.McpServerElicitationRequestParamsURL)
	assert.Equal(t, "url and id", params.URL+" "+params.ElicitationID, "https://example.com/a e1")
	request.Answer(newAcceptResponse("null"))
	assert.Equal(t, "accepted result", <-result, `{"action":"accept"}`)
	assert.Equal(t, "error code for a file URL", f.callTool("s", "ask", fmt.Sprintf(urlArguments, "file:///etc/passwd")), "-32602")
}

func TestElicitation_ApprovalPolicy(t *testing.T) {
	t.Parallel()
	f := startHost(t, formatStdioTable(t, "s", ""))
	for _, policy := range []protocol.AskForApproval{protocol.AskForApprovalNever, &protocol.AskForApprovalGranular{}} {
		assert.Equal(
			t,
			"result",
			f.newThread(protocol.ThreadStartParams{ApprovalPolicy: policy}).callTool("s", "ask", formatAskArguments("elicitation/create")),
			`{"action":"decline"}`,
		)
	}
	assert.Equal(t, "ping result", f.callTool("s", "ask", `{"method":"ping"}`), "{}")
	assert.Equal(t, "error code for sampling", f.callTool("s", "ask", `{"method":"sampling/createMessage"}`), "-32601")
}

func TestElicitation_ClientExtensions(t *testing.T) {
	t.Parallel()
	f := startWithOptions(
		t,
		sdktest.Listen,
		sdktest.Options{Config: formatStdioTable(t, "s", ""), Capabilities: &protocol.InitializeCapabilities{
			ExperimentalAPI: true, McpServerOpenaiFormElicitation: true,
			Extensions: map[string]protocol.Raw{"openai/elicitation": protocol.Raw(`{"form":{}}`), "made/up": protocol.Raw("{}")},
		}},
	)
	assert.Contains(t, string(f.getState("s").InitializeParams), `"extensions":{"openai/elicitation":{"form":{}},"openai/form":{}}`)
	plain := f.Connect(sdktest.Options{})
	for method, mode := range map[string]string{"openai/form": "openai/form", "openai/elicitation/create": "openaiForm"} {
		result := f.callToolAsync(f.Conn, "s", "ask", formatAskArguments(method))
		request := sdktest.AwaitRequest(f, protocol.McpServerElicitationRequest)
		assert.Contains(t, string(request.Message.Line), `"mode":"`+mode+`"`)
		request.Answer(newAcceptResponse(`{"a":1}`))
		assert.Equal(t, "accepted result", <-result, `{"action":"accept","content":{"a":1}}`)
		assert.Equal(t, "error code without the extension", <-f.callToolAsync(plain, "s", "ask", formatAskArguments(method)), "-32601")
	}
	plainThread := &fixture{Server: f.Server, t: t, threadID: plain.StartThread(protocol.ThreadStartParams{})}
	assert.NotContains(t, string(plainThread.getState("s").InitializeParams), "extensions")
}

func TestElicitation_DirectCallGoesOnlyToCaller(t *testing.T) {
	t.Parallel()
	f := startWithOptions(t, sdktest.Listen, sdktest.Options{Config: formatStdioTable(t, "s", "")})
	caller := f.Connect(sdktest.Options{})
	result := f.callToolAsync(caller, "s", "ask", formatAskArguments("elicitation/create"))
	sdktest.AwaitRequest(caller, protocol.McpServerElicitationRequest).Answer(newAcceptResponse("{}"))
	assert.Contains(t, <-result, "accept")
	f.getState("s") // a round trip: earlier messages to the subscriber have arrived
	for _, message := range f.Messages() {
		if _, isElicitation := client.AsRequest(message, protocol.McpServerElicitationRequest); isElicitation {
			t.Fatal("the subscriber also received the elicitation")
		}
	}
}

func TestElicitation_PausesCallTimeout(t *testing.T) {
	t.Parallel()
	f := startHost(t, formatStdioTable(t, "s", "tool_timeout_sec = 2")+formatStdioTable(t, "timer", "tool_timeout_sec = 2.5"))
	result := f.callToolAsync(f.Conn, "s", "ask", formatAskArguments("elicitation/create"))
	request := sdktest.AwaitRequest(f, protocol.McpServerElicitationRequest)
	f.assertCallFails("timer", "hang", "{}", kindTimeout) // takes longer than the timeout of "s"
	request.Answer(newAcceptResponse("{}"))
	assert.Contains(t, <-result, "accept")
}

func TestElicitation_ResolvedOnServerExit(t *testing.T) {
	t.Parallel()
	f := startHost(t, formatStdioTable(t, "s", ""))
	result := f.callToolAsync(f.Conn, "s", "ask", formatAskArguments("elicitation/create"))
	sdktest.AwaitRequest(f, protocol.McpServerElicitationRequest)
	f.assertCallFails("s", "crash", "{}", kindCallFailed, "ended")
	assert.Contains(t, <-result, "ended")
	sdktest.Await(f, protocol.ServerRequestResolvedEvent)
}

func TestElicitation_AmbiguousOriginGoesToSubscribers(t *testing.T) {
	t.Parallel()
	f := startWithOptions(t, sdktest.Listen, sdktest.Options{Config: formatStdioTable(t, "s", "")})
	otherClient := f.Connect(sdktest.Options{})
	otherClient.StartThread(protocol.ThreadStartParams{})
	first := f.callToolAsync(f.Conn, "s", "ask", formatAskArguments("elicitation/create"))
	firstRequest := sdktest.AwaitRequest(f, protocol.McpServerElicitationRequest)

	// With both calls pending, the next request cannot be attributed to either.
	second := f.callToolAsync(otherClient, "s", "ask", formatAskArguments("elicitation/create"))
	sdktest.AwaitRequest(f, protocol.McpServerElicitationRequest).Answer(newAcceptResponse(`{"z":"second"}`))
	assert.Contains(t, <-second, "second")
	firstRequest.Answer(newAcceptResponse(`{"z":"first"}`))
	assert.Contains(t, <-first, "first")
}

func TestElicitation_HasOwnThreadID(t *testing.T) {
	t.Parallel()
	f := startHost(t, formatStdioTable(t, "s", ""))
	other := f.newThread(protocol.ThreadStartParams{})
	f.callToolAsync(f.Conn, "s", "ask", formatAskArguments("elicitation/create"))
	assert.Equal(t, "thread id", sdktest.AwaitRequest(f, protocol.McpServerElicitationRequest).Params.GetThreadID(), f.threadID)
	other.callToolAsync(f.Conn, "s", "ask", formatAskArguments("elicitation/create"))
	assert.Equal(t, "thread id", sdktest.AwaitRequest(f, protocol.McpServerElicitationRequest).Params.GetThreadID(), other.threadID)
}
