package thread_test

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/klauspost/compress/zstd"

	"spindle/internal/assert"
	"spindle/sdk/protocol"
	"spindle/sdk/sdktest"
)

func formatCodexID(n int) string { return fmt.Sprintf("01900000-0000-7000-8000-%012d", n) }

func formatLogLine(kind, payload string) string {
	return fmt.Sprintf(`{"timestamp":"2026-05-01T10:00:00Z","type":%q,"payload":%s}`+"\n", kind, payload)
}

func formatLogMeta(more string) string {
	return formatLogLine("session_meta", `{"timestamp":"2026-05-01T09:00:00Z","cwd":"/","source":"cli","model_provider":"local"`+more+`}`)
}

func formatLogMessage(role, text string) string {
	const format = `{"type":"message","role":%q,"content":[{"type":"input_text","text":%q}],` +
		`"internal_chat_message_metadata_passthrough":{}}`
	return formatLogLine("response_item", fmt.Sprintf(format, role, text))
}

// formatLogTurn returns the log lines of a turn whose id is its prompt.
func formatLogTurn(prompt string) string {
	event := func(kind, more string) string {
		return formatLogLine("event_msg", fmt.Sprintf(`{"type":%q,"turn_id":%q%s}`, kind, prompt, more))
	}
	return event("task_started", "") + formatLogMessage("user", prompt) +
		event("item_completed", fmt.Sprintf(`,"item":{"type":"UserMessage","id":"u","content":[{"type":"text","text":%q}]}`, prompt)) +
		event("item_completed", `,"item":{"type":"AgentMessage","id":"a","content":[{"type":"Text","text":"ok"}]}`) +
		formatLogMessage("assistant", "ok to "+prompt) + event("task_complete", "")
}

func getLogPath(home, dir, ids string) string {
	return filepath.Join(home, dir, "rollout-2026-05-01T09-00-00-"+ids+".jsonl")
}

func runImport(t *testing.T, home string) (output string, ok bool) {
	t.Helper()
	getStoreLocation(t, home)
	cmd := exec.Command(sdktest.Binary(t), "import")
	cmd.Env = append(cmd.Environ(), "CODEX_HOME="+home)
	text, err := cmd.CombinedOutput()
	return string(text), err == nil
}

func TestImport_EveryLogFormat(t *testing.T) {
	t.Parallel()
	home := t.TempDir()
	write := func(dir, ids, content string) { sdktest.WriteFile(t, getLogPath(home, dir, ids), content) }
	basedOn := func(n int, prefix string) string {
		return formatLogMeta(fmt.Sprintf(`,"history_base":{"thread_id":%q,"end_byte_offset":%d}`, formatCodexID(n), len(prefix)))
	}
	legacy := func(prompt string) string {
		return formatLogMessage("user", prompt) + formatLogLine("event_msg", `{"type":"user_message","message":"`+prompt+`"}`) +
			formatLogLine("event_msg", `{"type":"agent_message","message":"ok"}`)
	}
	const day = "sessions/2026/05/01"
	first := formatLogMeta("") + formatLogTurn("one")
	write(day, formatCodexID(1), first+formatLogTurn("two"))
	write(day, formatCodexID(1)+"_"+formatCodexID(9), basedOn(1, first)+formatLogTurn("instead"))
	write("archived_sessions", formatCodexID(2), basedOn(1, first+formatLogTurn("two"))+formatLogTurn("forked"))
	write(day, formatCodexID(3),
		formatLogMeta("")+legacy("old")+legacy("undone")+formatLogLine("event_msg", `{"type":"thread_rolled_back","num_turns":1}`))
	write(day, formatCodexID(4),
		"\uFEFF"+strings.ReplaceAll(formatLogMeta("")+"\n"+formatLogTurn("café"), "\n", "\r\n")+"garbage\n"+`{"timestamp":"2026-`)
	write(day, formatCodexID(5), "not a log\n")
	write(day, formatCodexID(6), basedOn(6, ""))
	sdktest.WriteFile(t, filepath.Join(home, "session_index.jsonl"),
		fmt.Sprintf(`{"id":%[1]q,"thread_name":"Old"}`+"\n"+`{"id":%[1]q,"thread_name":"New"}`, formatCodexID(1)))

	output, ok := runImport(t, home)
	assert.Equal(t, "success", ok, false)
	assert.Contains(t, output, "6 of 6 threads", "added: 4\n", "unreadable: 2\n", "records skipped: 1\n",
		formatCodexID(5)+".jsonl: the log does not begin", "refers back")
	output, _ = runImport(t, home)
	assert.Contains(t, output, "added: 0\n", "unchanged: 4\n", "unreadable: 2\n")

	f := newFixtureWith(t, sdktest.Options{Home: home})
	assert.Equal(t, "list", f.listThreads(protocol.ThreadListParams{}), []string{formatCodexID(4), formatCodexID(3), formatCodexID(1)})
	assert.Equal(t, "archived", f.listThreads(protocol.ThreadListParams{Archived: new(true)}), []string{formatCodexID(2)})
	assert.Equal(t, "name", *f.readThread(formatCodexID(1)).Name, "New")
	for n, expected := range map[int]string{1: "one ok instead ok", 2: "one ok two ok forked ok", 3: "old ok", 4: "café ok"} {
		assert.Equal(t, "items", strings.Join(listItemTexts(f.readThread(formatCodexID(n)).Turns), " "), expected)
	}
	assert.Equal(t, "search", f.searchThreads("CAFÉ"), []string{formatCodexID(4)})
	byPath := sdktest.Call(f, protocol.ThreadResume,
		protocol.ThreadResumeParams{Path: new(getLogPath(home, day, formatCodexID(3)))}).Thread.ID
	f.RunTurn(byPath, "more")
	assert.Equal(t, "the model's input",
		[]bool{
			f.modelInputContains(`"old"`), f.modelInputContains("undone"), f.modelInputContains("passthrough"),
		}, []bool{true, false, false})
}

