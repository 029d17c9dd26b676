package patch_test

import (
	"fmt"
	"os"
	"strings"
	"testing"

	"spindle"
	"spindle/internal/assert"
	"spindle/sdk/protocol"
	"spindle/sdk/sdktest"
	"spindle/sdk/sdktest/scripted"
)

// agentFixture is the real binary with a scripted model and one thread.
type agentFixture struct {
	*sdktest.Server
	model    *scripted.Model
	threadID string
}

func startAgent(t *testing.T, mode protocol.SandboxMode, files fileTree) *agentFixture {
	f := &agentFixture{model: sdktest.NewModel(t)}
	const config = "[sandbox_workspace_write]\nexclude_slash_tmp = true\nexclude_tmpdir_env_var = true\n"
	// The crash tests kill the plugin at each of its file operations, so they omit a snapshot's.
	hostConfig := strings.Replace(spindle.DefaultConfig, "{bundled: exec}", "{bundled: exec, settings: {snapshots: {enabled: false}}}", 1)
	f.Server = sdktest.Start(t, sdktest.Options{Model: f.model, Work: createTree(t, files), Config: config, HostConfig: hostConfig})
	f.threadID = f.StartThread(protocol.ThreadStartParams{Sandbox: &mode, ApprovalPolicy: protocol.AskForApprovalOnRequest})
	return f
}

func (f *agentFixture) scriptPatch(body string) {
	f.model.Reply(scripted.Patch("*** Begin Patch\n" + body + "\n*** End Patch"))
	f.model.Reply(scripted.Say("done"))
}

func (f *agentFixture) startPatch(body string) (turnID string) {
	f.scriptPatch(body)
	return f.StartTurn(f.threadID, "go")
}

func (f *agentFixture) awaitToolOutput(turnID string) string {
	f.AwaitTurn(turnID)
	requests := f.model.Requests()
	return requests[len(requests)-1].Last().Text()
}

func (f *agentFixture) runPatch(body string) string { return f.awaitToolOutput(f.startPatch(body)) }

const (
	twoFunctions = "def first():\n    return 1\n\ndef second():\n    return 2\n"
	twoClasses   = "class A:\n  def f():\n    x\nclass B:\n  def f():\n    x\nclass C:\n  def f():\n    x\n"
	makefile     = "all:\n\techo one\n\techo two\n"
	shiftJIS     = "// \x90\xdd\x92\xe8\nint a;\n"
)

func TestPatch_WritesExactBytes(t *testing.T) {
	t.Parallel()
	f := startAgent(t, protocol.SandboxModeWorkspaceWrite, nil)
	for name, c := range map[string]struct{ before, hunks, after string }{
		"insertion after an anchor": {
			twoFunctions, "@@ def first():\n+    log()", "def first():\n    log()\n    return 1\n\ndef second():\n    return 2\n",
		},
		"nested anchors": {
			twoClasses, "@@ class B:\n@@ def f():\n+    y",
			"class A:\n  def f():\n    x\nclass B:\n  def f():\n    y\n    x\nclass C:\n  def f():\n    x\n",
		},
		"repeated anchor, unique lines": {" f\na\n f\nb\n", "@@ f\n-b\n+c", " f\na\n f\nc\n"},
		"anchor and end of file":        {"a\nb\n", "@@ a\n+c\n*** End of File", "a\nb\nc\n"},
		"spaces for tabs": {
			makefile, " all:\n     echo one\n-    echo two\n+    echo three", "all:\n\techo one\n\techo three\n",
		},
		"ASCII in Shift-JIS":      {shiftJIS, "-int a;\n+int b;", "// \x90\xdd\x92\xe8\nint b;\n"},
		"no final newline":        {"one\ntwo\nthree", "-one\n+ONE", "ONE\ntwo\nthree"},
		"last line replaced":      {"one\ntwo", "-two\n+TWO", "one\nTWO"},
		"final newline requested": {"one\r\ntwo", " two\n+", "one\r\ntwo\r\n"},
		"lone CR":                 {"a\r\nb\rc\r\n", " a\n b\n-c\n+C", "a\r\nb\rC\r\n"},
		"CR as data":              {"a\rb\nc\n", "-a\rb\n+d", "d\nc\n"},
		"copied byte order mark":  {"\ufeffa\n", "-\ufeffa\n+\ufeffb", "\ufeffb\n"},
	} {
		sdktest.WriteFile(t, f.Work+"/f", c.before)
		assert.Contains(t, f.runPatch("*** Update File: f\n"+c.hunks), "Success")
		assert.Equal(t, name, readTree(t, f.Work), fileTree{"f": c.after})
	}
}

