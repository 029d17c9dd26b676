//go:build interop

package turn_test

import (
	"testing"

	"spindle/internal/assert"
	"spindle/sdk/sdktest"
)

func TestInteropToolCaches_GoModulesOffline(t *testing.T) {
	t.Parallel()
	userCache := t.TempDir()
	f := startFixtureWith(t, workspaceWrite, sdktest.Options{Config: workspaceOnlyConfig, Env: []string{"GOMODCACHE=" + userCache}})
	f.runOutside(`proxy=` + t.TempDir() + `; versions=$proxy/example.com/lib/@v; mkdir -p $versions example.com/lib@v1.0.0
		echo 'module example.com/lib' | tee $versions/v1.0.0.mod > example.com/lib@v1.0.0/go.mod
		echo '{"Version":"v1.0.0"}' > $versions/v1.0.0.info; echo 'package lib' > example.com/lib@v1.0.0/lib.go
		python3 -c 'import sys, zipfile; z = zipfile.ZipFile(sys.argv[1], "w"); [z.write(p) for p in sys.argv[2:]]; z.close()' \
			$versions/v1.0.0.zip example.com/*/*
		rm -r example.com; printf 'module app\ngo 1.27\nrequire example.com/lib v1.0.0\n' > go.mod
		echo 'package app; import _ "example.com/lib"' > app.go
		GOPROXY=file://$proxy GONOSUMDB=example.com GOFLAGS=-modcacherw GOMODCACHE=` + userCache + ` go mod tidy`)
	const build = "TMPDIR=/dev/shm GOFLAGS=\"$GOFLAGS -modcacherw\" go build -v ./..."
	assert.Contains(t, f.runScript(build), "exited with code 0", "example.com/lib")

	// This is the state after a command with network has downloaded another module.
	f.runScript("mkdir -p $GOCACHE/../go/pkg/mod/cache/download")
	assert.Contains(t, f.runScript(build), "exited with code 0", "downloading example.com/lib")
}

func TestInteropToolCaches_NpmOffline(t *testing.T) {
	t.Parallel()
	userCache := t.TempDir()
	options := sdktest.Options{Config: workspaceOnlyConfig, Env: []string{"npm_config_cache=" + userCache}}
	f := startFixtureWith(t, workspaceWrite, options)
	f.runOutside(`export npm_config_cache=` + userCache + ` npm_config_offline=true
		mkdir package; echo '{"name":"lib","version":"1.0.0"}' > package/package.json; tar czf lib.tgz package
		echo '{}' > package.json; npm install ./lib.tgz; rm -r node_modules package lib.tgz
		sed -i 's|file:lib.tgz|http://127.0.0.1:1/lib.tgz|' package.json package-lock.json`)
	assert.Contains(t, f.runScript("npm ci --offline && ls node_modules/lib"), "exited with code 0", "package.json")
}
