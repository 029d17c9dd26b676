package thread_test

import (
	"strings"
	"testing"

	"spindle/internal/assert"
	"spindle/sdk/protocol"
	"spindle/sdk/sdktest"
)

func TestStart_WarnsOfUnsupportedParams(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	_, rejection := f.CallJSON("thread/start", `{"experimentalRawEvents":true,"useSearchMcp":true,`+
		`"selectedCapabilityRoots":[{"id":"a","location":{"type":"environment","environmentId":"remote","path":"/a"}}]}`)
	assert.Equal(t, "error", rejection, nil)
	for _, member := range []string{"experimentalRawEvents", "selectedCapabilityRoots", "useSearchMcp"} {
		sdktest.Await(f, protocol.WarningEvent, func(n protocol.WarningNotification) bool { return strings.Contains(n.Message, member) })
	}
	id := f.StartThread(protocol.ThreadStartParams{})
	sdktest.Call(f, protocol.ThreadResume, protocol.ThreadResumeParams{ThreadID: id, UseSearchMcp: new(true)})
	sdktest.Await(f, protocol.WarningEvent, func(n protocol.WarningNotification) bool {
		return protocol.Deref(n.ThreadID) == id && strings.Contains(n.Message, "useSearchMcp")
	})
}

func TestResume_WithHistoryCreatesThread(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	params := protocol.ThreadResumeParams{ThreadID: "any", History: []protocol.ResponseItem{
		&protocol.ResponseItemMessage{Role: "user", Content: []protocol.ContentItem{&protocol.ContentItemInputText{Text: "long ago"}}},
	}}
	params.ThreadID = sdktest.Call(f, protocol.ThreadResume, params).Thread.ID
	f.RunTurn(params.ThreadID, "now")
	assert.Equal(t, "the model's input", f.modelInputContains("long ago"), true)
	sdktest.CallErrorKind(f, protocol.ThreadResume, params, protocol.KindInvalidParams, params.ThreadID, "history")
}

func TestSweep_DeletesUnusedThreads(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	start := func() string { return f.StartThread(protocol.ThreadStartParams{}) }
	prompted, _ := f.runTurns("hello")
	unused, named, withGoal, withAttachment := start(), start(), start(), start()
	sdktest.Call(f, protocol.ThreadNameSet, protocol.ThreadSetNameParams{ThreadID: named, Name: "Later"})
	sdktest.Call(f, protocol.ThreadGoalSet, protocol.ThreadGoalSetParams{
		ThreadID: withGoal, Objective: new("win"), Status: new(protocol.ThreadGoalStatusPaused),
	})
	sdktest.Call(f, protocol.ThreadAttachmentAdd, protocol.ThreadAttachmentAddParams{
		ThreadID: withAttachment, AttachmentType: "a", IdentityKey: "b", Payload: protocol.Raw("1"),
	})
	f.restart()
	open, db := start(), openStore(t, f.Home)
	recent := start()
	sdktest.Call(f, protocol.ThreadUnsubscribe, protocol.ThreadUnsubscribeParams{ThreadID: recent})
	_, err := db.Exec("UPDATE threads SET updated_ms = 1 WHERE id <> $1", recent)
	assert.NoError(t, err)

	f.startSecondHost().listThreads(protocol.ThreadListParams{})
	sdktest.WaitUntil(t, "the sweep", func() bool { return queryCount(t, db, "SELECT count(*) FROM threads WHERE id = '"+unused+"'") == 0 })
	for _, id := range []string{prompted, named, withGoal, withAttachment, open, recent} {
		assert.Equal(t, "retained thread", f.readThread(id).ID, id)
	}
}