func TestPatch_RejectsWithNextStep(t *testing.T) {
	t.Parallel()
	f := startAgent(t, protocol.SandboxModeWorkspaceWrite, fileTree{"other": "text\n"})
	for name, c := range map[string]struct{ before, hunks, message string }{
		"inexact, two candidates": {
			"def f():\n\tif a:\n\t\tclose()\n\tif b:\n\t\tif c:\n\t\t\tclose()\n", "-            close()",
			`ambiguous between line 3 ("\t\tclose()") and line 6 ("\t\t\tclose()"). Copy the lines exactly`,
		},
		"trailing space, two candidates": {"x \nx  \n", "-x", "ambiguous between line 1"},
		"punctuation, two candidates":    {"‘x’\n‘x’\n", "-'x'", "ambiguous between line 1"},
		"ambiguous anchor, insertion":    {twoClasses, "@@ def f():\n+    y", "ambiguous between line 2"},
		"ambiguous anchor, replacement":  {twoClasses, "@@ def f():\n-    x\n+    y", "ambiguous between line 3"},
		"anchor repeated in the hunk":    {"f\nx\nf\nx\n", "@@ f\n f\n-x\n+y", "ambiguous between line 1"},
		"unknown indentation level":      {makefile, "     echo one\n+        more", "From line 2 the file has:\n\techo one"},
		"trimmed lines":                  {makefile, "-echo one\n+echo 1", "with the file's tabs and spaces"},
		"misindented anchor":             {makefile, "@@     echo one\n+    more", "with the file's tabs and spaces"},
		"absent empty line":              {"a\nb\n", " a\n \n+c", "The closest lines of the file are:\n1\ta\n2\tb"},
		"UTF-8 in Shift-JIS":             {shiftJIS, " int a;\n+// 合計", "not UTF-8, so the non-ASCII line '// 合計'"},
		"UTF-8 in ISO-2022-JP":           {"\x1b$B@_Dj\x1b(B\n", "+合計", "Add only ASCII"},
		"ASCII in UTF-16":                {"\xff\xfea\x00\n\x00", "+b", "a command that keeps its encoding"},
		"UTF-16 without a mark":          {"a\x00\n\x00", "+b", "a command that keeps its encoding"},
		"move onto a file":               {"a\n", "*** Move to: other", "add '*** Delete File: "},
	} {
		sdktest.WriteFile(t, f.Work+"/f", c.before)
		assert.Contains(t, f.runPatch("*** Update File: f\n"+c.hunks), c.message)
		assert.Equal(t, name, readTree(t, f.Work), fileTree{"f": c.before, "other": "text\n"})
	}
}

func TestPatch_ItemShowsReplacedText(t *testing.T) {
	t.Parallel()
	f := startAgent(t, protocol.SandboxModeWorkspaceWrite, fileTree{"notes.md": "uncommitted\n", "a": "source\n", "b": "destination\n"})
	output := f.runPatch("*** Add File: notes.md\n+new\n*** Update File: a\n*** Move to: b\n*** Delete File: b")
	assert.Contains(t, output, "M notes.md\nM b\nD b\n")
	assert.Equal(t, "files", readTree(t, f.Work), fileTree{"notes.md": "new\n", "b": "source\n"})
	started := sdktest.Await(f, protocol.ItemStartedEvent, func(n protocol.ItemStartedNotification) bool {
		_, ok := n.Item.(*protocol.ThreadItemFileChange)
		return ok
	})
	assert.Equal(t, "changes", started.Item.(*protocol.ThreadItemFileChange).Changes[1:], []protocol.FileUpdateChange{
		{Path: f.Work + "/b", Kind: &protocol.PatchChangeKindDelete{}, Diff: "destination\n"},
		{Path: f.Work + "/notes.md", Kind: &protocol.PatchChangeKindUpdate{}, Diff: "@@ -1 +1 @@\n-uncommitted\n+new\n"},
	})
}

