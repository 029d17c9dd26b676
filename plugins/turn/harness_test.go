package turn_test

import (
	"cmp"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"spindle/internal/assert"
	"spindle/sdk/client"
	"spindle/sdk/protocol"
	"spindle/sdk/sdktest"
	"spindle/sdk/sdktest/scripted"
)

// turnFixture is a running server with its scripted model and one thread.
type turnFixture struct {
	*sdktest.Server
	t             *testing.T
	threadID      string
	consumedCount int // the number of messages that assertEvents has consumed
}

// Common params of thread/start.
const (
	fullAccess     = `{"sandbox":"danger-full-access","approvalPolicy":"never"}`
	readOnly       = `{"sandbox":"read-only","approvalPolicy":"on-request"}`
	workspaceWrite = `{"sandbox":"workspace-write","approvalPolicy":"on-request"}`
)

func startFixture(t *testing.T, threadParams, config string) *turnFixture {
	t.Helper()
	t.Parallel()
	return startFixtureWith(t, threadParams, sdktest.Options{Config: config})
}

func startFixtureWith(t *testing.T, threadParams string, options sdktest.Options) *turnFixture {
	t.Helper()
	f := &turnFixture{Server: sdktest.StartWithModel(t, options), t: t}
	f.startNewThread(threadParams)
	return f
}

func (f *turnFixture) startNewThread(params string) {
	f.t.Helper()
	f.threadID = protocol.Text(protocol.Member(protocol.Member(f.callMethod("thread/start", params), "thread"), "id"))
	sdktest.Await(f, protocol.ThreadStartedEvent)
	f.consumedCount = len(f.Messages())
}

// callMethod sends a request that must succeed. $THREAD in params is replaced with the thread's id.
func (f *turnFixture) callMethod(method, params string) protocol.Raw {
	f.t.Helper()
	return f.MustCallJSON(method, strings.ReplaceAll(params, "$THREAD", f.threadID))
}

// callExpectingError sends a request that must fail with kind, and with a message that contains each of values.
func (f *turnFixture) callExpectingError(method, params, kind string, values ...string) protocol.Error {
	f.t.Helper()
	return *f.CallJSONErrorKind(method, strings.ReplaceAll(params, "$THREAD", f.threadID), kind, values...)
}

// queueResponses queues one model response for each step, and a final one with the message "done".
func (f *turnFixture) queueResponses(steps ...scripted.Step) {
	for _, step := range append(steps, scripted.Say("done")) {
		f.Model.Reply(step)
	}
}

func (f *turnFixture) startTurn() string { return f.StartTurn(f.threadID, "go") }

func (f *turnFixture) runTurn(steps ...scripted.Step) {
	f.t.Helper()
	f.queueResponses(steps...)
	f.RunTurn(f.threadID, "go")
}

// runTurnWith runs a turn whose turn/start params have the additional JSON members.
func (f *turnFixture) runTurnWith(members string, steps ...scripted.Step) {
	f.t.Helper()
	f.queueResponses(steps...)
	if !strings.Contains(members, `"input"`) {
		members += `,"input":[{"type":"text","text":"go"}]`
	}
	f.callMethod("turn/start", `{"threadId":"$THREAD",`+members+`}`)
	f.awaitTurnEnd(protocol.TurnStatusCompleted)
}

func (f *turnFixture) awaitTurnEnd(expected protocol.TurnStatus) protocol.Turn {
	f.t.Helper()
	turn := sdktest.Await(f, protocol.TurnCompletedEvent, func(n protocol.TurnCompletedNotification) bool {
		return n.ThreadID == f.threadID
	}).Turn
	if turn.Status != expected {
		f.t.Fatalf("turn status is %s, expected %s; error: %s", turn.Status, expected, sdktest.JSON(f.t, turn.Error))
	}
	return turn
}

func (f *turnFixture) interruptTurn(turnID string) {
	f.t.Helper()
	sdktest.Call(f, protocol.TurnInterrupt, protocol.TurnInterruptParams{ThreadID: f.threadID, TurnID: turnID})
	f.awaitTurnEnd(protocol.TurnStatusInterrupted)
}

