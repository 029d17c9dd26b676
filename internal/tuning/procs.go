// Package tuning adjusts the Go runtime in Spindle's own processes. A third-party plugin's runtime is left unchanged.
package tuning

import (
	"os"
	"runtime"
	"sync"
	"sync/atomic"
)

var (
	availableProcs = runtime.GOMAXPROCS(0)
	procsLimited   atomic.Bool

	procsMu     sync.Mutex
	normalProcs = availableProcs
	raiseCount  int // calls of RaiseProcs that have not been restored
)

// LimitProcs halves GOMAXPROCS, unless the environment sets it. A request passes through several
// processes, and the idle threads of one would spin on the core that the next one needs.
func LimitProcs() {
	procsMu.Lock()
	defer procsMu.Unlock()
	procsLimited.Store(true)
	if os.Getenv("GOMAXPROCS") == "" {
		normalProcs = max(1, availableProcs/2)
		runtime.GOMAXPROCS(normalProcs)
	}
}

// AreProcsLimited reports whether [LimitProcs] was called, as it is only in the host and the bundled plugins.
func AreProcsLimited() bool { return procsLimited.Load() }

// RaiseProcs sets GOMAXPROCS to its initial value, count, until restore is called. Use it for long parallel work.
func RaiseProcs() (count int, restore func()) {
	procsMu.Lock()
	defer procsMu.Unlock()
	raiseCount++
	runtime.GOMAXPROCS(availableProcs)
	return availableProcs, func() {
		procsMu.Lock()
		defer procsMu.Unlock()
		raiseCount--
		if raiseCount == 0 {
			runtime.GOMAXPROCS(normalProcs)
		}
	}
}
