package fileio

import (
	"errors"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"testing"

	"spindle/internal/assert"
)

// faultyFileSystem calls beforeChange before each operation that changes a file.
type faultyFileSystem struct {
	localFileSystem
	beforeChange func() error
}

func (f faultyFileSystem) run(operation func() error) error {
	if err := f.beforeChange(); err != nil {
		return err
	}
	return operation()
}

func (f faultyFileSystem) CreateDirectory(path string) error {
	return f.run(func() error { return f.localFileSystem.CreateDirectory(path) })
}

func (f faultyFileSystem) Backup(path, backup string) error {
	return f.run(func() error { return f.localFileSystem.Backup(path, backup) })
}

func (f faultyFileSystem) Rename(from, to string) error {
	return f.run(func() error { return f.localFileSystem.Rename(from, to) })
}

func (f faultyFileSystem) Remove(path string) error {
	return f.run(func() error { return f.localFileSystem.Remove(path) })
}

type fileTree = map[string]string

var (
	treeBefore = fileTree{"updated": "old", "source": "moved", "removed": "gone"}
	treeAfter  = fileTree{"updated": "new", "a/": "", "a/b/": "", "a/b/destination": "moved", "added": "text"}
)

type transactionFixture struct {
	t         *testing.T
	home, dir string
}

func newTransactionFixture(t *testing.T) transactionFixture {
	dir, err := filepath.EvalSymlinks(t.TempDir())
	assert.NoError(t, err)
	f := transactionFixture{t: t, home: t.TempDir(), dir: dir}
	for name, content := range treeBefore {
		f.writeFile(name, content)
	}
	return f
}

// writeFile replaces the file, as an editor does.
func (f transactionFixture) writeFile(name, content string) {
	path := filepath.Join(f.dir, name)
	assert.NoError(f.t, os.RemoveAll(path))
	assert.NoError(f.t, os.WriteFile(path, []byte(content), 0o600))
}

func (f transactionFixture) readTree() fileTree {
	files := fileTree{}
	assert.NoError(f.t, fs.WalkDir(os.DirFS(f.dir), ".", func(name string, entry fs.DirEntry, err error) error {
		if err != nil || name == "." {
			return err
		}
		if entry.IsDir() {
			files[name+"/"] = ""
			return nil
		}
		content, err := os.ReadFile(filepath.Join(f.dir, name))
		files[name] = string(content)
		return err
	}))
	return files
}

func (f transactionFixture) commit(journal *Journal) error {
	var changes []Change
	for _, name := range []string{"source", "updated", "a/b/destination", "added", "removed"} {
		change := Change{Path: filepath.Join(f.dir, name)}
		if content, ok := treeBefore[name]; ok {
			change.Before = ComputeDigest(content, 0)
		}
		if content, ok := treeAfter[name]; ok {
			change.After = ComputeDigest(content, 0)
			change.Stage = func(path string) error { return os.WriteFile(path, []byte(content), 0o600) }
		}
		if name == "a/b/destination" {
			change.MovedFrom = filepath.Join(f.dir, "source")
		}
		changes = append(changes, change)
	}
	return journal.Commit(changes)
}

func (f transactionFixture) recoverFiles(journal *Journal) error {
	return journal.Recover(f.t.Context())
}

// runWithFault calls fault before the operation at index, and reports whether there was one.
func (f transactionFixture) runWithFault(index int, fault func() error, run func(*Journal) error) (reached bool, err error) {
	journal := NewJournal(f.home)
	journal.openFileSystem = func(string) FileSystem {
		return faultyFileSystem{beforeChange: func() error {
			index--
			if index != -1 {
				return nil
			}
			reached = true
			return fault()
		}}
	}
	done := make(chan struct{})
	go func() {
		defer close(done)
		err = run(journal)
	}()
	<-done
	return reached, err
}

// crashAt stops the goroutine before the operation at index. That releases its locks, as a process exit would.
func (f transactionFixture) crashAt(index int, run func(*Journal) error) bool {
	reached, err := f.runWithFault(index, func() error {
		runtime.Goexit()
		return nil
	}, run)
	assert.NoError(f.t, err)
	return reached
}

func (f transactionFixture) recoverAndReadTree() fileTree {
	journal := NewJournal(f.home)
	assert.NoError(f.t, f.recoverFiles(journal))
	entries, err := os.ReadDir(journal.getDirectory())
	assert.NoError(f.t, err)
	assert.Equal(f.t, "files in the journal", len(entries), 0)
	return f.readTree()
}

