package turn_test

import (
	"strings"
	"testing"

	"spindle/internal/assert"
	"spindle/sdk/protocol"
	"spindle/sdk/sdktest"
	"spindle/sdk/sdktest/scripted"
)

type collabItem = *protocol.ThreadItemCollabAgentToolCall

type toolCall struct{ name, arguments string }

// scriptAgents makes the parent's model return one of calls in each response, with $CHILD replaced by the
// id of its first sub-agent. child generates the responses of every other thread.
func scriptAgents(f *turnFixture, child func(scripted.Request) scripted.Step, calls ...toolCall) {
	f.Model.Script(func(r scripted.Request) []scripted.Step {
		if r.Header.Get("thread-id") != f.threadID {
			return []scripted.Step{child(r)}
		}
		var outputs []string
		for _, item := range r.Input() {
			if item.IsOutput() {
				outputs = append(outputs, item.Text())
			}
		}
		if len(outputs) >= len(calls) {
			return []scripted.Step{scripted.Say("parent done")}
		}
		id := protocol.Text(protocol.Member([]byte(strings.Join(outputs, "")), "agent_id"))
		next := calls[len(outputs)]
		return []scripted.Step{scripted.CallTool(next.name, strings.ReplaceAll(next.arguments, "$CHILD", id))}
	})
}

var (
	spawnCall = toolCall{"spawn_agent", `{"message":"CHILD TASK"}`}
	waitCall  = toolCall{"wait_agent", `{"targets":["$CHILD"],"timeout_ms":60000}`}
)

func TestSubAgent_ApprovalGoesToParentClient(t *testing.T) {
	f := startFixture(t, readOnly, "")
	scriptAgents(f, func(r scripted.Request) scripted.Step {
		if r.Last().IsOutput() {
			return scripted.Say("child done")
		}
		return scripted.RunEscalated("touch a")
	}, spawnCall, waitCall)
	f.startTurn()
	request := f.answerCommandApproval(accept)
	f.awaitTurnEnd(protocol.TurnStatusCompleted)

	calls := getCompletedItems[collabItem](f)
	child := calls[0].ReceiverThreadIDs[0]
	assert.Equal(t, "thread of the approval request", request.ThreadID, child)
	assert.Equal(t, "result", *calls[1].AgentsStates[child].Message, "child done")
	assert.Equal(t, "a exists", pathExists(f.joinWorkPath("a")), true)
	assert.Equal(t, "thread/started count", len(sdktest.Notifications(f, protocol.ThreadStartedEvent)), 1)
	assert.Contains(t, f.getLastRequest().Last().Text(), "<subagent_notification>", "child done")
	assert.Contains(t, f.callMethod("thread/read", `{"threadId":"`+child+`"}`), `"parentThreadId":"`+f.threadID+`"`)
}

func TestSubAgent_Limits(t *testing.T) {
	f := startFixture(t, fullAccess, "agents.max_threads = 1\n")
	scriptAgents(f, func(r scripted.Request) scripted.Step {
		if r.Last().IsOutput() {
			return scripted.Say(r.Last().Text())
		}
		return scripted.CallTool(spawnCall.name, spawnCall.arguments)
	}, spawnCall, spawnCall, waitCall, toolCall{"close_agent", `{"target":"$CHILD"}`}, toolCall{"resume_agent", `{"target":"$CHILD"}`},
		toolCall{"send_input", `{"target":"$CHILD","message":"again"}`}, waitCall)
	f.RunTurn(f.threadID, "go")
	outputs := f.getToolOutputs()
	assert.Contains(t, outputs[1], "agent thread limit reached")
	assert.Contains(t, outputs[2], "unsupported call: spawn_agent")
	assert.Contains(t, outputs[3], "shutdown")
	assert.Contains(t, outputs[6], "completed")
	assert.Equal(t, "turn count", len(sdktest.Notifications(f, protocol.TurnCompletedEvent)), 3)
}

func TestSubAgent_ForkInheritsHistory(t *testing.T) {
	f := startFixture(t, fullAccess, "")
	scriptAgents(f, func(r scripted.Request) scripted.Step {
		if strings.Contains(string(r.Body), "SECRET WORD") {
			return scripted.Say("I saw it")
		}
		return scripted.Say("I saw nothing")
	}, toolCall{"spawn_agent", `{"message":"look","fork_context":true}`}, waitCall)
	f.RunTurn(f.threadID, "SECRET WORD")
	assert.Contains(t, f.getLastToolOutput(), "I saw it")
}

// The two threads run concurrently, so only the order within each thread is deterministic.
func TestSubAgent_EventOrder(t *testing.T) {
	f := startFixture(t, fullAccess, "")
	scriptAgents(f, func(scripted.Request) scripted.Step { return scripted.Say("child done") }, spawnCall, waitCall)
	parentTurn := f.RunTurn(f.threadID, "go")
	spawned := getCompletedItems[collabItem](f)[0]
	child := spawned.ReceiverThreadIDs[0]
	assert.Equal(t, "initial status", spawned.AgentsStates[child].Status, protocol.CollabAgentStatusPendingInit)

	eventsByThread := map[string][]string{}
	var completionThreadIDs []string
	for _, message := range f.Messages()[f.consumedCount:] {
		id, name := protocol.Text(protocol.Member(message.Params, "threadId")), getEventName(message)
		if name != "" {
			eventsByThread[id] = append(eventsByThread[id], name)
		}
		if name == "end:completed" || strings.HasPrefix(name, "-collab") {
			completionThreadIDs = append(completionThreadIDs, id)
		}
	}
	const (
		promptEvents = "active turn/started +userMessage -userMessage "
		callEvents   = "+collabAgentToolCall -collabAgentToolCall:completed tokenUsage "
		replyEvents  = "+agentMessage delta -agentMessage tokenUsage "
	)
	assert.Equal(t, "parent's events", strings.Join(eventsByThread[f.threadID], " "),
		promptEvents+callEvents+callEvents+replyEvents+"readState idle end:completed")
	assert.Equal(t, "child's events", strings.Join(eventsByThread[child], " "), "idle "+promptEvents+replyEvents+"idle end:completed")
	assert.Equal(t, "threads of the last two completions", strings.Join(completionThreadIDs[2:], " "), f.threadID+" "+f.threadID)
	for _, started := range sdktest.Notifications(f, protocol.TurnStartedEvent) {
		assert.Equal(t, "root turn", *started.Turn.RootTurnID, parentTurn.ID)
	}
}

func TestSubAgent_SurvivesTurnPluginCrash(t *testing.T) {
	f := startFixture(t, fullAccess, "agents.max_threads = 1\n")
	child := func(r scripted.Request) scripted.Step {
		if r.Last().Text() == "again" {
			return scripted.Say("child done")
		}
		return scripted.Hold(nil)
	}
	scriptAgents(f, child, spawnCall)
	f.RunTurn(f.threadID, "go")
	f.KillPlugin("turn")
	sdktest.Await(f, protocol.TurnCompletedEvent, func(n protocol.TurnCompletedNotification) bool { return n.ThreadID != f.threadID })

	scriptAgents(f, child, spawnCall, spawnCall, waitCall, toolCall{"send_input", `{"target":"$CHILD","message":"again"}`}, waitCall)
	f.RunTurn(f.threadID, "go")
	outputs := f.getToolOutputs()
	assert.Contains(t, outputs[1], "agent thread limit reached")
	assert.Contains(t, outputs[2], "errored", "restart")
	assert.Contains(t, outputs[4], "child done")
}
