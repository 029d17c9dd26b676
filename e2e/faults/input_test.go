//go:build linux

package faults

import (
	"bytes"
	"encoding/base64"
	"fmt"
	"strings"
	"time"

	"spindle/internal/assert"
	"spindle/sdk/sdktest"
	"spindle/sdk/sdktest/scripted"
)

var inputFaults = []fault{
	{name: "input/truncated JSON", run: testTruncatedJSON},
	{name: "input/a Latin-1 byte", run: newUnusualLineTest(formatRequest("odd", "caf\xe9") + "\n")},
	{name: "input/an unpaired surrogate", run: newUnusualLineTest(formatRequest("odd", `\ud83d`) + "\n")},
	{name: "input/a byte order mark", run: newUnusualLineTest("\uFEFF" + formatRequest("odd", "") + "\n")},
	{name: "input/CRLF and blank lines", run: newUnusualLineTest("\r\n\n" + formatRequest("odd", "") + "\r\n")},
	{name: "input/a byte at a time", run: testSingleByteWrites},
	{name: "input/deep nesting", run: testDeepNesting},
	{name: "input/repeated ids", run: testRepeatedIDs},
	{name: "input/8 MB each way", run: testLargeMessages},
	{name: "input/a line past the limit", run: testOversizedLine},
	{name: "input/20,000 pipelined requests", run: testPipelinedRequests},
	{name: "input/requests just before EOF", run: testRequestsBeforeEOF},
}

// formatRequest returns a read-only request. note is inserted into a JSON string without escaping.
func formatRequest(id, note string) string {
	return fmt.Sprintf(`{"id":%q,"method":"fs/getMetadata","params":{"path":"/","note":"%s"}}`, id, note)
}

// writeRaw sends data verbatim and expects a response for each of ids.
func (s *server) writeRaw(data string, ids ...string) {
	s.fixture.t.Helper()
	for _, id := range ids {
		s.expectResponse(`"` + id + `"`)
	}
	assert.NoError(s.fixture.t, s.Transport.(*stdioTransport).writeBytes([]byte(data)))
}

func (s *server) expectResult(id string) {
	s.fixture.t.Helper()
	answer := s.awaitMessage("", `"`+id+`"`)
	if answer.Error != nil {
		s.fixture.t.Errorf("request %s was rejected: %v", id, answer.Error)
	}
}

func newUnusualLineTest(line string) func(*faultFixture) {
	return func(f *faultFixture) {
		s := f.startServer(serverOptions{})
		s.writeRaw(line, "odd")
		s.expectResult("odd")
	}
}

// A truncated line does not require a response, but the complete request after it does.
func testTruncatedJSON(f *faultFixture) {
	s := f.startServer(serverOptions{})
	var truncatedIDs []string
	for length := 1; length < len(formatRequest("cut00", "")); length++ {
		id := fmt.Sprintf("cut%02d", length)
		s.writeRaw(formatRequest(id, "")[:length]+"\n", id)
		truncatedIDs = append(truncatedIDs, `"`+id+`"`)
	}
	s.writeRaw(formatRequest("whole", "")+"\n", "whole")
	s.expectResult("whole")
	s.conn.mu.Lock()
	defer s.conn.mu.Unlock()
	for _, id := range truncatedIDs {
		delete(s.pendingResponses, id)
	}
}

func testSingleByteWrites(f *faultFixture) {
	s := f.startServer(serverOptions{})
	s.expectResponse(`"slow"`)
	for _, b := range []byte(formatRequest("slow", "naïve 😀") + "\n") {
		s.writeRaw(string([]byte{b}))
		time.Sleep(time.Millisecond) // so that most reads get one byte
	}
	s.expectResult("slow")
}

func testDeepNesting(f *faultFixture) {
	s := f.startServer(serverOptions{})
	for _, depth := range []int{100, 5000, 1_000_000} {
		id := fmt.Sprint("deep", depth)
		nested := strings.Repeat(`{"a":[`, depth/2) + strings.Repeat(`]}`, depth/2)
		s.writeRaw(fmt.Sprintf(`{"id":%q,"method":"thread/start","params":{"config":{"deep":%s}}}`+"\n", id, nested), id)
		s.awaitMessage("", `"`+id+`"`)
	}
	s.assertThreadUsable(s.startThread(unrestricted))
}

func testRepeatedIDs(f *faultFixture) {
	s := f.startServer(serverOptions{})
	for range 50 {
		s.writeRaw(formatRequest("same", "")+"\n", "same")
	}
	s.expectResult("same")
}

func testLargeMessages(f *faultFixture) {
	s := f.startServer(serverOptions{})
	content := bytes.Repeat([]byte("0123456789abcde\xff"), 8*mib/16)
	encoded := base64.StdEncoding.EncodeToString(content)
	s.mustCall("fs/writeFile", `{"path":%q,"dataBase64":"%s"}`, f.joinWorkPath("large"), encoded)
	if sdktest.ReadFile(f.t, f.joinWorkPath("large")) != string(content) ||
		getString(s.mustCall("fs/readFile", `{"path":%q}`, f.joinWorkPath("large")), "dataBase64") != encoded {
		f.t.Error("the content written or read differs from the original")
	}
	turn := s.runTurn(s.startThread(unrestricted), newLongMessage(8*mib))
	if s.getStreamedBytes(turn) != 8*mib {
		f.t.Errorf("streamed %d bytes, expected 8 MiB", s.getStreamedBytes(turn))
	}
}

// newLongMessage returns a step that streams size bytes in deltas of 1 KiB.
func newLongMessage(size int) scripted.Step {
	deltas := make([]string, size>>10)
	for i := range deltas {
		deltas[i] = fmt.Sprintf("%07d\n", i) + strings.Repeat("a word.\n", 127)
	}
	return scripted.Say(deltas...)
}

// Spindle's limit is 128 MiB. A server with a higher one may serve the request.
func testOversizedLine(f *faultFixture) {
	s := f.startServer(serverOptions{})
	head, tail, _ := strings.Cut(formatRequest("long", "|"), "|")
	s.writeRaw(head, "long")
	for range 130 {
		s.writeRaw(strings.Repeat("x", mib))
	}
	s.writeRaw(tail+"\n"+formatRequest("next", "")+"\n", "next")
	s.awaitMessage("", `"long"`)
	s.expectResult("next")
}

func (s *server) sendRequestBatch(count int) {
	var lines strings.Builder
	ids := make([]string, count)
	for i := range ids {
		ids[i] = fmt.Sprint("flood", i)
		lines.WriteString(formatRequest(ids[i], "") + "\n")
	}
	s.writeRaw(lines.String(), ids...)
}

// An overload error counts as a response.
func testPipelinedRequests(f *faultFixture) {
	s := f.startServer(serverOptions{})
	s.sendRequestBatch(20_000)
	s.waitForPendingWork()
}

func testRequestsBeforeEOF(f *faultFixture) {
	s := f.startServer(serverOptions{})
	s.sendRequestBatch(100)
	written := s.beginCall("fs/writeFile", `{"path":%q,"dataBase64":"aGk="}`, f.joinWorkPath("last"))
	s.writeRaw(formatRequest("unterminated", ""), "unterminated")
	s.stop()
	s.waitForPendingWork()
	if _, err := written(); err != nil || !f.workFileExists("last") {
		f.t.Errorf("the last fs/writeFile did not create its file: %v", err)
	}
}
