package main

import (
	"fmt"
	"io/fs"
	"maps"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"spindle/internal/assert"
	"spindle/sdk/protocol"
	"spindle/sdk/sdktest"
	"spindle/sdk/sdktest/scripted"
	"spindle/sdk/services"
)

// undoFixture is a server with one thread, whose commands have full access unless config says otherwise.
type undoFixture struct {
	*sdktest.Server
	t        *testing.T
	threadID string
}

func newUndoFixture(t *testing.T, options sdktest.Options, setup string) *undoFixture {
	t.Parallel()
	if options.Config == "" {
		options.Config = "sandbox_mode = \"danger-full-access\"\napproval_policy = \"never\"\n"
	}
	f := &undoFixture{Server: sdktest.StartWithModel(t, options), t: t}
	f.runAsUser(setup)
	f.threadID = f.StartThread(protocol.ThreadStartParams{})
	return f
}

func withSnapshotSettings(settings string) sdktest.Options {
	config := "plugins:\n  exec: {bundled: exec, settings: {snapshots: {" + settings + "}}}\n"
	for _, name := range []string{"thread", "turn", "config", "account"} {
		config += fmt.Sprintf("  %s: {bundled: %[1]s}\n", name)
	}
	return sdktest.Options{HostConfig: config}
}

func (f *undoFixture) runAsUser(script string) {
	f.t.Helper()
	cmd := exec.Command("bash", "-ec", script)
	cmd.Dir = f.Work
	if output, err := cmd.CombinedOutput(); err != nil {
		f.t.Fatalf("%s: %v: %s", script, err, output)
	}
}

func (f *undoFixture) runTurn(steps ...scripted.Step) string {
	f.t.Helper()
	for _, step := range append(steps, scripted.Say("done")) {
		f.Model.Reply(step)
	}
	turn := f.RunTurn(f.threadID, "work")
	assert.Equal(f.t, "turn status", turn.Status, protocol.TurnStatusCompleted)
	return turn.ID
}

func (f *undoFixture) newRollback(turnCount int64) protocol.ThreadRollbackParams {
	return protocol.ThreadRollbackParams{ThreadID: f.threadID, NumTurns: turnCount, RestoreFiles: true}
}

func (f *undoFixture) undoTurns(turnCount int64) protocol.FileRestore {
	return sdktest.Call(f, protocol.ThreadRollback, f.newRollback(turnCount)).RestoredFiles
}

func (f *undoFixture) redoFiles() {
	sdktest.Call(f, protocol.ThreadRedoFiles, protocol.ThreadRedoFilesParams{ThreadID: f.threadID})
}

func (f *undoFixture) countTurns() int {
	return len(sdktest.Call(f, protocol.ThreadRead, protocol.ThreadReadParams{ThreadID: f.threadID, IncludeTurns: true}).Thread.Turns)
}

func (f *undoFixture) readFile(name string) string {
	return sdktest.ReadFile(f.t, filepath.Join(f.Work, name))
}

// readStore returns the content of all snapshot files.
func (f *undoFixture) readStore() string {
	paths, err := filepath.Glob(filepath.Join(f.Home, "spindle", "snapshots", "*", "*"))
	assert.NoError(f.t, err)
	var content strings.Builder
	for _, path := range paths {
		content.WriteString(sdktest.ReadFile(f.t, path))
	}
	return content.String()
}

func (f *undoFixture) listOmissions(report protocol.FileRestore) map[string]protocol.RestoreOmissionReason {
	reasons := map[string]protocol.RestoreOmissionReason{}
	for _, omission := range report.Omitted {
		var name string
		if omission.Path != nil {
			name = filepath.Base(*omission.Path)
		}
		reasons[name] = omission.Reason
	}
	return reasons
}

// readTree returns the mode and content of everything below root.
func readTree(t *testing.T, root string) map[string]string {
	entries := map[string]string{}
	assert.NoError(t, filepath.WalkDir(root, func(path string, entry fs.DirEntry, err error) error {
		assert.NoError(t, err)
		info, err := entry.Info()
		assert.NoError(t, err)
		content, _ := os.Readlink(path) // "" unless path is a symbolic link
		if info.Mode().IsRegular() {
			content = sdktest.ReadFile(t, path)
		}
		entries[strings.TrimPrefix(path, root)] = info.Mode().String() + " " + content
		return nil
	}))
	return entries
}

