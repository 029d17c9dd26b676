package thread_test

import (
	"fmt"
	"os/exec"
	"strings"
	"testing"

	"spindle/internal/assert"
	"spindle/sdk/protocol"
	"spindle/sdk/sdktest"
	"spindle/sdk/sdktest/scripted"
)

func TestResume_AfterHostRestart(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	const secret = "only-in-memory"
	id := f.StartThread(protocol.ThreadStartParams{
		Model: new("chosen"), Sandbox: new(protocol.SandboxModeWorkspaceWrite),
		Config: protocol.NullMap[protocol.Raw]{"shell_environment_policy.set.A": protocol.Raw(`"` + secret + `"`)},
	})
	assert.Equal(t, "listed before its first prompt", f.listThreads(protocol.ThreadListParams{}), nil)
	turns := sdktest.Call(f, protocol.ThreadTurnsList, protocol.ThreadTurnsListParams{ThreadID: id}).Data
	assert.Equal(t, "a new thread's turns", len(turns), 0)
	assert.Equal(t, "a new thread, resumed", f.resumeThread(id).Thread.ID, id)
	f.RunTurn(id, `one "turns":[]`)
	f.restart()
	assert.Equal(t, "loaded threads", len(sdktest.Call(f, protocol.ThreadLoadedList, protocol.ThreadLoadedListParams{}).Data), 0)
	text := map[bool]string{true: "CAST(body AS TEXT)", false: "convert_from(body, 'UTF8')"}[f.isSQLite()]
	assert.Equal(t, "stored overrides",
		queryCount(t, openStore(t, f.Home), "SELECT count(*) FROM records WHERE "+text+" LIKE '%"+secret+"%'"), 0)

	from := len(f.Messages())
	resumed := f.resumeThread(id)
	sdktest.Await(f, protocol.ThreadGoalClearedEvent)
	order := []string{"thread/status/changed", "", "thread/tokenUsage/updated", "thread/goal/cleared"}
	assert.Equal(t, "order", f.listMethodsSince(from, append(order, "deprecationNotice")...), order)
	assert.Equal(t, "model", resumed.Model, "chosen")
	assert.Equal(t, "path", resumed.Thread.Path, nil)
	assert.Equal(t, "items", listItemTexts(resumed.Thread.Turns), []string{`one "turns":[]`, `re: one "turns":[]`})
	if _, isWorkspaceWrite := resumed.Sandbox.(*protocol.SandboxPolicyWorkspaceWrite); !isWorkspaceWrite {
		t.Errorf("the sandbox became %T", resumed.Sandbox)
	}
	f.RunTurn(id, "two")
	assert.Equal(t, "the model's input", f.modelInputContains("re: one"), true)
	assert.Equal(t, "total tokens", sdktest.Await(f, protocol.ThreadTokenUsageUpdatedEvent,
		func(n protocol.ThreadTokenUsageUpdatedNotification) bool {
			return n.TokenUsage.Total != n.TokenUsage.Last
		}).TokenUsage.Total.OutputTokens, 60)
	assert.Equal(t, "summary",
		sdktest.Call(f, protocol.GetConversationSummary, protocol.GetConversationSummaryParams{ConversationID: &id}).Summary.Preview,
		`one "turns":[]`)
}

func TestResume_OverridesOnLoadedThread(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	id, _ := f.runTurns("one")
	tools := []protocol.DynamicToolSpec{
		&protocol.DynamicToolSpecFunction{Name: "late_tool", InputSchema: protocol.Raw(`{"type":"object"}`)},
	}
	params := protocol.ThreadResumeParams{
		ThreadID: id, Model: new("other"), Cwd: &f.Work, Sandbox: new(protocol.SandboxModeDangerFullAccess), DynamicTools: tools,
	}
	assert.Equal(t, "model while subscribed", sdktest.Call(f, protocol.ThreadResume, params).Model, "gpt-5.5")
	sdktest.Await(f, protocol.WarningEvent, func(n protocol.WarningNotification) bool {
		return strings.HasSuffix(n.Message, "not applied: model, sandbox, dynamicTools.")
	})

	for _, expected := range []string{"unsubscribed", "notSubscribed"} {
		assert.Equal(t, "status",
			string(sdktest.Call(f, protocol.ThreadUnsubscribe, protocol.ThreadUnsubscribeParams{ThreadID: id}).Status), expected)
	}
	assert.Equal(t, "model with no subscriber", sdktest.Call(f, protocol.ThreadResume, params).Model, "other")
	sdktest.Call(f, protocol.ThreadResume, params)
	f.RunTurn(id, "two")
	assert.Equal(t, "the model has the new tool", f.modelInputContains("late_tool"), true)
	ignored := 0
	for _, warning := range sdktest.Notifications(f, protocol.WarningEvent) {
		ignored += strings.Count(warning.Message, "not applied")
	}
	assert.Equal(t, "warnings of ignored overrides", ignored, 1)
}

