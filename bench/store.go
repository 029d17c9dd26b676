package main

import (
	"fmt"
	"strings"
	"time"

	"spindle/sdk/protocol"
)

var storeWorkloads = []workload{
	{name: "store-300", run: func(t *target) { measureListAndSearch(t, 300) }},
	{name: "store-3000", run: func(t *target) { measureListAndSearch(t, 3000) }, spindleOnly: true},
	{name: "resume", run: func(t *target) { measureResume(t, 200) }},
}

// startupDelay lets the server finish its startup, which other rows measure.
const startupDelay = 300 * time.Millisecond

// measureListAndSearch times the first list and search after a launch, as when a user opens a history view.
func measureListAndSearch(t *target, threadCount int) {
	t.prepareOnce(func() { createThreads(t, threadCount) })
	s := t.launch()
	var listed protocol.ThreadListResponse
	t.recordTime(
		fmt.Sprintf("first list of %d threads", threadCount),
		2,
		measureDuration(func() { listed = call(s, protocol.ThreadList, protocol.ThreadListParams{}) }),
	)
	assertEqual("threads on the page", len(listed.Data), 25)

	time.Sleep(startupDelay)
	search := func(kind, term string, expected int) {
		var found protocol.ThreadSearchResponse
		t.recordTime(fmt.Sprintf("search of %d threads, for a term in %s", threadCount, kind), 2, measureDuration(func() {
			found = call(s, protocol.ThreadSearch, protocol.ThreadSearchParams{SearchTerm: term})
		}))
		assertEqual("threads found", len(found.Data), expected)
	}
	search("one", fmt.Sprintf("Ticket-%d-", threadCount/3), 1)
	search("a tenth", "7-NOW", 25)
}

// createThreads creates threads of one turn each. It restarts the server periodically to limit the loaded threads.
func createThreads(t *target, threadCount int) {
	const batchSize, threadsPerLaunch = 10, 1000
	t.setModelReply(strings.Join(generateWords(100), ""))
	var s *server
	for createdCount := 0; createdCount < threadCount; createdCount += batchSize {
		if createdCount%threadsPerLaunch == 0 {
			t.stopAll()
			s = t.launch()
		}
		var batchThreadIDs []string
		for i := range batchSize {
			batchThreadIDs = append(batchThreadIDs, s.startThread())
			s.startTurn(batchThreadIDs[i], fmt.Sprintf("Please look into ticket-%d-now and say what is wrong.", createdCount+i))
		}
		for _, threadID := range batchThreadIDs {
			s.awaitTurn(threadID)
		}
	}
}

func createLongThread(t *target, turnCount int) string {
	t.setModelReply(strings.Join(generateWords(200), ""))
	s := t.launch()
	threadID := s.startThread()
	for i := range turnCount {
		s.runTurn(threadID, fmt.Sprintf("Step %d, please.", i))
	}
	return threadID
}

func measureResume(t *target, turnCount int) {
	t.prepareOnce(func() { t.threadID = createLongThread(t, turnCount) })
	s := t.launch()
	call(s, protocol.ThreadList, protocol.ThreadListParams{})
	var result protocol.Raw
	t.recordTime(fmt.Sprintf("resume of a thread of %d turns, with them", turnCount), 2, measureDuration(func() {
		result = s.sendRequest(protocol.ThreadResume.Name, protocol.ThreadResumeParams{ThreadID: t.threadID})
	}))
	var resumed protocol.ThreadResumeResponse
	abortOnError(protocol.Unmarshal(result, &resumed))
	assertEqual("turns", len(resumed.Thread.Turns) >= turnCount, true)
	t.recordTime(
		fmt.Sprintf("first turn after that resume of %d turns", turnCount),
		2,
		measureDuration(func() { s.runTurn(t.threadID, "One more.") }),
	)
}