func TestPatch_KeepsFileSavedDuringApproval(t *testing.T) {
	t.Parallel()
	const original = "a\nb\nc\n"
	f := startAgent(t, protocol.SandboxModeReadOnly, fileTree{"source": original})
	approveAfterSave := func(body, name, saved string) string {
		turnID := f.startPatch(body)
		request := sdktest.AwaitRequest(f, protocol.ItemFileChangeRequestApproval)
		sdktest.WriteFile(t, f.Work+"/"+name, saved)
		request.Answer(protocol.FileChangeRequestApprovalResponse{Decision: protocol.FileChangeApprovalDecisionAccept})
		return f.awaitToolOutput(turnID)
	}
	const changed = "changed after the patch was shown to the user. Read it again"
	for index, c := range []struct {
		body, message string
		exists        bool
	}{
		{"*** Add File: %s\n+new", changed, false},
		{"*** Add File: %s\n+new", changed, true},
		{"*** Delete File: %s", changed, true},
		{"*** Update File: %s\n-b\n+B", changed, true},
		{"*** Update File: source\n*** Move to: %s", "already exists", false},
		{"*** Delete File: %[1]s\n*** Update File: source\n*** Move to: %[1]s", changed, true},
	} {
		name := fmt.Sprint("file", index)
		if c.exists {
			sdktest.WriteFile(t, f.Work+"/"+name, original)
		}
		assert.Contains(t, approveAfterSave(fmt.Sprintf(c.body, name), name, "saved\nb\n"), "patch not applied", name, c.message)
		assert.Equal(t, c.body, sdktest.ReadFile(t, f.Work+"/"+name), "saved\nb\n")
	}
	assert.Contains(t, approveAfterSave("*** Update File: source\n-c\n+C", "source", "saved\n"+original), "Success")
	assert.Equal(t, "an edit elsewhere in the file", sdktest.ReadFile(t, f.Work+"/source"), "saved\na\nb\nC\n")
}

func TestPatch_DoesNotWriteThroughHardLink(t *testing.T) {
	t.Parallel()
	f := startAgent(t, protocol.SandboxModeWorkspaceWrite, fileTree{"source": "moved\n"})
	outside := createTree(t, fileTree{"file": "a\n"})
	for _, name := range []string{"updated", "added", "replaced"} {
		assert.NoError(t, os.Link(outside+"/file", f.Work+"/"+name))
	}
	const body = "*** Update File: updated\n+b\n*** Add File: added\n+c\n" +
		"*** Delete File: replaced\n*** Update File: source\n*** Move to: replaced"
	assert.Contains(t, f.runPatch(body), "Success")
	assert.Equal(t, "workspace", readTree(t, f.Work), fileTree{"updated": "a\nb\n", "added": "c\n", "replaced": "moved\n"})
	assert.Equal(t, "outside", readTree(t, outside), fileTree{"file": "a\n"})
}

func TestJournal_SandboxCannotWriteIt(t *testing.T) {
	t.Parallel()
	f := startAgent(t, protocol.SandboxModeWorkspaceWrite, nil)
	assert.Contains(t, f.runPatch("*** Add File: f\n+a"), "Success")
	response := sdktest.Call(f, protocol.CommandExec, protocol.CommandExecParams{
		Command: []string{"sh", "-c", `touch ran; cd "$0" && touch forged.pending`, f.Home + "/spindle/journal"},
		SandboxPolicy: &protocol.SandboxPolicyWorkspaceWrite{
			WritableRoots: []protocol.AbsolutePathBuf{f.Home, f.Home + "/spindle/journal"},
		},
	})
	assert.Equal(t, "command failed", response.ExitCode != 0, true)
	assert.Equal(t, "workspace", readTree(t, f.Work), fileTree{"f": "a\n", "ran": ""})
	assert.Equal(t, "journal", readTree(t, f.Home+"/spindle/journal"), fileTree{})
}