const replaceLinePatch = "*** Begin Patch\n*** Update File: a\n@@\n-one\n+two\n*** End Patch"

func TestUndo_RestoresEditsAndCommandsAfterRestart(t *testing.T) {
	f := newUndoFixture(t, sdktest.Options{}, `echo one >a; printf '\xef\xbb\xbfé\r\n' >bom; touch empty script $'latin\xe9'; ln -s a link
		mkdir -p private/deep; echo key >private/deep/key; chmod 700 private`)
	original := readTree(t, f.Work)
	turnID := f.runTurn(scripted.Patch(replaceLinePatch), scripted.Run(
		`echo x >bom; rm -r empty private latin*; chmod +x script; ln -sf bom link; mkdir -p new/dir; echo n >new/dir/file`))
	changedTree := readTree(t, f.Work)
	f.Server = f.Restart()

	params := protocol.ThreadRevertParams{ThreadID: f.threadID, BeforeTurnID: turnID, RestoreFiles: true, DryRun: true}
	planned := sdktest.Call(f, protocol.ThreadRevert, params).RestoredFiles
	assert.Equal(t, "planned file count", len(planned.Files), 8)
	assert.Equal(t, "files after the dry run", readTree(t, f.Work), changedTree)
	assert.Equal(t, "turns after the dry run", f.countTurns(), 1)

	params.DryRun = false
	assert.Equal(t, "report", sdktest.Call(f, protocol.ThreadRevert, params).RestoredFiles, planned)
	assert.Equal(t, "files after the undo", readTree(t, f.Work), original)
	assert.Equal(t, "turns after the undo", f.countTurns(), 0)

	f.Server = f.Restart()
	f.redoFiles()
	assert.Equal(t, "files after the redo", readTree(t, f.Work), changedTree)
	sdktest.CallErrorKind(f, protocol.ThreadRedoFiles, protocol.ThreadRedoFilesParams{ThreadID: f.threadID}, services.KindNothingToRedo)
}

func TestUndo_KeepsUserChangesAndNamesConflicts(t *testing.T) {
	f := newUndoFixture(t, sdktest.Options{}, "echo 0 | tee a b mine")
	f.runTurn(scripted.Run("echo 1 | tee a b"))
	f.runAsUser("echo user | tee b mine added")
	f.runTurn(scripted.Run("echo 2 | tee a b"))
	changedTree := readTree(t, f.Work)
	sdktest.CallErrorKind(f, protocol.ThreadRollback, f.newRollback(2), services.KindRestoreConflict, filepath.Join(f.Work, "b"))
	assert.Equal(t, "files after the conflict", readTree(t, f.Work), changedTree)
	assert.Equal(t, "turns after the conflict", f.countTurns(), 2)

	f.undoTurns(1)
	assert.Equal(t, "a and b", f.readFile("a")+f.readFile("b"), "1\nuser\n")
	sdktest.CallErrorKind(f, protocol.ThreadRollback, f.newRollback(1), services.KindRestoreConflict, filepath.Join(f.Work, "b"))
	f.runAsUser("echo 0 >b")
	f.undoTurns(1)
	assert.Equal(t, "a, mine and added", f.readFile("a")+f.readFile("mine")+f.readFile("added"), "0\nuser\nuser\n")
}

func TestUndo_RedoRecoversSaveDuringCommand(t *testing.T) {
	f := newUndoFixture(t, sdktest.Options{}, "echo old >notes")
	f.Model.Reply(scripted.Run("touch started; until grep -q saved notes; do sleep 0.01; done"))
	f.Model.Reply(scripted.Say("done"))
	turnID := f.StartTurn(f.threadID, "work")
	sdktest.WaitUntil(t, "the command has started", func() bool { return readTree(t, f.Work)["/started"] != "" })
	f.runAsUser("echo saved >notes")
	f.AwaitTurn(turnID)
	f.undoTurns(1)
	assert.Equal(t, "after the undo", f.readFile("notes"), "old\n")
	f.redoFiles()
	assert.Equal(t, "after the redo", f.readFile("notes"), "saved\n")
}

