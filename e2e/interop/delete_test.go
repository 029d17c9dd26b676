//go:build interop

package interop

import (
	"strings"
	"testing"

	"spindle/internal/assert"
	"spindle/sdk/protocol"
	"spindle/sdk/sdktest"
	"spindle/sdk/sdktest/scripted"
)

func TestDelete_ErasesCodexDataAndPreservesForks(t *testing.T) {
	t.Parallel()
	model := sdktest.NewModel(t)
	model.Script(func(scripted.Request) []scripted.Step { return []scripted.Step{scripted.Say("an answer")} })
	codex := sdktest.Start(t, sdktest.Options{Binary: getPeerBinary(t), Model: model})
	source, _ := fillCodexHome(codex, model)
	secret := codex.StartThread(protocol.ThreadStartParams{})
	codex.RunTurn(secret, "zebra one")
	second := codex.RunTurn(secret, "zebra two").ID
	sdktest.Call(codex, protocol.ThreadRevert, protocol.ThreadRevertParams{ThreadID: secret, BeforeTurnID: second})
	codex.RunTurn(secret, "zebra three")
	sdktest.Call(codex, protocol.ThreadNameSet, protocol.ThreadSetNameParams{ThreadID: secret, Name: "zebra name"})
	sdktest.Call(codex, protocol.ThreadGoalSet, protocol.ThreadGoalSetParams{
		ThreadID: secret, Objective: new("zebra goal"), Status: new(protocol.ThreadGoalStatusPaused),
	})
	codex = codex.Restart() // Codex keeps running, with its databases open and no thread loaded
	expected := readListedThreads(codex)
	delete(expected, "active "+secret)

	spindle := sdktest.Start(t, sdktest.Options{Home: codex.Home, Work: codex.Work})
	sdktest.Call(spindle, protocol.ThreadDelete, protocol.ThreadDeleteParams{ThreadID: secret})
	assert.Equal(t, "warnings", sdktest.Notifications(spindle, protocol.WarningEvent), nil)
	for path, content := range readFilesOutsideSpindle(t, codex.Home) {
		assert.Equal(t, "text is left in "+path, strings.Contains(content, "zebra"), false)
	}
	sdktest.Call(spindle, protocol.ThreadDelete, protocol.ThreadDeleteParams{ThreadID: source})
	assert.Contains(t, sdktest.Await(spindle, protocol.WarningEvent).Message, source+".jsonl", "is kept")

	codex = codex.Restart()
	assert.Equal(t, "Codex's other threads", readListedThreads(codex), expected)
}
