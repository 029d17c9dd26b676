//go:build interop

package interop

import (
	"testing"

	"spindle/internal/assert"
	"spindle/sdk/protocol"
	"spindle/sdk/sdktest"
	"spindle/sdk/sdktest/scripted"
)

func TestUndo_NamesRemoteEnvironment(t *testing.T) {
	f := startRemoteThread(t)
	f.assertStepOutput(scripted.Run("echo two | tee run.sh"), "two")
	response := sdktest.Call(f, protocol.ThreadRollback, protocol.ThreadRollbackParams{ThreadID: f.id, NumTurns: 1, RestoreFiles: true})
	assert.Contains(t, sdktest.JSON(t, response.RestoredFiles.Omitted), "remoteEnvironment", "environment remote")
	assert.Equal(t, "the remote file", sdktest.ReadFile(t, f.work+"/run.sh"), "two\n")
}
