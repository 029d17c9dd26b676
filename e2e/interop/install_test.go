//go:build interop

package interop

import (
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"syscall"
	"testing"

	"spindle/internal/assert"
	"spindle/sdk/sdktest"
	"spindle/sdk/sdktest/scripted"
)

const nobody = 65534

func runShell(t *testing.T, dir, script string, args ...string) string {
	t.Helper()
	cmd := exec.Command("bash", append([]string{"-euo", "pipefail", "-c", script, "script"}, args...)...)
	cmd.Dir = dir
	output, err := cmd.CombinedOutput()
	if err != nil {
		t.Fatalf("%s: %v\n%s", script, err, output)
	}
	return string(output)
}

// Not parallel: its builds would starve the other tests.
func TestInstall_CompletesTurnAsNonRootUser(t *testing.T) {
	repositoryRoot, err := filepath.Abs("../..")
	assert.NoError(t, err)
	dir, err := os.MkdirTemp("/var/tmp", "spindle-install")
	assert.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, os.RemoveAll(dir)) })
	runShell(t, dir, `chmod 755 . && git clone -q "file://$1" source`, repositoryRoot)

	runShell(t, dir, `cd source && GOBIN=$1/from-source go install ./cmd/spindle`, dir)

	runShell(t, dir, `cd source && goreleaser release --snapshot --clean --parallelism 1 && cd dist && sha256sum --check checksums.txt`)
	archives, err := filepath.Glob(filepath.Join(dir, "source/dist/*.tar.gz"))
	if len(archives) != 4 {
		t.Fatalf("the release has %v (%v), expected 2 operating systems times 2 architectures", archives, err)
	}
	listing := runShell(t, dir, `mkdir from-archive && tar -xvzf source/dist/spindle_*_linux_$1.tar.gz -C from-archive`, runtime.GOARCH)
	assert.Contains(t, listing, "completions/spindle.zsh", "licenses/github.com/hashicorp/go-plugin/LICENSE")

	assert.NoError(t, os.RemoveAll(filepath.Join(dir, "source")))
	for _, installed := range []string{"from-source", "from-archive"} {
		completeTurnAsNobody(t, filepath.Join(dir, installed))
	}
}

func completeTurnAsNobody(t *testing.T, dir string) {
	model := sdktest.NewModel(t)
	model.Reply(scripted.Run("id -u > user"))
	model.Reply(scripted.Say("It works."))
	home := filepath.Join(dir, "home")
	sdktest.WriteFile(t, filepath.Join(home, ".codex", "config.toml"), model.Config())
	runShell(t, home, `mkdir project && chown -R nobody .`)

	cmd := exec.Command(filepath.Join(dir, "spindle"), "exec", "--sandbox", "workspace-write", "Who am I?")
	cmd.Dir, cmd.Env, cmd.Stderr = filepath.Join(home, "project"), []string{"HOME=" + home, "PATH=/usr/bin:/bin"}, t.Output()
	cmd.SysProcAttr = &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: nobody, Gid: nobody}}
	answer, err := cmd.Output()
	assert.NoError(t, err)
	assert.Equal(t, "output of "+dir, string(answer), "It works.\n")
	assert.Equal(t, "uid of the command", sdktest.ReadFile(t, filepath.Join(cmd.Dir, "user")), "65534\n")
}