func (f *turnFixture) answerCommandApproval(
	decision protocol.CommandExecutionApprovalDecision,
) protocol.CommandExecutionRequestApprovalParams {
	f.t.Helper()
	request := sdktest.AwaitRequest(f, protocol.ItemCommandExecutionRequestApproval)
	request.Answer(protocol.CommandExecutionRequestApprovalResponse{Decision: decision})
	return request.Params
}

func (f *turnFixture) answerPatchApproval(decision protocol.FileChangeApprovalDecision) {
	f.t.Helper()
	sdktest.AwaitRequest(f, protocol.ItemFileChangeRequestApproval).Answer(protocol.FileChangeRequestApprovalResponse{Decision: decision})
}

func (f *turnFixture) joinWorkPath(name string) string { return filepath.Join(f.Work, name) }

func (f *turnFixture) getLastRequest() scripted.Request {
	requests := f.Model.Requests()
	return requests[len(requests)-1]
}

// getToolOutputs returns the tool outputs in the last model request.
func (f *turnFixture) getToolOutputs() (texts []string) {
	for _, item := range f.getLastRequest().Input() {
		if item.IsOutput() {
			texts = append(texts, item.Text())
		}
	}
	return texts
}

func (f *turnFixture) getLastToolOutput() string {
	outputs := f.getToolOutputs()
	return outputs[len(outputs)-1]
}

// getCompletedItems returns the completed items of type T.
func getCompletedItems[T protocol.ThreadItem](f *turnFixture) (items []T) {
	for _, n := range sdktest.Notifications(f, protocol.ItemCompletedEvent) {
		if item, ok := n.Item.(T); ok {
			items = append(items, item)
		}
	}
	return items
}

// Common event sequences, for assertEvents.
const (
	startEvents   = " res active turn/started +userMessage -userMessage "
	usageEvents   = " tokenUsage rateLimits "
	messageEvents = " +agentMessage delta -agentMessage" + usageEvents
	endEvents     = " readState idle end:completed "
)

// formatRequestEvents returns the events of a server request, during which the thread has the active flag.
func formatRequestEvents(flag, method string) string {
	return " " + flag + " " + method + " resolved active "
}

// assertEvents compares the names of the messages received since its last call with the
// space-separated names in expected. Consecutive deltas count as one.
func (f *turnFixture) assertEvents(expected string) {
	f.t.Helper()
	messages := f.Messages()
	var actual []string
	for _, message := range messages[f.consumedCount:] {
		if name := getEventName(message); name != "" {
			actual = append(actual, name)
		}
	}
	f.consumedCount = len(messages)
	actual = slices.CompactFunc(actual, func(a, b string) bool { return a == b && strings.HasSuffix(strings.ToLower(a), "delta") })
	assert.Equal(f.t, "events", strings.Join(actual, " "), strings.Join(strings.Fields(expected), " "))
}

// getEventName abbreviates a message: "res" is a response, "+TYPE" an item/started and "-TYPE:STATUS" an item/completed.
func getEventName(message client.Message) string {
	getMember := func(path ...string) protocol.Raw {
		value := message.Params
		for _, name := range path {
			value = protocol.Member(value, name)
		}
		return value
	}
	switch message.Method {
	case "":
		return "res"
	case "warning", "configWarning", "deprecationNotice", "remoteControl/status/changed", "mcpServer/startupStatus/updated",
		"skills/changed":
		return "" // the order of these relative to turn events is not deterministic
	case "item/started":
		return "+" + protocol.Text(getMember("item", "type"))
	case "item/completed":
		return strings.TrimSuffix("-"+protocol.Text(getMember("item", "type"))+":"+protocol.Text(getMember("item", "status")), ":")
	case "thread/status/changed":
		return cmp.Or(strings.Trim(string(getMember("status", "activeFlags")), `[]"`), protocol.Text(getMember("status", "type")))
	case "turn/completed":
		return "end:" + protocol.Text(getMember("turn", "status"))
	case "error":
		return "error:" + string(getMember("willRetry"))
	case "turn/started", "hook/started", "hook/completed":
		return message.Method
	}
	segments := strings.Split(strings.TrimSuffix(strings.TrimSuffix(message.Method, "/updated"), "/changed"), "/")
	return segments[len(segments)-1]
}