func TestFork_PreservesRestrictedSandbox(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	id := f.StartThread(protocol.ThreadStartParams{
		Config: protocol.NullMap[protocol.Raw]{"sandbox_mode": protocol.Raw(`"danger-full-access"`)},
	})
	narrow := &protocol.SandboxPolicyReadOnly{}
	sdktest.Call(f, protocol.ThreadSettingsUpdate, protocol.ThreadSettingsUpdateParams{ThreadID: id, SandboxPolicy: narrow})
	assert.Equal[protocol.SandboxPolicy](t, "sandbox",
		sdktest.Call(f, protocol.ThreadFork, protocol.ThreadForkParams{ThreadID: id}).Sandbox, narrow)
}

func TestTurn_FiftyConcurrentThreads(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	turns, release := map[string]string{}, make(chan struct{})
	for range 50 {
		f.model.Reply(scripted.Hold(release), scripted.Say("done"))
		id, _ := f.runTurns()
		turns[id] = f.StartTurn(id, id)
	}
	close(release)
	for id, turn := range turns {
		f.AwaitTurn(turn)
		assert.Equal(t, "items", listItemTexts(f.readThread(id).Turns), []string{id, "done"})
	}
	assertNotifiedOnce(t, f)
}

func TestUnload_IdleThread(t *testing.T) {
	t.Parallel()
	f := newFixtureWith(t, sdktest.Options{Config: "thread_unload_delay_secs = 0\n"})
	id, _ := f.runTurns()
	_, release := f.startBlockedTurn(id, "one")
	sdktest.Call(f, protocol.ThreadUnsubscribe, protocol.ThreadUnsubscribeParams{ThreadID: id})
	assert.Equal(t, "loaded while it runs", sdktest.Call(f, protocol.ThreadLoadedList, protocol.ThreadLoadedListParams{}).Data,
		[]string{id})
	release()
	sdktest.Await(f, protocol.ThreadClosedEvent)
	assert.Equal(t, "status", sdktest.Call(f, protocol.ThreadUnsubscribe, protocol.ThreadUnsubscribeParams{ThreadID: id}).Status,
		protocol.ThreadUnsubscribeStatusNotLoaded)
	assert.Equal(t, "items", listItemTexts(f.resumeThread(id).Thread.Turns), []string{"one", "so far", "the rest"})
}

func TestEphemeral_IsNotPersisted(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	source, _ := f.runTurns("remembered")
	id := sdktest.Call(f, protocol.ThreadFork, protocol.ThreadForkParams{ThreadID: source, Ephemeral: true, ExcludeTurns: true}).Thread.ID
	f.RunTurn(id, "temporary")
	assert.Equal(t, "the model's input", f.modelInputContains("re: remembered"), true)
	assert.Equal(t, "list", f.listThreads(protocol.ThreadListParams{}), []string{source})
	assert.Equal(t, "stored threads", queryCount(t, openStore(t, f.Home), "SELECT count(*) FROM threads"), 1)
	assert.Equal(t, "ephemeral", sdktest.Call(f, protocol.ThreadRead, protocol.ThreadReadParams{ThreadID: id}).Thread.Ephemeral, true)
	sdktest.CallErrorKind(f, protocol.ThreadRead, protocol.ThreadReadParams{ThreadID: id, IncludeTurns: true}, "ephemeralThread",
		"includeTurns")
	sdktest.CallError(f, protocol.ThreadResume, protocol.ThreadResumeParams{ThreadID: id}, "no rollout found")
	sdktest.CallErrorKind(f, protocol.ThreadDelete, protocol.ThreadDeleteParams{ThreadID: id}, "ephemeralThread", id)
	sdktest.CallErrorKind(f, protocol.ThreadNameSet, protocol.ThreadSetNameParams{ThreadID: id, Name: "x"}, "ephemeralThread",
		"metadata updates")
	sdktest.CallErrorKind(f, protocol.ThreadGoalGet, protocol.ThreadGoalGetParams{ThreadID: id}, "ephemeralThread", "goals")
}

