//go:build linux

package faults

import (
	"strings"

	"spindle/internal/assert"
	"spindle/sdk/protocol"
	"spindle/sdk/sdktest"
	"spindle/sdk/sdktest/scripted"
)

var clientFaults = []fault{
	{name: "clients/one stops reading", run: testClientStopsReading},
	{name: "clients/one disconnects with an approval open", run: testDisconnectWithOpenApproval},
	{name: "clients/input ends with an approval open", run: testEOFWithOpenApproval},
	{name: "clients/one disconnects with processes running", run: testDisconnectWithRunningProcesses},
	{name: "clients/a slow socket beside a fast one", run: testSlowClientIsolation},
	{name: "clients/a second interrupt", run: testRepeatedInterrupt},
}

// The client stops reading while a turn's output and 130 MB of responses are pending, and must then receive all of them.
func testClientStopsReading(f *faultFixture) {
	s := f.startServer(serverOptions{})
	sdktest.WriteFile(f.t, f.joinWorkPath("file"), strings.Repeat("x", mib))
	turn := s.startTurn(s.startThread(unrestricted),
		f.newPrompt(scripted.Run("while [ ! -e go ]; do sleep 0.02; done"), newLongMessage(4*mib)))
	resume := s.stopReading()
	var reads []func() (protocol.Raw, error)
	for range 100 {
		reads = append(reads, s.beginCall("fs/readFile", `{"path":%q}`, f.joinWorkPath("file")))
	}
	sdktest.WriteFile(f.t, f.joinWorkPath("go"), "")
	f.waitUntilResolved(s.describeActivity) // the server becomes idle once it is blocked on the client
	resume()
	for _, read := range reads {
		if _, err := read(); !isErrorResponse(err) {
			assert.NoError(f.t, err)
		}
	}
	s.expectTurnStatus(turn, "completed")
	if s.getStreamedBytes(turn) != 4*mib+len("done") {
		f.t.Errorf("streamed %d bytes, which is not the size of the model's output", s.getStreamedBytes(turn))
	}
}

const approvalRequest = "item/commandExecution/requestApproval"

func testDisconnectWithOpenApproval(f *faultFixture) {
	s := f.startServer(serverOptions{listen: true})
	transientClient := s.connect()
	thread := transientClient.startThread(approvalRequired)
	turn := transientClient.startTurn(thread, f.newPrompt(scripted.Run("touch approved")))
	transientClient.awaitMessage(approvalRequest)
	transientClient.disconnect()

	s.mustCall("thread/resume", `{"threadId":%q}`, thread)
	serverRequest := s.awaitMessage(approvalRequest)
	if f.workFileExists("approved") {
		f.t.Fatal("the command ran unapproved")
	}
	assert.NoError(f.t, s.approve(serverRequest))
	s.expectTurnStatus(turn, "completed")
	if !f.workFileExists("approved") {
		f.t.Error("the approved command did not run")
	}
}

func testEOFWithOpenApproval(f *faultFixture) {
	s := f.startServer(serverOptions{})
	s.startTurn(s.startThread(approvalRequired), f.newPrompt(scripted.Run("touch approved")))
	s.awaitMessage(approvalRequest)
	s.stop()
	if f.workFileExists("approved") {
		f.t.Error("the command ran unapproved")
	}
}

func testDisconnectWithRunningProcesses(f *faultFixture) {
	s := f.startServer(serverOptions{listen: true})
	for range 30 {
		transientClient := s.connect()
		transientClient.mustCall("process/spawn", `{"command":["sleep","1200"],"cwd":%q,"processHandle":"p","timeoutMs":null}`, f.work)
		transientClient.mustCall("fs/watch", `{"path":%q,"watchId":"w"}`, f.work)
		transientClient.beginCall("command/exec",
			`{"command":["sleep","1200"],"processId":"c","disableTimeout":true,"sandboxPolicy":{"type":"dangerFullAccess"}}`)
		transientClient.disconnect()
	}
}

// The server may disconnect the slow client. The fast client must receive every delta without being blocked.
func testSlowClientIsolation(f *faultFixture) {
	s := f.startServer(serverOptions{listen: true})
	thread, slow := s.startThread(unrestricted), s.connect()
	s.assertThreadUsable(thread)
	slow.mustCall("thread/resume", `{"threadId":%q}`, thread)
	resume := slow.stopReading()
	for range 4 {
		turn := s.runTurn(thread, newLongMessage(2*mib))
		if s.getStreamedBytes(turn) != 2*mib {
			f.t.Errorf("streamed %d bytes, expected 2 MiB", s.getStreamedBytes(turn))
		}
	}
	resume()
	slow.disconnect()
}

func testRepeatedInterrupt(f *faultFixture) {
	s := f.startServer(serverOptions{})
	thread := s.startThread(unrestricted)
	turn := s.startTurn(thread, f.newPrompt(scripted.StartMessage("half"), scripted.Hold(nil)))
	f.waitUntil("the first delta", func() bool { return s.getStreamedBytes(turn) > 0 })
	interrupt := func() func() (protocol.Raw, error) {
		return s.beginCall("turn/interrupt", `{"threadId":%q,"turnId":%q}`, thread, turn)
	}
	first, second := interrupt(), interrupt()
	_, err := first()
	assert.NoError(f.t, err)
	s.expectTurnStatus(turn, "interrupted")
	for _, answer := range []func() (protocol.Raw, error){second, interrupt()} {
		if _, err := answer(); !isErrorResponse(err) {
			assert.NoError(f.t, err)
		}
	}
	s.assertThreadUsable(thread)
}
