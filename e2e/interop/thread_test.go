//go:build interop

package interop

import (
	"fmt"
	"io/fs"
	"path/filepath"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp/cmpopts"

	"spindle/internal/assert"
	"spindle/sdk/protocol"
	"spindle/sdk/sdktest"
	"spindle/sdk/sdktest/scripted"
)

// fillCodexHome creates threads of every kind in Codex. It returns the ids of the thread with the most item types
// and of the reverted thread.
func fillCodexHome(codex *sdktest.Server, model *scripted.Model) (fullThreadID, reverted string) {
	fullThreadID = codex.StartThread(
		protocol.ThreadStartParams{
			Sandbox:        new(protocol.SandboxModeDangerFullAccess),
			ApprovalPolicy: protocol.AskForApprovalName("never"),
		},
	)
	model.Reply(scripted.Reason("hm"), scripted.Run("echo hello"))
	model.Reply(scripted.Patch("*** Begin Patch\n*** Add File: a.txt\n+x\n*** End Patch"))
	model.Reply(scripted.Say("first answer"))
	codex.RunTurn(fullThreadID, "Première question")
	second := codex.RunTurn(fullThreadID, "second question").ID
	model.Reply(scripted.Status(400, "refused"))
	codex.AwaitTurn(codex.StartTurn(fullThreadID, "a failure"))
	sdktest.Call(codex, protocol.ThreadNameSet, protocol.ThreadSetNameParams{ThreadID: fullThreadID, Name: "Named"})

	fork := func() string {
		id := sdktest.Call(
			codex,
			protocol.ThreadFork,
			protocol.ThreadForkParams{ThreadID: fullThreadID, LastTurnID: &second, ExcludeTurns: true},
		).Thread.ID
		codex.RunTurn(id, "in a fork")
		return id
	}
	sdktest.Call(codex, protocol.ThreadArchive, protocol.ThreadArchiveParams{ThreadID: fork()})
	reverted = fork()
	sdktest.Call(codex, protocol.ThreadRevert, protocol.ThreadRevertParams{ThreadID: reverted, BeforeTurnID: second})
	codex.RunTurn(reverted, "after the revert")
	return fullThreadID, reverted
}

// readListedThreads reads every thread that server lists, with its turns.
func readListedThreads(server *sdktest.Server) map[string]protocol.Thread {
	all := map[string]protocol.Thread{}
	for keyPrefix, archived := range map[string]bool{"active ": false, "archived ": true} {
		threads := sdktest.Call(server, protocol.ThreadList, protocol.ThreadListParams{Archived: &archived, UseStateDbOnly: true}).Data
		for _, listed := range threads {
			all[keyPrefix+listed.ID] = sdktest.Call(
				server,
				protocol.ThreadRead,
				protocol.ThreadReadParams{ThreadID: listed.ID, IncludeTurns: true},
			).Thread
		}
	}
	return all
}

func readFilesOutsideSpindle(t *testing.T, home string) map[string]string {
	files := map[string]string{}
	assert.NoError(t, filepath.WalkDir(home, func(path string, entry fs.DirEntry, err error) error {
		if path == filepath.Join(home, "spindle") {
			return filepath.SkipDir
		}
		if err == nil && entry.Type().IsRegular() {
			files[path] = sdktest.ReadFile(t, path)
		}
		return err
	}))
	return files
}