func TestFork_BoundariesAndInheritance(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	id, turns := f.runTurns("one", "two")
	sdktest.Call(f, protocol.ThreadNameSet, protocol.ThreadSetNameParams{ThreadID: id, Name: " Named "})
	running, release := f.startBlockedTurn(id, "three")
	fork := func(params protocol.ThreadForkParams) protocol.Thread {
		params.ThreadID = id
		return sdktest.Call(f, protocol.ThreadFork, params).Thread
	}
	complete := fork(protocol.ThreadForkParams{})
	through := fork(protocol.ThreadForkParams{LastTurnID: &turns[0]})
	before := fork(protocol.ThreadForkParams{BeforeTurnID: &running})
	sdktest.CallErrorKind(f, protocol.ThreadFork, protocol.ThreadForkParams{ThreadID: id, LastTurnID: &running},
		protocol.KindInvalidParams, running, "in-progress")
	sdktest.CallErrorKind(f, protocol.ThreadFork, protocol.ThreadForkParams{ThreadID: id, LastTurnID: new("x")}, "turnNotFound", ": x")
	release()
	f.AwaitTurn(running)
	assert.Equal(t, "the running turn's copy", complete.Turns[2].Status, protocol.TurnStatusInterrupted)
	assert.Equal(t, "through a turn", listItemTexts(through.Turns), []string{"one", "re: one"})
	assert.Equal(t, "before a turn", len(before.Turns), 2)
	assert.Equal(t, "inherited", []string{*through.Name, *through.ForkedFromID, through.Preview}, []string{"Named", id, "one"})

	attached := fork(protocol.ThreadForkParams{AttachToSource: true}).ID
	assert.Equal(t, "listed", f.listThreads(protocol.ThreadListParams{}), []string{before.ID, through.ID, complete.ID, id})
	assert.Equal(t, "attached", f.listThreads(protocol.ThreadListParams{AttachedToThreadID: &id}), []string{attached})
	sdktest.CallErrorKind(f, protocol.ThreadDelete, protocol.ThreadDeleteParams{ThreadID: id}, "threadHasAttached", attached)
	sdktest.Call(f, protocol.ThreadDelete, protocol.ThreadDeleteParams{ThreadID: id, SavedSideChatIDs: []string{attached}})
	sdktest.Await(f, protocol.ThreadDeletedEvent, func(n protocol.ThreadDeletedNotification) bool { return n.ThreadID == attached })

	f.RunTurn(through.ID, "other")
	assert.Equal(t, "the model's input", []bool{f.modelInputContains("re: one"), f.modelInputContains("re: two")}, []bool{true, false})
	assert.Equal(t, "found in forks only", f.searchThreads("re: two"), []string{before.ID, complete.ID})
}

func TestRevert_ToBeforeCompaction(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	id, turns := f.runTurns("one", "two", "three")
	f.model.Reply(scripted.Say("a digest"))
	sdktest.Call(f, protocol.ThreadCompactStart, protocol.ThreadCompactStartParams{ThreadID: id})
	sdktest.Await(f, protocol.TurnCompletedEvent)
	f.restart()
	f.resumeThread(id)
	running, _ := f.startBlockedTurn(id, "four")
	assert.Equal(t, "after compaction", []bool{f.modelInputContains("a digest"), f.modelInputContains("re: one")}, []bool{true, false})

	sdktest.CallErrorKind(f, protocol.ThreadRevert, protocol.ThreadRevertParams{ThreadID: id, BeforeTurnID: "x"}, "turnNotFound", ": x")
	assert.Equal(t, "turns ended by an invalid revert", len(sdktest.Notifications(f, protocol.TurnCompletedEvent)), 0)
	sdktest.Call(f, protocol.ThreadRevert, protocol.ThreadRevertParams{ThreadID: id, BeforeTurnID: turns[2]})
	sdktest.Await(f, protocol.ThreadRevertedEvent)
	assert.Equal(t, "the running turn", f.AwaitTurn(running).Status, protocol.TurnStatusInterrupted)
	back := sdktest.Call(f, protocol.ThreadRollback, protocol.ThreadRollbackParams{ThreadID: id, NumTurns: 1}).Thread
	assert.Equal(t, "after rollback", listItemTexts(back.Turns), []string{"one", "re: one"})
	f.RunTurn(id, "anew")
	assert.Equal(t, "the model's input",
		[]bool{
			f.modelInputContains("re: one"), f.modelInputContains("re: two"), f.modelInputContains("a digest"),
		}, []bool{true, false, false})
	assert.Equal(t, "list", f.listThreads(protocol.ThreadListParams{}), []string{id})
	assert.Equal(t, "search for reverted text", f.searchThreads("three"), nil)
}

