package main

import (
	"context"
	"crypto/rand"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"time"

	"spindle/sdk/client"
	"spindle/sdk/protocol"
)

var workspaceWorkloads = []workload{
	{name: "requests", run: func(t *target) { measureSmallRequests(t, t.launch(), "") }},
	{name: "calls", run: measureCommonCalls},
	{name: "read", run: func(t *target) { measureLargeRead(t, t.launch(), "") }},
	{name: "output", run: func(t *target) { measureLargeOutput(t, t.launch(), "") }},
	{name: "fuzzy-40k", run: func(t *target) { measureFuzzySearch(t, 40_000) }},
	{name: "tail", run: measureTailLatency},
}

var unsandboxed = &protocol.SandboxPolicyDangerFullAccess{}

func measureSmallRequests(t *target, s *server, labelSuffix string) {
	// Codex drops requests when it has many more in flight.
	const maxInFlight, requestCount = 48, 10_000
	params := must(protocol.Marshal(protocol.FsGetMetadataParams{Path: t.work}))
	begin := func() client.Pending { return must(s.Begin(protocol.FsGetMetadata.Name, params)) }
	t.recordTime("one small request alone"+labelSuffix, 1.2, measureMedian(1000, func() { must(begin().Wait(context.Background())) }))

	var pending []client.Pending
	t.recordTime("small requests pipelined, each"+labelSuffix, 3, measureDuration(func() {
		for i := range requestCount + maxInFlight {
			if i >= maxInFlight {
				must(pending[i-maxInFlight].Wait(context.Background()))
			}
			if i < requestCount {
				pending = append(pending, begin())
			}
		}
	})/requestCount)
}

func measureCommonCalls(t *target) {
	s := t.launch()
	t.recordTime("`config/read`", 2, measureMedian(200, func() { s.sendRequest(protocol.ConfigRead.Name, protocol.ConfigReadParams{}) }))
	t.recordTime("sandboxed `command/exec`", 2, measureMedian(30, func() {
		assertEqual("the output", call(s, protocol.CommandExec, protocol.CommandExecParams{Command: []string{"echo", "hi"}}).Stdout, "hi\n")
	}))
	t.recordTime("`thread/start`", 2, measureMedian(30, func() { s.startThread() }))
}

func (t *target) ensureLargeFile() protocol.FsReadFileParams {
	path := filepath.Join(t.work, "large")
	if _, err := os.Stat(path); err != nil {
		data := make([]byte, 12<<20)
		must(rand.Read(data))
		abortOnError(os.WriteFile(path, data, 0o644))
	}
	return protocol.FsReadFileParams{Path: path}
}

func measureLargeRead(t *target, s *server, labelSuffix string) {
	readParams := t.ensureLargeFile()
	readFile := func() {
		assertEqual("the whole file", len(s.sendRequest(protocol.FsReadFile.Name, readParams)) > 16<<20, true)
	}
	s.sendRequest(protocol.FsGetMetadata.Name, protocol.FsGetMetadataParams(readParams))
	time.Sleep(startupDelay)
	t.recordTime("a process's first 12 MiB read"+labelSuffix, 1, measureDuration(readFile))
	t.recordTime("a 12 MiB read"+labelSuffix, 1.2, measureMedian(5, readFile))
}

func measureLargeOutput(t *target, s *server, labelSuffix string) {
	const size = 48_000_000
	t.recordTime("48 MB of output"+labelSuffix, 1.2, measureMedian(3, func() {
		s.outputBytes.Store(0)
		call(s, protocol.CommandExec, protocol.CommandExecParams{
			Command: []string{"head", "-c", strconv.Itoa(size), "/dev/zero"}, SandboxPolicy: unsandboxed,
			ProcessID: new("flood"), StreamStdoutStderr: true, DisableOutputCap: true,
		})
		assertEqual("bytes of output", s.outputBytes.Load(), size)
	}))
}

func measureFuzzySearch(t *target, fileCount int) {
	root := filepath.Join(t.scratchDir, fmt.Sprint("tree-", fileCount))
	if _, err := os.Stat(root); err != nil {
		createTree(root, fileCount)
	}
	s := t.launch()
	search := func(query string) {
		found := call(s, protocol.FuzzyFileSearch, protocol.FuzzyFileSearchParams{Query: query, Roots: []string{root}})
		assertEqual("matches", len(found.Files), 50)
	}
	call(s, protocol.ConfigRead, protocol.ConfigReadParams{}) // wait for the startup, which has its own row
	t.recordTime(fmt.Sprintf("first fuzzy search of %d files", fileCount), 2, measureDuration(func() { search("parser") }))
	t.recordTime(fmt.Sprintf("next fuzzy search of %d files", fileCount), 2, measureMedian(5, func() { search("httpcache") }))
}

// createTree creates a tree that is three directories deep, with twenty files per leaf directory.
func createTree(root string, fileCount int) {
	names := strings.Fields("api cache client config http index lexer model parser render server store util")
	getName := func(i int) string { return names[i%len(names)] }
	for i := range fileCount {
		dirIndex := i / 20
		writeFile(
			filepath.Join(
				root,
				getName(dirIndex),
				getName(dirIndex/13),
				fmt.Sprint(getName(dirIndex/169), dirIndex),
				fmt.Sprintf("%s_%s%d.go", getName(i), getName(i/3), i%20),
			),
			"",
		)
	}
}

// measureTailLatency times a small request while a large read and a long stream are in progress.
func measureTailLatency(t *target) {
	readParams := must(protocol.Marshal(t.ensureLargeFile()))
	t.setModelReply(generateWords(100_000)...)
	s := t.launch()
	sendSmallRequest := func() { s.sendRequest(protocol.FsGetMetadata.Name, protocol.FsGetMetadataParams{Path: t.work}) }
	sendSmallRequest()
	threadID := s.startThread()
	s.startTurn(threadID, "Go on at length.")
	readCtx, stop := context.WithCancel(context.Background())
	defer stop()
	go func() {
		for readCtx.Err() == nil {
			if _, err := s.CallJSON(readCtx, protocol.FsReadFile.Name, readParams); err != nil {
				return
			}
		}
	}()
	var durations []time.Duration
	deadline := time.Now().Add(timeout)
	for len(s.getTurnChannel(threadID)) == 0 && time.Now().Before(deadline) {
		durations = append(durations, measureDuration(sendSmallRequest))
		time.Sleep(time.Millisecond)
	}
	s.awaitTurn(threadID)
	t.recordTime("99th percentile of a small request, beside a large read and a long stream", 0, computePercentile(durations, 99))
}
