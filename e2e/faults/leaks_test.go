//go:build linux

package faults

import (
	"os"
	"strings"
	"syscall"

	"spindle/internal/assert"
	"spindle/internal/leaks"
)

// checkGoroutineLeaks fails the test with the stack of each goroutine, in the
// host or a plugin, that can never be woken. Another server has no such profile.
func (s *server) checkGoroutineLeaks() {
	s.fixture.t.Helper()
	pids, isSpindle := s.getPluginPIDs()
	if !isSpindle {
		return
	}
	pids["host"] = s.cmd.Process.Pid
	for name, pid := range pids {
		if pid == 0 { // it is not running
			continue
		}
		assert.NoError(s.fixture.t, syscall.Kill(pid, leaks.Signal))
		var profile []byte
		s.fixture.waitUntil("the goroutineleak profile of "+name, func() bool {
			profile, _ = os.ReadFile(leaks.ProfilePath(s.runtimeDir, pid)) // missing or empty until it is written
			return len(profile) > 0
		})
		assert.Equal(s.fixture.t, "leaked goroutines of "+name, strings.TrimSpace(string(profile)), "goroutineleak profile: total 0")
	}
}