func TestArchiveAndDelete_IncludeSubAgents(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	id, _ := f.runTurns()
	f.model.Reply(scripted.CallTool("spawn_agent", `{"message":"help"}`))
	f.RunTurn(id, "delegate")
	children := f.listThreads(protocol.ThreadListParams{ParentThreadID: &id})
	if len(children) != 1 {
		t.Fatalf("children: %v", children)
	}
	sdktest.Await(f, protocol.TurnCompletedEvent, func(n protocol.TurnCompletedNotification) bool { return n.ThreadID == children[0] })
	assert.Equal(t, "descendants", f.listThreads(protocol.ThreadListParams{AncestorThreadID: &id}), children)
	assert.Equal(t, "by kind", f.listThreads(protocol.ThreadListParams{SourceKinds: []protocol.ThreadSourceKind{"subAgent"}}), children)
	assert.Equal(t, "thread/started notifications", len(sdktest.Notifications(f, protocol.ThreadStartedEvent)), 1)

	running, _ := f.startBlockedTurn(id, "busy")
	sdktest.Call(f, protocol.ThreadArchive, protocol.ThreadArchiveParams{ThreadID: id})
	assert.Equal(t, "the running turn", f.AwaitTurn(running).Status, protocol.TurnStatusInterrupted)
	sdktest.Await(f, protocol.ThreadArchivedEvent, func(n protocol.ThreadArchivedNotification) bool { return n.ThreadID == children[0] })
	assert.Equal(t, "lists",
		[][]string{
			f.listThreads(protocol.ThreadListParams{}), f.listThreads(protocol.ThreadListParams{Archived: new(true)}),
		}, [][]string{nil, {id}})
	sdktest.CallError(f, protocol.ThreadResume, protocol.ThreadResumeParams{ThreadID: id}, "session "+id+" is archived.")
	sdktest.CallError(f, protocol.ThreadArchive, protocol.ThreadArchiveParams{ThreadID: id}, "no rollout found")
	sdktest.Call(f, protocol.ThreadUnarchive, protocol.ThreadUnarchiveParams{ThreadID: id})
	sdktest.Await(f, protocol.ThreadUnarchivedEvent)
	f.resumeThread(id)

	sdktest.Call(f, protocol.ThreadDelete, protocol.ThreadDeleteParams{ThreadID: id})
	db := openStore(t, f.Home)
	for _, table := range []string{"threads", "heads", "turns", "items", "history", "messages", "records"} {
		assert.Equal(t, "rows of "+table, queryCount(t, db, "SELECT count(*) FROM "+table), 0)
	}
}

func TestImage_StoredOnce(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	id, _ := f.runTurns()
	image := generateImageURL(t, 160)
	f.model.Reply(scripted.Say("seen"))
	f.AwaitTurn(sdktest.Call(f, protocol.TurnStart, protocol.TurnStartParams{
		ThreadID: id, Input: append(sdktest.Text("look"), &protocol.UserInputImage{URL: &image}),
	}).Turn.ID)
	fork := sdktest.Call(f, protocol.ThreadFork, protocol.ThreadForkParams{ThreadID: id}).Thread.ID
	db := openStore(t, f.Home)
	assert.Equal(t, "blobs", queryCount(t, db, "SELECT count(*) FROM blobs"), 1)
	const bodies = "SELECT body FROM items UNION ALL SELECT body FROM history UNION ALL SELECT head FROM heads"
	assert.Equal(t, "copies", queryCount(t, db, "SELECT count(*) FROM ("+bodies+") AS bodies WHERE length(body) > 100000"), 0)
	sdktest.Call(f, protocol.ThreadDelete, protocol.ThreadDeleteParams{ThreadID: id})
	f.RunTurn(fork, "again")
	assert.Equal(t, "the model and the client receive the image",
		[]bool{f.modelInputContains(image), strings.Contains(sdktest.JSON(t, f.readThread(fork)), image)}, []bool{true, true})
	sdktest.Call(f, protocol.ThreadDelete, protocol.ThreadDeleteParams{ThreadID: fork})
	assert.Equal(t, "blobs at the end", queryCount(t, db, "SELECT count(*) FROM blobs"), 0)
}

func TestGitInfo_RecordedAtFirstPrompt(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	assert.NoError(t, exec.Command("git", "init", "-q", "-b", "topic", f.Work).Run())
	id, _ := f.runTurns("one")
	sdktest.WaitUntil(t, "the branch", func() bool { return protocol.Deref(protocol.Deref(f.readThread(id).GitInfo).Branch) == "topic" })
}