func TestUndo_LeavesIgnoredFilesAndGitAlone(t *testing.T) {
	f := newUndoFixture(t, sdktest.Options{}, `git init -q; printf '.env\nbuild/\n' >.gitignore; echo '* filter=probe' >.gitattributes
		echo one >a; git add .; git -c user.name=test -c user.email=test@example.com commit -qm first; echo zebra >.env
		git config filter.probe.clean 'touch .git/filter-ran; cat'; git config core.fsmonitor 'touch .git/monitor-ran; false'`)
	repository := readTree(t, filepath.Join(f.Work, ".git"))
	f.runTurn(scripted.Run("mkdir build; echo out >build/out; echo a >.gitignore; echo two >a; rm -r build"))
	f.undoTurns(1)
	assert.Equal(t, "a and .env", f.readFile("a")+f.readFile(".env"), "one\nzebra\n")
	f.runTurn(scripted.Run("mkdir build; echo out >build/out"))
	f.undoTurns(1)
	assert.Equal(t, "ignored output", f.readFile("build/out"), "out\n")
	assert.Equal(t, ".git", readTree(t, filepath.Join(f.Work, ".git")), repository)
	assert.NotContains(t, f.readStore(), "zebra")
}

func TestUndo_TurnThatCannotWriteTakesNoSnapshot(t *testing.T) {
	f := newUndoFixture(t, sdktest.Options{Config: "sandbox_mode = \"read-only\"\napproval_policy = \"never\"\n"}, "echo one >a")
	firstTurnID, secondTurnID := f.runTurn(), f.runTurn(scripted.Run("cat a"))
	assert.Equal(t, "store", f.readStore(), "")
	assert.Equal(t, "turns without a snapshot", f.undoTurns(2).TurnsWithoutSnapshot, []string{secondTurnID, firstTurnID})
}

func TestUndo_FileToolsTakeSnapshotOnlyToWrite(t *testing.T) {
	f := newUndoFixture(t, sdktest.Options{}, "echo one >a")
	f.threadID = f.StartThread(protocol.ThreadStartParams{Model: new("qwen3-coder")})
	f.runTurn(scripted.CallTool("read_file", `{"path":"a"}`))
	assert.Equal(t, "store", f.readStore(), "")
	f.runTurn(scripted.CallTool("edit_file", `{"path":"a","old_text":"one","new_text":"two"}`))
	assert.Equal(t, "after the edit", f.readFile("a"), "two\n")
	f.undoTurns(1)
	assert.Equal(t, "after the undo", f.readFile("a"), "one\n")
}

func TestUndo_NamesWhatItOmits(t *testing.T) {
	f := newUndoFixture(t, withSnapshotSettings("maxFileBytes: 1000, maxWorkspaceBytes: 1000"), `echo one >a; mkdir .codex dir
		echo old | tee .codex/notes dir/file; head -c 2000 /dev/zero >huge; head -c 600 /dev/zero >medium; head -c 700 /dev/zero >large`)
	f.runTurn(scripted.Run("echo two | tee a huge medium large .codex/notes; rm -r dir; touch dir"))
	assert.Equal(t, "omissions", f.listOmissions(f.undoTurns(1)), map[string]protocol.RestoreOmissionReason{
		"huge": "fileTooLarge", "large": "workspaceTooLarge", "notes": "protected", "dir": "typeChanged",
	})
	assert.Equal(t, "a, large and notes", f.readFile("a")+f.readFile("large")+f.readFile(".codex/notes"), "one\ntwo\ntwo\n")
}

func TestUndo_ReportsMissingSnapshot(t *testing.T) {
	for settings, message := range map[string]string{"maxEntries: 3": "too many files", "enabled: false": "disabled"} {
		t.Run(settings, func(t *testing.T) {
			f := newUndoFixture(t, withSnapshotSettings(settings), "echo zebra | tee a b c d")
			f.runTurn(scripted.Run("echo two >a"))
			assert.Contains(t, sdktest.JSON(t, f.undoTurns(1).Omitted), "snapshotFailed", message)
			assert.NotContains(t, f.readStore(), "zebra")
		})
	}
}

func TestUndo_StoreStaysWithinLimit(t *testing.T) {
	f := newUndoFixture(t, withSnapshotSettings("maxStoreBytes: 50000"), "head -c 20000 /dev/zero >a")
	for range 5 {
		f.threadID = f.StartThread(protocol.ThreadStartParams{})
		f.runTurn(scripted.Run("head -c 20000 /dev/urandom >a"))
	}
	assert.Equal(t, "the store has at most its limit and one record", len(f.readStore()) < 75000, true)
}

