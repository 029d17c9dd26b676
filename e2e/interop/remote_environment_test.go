//go:build interop

package interop

import (
	"os"
	"testing"

	"spindle/internal/assert"
	"spindle/sdk/sdktest"
	"spindle/sdk/sdktest/scripted"
)

func TestRemoteEnvironment_ProfileIsCapturedAndFiltered(t *testing.T) {
	sdktest.Binary(t) // built with the real HOME, which has the build cache
	cacheDir, err := os.UserCacheDir()
	assert.NoError(t, err)
	home := t.TempDir()
	sdktest.WriteFile(t, home+"/.profile", "export FROM_PROFILE=value SERVICE_API_KEY=hunter2\n")
	t.Setenv("HOME", home) // the exec-server inherits these
	t.Setenv("XDG_CACHE_HOME", cacheDir)
	t.Setenv("DATABASE_URL", "postgres://app:hunter2@db/app")
	f := startRemoteThread(t)
	f.assertStepOutput(scripted.CallTool("exec_command", `{"cmd":"env","shell":"sh"}`), "FROM_PROFILE=value")
	f.assertStepOutput(scripted.Run("env"), "LOCATION=remote")
	for _, request := range f.model.Requests() {
		assert.NotContains(t, request.Body, "hunter2", "LOCAL_ONLY=value")
	}
}
