// Package leaks reports the permanently blocked goroutines of a running process.
package leaks

import (
	"bytes"
	"fmt"
	"os"
	"os/signal"
	"path/filepath"
	"runtime/pprof"
	"syscall"

	"github.com/hashicorp/go-hclog"
)

// Signal makes the host or a plugin write its profile.
const Signal = syscall.SIGUSR1

// ProfilePath returns the file to which the process pid writes its profile.
func ProfilePath(runtimeDir string, pid int) string {
	return filepath.Join(runtimeDir, fmt.Sprint("goroutineleak.", pid))
}

// WriteProfileOnSignal writes the goroutineleak profile, as text, after each [Signal].
func WriteProfileOnSignal(runtimeDir string, log hclog.Logger) {
	signals := make(chan os.Signal, 1)
	signal.Notify(signals, Signal)
	go func() {
		for range signals {
			path := ProfilePath(runtimeDir, os.Getpid())
			if err := writeProfile(path); err != nil {
				log.Warn("cannot write the goroutineleak profile", "error", err)
				continue
			}
			log.Info("wrote the goroutineleak profile", "path", path)
		}
	}()
}

func writeProfile(path string) error {
	var profile bytes.Buffer
	if err := pprof.Lookup("goroutineleak").WriteTo(&profile, 1); err != nil {
		return err
	}
	return os.WriteFile(path, profile.Bytes(), 0o600)
}
