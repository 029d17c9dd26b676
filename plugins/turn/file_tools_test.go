package turn_test

import (
	"os"
	"path/filepath"
	"testing"

	"spindle/internal/assert"
	"spindle/sdk/protocol"
	"spindle/sdk/sdktest"
	"spindle/sdk/sdktest/scripted"
)

const (
	qwenFullAccess = `{"model":"qwen3-coder","sandbox":"danger-full-access","approvalPolicy":"never"}`
	qwenReadOnly   = `{"model":"qwen3-coder","sandbox":"read-only","approvalPolicy":"on-request"}`
)

// runCall runs a turn with one call, and returns the call's output.
func (f *turnFixture) runCall(name, arguments string) string {
	f.t.Helper()
	f.runTurn(scripted.CallTool(name, arguments))
	return f.getLastToolOutput()
}

func (f *turnFixture) getDeclaredTools() protocol.Raw {
	return protocol.Member(f.getLastRequest().Body, "tools")
}

func TestFileTools_SelectedByModelOrSetting(t *testing.T) {
	f := startFixture(t, fullAccess, "")
	for params, hasFileTools := range map[string]bool{
		`{"model":"gpt-5.5"}`: false, `{"model":"openai/o3"}`: false, `{"model":"claude-sonnet-4-5"}`: true,
		`{"model":"gpt-5.5","config":{"tools.file_tools":true}}`:        true,
		`{"model":"qwen3","config":{"tools.file_tools.enabled":false}}`: false,
	} {
		f.startNewThread(params)
		f.runTurn()
		declared, omitted := `"name":"apply_patch"`, `"name":"edit_file"`
		if hasFileTools {
			declared, omitted = omitted, declared
		}
		assert.Contains(t, f.getDeclaredTools(), declared)
		assert.NotContains(t, f.getDeclaredTools(), omitted)
	}
}

func TestFileTools_ReadEditWriteSearch(t *testing.T) {
	f := startFixture(t, qwenFullAccess, "")
	path := f.joinWorkPath("it's é.txt")
	sdktest.WriteFile(t, path, "\ufeffone\r\ntwo é\r\nthree\r\ntwo\r\n")
	const pathMember = `{"path":"it's é.txt"`
	assert.Equal(t, "first page", f.runCall("read_file", pathMember+`,"limit":"2"}`),
		"1\tone\n2\ttwo é\n[The file continues: use offset 3.]")
	assert.Equal(t, "last page", f.runCall("read_file", pathMember+`,"offset":3.0}`), "3\tthree\n4\ttwo\n")
	assert.Contains(t, sdktest.JSON(t, getCompletedItems[commandItem](f)[0].CommandActions), `"type":"read"`)
	assert.Contains(t, f.runCall("read_file", `{"path":"absent"}`), "cannot read", "List its directory")

	assert.Contains(t, f.runCall("edit_file", pathMember+`,"old_text":"two","new_text":"2"}`), "lines 2, 4", "replace_all")
	assert.Contains(t, f.runCall("edit_file", pathMember+`,"old_text":"thre3","new_text":"2"}`), "3\tthree")
	assert.Contains(t, f.runCall("edit_file", pathMember+`,"old_text":"é\nthree","new_text":"ü\n3"}`), "Success")
	assert.Contains(t, f.runCall("edit_file", pathMember+`,"old_text":"two","new_text":"2","replace_all":"true"}`), "Success")
	assert.Equal(t, "edited file", sdktest.ReadFile(t, path), "\ufeffone\r\n2 ü\r\n3\r\n2\r\n")
	f.runCall("write_file", pathMember+`,"content":"needle\n"}`)
	assert.Equal(t, "overwritten file", sdktest.ReadFile(t, path), "\ufeffneedle\r\n")
	f.runCall("write_file", `{"path":"src/a.go","content":"x\nneedle"}`)
	assert.Equal(t, "new file", sdktest.ReadFile(t, f.joinWorkPath("src/a.go")), "x\nneedle")
	assert.Equal(t, "fileChange items", len(getCompletedItems[*protocol.ThreadItemFileChange](f)), 4)

	assert.Equal(t, "matches", f.runCall("search_files", `{"pattern":"ne+dle","glob":"**/*.{go,ts}"}`), "src/a.go:2:needle\n")
	assert.Equal(t, "shell syntax in a pattern", f.runCall("search_files", `{"pattern":"'; touch made; '"}`), "No line matches.")
	assert.Equal(t, "made exists", pathExists(f.joinWorkPath("made")), false)
}

