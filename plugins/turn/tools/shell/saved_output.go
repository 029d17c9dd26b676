package shell

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"time"

	"spindle/plugins/turn/terminal"
	"spindle/plugins/turn/tool"
	"spindle/sdk/services"
)

// maxSavedOutputs limits the files of one thread, each of which has about 1 MiB at most.
const maxSavedOutputs = 100

// saveOutput stores an output that is too long for the model, and returns the line that says where.
// A remote command could not read the file, and an ephemeral thread stores nothing.
func (t *Tools) saveOutput(call *tool.Call, process *terminal.Process, text string) string {
	if !process.Target.IsLocal() || call.Snapshot.Thread.Ephemeral {
		return ""
	}
	path, err := writeOutputFile(services.GetSavedOutputDir(t.plugin.Env().Home, call.Snapshot.ThreadID), text)
	if err != nil {
		return fmt.Sprintf("The output could not be saved: %v\n", err)
	}
	return "Saved for grep or sed in a later command: " + path + "\n"
}

// writeOutputFile also removes the oldest files above maxSavedOutputs.
func writeOutputFile(dir, text string) (string, error) {
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return "", err
	}
	dir, err := filepath.EvalSymlinks(dir) // a sandbox exposes only the real path
	if err != nil {
		return "", err
	}
	entries, _ := os.ReadDir(dir) // sorted by name, and so by age
	for _, entry := range entries[:max(0, len(entries)+1-maxSavedOutputs)] {
		_ = os.Remove(filepath.Join(dir, entry.Name())) // a concurrent call may have removed it
	}
	file, err := os.CreateTemp(dir, fmt.Sprintf("%d-*.txt", time.Now().Unix()))
	if err != nil {
		return "", err
	}
	_, err = file.WriteString(text)
	return file.Name(), errors.Join(err, file.Close())
}
