//go:build interop

package interop

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"

	"spindle/internal/assert"
	"spindle/sdk/protocol"
	"spindle/sdk/sdktest"
	"spindle/sdk/sdktest/scripted"
)

// This file has the helpers that the feature tests of the three clients share.

const (
	onePixelPNG = "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAIAAACQd1PeAAAADElEQVR4nGP4z8AAAAMBAQDJ/pLvAAAAAElFTkSuQmCC"

	userInputArguments = `{"questions":[{"id":"colour","header":"Colour","question":"Which colour?",` +
		`"options":[{"label":"Red","description":"warm"},{"label":"Blue","description":"cold"}]}]}`

	reviewFindings = `{"findings":[{"title":"[P1] Off by one","body":"The loop stops early.","confidence_score":0.9,"priority":1,` +
		`"code_location":{"absolute_file_path":"/notes.txt","line_range":{"start":1,"end":1}}}],` +
		`"overall_correctness":"patch is incorrect","overall_explanation":"One fault.","overall_confidence_score":0.9}`
)

func getMember(value protocol.Raw, path ...string) protocol.Raw {
	for _, name := range path {
		value = protocol.Member(value, name)
	}
	return value
}

func containsAll(text string, substrings []string) bool {
	return !slices.ContainsFunc(substrings, func(substring string) bool { return !strings.Contains(text, substring) })
}

func callNamespacedTool(namespace, tool, arguments string) scripted.Step {
	return scripted.Output(
		fmt.Sprintf(
			`{"type":"function_call","call_id":"call_%[1]s_%[2]s","namespace":%[1]q,"name":%[2]q,"arguments":%[3]q}`,
			namespace,
			tool,
			arguments,
		),
	)
}

// runScriptedTurn runs a turn in which the model sends each of steps in a separate response, and then answer.
func (f *clientFixture) runScriptedTurn(e clientDriver, prompt, answer string, steps ...scripted.Step) {
	f.t.Helper()
	f.runInteractiveTurn(e, prompt, answer, func() {}, steps...)
}

// runInteractiveTurn is like runScriptedTurn, but calls interact after it sends prompt.
func (f *clientFixture) runInteractiveTurn(e clientDriver, prompt, answer string, interact func(), steps ...scripted.Step) {
	f.t.Helper()
	for _, step := range append(steps, scripted.Say(answer)) {
		f.queueResponse(step)
	}
	e.send(prompt)
	interact()
	e.awaitText(answer)
	e.awaitIdle()
}

// testSteering adds a user message while the model's response is streaming.
func (f *clientFixture) testSteering(e clientDriver, add func(text string)) {
	f.t.Helper()
	f.queueResponse(scripted.Say("Going left.\n"), scripted.Hold(nil))
	f.runInteractiveTurn(e, "pick a way", "Going right instead.", func() {
		e.awaitText("Going left.")
		add("no, the other way")
	})
	f.assertModelInputContains("pick a way", "no, the other way")
}

// testGoal sets a goal and clears it during a turn that the goal started.
func (f *clientFixture) testGoal(e clientDriver, clearGoal func()) {
	f.t.Helper()
	release := make(chan struct{})
	f.queueResponse(scripted.Say("A first step."))
	f.queueResponse(scripted.Say("A second step, unasked.\n"), scripted.Hold(release))
	e.send("/goal Tidy the notes")
	e.awaitText("A second step, unasked.")
	f.assertModelInputContains("Tidy the notes")
	clearGoal()
	close(release)
	e.awaitIdle()
	f.runScriptedTurn(e, "are you done?", "Quite done.")
	f.assertModelInputNotContains(endOfScript)
}

// assertModelInputContains checks the body of the latest request to the model.
func (f *clientFixture) assertModelInputContains(parts ...string) {
	f.t.Helper()
	assert.Contains(f.t, string(f.getLastRequest().Body), parts...)
}

func (f *clientFixture) assertModelInputNotContains(part string) {
	f.t.Helper()
	assert.NotContains(f.t, string(f.getLastRequest().Body), part)
}

func (f *clientFixture) assertToolOutputContains(part string) {
	f.t.Helper()
	var output string
	for _, item := range f.getLastRequest().Input() {
		if item.IsOutput() {
			output = item.Text()
		}
	}
	assert.Contains(f.t, output, part)
}

// awaitHomeFile waits until the file name in the server's home contains text or, if text is "", does not exist.
func (f *clientFixture) awaitHomeFile(name, text string) {
	f.t.Helper()
	sdktest.WaitUntil(f.t, name+" to contain "+strconv.Quote(text), func() bool {
		content, err := os.ReadFile(filepath.Join(f.home, name))
		return os.IsNotExist(err) == (text == "") && strings.Contains(string(content), text)
	})
}

// createDirtyRepository creates a Git repository with one uncommitted line.
func (f *clientFixture) createDirtyRepository() {
	notes := filepath.Join(f.work, "notes.txt")
	sdktest.WriteFile(f.t, notes, "committed line\n")
	cmd := exec.Command("sh", "-c",
		"git init -qb main && git add . && git -c user.name=test -c user.email=test@example.com commit -qm first")
	cmd.Dir, cmd.Env = f.work, f.buildEnv()
	assert.NoError(f.t, cmd.Run())
	sdktest.WriteFile(f.t, notes, "committed line\nuncommitted line\n")
}

// startBackgroundCommand starts a command that outlives its turn, and returns a function that waits for its exit.
func (f *clientFixture) startBackgroundCommand(e clientDriver) (awaitExit func()) {
	f.t.Helper()
	// The sandbox has its own PID namespace, so the command is detected as the reader of a FIFO.
	pipe := filepath.Join(f.work, "pipe")
	assert.NoError(f.t, syscall.Mkfifo(pipe, 0o600))
	f.runScriptedTurn(e, "start a server", "It runs on.",
		scripted.CallTool("exec_command", `{"cmd":"cat pipe","login":false,"yield_time_ms":250}`))
	var writer *os.File
	sdktest.WaitUntil(f.t, "the command to read", func() bool {
		writer, _ = os.OpenFile(pipe, os.O_WRONLY|syscall.O_NONBLOCK, 0)
		return writer != nil
	})
	return func() {
		f.t.Helper()
		defer writer.Close()
		sdktest.WaitUntil(f.t, "the command to end", func() bool {
			_, err := writer.WriteString(" ")
			return err != nil
		})
	}
}
