//go:build interop

package interop

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"spindle/internal/assert"
	"spindle/sdk/protocol"
	"spindle/sdk/sdktest"
	"spindle/sdk/sdktest/scripted"
)

// sampleProject has a server that answers "old", and a test that expects "new" from it on port 8080.
type sampleProject struct {
	files                         map[string]string
	serverFile                    string
	buildCommand, serve, runTests string
}

var sampleProjects = map[string]sampleProject{
	"Go": {
		serverFile: "main.go", buildCommand: "go build -o dist/server .", serve: "dist/server", runTests: "go test -vet=off .",
		files: map[string]string{
			"go.mod": "module sample\n\ngo 1.27\n",
			// Package syscall keeps the build in the empty cache short.
			"main.go": `package main
import "syscall"
const answer = "old"
func main() {
	fd, _ := syscall.Socket(syscall.AF_INET, syscall.SOCK_STREAM, 0)
	syscall.Bind(fd, &syscall.SockaddrInet4{Port: 8080, Addr: [4]byte{127, 0, 0, 1}})
	syscall.Listen(fd, 8)
	for {
		conn, _, _ := syscall.Accept(fd)
		syscall.Write(conn, []byte(answer))
		syscall.Close(conn)
	}
}
`,
			"main_test.go": `package main
import ("syscall"; "testing")
func TestAnswer(t *testing.T) {
	fd, _ := syscall.Socket(syscall.AF_INET, syscall.SOCK_STREAM, 0)
	err := syscall.Connect(fd, &syscall.SockaddrInet4{Port: 8080, Addr: [4]byte{127, 0, 0, 1}})
	text := make([]byte, 3)
	if syscall.Read(fd, text); string(text) != "new" { t.Fatal(string(text), err) }
}
`,
		},
	},
	"Node.js": {
		serverFile: "server.js", buildCommand: "npm install --no-audit && npm run build", serve: "npm start", runTests: "npm test",
		files: map[string]string{
			"package.json": `{"name":"sample","version":"1.0.0","type":"module","scripts":` +
				`{"build":"mkdir -p dist && cp server.js dist","start":"node dist/server.js","test":"node --test server.test.js"}}`,
			"server.js": `import http from "node:http"
const answer = "old"
http.createServer((_, response) => response.end(answer)).listen(8080, "127.0.0.1")
`,
			"server.test.js": `import assert from "node:assert"
assert.equal(await (await fetch("http://127.0.0.1:8080")).text(), "new")
`,
		},
	},
	"Python": {
		serverFile: "server.py", buildCommand: "python3 -m compileall -q .", serve: "python3 server.py", runTests: "python3 -m unittest",
		files: map[string]string{
			"server.py": `from wsgiref.simple_server import make_server
answer = "old"
def respond(environment, start_response):
    start_response("200 OK", [])
    return [answer.encode()]
make_server("127.0.0.1", 8080, respond).serve_forever()
`,
			"test_server.py": `import unittest, urllib.request
class ServerTest(unittest.TestCase):
    def test_answer(self):
        self.assertEqual(urllib.request.urlopen("http://127.0.0.1:8080").read(), b"new")
`,
		},
	},
}

func (p sampleProject) createRepository(t *testing.T) string {
	work := t.TempDir()
	for name, text := range p.files {
		sdktest.WriteFile(t, filepath.Join(work, name), text)
	}
	runShell(t, work, `printf 'dist\nnode_modules\n__pycache__\n' >.gitignore; git init -q
		git config user.name test; git config user.email test@example.com; git add -A; git commit -qm first`)
	return work
}

// newEdit returns a patch that changes the server's answer.
func (p sampleProject) newEdit() scripted.Step {
	for line := range strings.Lines(p.files[p.serverFile]) {
		if strings.Contains(line, `"old"`) {
			const format = "*** Begin Patch\n*** Update File: %s\n@@\n-%s+%s*** End Patch"
			return scripted.Patch(fmt.Sprintf(format, p.serverFile, line, strings.Replace(line, "old", "new", 1)))
		}
	}
	return nil
}

func newCommandCall(script string, yieldMs int) scripted.Step {
	return scripted.CallTool("exec_command", fmt.Sprintf(`{"cmd":%q,"yield_time_ms":%d}`, script, yieldMs))
}

// The three projects use one port at the same time, each on its thread's private loopback.
func TestProjects_BuildTestCommitAndUndo(t *testing.T) {
	for name, project := range sampleProjects {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			work, model := project.createRepository(t), sdktest.NewModel(t)
			s := sdktest.Start(t, sdktest.Options{
				Work: work, Model: model, Config: "sandbox_mode = \"workspace-write\"\napproval_policy = \"on-request\"",
				Env: []string{"PYENV_ROOT=" + os.Getenv("PYENV_ROOT"), "npm_config_update_notifier=false"},
			})
			const waitForServer = "until (exec 3<>/dev/tcp/127.0.0.1/8080) 2>/dev/null; do sleep 0.05; done; "
			for _, step := range []scripted.Step{
				project.newEdit(),
				newCommandCall(project.buildCommand+" && echo BUILD$?", 30_000),
				newCommandCall(project.serve, 250),
				newCommandCall(waitForServer+project.runTests+" && echo TESTS$?", 30_000),
				newCommandCall("git add -A && git commit -m second", 30_000),
				scripted.Say("done"),
			} {
				model.Reply(step)
			}
			threadID := s.StartThread(protocol.ThreadStartParams{})
			turnID := s.StartTurn(threadID, "change the answer")
			approval := sdktest.AwaitRequest(s, protocol.ItemCommandExecutionRequestApproval)
			assert.Contains(t, *approval.Params.Command, "git commit")
			approval.Answer(protocol.CommandExecutionRequestApprovalResponse{Decision: protocol.CommandExecutionApprovalDecisionAccept})
			assert.Equal(t, "turn status", s.AwaitTurn(turnID).Status, protocol.TurnStatusCompleted) // a second approval would block it
			requests := model.Requests()
			assert.Contains(t, requests[len(requests)-1].Body, "BUILD0", "TESTS0")
			assert.Equal(t, "log and status", runShell(t, work, "git log --format=%s; git status --short"), "second\nfirst\n")

			s.MustCallJSON("thread/rollback", fmt.Sprintf(`{"threadId":%q,"numTurns":1,"restoreFiles":true}`, threadID))
			assert.Equal(t, "changes since the first commit", runShell(t, work, "git diff --stat HEAD~"), "")
		})
	}
}
