package conformance

import (
	"fmt"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"spindle/internal/assert"
	"spindle/sdk/sdktest"
	"spindle/sdk/sdktest/scripted"
)

// offlineConfig stops Codex from contacting OpenAI's services and from loading its bundled skills.
const offlineConfig = "features.plugins = false\nfeatures.apps = false\nskills.bundled.enabled = false\n"

// program is a server under test.
type program struct {
	name, binary string
	schemas      []*validator
}

// scenarioRun is one run of a scenario against a program.
type scenarioRun struct {
	t *testing.T
	program
	scenario scenario
	names    bindings

	model           *scripted.Model
	voice           *scripted.Voice
	pausedResponses []chan struct{}

	server   *sdktest.Server
	inbox    inbox
	deadline time.Time // for the messages that result from the latest action
}

func newScenarioRun(t *testing.T, s scenario, program program) *scenarioRun {
	// The root is outside the temporary directory, which is writable in the sandbox and which Codex rejects as a home.
	cache, err := os.UserCacheDir()
	assert.NoError(t, err)
	assert.NoError(t, os.MkdirAll(cache, 0o755))
	root, err := os.MkdirTemp(cache, "spindle-conformance-")
	assert.NoError(t, err)
	t.Cleanup(func() {
		sdktest.WaitUntil(t, "the removal of "+root, func() bool { return os.RemoveAll(root) == nil })
	})

	r := &scenarioRun{t: t, program: program, scenario: s, model: sdktest.NewModel(t), voice: scripted.StartVoice()}
	t.Cleanup(r.voice.Close)
	r.names = bindings{
		"$WORK":       root + "/work",
		"$CODEX_HOME": root + "/home",
		"$ROOT":       root,
		"$MODEL":      r.model.URL(),
		"$WEB":        startWebServer(t, false),
		"$GUARDED":    startWebServer(t, true),
	}
	assert.NoError(t, os.Mkdir(root+"/work", 0o755))
	config := s.getFile("config")
	if s.isFor(codex) {
		config = offlineConfig + config
	}
	sdktest.WriteFile(t, root+"/home/config.toml", r.model.Config()+r.voice.Config()+r.names.expand(config))
	for _, file := range s.archive.Files {
		if strings.Contains(file.Name, "/") {
			sdktest.WriteFile(t, filepath.Join(root, file.Name), r.names.expand(string(file.Data)))
		}
	}
	r.startServer()
	return r
}

func (r *scenarioRun) run() {
	for _, s := range r.scenario.steps {
		switch {
		case !s.isFor(r.name) || s.isDeclaration():
		case s.isExpectation():
			r.expectMessage(s)
		default:
			r.executeAction(s)
		}
	}
	r.stopServer()
}

// fixedEnvironment overrides the user's settings, so that results are the same on every machine.
var fixedEnvironment = []string{
	"SHELL=/bin/bash", "MODEL_KEY=model-key", "GIT_CONFIG_GLOBAL=/dev/null", "GIT_CONFIG_SYSTEM=/dev/null",
	"GIT_AUTHOR_NAME=test", "GIT_AUTHOR_EMAIL=test@example.com", "GIT_AUTHOR_DATE=2020-01-01T00:00:00Z",
	"GIT_COMMITTER_NAME=test", "GIT_COMMITTER_EMAIL=test@example.com", "GIT_COMMITTER_DATE=2020-01-01T00:00:00Z",
}

func (r *scenarioRun) startServer() {
	r.server = sdktest.Start(r.t, sdktest.Options{
		Binary: r.binary, Home: r.names["$CODEX_HOME"], Work: r.names["$WORK"], Env: fixedEnvironment,
		SkipInitialize: r.scenario.hasStepWithPrefix("> initialize"),
	})
	r.inbox = inbox{requestMethods: map[string]string{}}
}

// stopServer fails the test for each message that no step expected, then stops the server.
func (r *scenarioRun) stopServer() {
	r.server.CallJSON("mock/experimentalMethod", "{}") // its response follows all pending messages
	for _, m := range r.listUnexpected() {
		r.t.Errorf("%s: unexpected: %s", r.scenario.path, r.formatStep(m))
	}
	r.server.Close()
	r.server.ExitCode()
}

func (r *scenarioRun) executeAction(s step) {
	r.deadline = time.Now().Add(*waitTimeout)
	switch s.verb {
	case ">":
		r.sendRequest(s)
	case "=":
		r.sendLine(`{"id":%s,"result":%s}`, r.inbox.serverRequestID, r.names.expandJSON(s.rest))
	case "=!":
		r.sendLine(`{"id":%s,"error":{"code":-32603,"message":%q}}`, r.inbox.serverRequestID, s.rest)
	case "send":
		r.sendLine("%s", s.rest)
	case "model":
		r.model.Reply(r.parseModelSteps(s)...)
	case "release":
		close(r.pausedResponses[0])
		r.pausedResponses = r.pausedResponses[1:]
	case "model-input":
		text := r.names.expand(s.rest)
		containsText := func(request scripted.Request) bool { return strings.Contains(string(request.Body), text) }
		found := r.waitUntil(func() bool { return slices.ContainsFunc(r.model.Requests(), containsText) })
		if !found {
			r.reportFailure(s, "no request to the model contains %s", text)
		}
	case "voice":
		kind, members, _ := strings.Cut(s.rest, " ")
		sdktest.WaitUntil(r.t, "a voice session", func() bool { return len(r.voice.Sessions()) > 0 })
		sessions := r.voice.Sessions()
		sessions[len(sessions)-1].Send(kind, members)
	case "visit":
		response, err := http.Get(r.names.expand(s.rest))
		assert.NoError(r.t, err)
		assert.NoError(r.t, response.Body.Close())
	case "sh":
		cmd := exec.Command("sh", "-c", r.names.expand(s.rest))
		cmd.Dir, cmd.Env = r.names["$WORK"], append(os.Environ(), fixedEnvironment...)
		output, err := cmd.CombinedOutput()
		if err != nil {
			r.reportFailure(s, "%s: %v\n%s", s.rest, err, output)
		}
	case "restart":
		r.stopServer()
		r.startServer()
	default:
		r.t.Fatalf("%s:%d: unknown step %q", r.scenario.path, s.line, s.verb)
	}
}

// sendRequest uses string ids, which cannot collide with the numeric ids of the client library.
func (r *scenarioRun) sendRequest(s step) {
	id := fmt.Sprintf(`"r%d"`, len(r.inbox.requestMethods)+1)
	r.inbox.requestMethods[id] = s.method()
	params, _ := s.getValue()
	if params != "" {
		params = `,"params":` + r.names.expandJSON(params)
	}
	r.sendLine(`{"id":%s,"method":%q%s}`, id, s.method(), params)
}

func (r *scenarioRun) sendLine(format string, args ...any) {
	assert.NoError(r.t, r.server.Client.Send(fmt.Appendf(nil, format, args...)))
}

// waitUntil polls condition and reports whether it became true before p.deadline.
func (r *scenarioRun) waitUntil(condition func() bool) bool {
	for !condition() {
		if time.Now().After(r.deadline) {
			return false
		}
		time.Sleep(2 * time.Millisecond)
	}
	return true
}

func (r *scenarioRun) reportFailure(s step, format string, args ...any) {
	r.t.Errorf("%s:%d: %s", r.scenario.path, s.line, fmt.Sprintf(format, args...))
}