// forEachCrash calls check with a new fixture for each point at which a commit can crash.
func forEachCrash(t *testing.T, check func(f transactionFixture)) {
	for index := 0; ; index++ {
		f := newTransactionFixture(t)
		if !f.crashAt(index, f.commit) {
			assert.Equal(t, "crash points", index, 11)
			return
		}
		check(f)
	}
}

func TestRecover_CrashDuringRecovery(t *testing.T) {
	for recoveryIndex := range 9 {
		forEachCrash(t, func(f transactionFixture) {
			f.crashAt(recoveryIndex, f.recoverFiles)
			files := f.recoverAndReadTree()
			if !maps.Equal(files, treeAfter) {
				assert.Equal(t, "files", files, treeBefore)
			}
		})
	}
}

func TestRecover_KeepsLaterModifications(t *testing.T) {
	for _, name := range []string{"updated", "source", "added", "removed"} {
		forEachCrash(t, func(f transactionFixture) {
			f.writeFile(name, "saved later")
			assert.Equal(t, name, f.recoverAndReadTree()[name], "saved later")
		})
	}
}

func TestRecover_KeepsMovedFileWhoseBackupWasRemoved(t *testing.T) {
	forEachCrash(t, func(f transactionFixture) {
		for name := range f.readTree() {
			if IsTemporary(name) {
				assert.NoError(t, os.Remove(filepath.Join(f.dir, name)))
			}
		}
		files := f.recoverAndReadTree()
		assert.Contains(t, files["source"]+files["a/b/destination"], "moved")
	})
}

func TestRecover_KeepsMovedFileWhoseNameWasReused(t *testing.T) {
	forEachCrash(t, func(f transactionFixture) {
		if _, exists := f.readTree()["source"]; !exists {
			f.writeFile("source", "saved later")
		}
		files := f.recoverAndReadTree()
		assert.Contains(t, files["source"]+files["a/b/destination"], "moved")
	})
}

func TestRecover_IgnoresModifiedBackup(t *testing.T) {
	forEachCrash(t, func(f transactionFixture) {
		for name := range f.readTree() {
			if IsTemporary(name) {
				f.writeFile(name, "forged")
			}
		}
		for name, content := range f.recoverAndReadTree() {
			if !IsTemporary(name) {
				assert.NotContains(t, content, "forged")
			}
		}
	})
}

func TestRecover_SkipsRunningTransaction(t *testing.T) {
	for index := range 11 {
		f := newTransactionFixture(t)
		reached, err := f.runWithFault(index, func() error { return f.recoverFiles(NewJournal(f.home)) }, f.commit)
		assert.NoError(t, err)
		assert.Equal(t, "recovery ran", reached, true)
		assert.Equal(t, "files", f.readTree(), treeAfter)
	}
}

func TestCommit_ErrorAtEveryStep(t *testing.T) {
	injected := errors.New("injected error")
	for index := range 11 {
		f := newTransactionFixture(t)
		_, err := f.runWithFault(index, func() error { return injected }, f.commit)
		if errors.Is(err, injected) {
			assert.Equal(t, "files after an error", f.readTree(), treeBefore)
		} else {
			assert.Equal(t, "files after an error in the cleanup", f.recoverAndReadTree(), treeAfter)
		}
	}
}

func TestCommit_FileModifiedWhileStaging(t *testing.T) {
	for name := range strings.FieldsSeq("updated added removed") {
		f := newTransactionFixture(t)
		modifyFile := func() error { return os.WriteFile(filepath.Join(f.dir, name), []byte("saved"), 0o600) }
		_, err := f.runWithFault(0, modifyFile, f.commit)
		assert.Equal(t, "ErrModified", errors.Is(err, ErrModified), true)
		expected := maps.Clone(treeBefore)
		expected[name] = "saved"
		assert.Equal(t, "files", f.readTree(), expected)
	}
}

func TestRecover_InPlaceWrite(t *testing.T) {
	cases := map[string]string{"lodger": "old", "longer": "old", "edited": "edited", "l": "l", "longer!": "longer!"}
	for afterCrash, expected := range cases {
		f := newTransactionFixture(t)
		changes := []Change{
			{Path: f.dir + "/updated", InPlaceContent: strings.NewReader("longer")},
			{Path: f.dir + "/removed", Before: ComputeDigest("gone", 0)},
		}
		crashed := f.crashAt(0, func(journal *Journal) error { return journal.Commit(changes) })
		assert.Equal(t, "crashed", crashed, true)
		f.writeFile("updated", afterCrash)
		assert.Equal(t, afterCrash, f.recoverAndReadTree()["updated"], expected)
	}
}
