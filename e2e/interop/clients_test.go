//go:build interop

package interop

import (
	"cmp"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"spindle/internal/assert"
	"spindle/sdk/sdktest"
	"spindle/sdk/sdktest/scripted"
)

// clientDriver controls a real client through its user-facing interface.
type clientDriver interface {
	// send starts a turn, and awaitIdle waits for its end.
	send(prompt string)
	awaitIdle()

	awaitText(text string)
	answerApproval(approve bool)
	interrupt()

	// restart restarts the client and its server, and reopens the same thread.
	restart()
}

// clientFixture has the server binary, the directories and the scripted model for a client under test.
type clientFixture struct {
	t          *testing.T
	server     string // the binary
	home, work string
	model      *scripted.Model

	mu        sync.Mutex
	responses [][]scripted.Step
}

const (
	apiKey      = "sk-interop"
	endOfScript = "The script has ended."

	// offlineConfig stops Codex from contacting external services and from suggesting a model migration.
	offlineConfig = "features.plugins = false\nfeatures.apps = false\nnotice.model_migrations.'gpt-5.5' = 'gpt-6-sol'\n"
)

// getServerOverride returns SPINDLE_INTEROP_SERVER: a server to run instead of Spindle, to validate the tests themselves.
func getServerOverride() string { return os.Getenv("SPINDLE_INTEROP_SERVER") }

// newClientFixture appends the lines in config to config.toml.
func newClientFixture(t *testing.T, config ...string) *clientFixture {
	f := &clientFixture{
		t:      t,
		server: cmp.Or(getServerOverride(), sdktest.Binary(t)),
		home:   t.TempDir(),
		work:   t.TempDir(),
		model:  sdktest.NewModel(t),
	}
	f.writeConfig(f.model.Config() + strings.Join(config, "\n") + "\n")
	f.model.Script(f.respondToRequest)
	return f
}

// newSignedOutFixture configures the default provider with the scripted model's URL and no API key.
func newSignedOutFixture(t *testing.T) *clientFixture {
	f := newClientFixture(t)
	f.writeConfig(
		fmt.Sprintf("model = 'gpt-5.5'\nopenai_base_url = %[1]q\nchatgpt_base_url = %[1]q\nanalytics.enabled = false\n", f.model.URL()),
	)
	return f
}

func (f *clientFixture) writeConfig(config string) {
	sdktest.WriteFile(f.t, filepath.Join(f.home, "config.toml"), offlineConfig+config)
}

func (f *clientFixture) buildEnv() []string {
	return append(os.Environ(), "CODEX_HOME="+f.home, "HOME="+f.home)
}

func (f *clientFixture) queueResponse(steps ...scripted.Step) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.responses = append(f.responses, steps)
}

// isTitleRequest reports whether request comes from the auxiliary thread in which a client generates a title.
func isTitleRequest(request scripted.Request) bool {
	return getMember(request.Body, "text", "format", "schema", "properties", "title") != nil
}

func (f *clientFixture) respondToRequest(request scripted.Request) []scripted.Step {
	f.mu.Lock()
	defer f.mu.Unlock()
	if isTitleRequest(request) {
		return []scripted.Step{scripted.Say(`{"title":"A title"}`)}
	}
	if len(f.responses) == 0 {
		return []scripted.Step{scripted.Say(endOfScript)}
	}
	steps := f.responses[0]
	f.responses = f.responses[1:]
	return steps
}

func (f *clientFixture) getLastRequest() (last scripted.Request) {
	for _, request := range f.model.Requests() {
		if !isTitleRequest(request) {
			last = request
		}
	}
	return last
}

func (f *clientFixture) workFileExists(name string) bool {
	_, err := os.Stat(filepath.Join(f.work, name))
	return err == nil
}

// testCoreWorkflow covers what every client must support: streaming, approvals, patches, interrupts and resuming.
func testCoreWorkflow(f *clientFixture, e clientDriver) {
	t := f.t
	release := make(chan struct{})
	f.queueResponse(scripted.Say("Streamed ", "before ", "the end.\n"), scripted.Hold(release))
	e.send("first prompt")
	e.awaitText("Streamed before the end.")
	close(release)
	e.awaitIdle()

	f.queueResponse(scripted.RunEscalated("touch approved"))
	f.queueResponse(scripted.Say("Ran it."))
	e.send("run one")
	e.answerApproval(true)
	e.awaitText("Ran it.")
	e.awaitIdle()

	f.queueResponse(scripted.Patch("*** Begin Patch\n*** Add File: patched\n+new line\n*** End Patch"))
	f.queueResponse(scripted.Say("Patched it."))
	e.send("patch it")
	e.answerApproval(true)
	e.awaitText("Patched it.")
	e.awaitIdle()
	assert.Equal(t, "patched file", sdktest.ReadFile(t, filepath.Join(f.work, "patched")), "new line\n")

	f.queueResponse(scripted.RunEscalated("touch declined"))
	f.queueResponse(scripted.Say("Left it."))
	e.send("run another")
	e.answerApproval(false)
	e.awaitText("Left it.")
	e.awaitIdle()
	assert.Equal(t, "the approved command ran", f.workFileExists("approved"), true)
	assert.Equal(t, "the declined command ran", f.workFileExists("declined"), false)

	f.queueResponse(scripted.StartMessage("This would go on.\n"), scripted.Hold(nil))
	e.send("go on for ever")
	e.awaitText("This would go on.")
	e.interrupt()
	e.awaitIdle()

	e.restart()
	f.queueResponse(scripted.Say("Still here."))
	e.send("after the restart")
	e.awaitText("Still here.")
	e.awaitIdle()
	f.assertModelInputContains("first prompt", "Patched it.", "This would go on.")
}
