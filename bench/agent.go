package main

import (
	"context"
	"fmt"
	"strings"
	"sync/atomic"
	"syscall"
	"time"

	"spindle/sdk/client"
	"spindle/sdk/protocol"
	"spindle/sdk/sdktest/scripted"
)

var agentWorkloads = []workload{
	{name: "launch", run: measureLaunch},
	{name: "short-turn", run: measureShortTurn},
	{name: "commands", run: measureCommandTurn},
	{name: "stream", run: func(t *target) { measureLongStream(t, t.launch(), "") }},
	{name: "threads", run: func(t *target) { measureManyThreads(t, 50, 5, 2) }},
	{name: "recovery", run: measureRecovery, spindleOnly: true},
}

// measureLaunch uses a home that has already run a turn, as a user's home has.
func measureLaunch(t *target) {
	t.prepareOnce(func() {
		s := t.launch()
		s.runTurn(s.startThread(), "Hello.")
	})
	var requestBytes atomic.Int64
	t.model.Script(func(request scripted.Request) []scripted.Step {
		requestBytes.Store(int64(len(request.Body)))
		return []scripted.Step{scripted.Say("Done.")}
	})
	start := time.Now()
	s := t.launch()
	t.recordTime("launch to `initialize` reply", 5, time.Since(start))
	s.runTurn(s.startThread(), "Hello.")
	t.recordTime("launch to first turn completed", 3, time.Since(start))
	t.recordValue("memory after one turn", 2, s.measureMemoryMiB(), "MiB")
	t.recordValue("first request to the model", 2, float64(requestBytes.Load())/1024, "KiB")
}

func measureShortTurn(t *target) {
	t.setModelReply(generateWords(10)...)
	s := t.launch()
	threadID := s.startThread()
	s.runTurn(threadID, "Hello.")
	t.recordTime("short turn on a live thread", 5, measureMedian(30, func() { s.runTurn(threadID, "And again.") }))
}

func measureCommandTurn(t *target) {
	const commandCount = 8
	s := t.launch()
	threadID := s.startThread()
	s.runTurn(threadID, "Hello.")
	for i := range commandCount {
		t.model.Reply(scripted.Run(fmt.Sprintf("echo %d >> log", i)))
	}
	duration := measureDuration(func() { s.runTurn(threadID, "Run them.") })
	logText := call(
		s,
		protocol.CommandExec,
		protocol.CommandExecParams{Command: []string{"sh", "-c", "cat log; rm log"}, SandboxPolicy: unsandboxed},
	).Stdout
	assertEqual("commands that ran", strings.Count(logText, "\n"), commandCount)
	t.recordTime("turn of sandboxed commands, each", 4, duration/commandCount)
}

func measureLongStream(t *target, s *server, labelSuffix string) {
	const deltaCount = 20_000
	threadID := s.startThread()
	s.runTurn(threadID, "Hello.")
	t.setModelReply(generateWords(deltaCount)...)
	s.deltaCount.Store(0)
	duration := measureDuration(func() { s.runTurn(threadID, "Go on at length.") })
	assertEqual("deltas", s.deltaCount.Load(), deltaCount)
	t.recordTime("long stream, each delta"+labelSuffix, 5, duration/deltaCount)
}

func measureManyThreads(t *target, threadCount int, timeGoal, memoryGoal float64) {
	const deltaCount, maxPending = 200, 64 // Codex rejects requests when many more are pending
	t.setModelReply(generateWords(deltaCount)...)
	s := t.launch()
	threadIDs := make([]string, threadCount)
	for i := range threadIDs {
		threadIDs[i] = s.startThread()
	}
	duration := measureDuration(func() {
		var pending []client.Pending
		for i, threadID := range threadIDs {
			if i >= maxPending {
				must(pending[i-maxPending].Wait(context.Background()))
			}
			pending = append(pending, s.startTurn(threadID, "Hello."))
		}
		for _, threadID := range threadIDs {
			s.awaitTurn(threadID)
		}
	})
	assertEqual("deltas", s.deltaCount.Load(), int64(threadCount*deltaCount))
	t.recordTime(fmt.Sprintf("%d threads streaming at once", threadCount), timeGoal, duration)
	t.recordValue(fmt.Sprintf("memory with %d threads", threadCount), memoryGoal, s.measureMemoryMiB(), "MiB")
}

// measureRecovery times the interval from `kill -9` of a plugin to the next successful request that needs it.
func measureRecovery(t *target) {
	s := t.launch()
	threadID := s.startThread()
	runTurn := func() { s.runTurn(threadID, "Hello.") }
	requestByPlugin := map[string]func(){
		"thread": runTurn, "turn": runTurn, "account": runTurn, "extension": runTurn,
		"config": func() { call(s, protocol.ConfigRead, protocol.ConfigReadParams{}) },
		"fs":     func() { call(s, protocol.FsGetMetadata, protocol.FsGetMetadataParams{Path: t.work}) },
		"mcp":    func() { call(s, protocol.McpServerStatusList, protocol.ListMcpServerStatusParams{}) },
		"exec":   func() { call(s, protocol.CommandExec, protocol.CommandExecParams{Command: []string{"true"}}) },
	}
	var maxDuration time.Duration
	for name, sendRequest := range requestByPlugin {
		sendRequest()
		pid := s.getPluginPID(name)
		maxDuration = max(maxDuration, measureDuration(func() {
			abortOnError(syscall.Kill(pid, syscall.SIGKILL))
			for s.getPluginPID(name) == pid {
				time.Sleep(time.Millisecond)
			}
			sendRequest()
		}))
	}
	t.recordTime("recovery from `kill -9`, slowest plugin", 0, maxDuration)
}

func (s *server) getPluginPID(name string) int {
	for _, plugin := range call(s, protocol.SpindleDescribe, protocol.Empty{}).Plugins {
		if plugin.Name == name {
			return int(protocol.Deref(plugin.Pid))
		}
	}
	return 0
}

// generateWords returns count text fragments of about the size of a model's tokens.
func generateWords(count int) []string {
	vocabulary := strings.Fields("the parser reads each line of input and builds a tree, which is then checked against its schema.\n")
	words := make([]string, count)
	for i := range words {
		words[i] = " " + vocabulary[i*7%len(vocabulary)]
	}
	return words
}
