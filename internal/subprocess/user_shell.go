package subprocess

import (
	"os"
	"path/filepath"
	"slices"
)

// FindUserShell returns $SHELL if it is bash, zsh or sh, whose syntax the agent writes and the command rules parse.
// Otherwise it returns a fallback.
func FindUserShell() string {
	for _, path := range []string{os.Getenv("SHELL"), "/bin/bash", "/usr/bin/bash", "/bin/zsh"} {
		name := filepath.Base(path)
		if _, err := os.Stat(path); err == nil && filepath.IsAbs(path) && slices.Contains([]string{"bash", "zsh", "sh"}, name) {
			return path
		}
	}
	return "/bin/sh"
}
