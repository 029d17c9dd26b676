package main

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
	"time"

	"spindle"
	"spindle/sdk/client"
	"spindle/sdk/protocol"
	"spindle/sdk/sdktest/scripted"
)

// wideWorkloads run only with the -wide flag. They cover the other interfaces, and inputs of ten times the size.
var wideWorkloads = []workload{
	{name: "ws", run: func(t *target) { measureOverSocket(t, "ws://127.0.0.1:0", ", over ws") }},
	{name: "unix", run: func(t *target) { measureOverSocket(t, "unix://"+filepath.Join(t.work, "socket"), ", over unix") }},
	{name: "cli", run: measureExecCommand},
	{name: "third-party", run: measureThirdPartyPlugin, spindleOnly: true},
	{name: "store-20000", run: func(t *target) { measureListAndSearch(t, 20_000) }, spindleOnly: true},
	{name: "resume-1000", run: func(t *target) { measureResume(t, 1000) }},
	{name: "threads-500", run: func(t *target) { measureManyThreads(t, 500, 1, 1) }},
	{name: "fuzzy-400k", run: func(t *target) { measureFuzzySearch(t, 400_000) }},
	{name: "patch", run: func(t *target) {
		measureLargePatch(t, 1)
		measureLargePatch(t, 10)
	}},
	{name: "mcp", run: func(t *target) {
		measureMcpTools(t, 10)
		measureMcpTools(t, 100)
	}},
}

func measureOverSocket(t *target, address, labelSuffix string) {
	s := t.listen(address)
	measureSmallRequests(t, s, labelSuffix)
	measureLargeRead(t, s, labelSuffix)
	measureLargeOutput(t, s, labelSuffix)
	measureLongStream(t, s, labelSuffix)
}

func (t *target) listen(address string) *server {
	cmd := t.newCommand("app-server", "--listen", address)
	stderr := must(cmd.StderrPipe())
	abortOnError(cmd.Start())
	for lines := bufio.NewScanner(stderr); strings.HasSuffix(address, ":0") && lines.Scan(); {
		if _, bound, ok := strings.Cut(lines.Text(), "ws://"); ok {
			address = "ws://" + strings.TrimRight(strings.Split(bound, "\x1b")[0], " ")
			break
		}
	}
	go func() { _, _ = io.Copy(io.Discard, stderr) }()
	var transport client.Transport
	abortOnError(retryUntilSuccess(func() (err error) {
		transport, err = client.Dial(context.Background(), address, "")
		return err
	}))
	return t.connectClient(cmd, transport)
}

func measureExecCommand(t *target) {
	measureRun := func(prompt, answer string) time.Duration {
		args := []string{"exec", "-"}
		if filepath.Base(t.binary) == "codex" {
			args = append(args, "--skip-git-repo-check")
		}
		cmd := t.newCommand(args...)
		cmd.Stdin = strings.NewReader(prompt)
		return measureDuration(func() { assertEqual("the whole answer", string(must(cmd.Output())) == answer+"\n", true) })
	}
	t.prepareOnce(func() { measureRun("Hello.", "Done.") })
	t.recordTime("`exec` on the command line, to its exit", 1, measureRun("Hello.", "Done."))
	deltas := append([]string{"Well,"}, generateWords(20_000)...)
	t.setModelReply(deltas...)
	t.recordTime("`exec` with a 500 kB prompt and 20,000 deltas", 1, measureRun(generateText(500_000), strings.Join(deltas, "")))
}

func measureThirdPartyPlugin(t *target) {
	t.prepareOnce(func() {
		plugin := filepath.Join(t.work, "echo")
		abortOnError(buildBinary("spindle/bench/echo", plugin))
		writeFile(filepath.Join(t.home, "spindle", "config.yaml"), spindle.DefaultConfig+fmt.Sprintf("  echo: {command: [%q]}\n", plugin))
	})
	s := t.launch()
	measureEcho := func(sizeLabel string, byteCount, runCount int) {
		text := must(protocol.Marshal(generateText(byteCount)))
		t.recordTime("a third-party plugin's echo of "+sizeLabel, 0, measureMedian(runCount, func() {
			assertEqual("the length", len(must(s.CallJSON(context.Background(), "bench/echo", text))), len(text))
		}))
	}
	measureEcho("30 bytes", 30, 1000)
	measureEcho("1 MB", 1_000_000, 20)
	measureEcho("10 MB", 10_000_000, 5)
}

// measureLargePatch times a turn that applies a patch of the given size in megabytes.
// The patch changes every tenth line of a file.
func measureLargePatch(t *target, megabytes int) {
	var file, patch strings.Builder
	patch.WriteString("*** Begin Patch\n*** Update File: large.txt\n")
	for i := 0; patch.Len() < megabytes*1_000_000; i++ {
		line := fmt.Sprintf("line %d of a file that is long enough for a test\n", i)
		file.WriteString(line)
		switch i % 10 {
		case 0:
			patch.WriteString("@@\n " + line)
		case 3:
			patch.WriteString("-" + line + "+changed " + line)
		case 1, 2, 4, 5, 6:
			patch.WriteString(" " + line)
		}
	}
	path := filepath.Join(t.work, "large.txt")
	writeFile(path, file.String())
	s := t.launch()
	thread := s.startThread()
	t.model.Reply(scripted.Patch(patch.String() + "*** End Patch"))
	t.recordTime(fmt.Sprintf("turn with a %d MB patch", megabytes), 1, measureDuration(func() { s.runTurn(thread, "Patch it.") }))
	assertEqual("the patch is applied", strings.Contains(string(must(os.ReadFile(path))), "changed line 3 "), true)
}
