//go:build !linux

package subprocess

import "os"

// BecomeSubreaper does nothing: without subreapers, only process groups are killed.
func BecomeSubreaper() error { return nil }

// SelfPath returns a path that runs this binary.
func SelfPath() (string, error) { return os.Executable() }

// SetProcessName does nothing: ps already shows the binary's name.
func SetProcessName(string) {}

// ResidentBytes returns 0, which means unknown.
func ResidentBytes(int) int64 { return 0 }

func listProcesses() []processInfo { return nil }
func hasChildren() bool            { return false }
func hasZombies() bool             { return false }
