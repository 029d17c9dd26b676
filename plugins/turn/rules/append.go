package rules

import (
	"bytes"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/gofrs/flock"
	"go.starlark.net/syntax"

	"spindle/internal/fileio"
)

// AppendAllowRule appends a rule that allows prefix to home/rules/default.rules, unless the file already has it.
func AppendAllowRule(home string, prefix []string) error {
	if len(prefix) == 0 {
		return errors.New("a rule's prefix must not be empty")
	}
	quoted := make([]string, len(prefix))
	for i, text := range prefix {
		quoted[i] = syntax.Quote(text, false)
	}
	return appendRule(home, "prefix_rule(pattern=["+strings.Join(quoted, ", ")+`], decision="allow")`)
}

func appendRule(home, line string) error {
	dir := filepath.Join(home, "rules")
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return err
	}
	// The directory is locked, because the atomic write replaces the file.
	lock := flock.New(dir, flock.SetFlag(os.O_RDONLY))
	if err := lock.Lock(); err != nil {
		return err
	}
	defer lock.Close()

	path := filepath.Join(dir, "default.rules")
	text, err := fileio.ReadText(path)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	if slices.Contains(strings.Split(string(text), "\n"), line) {
		return nil
	}
	if len(text) > 0 && !bytes.HasSuffix(text, []byte("\n")) {
		text = append(text, '\n')
	}
	return fileio.NewJournal(home).Write(path, append(text, line+"\n"...), 0o600)
}