func TestImport_CodexThreads(t *testing.T) {
	t.Parallel()
	model := sdktest.NewModel(t)
	model.Script(func(scripted.Request) []scripted.Step { return []scripted.Step{scripted.Say("an answer")} })
	codex := sdktest.Start(t, sdktest.Options{Binary: getPeerBinary(t), Model: model})
	fullThreadID, reverted := fillCodexHome(codex, model)
	sdktest.Call(codex, protocol.ThreadGoalSet,
		protocol.ThreadGoalSetParams{ThreadID: fullThreadID, Objective: new("win"), Status: new(protocol.ThreadGoalStatusPaused)})
	sdktest.Call(
		codex,
		protocol.ThreadSectionMove,
		protocol.ThreadSectionMoveParams{
			ThreadID:  fullThreadID,
			SectionID: &sdktest.Call(codex, protocol.ThreadSectionList, protocol.ThreadSectionListParams{}).Data[0].ID,
		},
	)
	expected := readListedThreads(codex)
	confined := codex.StartThread(
		protocol.ThreadStartParams{Sandbox: new(protocol.SandboxModeWorkspaceWrite), HistoryMode: new(protocol.ThreadHistoryModeLegacy)},
	)
	codex.RunTurn(confined, "in the old format")
	codex.Stop()
	files := readFilesOutsideSpindle(t, codex.Home)

	spindle := sdktest.Start(t, sdktest.Options{Home: codex.Home, Work: codex.Work})
	var actual map[string]protocol.Thread
	sdktest.WaitUntil(t, "four threads", func() bool {
		actual = readListedThreads(spindle)
		return len(actual) == 4 && actual["active "+fullThreadID].Section != nil
	})
	delete(actual, "active "+confined)
	assert.Equal(
		t,
		"threads",
		actual,
		expected,
		cmpopts.EquateEmpty(),
		// Codex has the threads loaded, and its timestamps differ slightly from those in its log.
		cmpopts.IgnoreFields(
			protocol.Thread{},
			"Path",
			"Status",
			"Environments",
			"CanAcceptDirectInput",
			"DaybreakProgramPropagationEnrolled",
			"CreatedAt",
			"UpdatedAt",
			"RecencyAt",
		),
		cmpopts.IgnoreFields(protocol.Turn{}, "StartedAt", "CompletedAt"),
	)

	for id, sandbox := range map[string]string{fullThreadID: "dangerFullAccess", reverted: "dangerFullAccess", confined: "workspaceWrite"} {
		resumed := sdktest.Call(spindle, protocol.ThreadResume, protocol.ThreadResumeParams{ThreadID: id})
		if policy := sdktest.JSON(t, resumed.Sandbox); !strings.Contains(policy, sandbox) || len(resumed.Thread.Turns[0].Items) < 2 {
			t.Errorf("resumed with %s, expected %s: %s", policy, sandbox, sdktest.JSON(t, resumed.Thread.Turns))
		}
	}
	spindle.RunTurn(reverted, "now in Spindle")
	requests := model.Requests()
	expectedTexts := map[string]bool{"Première question": true, "first answer": true, "after the revert": true, "second question": false}
	for text, isExpected := range expectedTexts {
		assert.Equal(t, "the model input contains "+text, strings.Contains(string(requests[len(requests)-1].Body), text), isExpected)
	}
	goal := sdktest.Call(spindle, protocol.ThreadGoalGet, protocol.ThreadGoalGetParams{ThreadID: fullThreadID}).Goal
	assert.Equal(t, "objective", protocol.Deref(goal).Objective, "win")
	spindle.Stop()
	assert.Equal(t, "Codex's files", readFilesOutsideSpindle(t, codex.Home), files)
}

// readDatabaseMetadata returns, as JSON, the thread metadata that Codex stores only in its databases.
func readDatabaseMetadata(t *testing.T, server *sdktest.Server, id string) string {
	thread := sdktest.Call(server, protocol.ThreadRead, protocol.ThreadReadParams{ThreadID: id}).Thread
	projects := sdktest.Call(server, protocol.ProjectList, protocol.ProjectListParams{}).Data
	for i := range projects {
		projects[i].RecencyAt = nil // the servers' timestamps differ slightly
	}
	return sdktest.JSON(t, []any{
		thread.Section, thread.SectionEnteredAt, thread.ProjectID, projects,
		sdktest.Call(server, protocol.ThreadGoalGet, protocol.ThreadGoalGetParams{ThreadID: id}).Goal,
		sdktest.Call(server, protocol.ThreadSectionList, protocol.ThreadSectionListParams{}).Data,
		sdktest.Call(server, protocol.ThreadAttachmentList, protocol.ThreadAttachmentListParams{ThreadID: id}).Data,
	})
}

