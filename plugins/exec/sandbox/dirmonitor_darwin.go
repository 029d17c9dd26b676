package sandbox

// dirMonitor is unavailable on macOS, where kqueue needs a descriptor for each directory.
type dirMonitor struct{}

func newDirMonitor() *dirMonitor { return nil }

func (*dirMonitor) close() {}

func (*dirMonitor) add(string) bool { return false }

func (*dirMonitor) drainChanges() bool { return true }