func TestImport_AppliesLaterChanges(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	id, log := formatCodexID(1), formatLogMeta("")
	path := getLogPath(f.Home, "sessions", id)
	appendLog := func(lines string) {
		log += lines
		sdktest.WriteFile(t, path+".new", log)
		assert.NoError(t, os.Rename(path+".new", path))
	}
	appendLog(formatLogTurn("one"))
	sdktest.WaitUntil(t, "the import", func() bool { return slices.Equal(f.listThreads(protocol.ThreadListParams{}), []string{id}) })
	appendLog(formatLogTurn("two"))
	assert.Equal(t, "on resume", listItemTexts(f.resumeThread(id).Thread.Turns), []string{"one", "ok", "two", "ok"})
	f.RunTurn(id, "here")
	assert.Equal(t, "the model's input", []bool{f.modelInputContains("ok to one"), f.modelInputContains("ok to two")}, []bool{true, true})

	appendLog(formatLogLine("event_msg", `{"type":"something_new"}`))
	output, _ := runImport(t, f.Home)
	assert.Contains(t, output, "unchanged: 1\n")
	appendLog(formatLogTurn("there"))
	var fork []string
	sdktest.WaitUntil(t, "the fork", func() bool {
		fork = f.listThreads(protocol.ThreadListParams{ExcludedThreadIDs: []string{id}})
		return fork != nil
	})
	appendLog(formatLogTurn("further"))
	runImport(t, f.Home)
	assert.Equal(t, "Spindle's", listItemTexts(f.readThread(id).Turns)[4:], []string{"here", "re: here"})
	assert.Equal(t, "Codex's", listItemTexts(f.readThread(fork[0]).Turns)[4:], []string{"there", "ok", "further", "ok"})
	assert.Equal(t, "forked from", f.readThread(fork[0]).ForkedFromID, &id)

	assert.Equal(t, "Codex's file", sdktest.ReadFile(t, path), log)
	for _, thread := range append(fork, id) {
		sdktest.Call(f, protocol.ThreadDelete, protocol.ThreadDeleteParams{ThreadID: thread})
	}
	runImport(t, f.Home)
	sdktest.CallError(f, protocol.ThreadResume, protocol.ThreadResumeParams{ThreadID: id}, "no rollout found")
	assert.Equal(t, "threads after the reimport", f.listThreads(protocol.ThreadListParams{}), nil)
	assertErased(t, f, "ok to one")
}

func TestImport_CompressedLogs(t *testing.T) {
	t.Parallel()
	home, first := t.TempDir(), formatLogMeta("")+formatLogTurn("one")
	encoder, err := zstd.NewWriter(nil)
	assert.NoError(t, err)
	compressed := string(encoder.EncodeAll([]byte(first+formatLogTurn("two")), nil))
	sdktest.WriteFile(t, getLogPath(home, "sessions", formatCodexID(1))+".zst", compressed)
	sdktest.WriteFile(t, getLogPath(home, "sessions", formatCodexID(2)),
		formatLogMeta(fmt.Sprintf(`,"history_base":{"thread_id":%q,"end_byte_offset":%d}`, formatCodexID(1), len(first))))
	sdktest.WriteFile(t, getLogPath(home, "sessions", formatCodexID(3))+".zst", compressed[:len(compressed)/2])
	output, _ := runImport(t, home)
	assert.Contains(t, output, "added: 2\n", "unreadable: 1\n")
	f := newFixtureWith(t, sdktest.Options{Home: home})
	assert.Equal(t, "compressed", listItemTexts(f.readThread(formatCodexID(1)).Turns), []string{"one", "ok", "two", "ok"})
	assert.Equal(t, "its fork", listItemTexts(f.readThread(formatCodexID(2)).Turns), []string{"one", "ok"})
}

func TestImport_PermissionsRestrictedBetweenTurns(t *testing.T) {
	t.Parallel()
	home := t.TempDir()
	log := formatLogMeta("") +
		formatLogLine("turn_context", `{"sandbox_policy":{"type":"danger-full-access"},"permission_profile":{"type":"disabled"}}`) +
		formatLogTurn("one")
	sdktest.WriteFile(t, getLogPath(home, "sessions", formatCodexID(1)), log)
	runImport(t, home)
	log += formatLogLine("event_msg", `{"type":"thread_settings_applied",`+
		`"thread_settings":{"permission_profile":{"type":"managed"}}}`)
	sdktest.WriteFile(t, getLogPath(home, "sessions", formatCodexID(1)), log)
	assert.Contains(t, sdktest.JSON(t, newFixtureWith(t, sdktest.Options{Home: home}).resumeThread(formatCodexID(1)).Sandbox), "readOnly")
}

func TestImport_DamagedCodexDatabase(t *testing.T) {
	t.Parallel()
	home := t.TempDir()
	sdktest.WriteFile(t, getLogPath(home, "sessions", formatCodexID(1)), formatLogMeta("")+formatLogTurn("one"))
	sdktest.WriteFile(t, filepath.Join(home, "goals_1.sqlite"), strings.Repeat("not a database", 100))
	output, ok := runImport(t, home)
	assert.Equal(t, "success", ok, false)
	assert.Contains(t, output, "added: 1\n", "goals_1.sqlite: ")
}
