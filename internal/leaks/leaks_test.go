package leaks_test

import (
	"os"
	"strings"
	"syscall"
	"testing"

	"github.com/hashicorp/go-hclog"

	"spindle/internal/assert"
	"spindle/internal/leaks"
)

func blockForever() { <-make(chan struct{}) }

func TestWriteProfileOnSignal_NamesLeakedGoroutine(t *testing.T) {
	dir := t.TempDir()
	leaks.WriteProfileOnSignal(dir, hclog.NewNullLogger())
	go blockForever()
	assert.WaitUntil(t, "a profile with the leak", func() bool {
		profile, _ := os.ReadFile(leaks.ProfilePath(dir, os.Getpid())) // missing until the first signal
		if strings.Contains(string(profile), "blockForever") {
			return true
		}
		assert.NoError(t, syscall.Kill(os.Getpid(), leaks.Signal))
		return false
	})
}