func TestValidation_RejectsInvalidParams(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	id, _ := f.runTurns("one")
	function := func(name string) string {
		return fmt.Sprintf(`{"type":"function","name":%q,"description":"","inputSchema":{}}`, name)
	}
	namespace := func(name, description string, tools ...string) string {
		return fmt.Sprintf(`{"type":"namespace","name":%q,"description":%q,"tools":[%s]}`, name, description, strings.Join(tools, ","))
	}
	tools := func(specs ...string) string { return `{"dynamicTools":[` + strings.Join(specs, ",") + `]}` }
	unknown, known, a := `{"threadId":"`+unknownID+`"}`, `{"threadId":"`+id+`",`, function("a")
	for _, testCase := range [][3]string{
		{"thread/read", `{"threadId":"x"}`, "invalid thread id: "},
		{"thread/resume", `{"threadId":"x"}`, "invalid session id: "},
		{"thread/read", unknown, "thread not loaded: " + unknownID},
		{"thread/resume", unknown, "no rollout found for thread id " + unknownID},
		{"thread/fork", unknown, "no rollout found"},
		{"thread/archive", unknown, "no rollout found"},
		{"thread/delete", unknown, "no rollout found"},
		{"thread/unarchive", known + `"x":0}`, "no archived rollout found"},
		{"thread/resume", known + `"history":[]}`, "history must not be empty"},
		{"thread/rollback", known + `"numTurns":0}`, "numTurns must be >= 1"},
		{"thread/name/set", known + `"name":" "}`, "thread name must not be empty"},
		{"thread/turns/list", known + `"cursor":"x"}`, "invalid cursor: x"},
		{"thread/items/read", known + `"turnId":"t","itemIds":[]}`, "1 to 100"},
		{"thread/goal/set", known + `"objective":" "}`, "goal objective must not be empty"},
		{"thread/goal/set", known + `"objective":"o","tokenBudget":0}`, "must be positive"},
		{"thread/goal/set", known + `"status":"paused"}`, "no goal exists"},
		{"thread/metadata/update", known + `"gitInfo":{"sha":" "}}`, "gitInfo.sha must not be empty"},
		{"thread/list", `{"cursor":"x"}`, "invalid cursor: x"},
		{"thread/list", `{"excludedThreadIds":["x"]}`, "invalid thread id"},
		{"thread/list", `{"sortKey":"section_position"}`, "requires a section filter"},
		{"thread/search", `{"searchTerm":" "}`, "requires a non-empty searchTerm"},
		{"thread/start", tools(function("")), "dynamic tool name must not be empty"},
		{"thread/start", tools(function(" a")), "leading/trailing whitespace"},
		{"thread/start", tools(function("a.b")), "must match ^[a-zA-Z0-9_-]+$"},
		{"thread/start", tools(function(strings.Repeat("a", 129))), "at most 128 characters"},
		{"thread/start", tools(function("mcp__a")), "name is reserved: mcp__a"},
		{"thread/start", tools(function("exec_command")), "name is reserved: exec_command"},
		{"thread/start", tools(a, a), "duplicate dynamic tool name: a"},
		{"thread/start", tools(`{"name":"a","description":"","inputSchema":{},"deferLoading":true}`), "must include a namespace: a"},
		{"thread/start", tools(`{"name":"a","description":"","inputSchema":3}`), "input schema is not supported for a"},
		{"thread/start", tools(namespace(strings.Repeat("n", 65), "", a)), "namespace must be at most 64"},
		{"thread/start", tools(namespace("n", strings.Repeat("d", 1025), a)), "at most 1024 characters"},
		{"thread/start", tools(namespace("web", "", a)), "collides with a reserved"},
		{"thread/start", tools(namespace("n", "")), "at least one tool: n"},
		{"thread/start", tools(namespace("n", "", a), namespace("n", "", a)), "duplicate dynamic tool namespace: n"},
	} {
		_, failure := f.CallJSON(testCase[0], testCase[1])
		if failure == nil || !strings.Contains(failure.Message, testCase[2]) || failure.Kind() == "" ||
			failure.Code != protocol.CodeInvalidRequest {
			t.Errorf("%s %.80s returned %v, expected %q", testCase[0], testCase[1], failure, testCase[2])
		}
	}
	if _, failure := f.CallJSON("thread/start", tools(a, namespace("n", "", a, function("exec_command")))); failure != nil {
		t.Errorf("a namespace may reuse tool names: %v", failure)
	}
}