func TestFileTools_SandboxAndApprovals(t *testing.T) {
	t.Parallel()
	home := t.TempDir()
	sdktest.WriteFile(t, filepath.Join(home, ".ssh/id_ed25519"), "dummy-secret\n")
	sdktest.WriteFile(t, filepath.Join(home, ".npmrc"), "color=false\n_authToken=dummy-secret\n")
	f := startFixtureWith(t, qwenReadOnly, sdktest.Options{Env: []string{"HOME=" + home}})
	assert.NoError(t, os.Symlink(filepath.Join(home, ".ssh/id_ed25519"), f.joinWorkPath("link")))
	assert.Contains(t, f.runCall("read_file", `{"path":"link"}`), "cannot read")
	assert.Contains(t, f.runCall("edit_file", `{"path":"link","old_text":"dummy","new_text":"x"}`), "does not allow reading")
	f.runCall("read_file", `{"path":"`+home+`/.npmrc"}`)
	f.runCall("search_files", `{"pattern":"dummy","path":"`+home+`"}`)
	assert.NotContains(t, f.getLastRequest().Body, "dummy-secret")

	f.queueResponses(scripted.CallTool("write_file", `{"path":"a","content":"1"}`),
		scripted.CallTool("write_file", `{"path":"b","content":""}`))
	f.startTurn()
	f.answerPatchApproval(protocol.FileChangeApprovalDecisionDecline)
	f.answerPatchApproval(protocol.FileChangeApprovalDecisionAccept)
	f.awaitTurnEnd(protocol.TurnStatusCompleted)
	assert.Equal(t, "a and b exist", []bool{pathExists(f.joinWorkPath("a")), pathExists(f.joinWorkPath("b"))}, []bool{false, true})

	f.startNewThread(`{"model":"qwen3-coder","approvalPolicy":"untrusted"}`)
	assert.Equal(t, "a read under untrusted", runAndDecline(f, scripted.CallTool("read_file", `{"path":"b"}`)), "prompted")
}

func TestFileTools_HooksForPatchesAndCommandsApply(t *testing.T) {
	f := startWithHooks(t, qwenFullAccess,
		"PreToolUse", `case $(cat) in *'"apply_patch"'*'File: guarded'*|*'"Bash"'*guarded*) echo NOT THAT >&2; exit 2;; esac`)
	sdktest.WriteFile(t, f.joinWorkPath("guarded"), "one\n")
	for _, name := range []string{"read_file", "search_files", "edit_file", "write_file"} {
		const arguments = `{"path":"guarded","pattern":"o","old_text":"one","new_text":"two","content":"two"}`
		assert.Contains(t, f.runCall(name, arguments), "blocked by PreToolUse hook: NOT THAT")
	}
	assert.Equal(t, "file", sdktest.ReadFile(t, f.joinWorkPath("guarded")), "one\n")
}

func TestFileTools_ClientToolTakesPrecedence(t *testing.T) {
	const declaration = `{"type":"function","name":"read_file","description":"THE CLIENT'S","inputSchema":{"type":"object"}}`
	f := startFixture(t, `{"model":"qwen3-coder","dynamicTools":[`+declaration+`]}`, "")
	f.queueResponses(scripted.CallTool("read_file", `{"path":"a"}`))
	f.startTurn()
	sdktest.AwaitRequest(f, protocol.ItemToolCall).Answer(protocol.DynamicToolCallResponse{Success: true})
	f.awaitTurnEnd(protocol.TurnStatusCompleted)
	assert.Contains(t, f.getDeclaredTools(), "THE CLIENT'S", `"name":"edit_file"`)
}