func TestUndo_ReportsTurnThatWasKilled(t *testing.T) {
	f := newUndoFixture(t, sdktest.Options{}, "echo one >a")
	f.Model.Reply(scripted.Run("echo two >a"))
	f.Model.Reply(scripted.Hold(t.Context().Done()))
	f.StartTurn(f.threadID, "work")
	sdktest.WaitUntil(t, "the command has run", func() bool { return f.readFile("a") == "two\n" })
	f.Kill()
	f.Server = f.Restart()
	assert.Contains(t, sdktest.JSON(t, f.undoTurns(1).Omitted), "no snapshot of its end")
}

func TestUndo_InterruptsRunningTurn(t *testing.T) {
	f := newUndoFixture(t, sdktest.Options{}, "echo one >a")
	f.Model.Reply(scripted.Run("echo two >a; sleep 600"))
	f.StartTurn(f.threadID, "work")
	sdktest.WaitUntil(t, "the command has written", func() bool { return f.readFile("a") == "two\n" })
	f.undoTurns(1)
	assert.Equal(t, "a", f.readFile("a"), "one\n")
}

func TestUndo_StoresNoDeniedOrHiddenFile(t *testing.T) {
	work := t.TempDir()
	config := fmt.Sprintf("default_permissions = \"p\"\napproval_policy = \"never\"\n[permissions.p]\nextends = \":workspace\"\n"+
		"[permissions.p.filesystem]\n%q = \"deny\"\n%q = \"deny\"\n", filepath.Join(work, "secret"), filepath.Join(work, "**", "*.pem"))
	f := newUndoFixture(t, sdktest.Options{Work: work, Config: config, Env: []string{"HOME=" + work}},
		"echo one >a; echo public >b; mkdir .ssh; echo zebra | tee secret key.pem .ssh/id_ed25519")
	f.runTurn(scripted.Patch(replaceLinePatch))
	assert.Contains(t, f.readStore(), "public")
	assert.NotContains(t, f.readStore(), "zebra")
	f.undoTurns(1)
	assert.Equal(t, "a", f.readFile("a"), "one\n")
}

func TestUndo_StoreIsHiddenFromCommandsAndDeletedWithThread(t *testing.T) {
	f := newUndoFixture(t, sdktest.Options{}, "echo zebra >a")
	f.runTurn(scripted.Run("rm a"))
	assert.Contains(t, f.readStore(), "zebra")
	result := sdktest.Call(f, protocol.CommandExec, protocol.CommandExecParams{
		Command:       []string{"sh", "-c", "echo ran; cat " + f.Home + "/spindle/snapshots/*/*"},
		SandboxPolicy: &protocol.SandboxPolicyReadOnly{},
	})
	assert.Equal(t, "output", result.Stdout, "ran\n")
	sdktest.Call(f, protocol.ThreadDelete, protocol.ThreadDeleteParams{ThreadID: f.threadID})
	assert.Equal(t, "store", f.readStore(), "")
}

func TestUndo_FollowsNoLink(t *testing.T) {
	f := newUndoFixture(t, sdktest.Options{}, "mkdir dir; echo one >dir/a")
	outside := t.TempDir()
	f.runTurn(scripted.Run("rm dir/a"))
	f.runAsUser("rmdir dir; ln -s " + outside + " dir")
	sdktest.CallErrorKind(f, protocol.ThreadRollback, f.newRollback(1), services.KindRestoreConflict, "dir/a")
	assert.Equal(t, "entries outside", len(readTree(t, outside)), 1)
}

func TestUndo_DamagedSnapshotChangesNothing(t *testing.T) {
	f := newUndoFixture(t, sdktest.Options{}, "echo one | tee a b c")
	f.runTurn(scripted.Run("echo two | tee a b c d"))
	changedTree := readTree(t, f.Work)
	f.runAsUser("truncate -s -1 " + f.Home + "/spindle/snapshots/thread-*/*.content")
	sdktest.CallError(f, protocol.ThreadRollback, f.newRollback(1), "damaged")
	assert.Equal(t, "files", readTree(t, f.Work), changedTree)
	assert.Equal(t, "turns", f.countTurns(), 1)
}

