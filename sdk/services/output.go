package services

import "path/filepath"

// GetSavedOutputDir returns the directory in the $CODEX_HOME home that holds the truncated command outputs of a thread.
// The turn plugin writes it, that thread's commands can read it, and thread/delete removes it.
func GetSavedOutputDir(home, threadID string) string {
	return filepath.Join(home, "spindle", "output", threadID)
}
