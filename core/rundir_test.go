package core_test

import (
	"os"
	"path/filepath"
	"testing"

	"spindle/internal/assert"
	"spindle/sdk/protocol"
	"spindle/sdk/sdktest"
)

func TestRuntimeDir_RestoredBeforeLaunch(t *testing.T) {
	t.Parallel()
	link := filepath.Join(t.TempDir(), "socket")
	s := sdktest.Listen(t, sdktest.Options{HostConfig: "plugins: {fs: {bundled: fs}}", Listen: "unix://" + link})
	socket, err := os.Readlink(link)
	assert.NoError(t, err)
	runtimeDir := filepath.Dir(filepath.Dir(socket))
	assert.NoError(t, os.RemoveAll(runtimeDir))
	metadata := sdktest.Call(s, protocol.FsGetMetadata, protocol.FsGetMetadataParams{Path: "/"})
	assert.Equal(t, "isDirectory", metadata.IsDirectory, true)
}