func TestUndo_CoversSubAgentUntilTurnEnds(t *testing.T) {
	f := newUndoFixture(t, sdktest.Options{}, "echo one >a")
	hasWritten := make(chan struct{})
	f.Model.Script(func(request scripted.Request) []scripted.Step {
		last := request.Last()
		switch {
		case last.Text() == "work":
			return []scripted.Step{scripted.CallTool("spawn_agent", `{"message":"child task"}`)}
		case last.Text() == "child task":
			return []scripted.Step{scripted.Run("echo two >a")}
		case strings.Contains(last.Text(), "agent_id"):
			return []scripted.Step{scripted.Hold(hasWritten), scripted.Say("done")}
		}
		close(hasWritten)
		return []scripted.Step{scripted.Hold(t.Context().Done())}
	})
	f.RunTurn(f.threadID, "work")
	assert.Equal(t, "before the undo", f.readFile("a"), "two\n")
	assert.Equal(t, "omissions", f.listOmissions(f.undoTurns(1)), map[string]protocol.RestoreOmissionReason{"": "subAgent"})
	assert.Equal(t, "after the undo", f.readFile("a"), "one\n")
}

func TestUndo_RandomTurnsRestoreEachEarlierTree(t *testing.T) {
	f := newUndoFixture(t, sdktest.Options{}, "true")
	random := rand.New(rand.NewPCG(1, 2))
	templates := []string{
		"mkdir -p %[1]s; echo %[3]d >%[1]s/%[2]s", "mkdir -p %[1]s; echo %[3]d >%[1]s/%[2]s", "rm -rf %[1]s # %[2]s %[3]d",
		"chmod 75%[3]d %[1]s/%[2]s", "ln -sf missing/%[3]d %[1]s/%[2]s", "mv %[1]s/%[2]s f%[3]d",
	}
	var trees []map[string]string
	for range 12 {
		trees = append(trees, readTree(t, f.Work))
		var script strings.Builder
		for range 6 {
			dir, name := []string{"d", "d/e", "g"}[random.IntN(3)], fmt.Sprintf("f%d", random.IntN(3))
			fmt.Fprintf(&script, templates[random.IntN(len(templates))]+"\n", dir, name, random.IntN(8))
		}
		f.runTurn(scripted.Run(script.String()))
	}
	finalTree := readTree(t, f.Work)
	var undoCount int
	for len(trees) > 0 {
		turnCount := min(len(trees), 2+random.IntN(3))
		if !maps.Equal(readTree(t, f.Work), trees[len(trees)-turnCount]) {
			undoCount++
		}
		f.undoTurns(int64(turnCount))
		assert.Equal(t, "files after an undo", readTree(t, f.Work), trees[len(trees)-turnCount])
		trees = trees[:len(trees)-turnCount]
	}
	for range undoCount {
		f.redoFiles()
	}
	assert.Equal(t, "files after all redos", readTree(t, f.Work), finalTree)
}

func TestUndoCommand_UndoesLastTurn(t *testing.T) {
	t.Parallel()
	u := newCLIFixture(t)
	model, path := u.configureModel(), filepath.Join(u.work, "a")
	u.run("", "undo").assertOutput(t, 1, "no thread")
	sdktest.WriteFile(t, path, "one\n")
	model.Reply(scripted.Run("echo two >a"))
	model.Reply(scripted.Say("done"))
	u.run("", "exec", "-s", "danger-full-access", "work").assertOutput(t, 0)
	u.run("", "undo", "--dry-run").assertOutput(t, 0, `modify +/.*/a\n`, "nothing was changed")
	sdktest.WriteFile(t, path, "mine\n")
	u.run("", "undo", "--dry-run").assertOutput(t, 1, `conflict /.*/a\n`)
	u.run("", "undo").assertOutput(t, 1, "nothing was changed.*/a")
	sdktest.WriteFile(t, path, "two\n")
	undone := u.run("", "undo")
	undone.assertOutput(t, 0, `modify +/.*/a\n`)
	assert.Equal(t, "after the undo", sdktest.ReadFile(t, path), "one\n")
	_, suggestion, _ := strings.Cut(undone.stdout, "back: spindle ")
	u.run("", strings.Fields(suggestion)...).assertOutput(t, 0, `modify +/.*/a\n`)
	assert.Equal(t, "after the redo", sdktest.ReadFile(t, path), "two\n")
}
