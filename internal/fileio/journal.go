package fileio

import (
	"bytes"
	"context"
	"crypto/rand"
	"encoding/json/v2"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"
)

// A transaction's log has one line of JSON with its steps, and then one byte for each step that has started.
// Its suffix is the transaction's state.
const (
	pendingSuffix   = ".pending"
	committedSuffix = ".committed"
)

// Journal makes a set of file changes atomic, even if the process is killed. It is stored in $CODEX_HOME/spindle,
// which no sandboxed command can write. A process holds a lock on the log of each transaction that it runs.
type Journal struct {
	home, name      string
	openFileSystem  func(access string) FileSystem
	hasAtomicRename bool
}

// NewJournal returns the journal for this machine's files. It does no I/O.
func NewJournal(home string) *Journal {
	openLocal := func(string) FileSystem { return localFileSystem{} }
	return &Journal{home: home, name: "journal", openFileSystem: openLocal, hasAtomicRename: true}
}

// NewRemoteJournal returns the journal for the files of the machine at address.
// openFileSystem receives a [Change].Access.
func NewRemoteJournal(home, address string, openFileSystem func(access string) FileSystem) *Journal {
	return &Journal{home: home, name: "journal-" + ComputeDigest(address, 0)[:16], openFileSystem: openFileSystem}
}

func (j *Journal) getDirectory() string { return filepath.Join(j.home, "spindle", j.name) }

// Recover rolls back the transactions of processes that died before committing, and removes the backups of committed
// ones. Call it before reading files. If the journal is empty, it costs one directory listing.
func (j *Journal) Recover(ctx context.Context) error {
	entries, err := os.ReadDir(j.getDirectory())
	if len(entries) == 0 {
		return ignoreAbsent(err)
	}
	unlock, err := LockHome(ctx, j.home, j.name) // waits for a recovery that is in progress
	if err != nil {
		return err
	}
	defer unlock()
	for _, entry := range entries {
		suffix := filepath.Ext(entry.Name())
		if suffix == pendingSuffix || suffix == committedSuffix {
			err = errors.Join(err, j.recoverTransaction(filepath.Join(j.getDirectory(), entry.Name())))
		}
	}
	return err
}

func (j *Journal) recoverTransaction(path string) error {
	log, err := os.OpenFile(path, os.O_RDWR, 0)
	if err != nil {
		return ignoreAbsent(err)
	}
	defer log.Close()
	err = lockLog(log, unix.LOCK_NB)
	if errors.Is(err, unix.EWOULDBLOCK) { // the transaction is still running
		return nil
	}
	if err != nil {
		return ignoreAbsent(err)
	}
	data, err := io.ReadAll(log)
	if err != nil {
		return err
	}
	record, startMarkers, isRecordComplete := bytes.Cut(data, []byte("\n"))
	if !isRecordComplete { // no file is changed before the record is complete
		return os.Remove(path)
	}
	t := &transaction{journal: j, log: log, logPath: path, startedCount: len(startMarkers)}
	if err := json.Unmarshal(record, &t.steps, json.WithUnmarshalers(json.UnmarshalFunc(decodeString))); err != nil {
		return fmt.Errorf("cannot parse %s: %w", path, err)
	}
	if strings.HasSuffix(path, committedSuffix) {
		return t.cleanUp()
	}
	return t.rollBack()
}

// lockLog fails with ENOENT if the log was renamed or removed before the lock was acquired.
func lockLog(log *os.File, flags int) error {
	if err := unix.Flock(int(log.Fd()), unix.LOCK_EX|flags); err != nil {
		return err
	}
	_, err := os.Lstat(log.Name())
	return err
}

func (j *Journal) createLog() (*os.File, error) {
	if err := os.MkdirAll(j.getDirectory(), 0o700); err != nil {
		return nil, err
	}
	for {
		log, err := os.OpenFile(filepath.Join(j.getDirectory(), rand.Text()+pendingSuffix), os.O_RDWR|os.O_CREATE|os.O_EXCL, 0o600)
		if err != nil {
			return nil, err
		}
		err = lockLog(log, 0)
		if err == nil {
			return log, nil
		}
		_ = log.Close()                      // nothing was written
		if !errors.Is(err, fs.ErrNotExist) { // a concurrent Recover can remove the log before it is locked
			return nil, err
		}
	}
}

func (t *transaction) writeRecord() error {
	record, err := json.Marshal(t.steps, json.WithMarshalers(json.MarshalFunc(encodeString)))
	if err != nil {
		return err
	}
	_, err = t.log.Write(append(record, '\n'))
	if err == nil && len(t.steps) > 1 { // a single rename needs no log to be atomic
		err = t.log.Sync()
	}
	return err
}

// encodeString escapes the bytes of a path that are not UTF-8, which JSON cannot hold.
func encodeString(text string) ([]byte, error) { return json.Marshal(strconv.Quote(text)) }

func decodeString(data []byte, text *string) error {
	var quoted string
	err := json.Unmarshal(data, &quoted)
	if err == nil {
		*text, err = strconv.Unquote(quoted)
	}
	return err
}