func TestImport_MetadataFromRunningCodex(t *testing.T) {
	t.Parallel()
	model := sdktest.NewModel(t)
	model.Reply(scripted.Say("an answer"))
	codex := sdktest.Start(t, sdktest.Options{Binary: getPeerBinary(t), Model: model})
	id := codex.StartThread(protocol.ThreadStartParams{})
	codex.RunTurn(id, "hello")
	section := sdktest.Call(
		codex,
		protocol.ThreadSectionCreate,
		protocol.ThreadSectionCreateParams{Name: "Später", Appearance: &protocol.ThreadSectionAppearance{Color: new("red")}},
	).Section.ID
	sdktest.Call(codex, protocol.ThreadSectionMove, protocol.ThreadSectionMoveParams{ThreadID: id, SectionID: &section})
	sdktest.Call(
		codex,
		protocol.ProjectImport,
		protocol.ProjectImportParams{
			Name:           "P",
			IdempotencyKey: "k",
			Roots:          []protocol.ProjectRoot{{Path: "/b"}, {Path: "/a"}},
			Threads:        []string{id},
		},
	)
	sdktest.Call(codex, protocol.ThreadGoalSet,
		protocol.ThreadGoalSetParams{ThreadID: id, Objective: new("win"), Status: new(protocol.ThreadGoalStatusUsageLimited)})
	sdktest.Call(codex, protocol.ThreadAttachmentAdd,
		protocol.ThreadAttachmentAddParams{ThreadID: id, AttachmentType: "pr", IdentityKey: "1", Payload: protocol.Raw(`{"a":1}`)})

	spindle := sdktest.Start(t, sdktest.Options{Home: codex.Home, Work: codex.Work})
	awaitSameMetadata := func() {
		expected := readDatabaseMetadata(t, codex, id)
		sdktest.WaitUntil(t, expected, func() bool {
			sdktest.Call(spindle, protocol.ThreadList, protocol.ThreadListParams{})
			return readDatabaseMetadata(t, spindle, id) == expected
		})
	}
	awaitSameMetadata()
	sdktest.Call(codex, protocol.ThreadGoalClear, protocol.ThreadGoalClearParams{ThreadID: id})
	sdktest.Call(codex, protocol.ThreadSectionMove, protocol.ThreadSectionMoveParams{ThreadID: id})
	sdktest.Call(codex, protocol.ThreadAttachmentRemove,
		protocol.ThreadAttachmentRemoveParams{ThreadID: id, AttachmentType: "pr", IdentityKey: "1"})
	awaitSameMetadata()
}

func TestImport_McpToolCalls(t *testing.T) {
	t.Parallel()
	codex := startMcpThread(
		t,
		sdktest.Options{Binary: getPeerBinary(t)},
		fmt.Sprintf(
			"command = 'node'\nargs = [%q]\nrequired = true\nstartup_timeout_sec = 60\ndefault_tools_approval_mode = 'approve'\n",
			getMcpProgramPath(t, "server-everything"),
		),
	)
	codex.callInTurn("echo", `{"message":"hi"}`)
	codex.callInTurn("get_structured_content", `{"location":"Chicago"}`)
	codex.callInTurn("get_sum", `{"a":"not a number"}`)
	listToolCalls := func(server *sdktest.Server) (all []protocol.ThreadItem) {
		turns := sdktest.Call(server, protocol.ThreadRead, protocol.ThreadReadParams{ThreadID: codex.id, IncludeTurns: true}).Thread.Turns
		for _, turn := range turns {
			all = append(all, turn.Items[1])
		}
		return all
	}
	expected := listToolCalls(codex.Server)
	codex.Stop()
	if count := strings.Count(sdktest.JSON(t, expected), `"type":"mcpToolCall"`); count != 3 {
		t.Fatalf("Codex made %d calls: %s", count, sdktest.JSON(t, expected))
	}
	assert.Equal(t, "imported calls", listToolCalls(sdktest.Start(t, sdktest.Options{Home: codex.Home, Work: codex.Work})), expected)
}
