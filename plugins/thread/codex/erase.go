package codex

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"

	"github.com/gofrs/flock"

	"spindle/plugins/thread/store"
)

// RetainedLog is a Codex log of a deleted thread that cannot be removed yet.
type RetainedLog struct{ ThreadID, Path, Reason string }

// lockImports excludes other hosts in this home, and `spindle import`, from importing or erasing concurrently.
func (im Importer) lockImports() (*flock.Flock, error) {
	lock := flock.New(filepath.Join(im.Home, "spindle", "import.lock"))
	return lock, lock.Lock()
}

// MarkDeleted schedules the erasure of a thread's Codex files, in the transaction that deletes the thread.
func MarkDeleted(tx *store.Tx, threadID string) {
	candidates := []importRecord{}
	if entry, found := importRecords.Get(tx, store.GlobalOwner, threadID); found {
		candidates = append(candidates, entry)
	} else if record, _ := tx.FindThread(threadID); record.ForkedFromID != nil { // an imported fork has another id than its Codex thread
		candidates = importRecords.List(tx, store.GlobalOwner)
	}
	for _, entry := range candidates {
		if entry.ThreadID == threadID {
			entry.ErasurePending, entry.Snapshot.Name, entry.Extras = true, "", extras{}
			importRecords.Put(tx, store.GlobalOwner, entry.CodexID, entry)
		}
	}
}

// Erase removes from Codex's files the text of the deleted threads threadIDs, and any that earlier calls could not
// remove. It returns the logs of threadIDs that it had to retain.
func (im Importer) Erase(ctx context.Context, threadIDs []string) (retained []RetainedLog, err error) {
	var pending, tracked []importRecord
	err = im.Store.Read(ctx, func(tx *store.Tx) error {
		for _, entry := range importRecords.List(tx, store.GlobalOwner) {
			if entry.ErasurePending {
				pending = append(pending, entry)
			} else if slices.Contains(threadIDs, entry.CodexID) {
				tracked = append(tracked, entry)
			}
		}
		return nil
	})
	// Codex's terminal client also records the prompts of threads that Spindle created.
	err = errors.Join(err, eraseLines(filepath.Join(im.Home, "history.jsonl"), "session_id", threadIDs))
	if len(pending)+len(tracked) == 0 {
		return nil, err
	}
	lock, lockErr := im.lockImports()
	if lockErr != nil {
		return nil, errors.Join(err, lockErr)
	}
	defer lock.Close()
	index := readHomeIndex(im.Home)
	for _, entry := range tracked {
		if file, found := index.current[entry.CodexID]; found && entry.ThreadID != "" {
			retained = append(retained, RetainedLog{entry.CodexID, file.path, "thread " + entry.ThreadID + " is imported from it"})
		}
	}
	// If Codex has continued a deleted thread, the next import restores it, so its log must remain.
	pending = slices.DeleteFunc(pending, func(entry importRecord) bool {
		file, found := index.current[entry.CodexID]
		return found && !slices.Contains(threadIDs, entry.ThreadID) && !entry.Snapshot.isSameLog(index.takeSnapshot(file))
	})
	reasons := im.findRequiredLogs(index, pending)
	for _, entry := range pending {
		retainedLogs, eraseErr := im.eraseThread(index, entry, reasons)
		if slices.Contains(threadIDs, entry.ThreadID) {
			retained = append(retained, retainedLogs...)
		}
		err = errors.Join(err, eraseErr)
	}
	return retained, err
}

// baseReference is the only member of [meta] that must be parsed even in a log that cannot be imported.
type baseReference struct {
	Base *historyBase `json:"history_base"`
}

func (s fileSnapshot) isSameLog(other fileSnapshot) bool {
	return s.File == other.File && s.Size == other.Size
}

// findRequiredLogs maps the id of each rollout that must not be removed to the reason. A rollout with an empty reason
// may be removed.
func (im Importer) findRequiredLogs(index *homeIndex, deleted []importRecord) map[string]string {
	isDeletable := map[string]bool{}
	for _, entry := range deleted {
		isDeletable[entry.CodexID] = !im.isOpenInCodex(entry.CodexID)
	}
	reasons, unknownReason := map[string]string{}, ""
	for _, problem := range index.problems {
		unknownReason = problem.Path + " cannot be read, and may refer to it"
	}
	for _, id := range slices.Sorted(maps.Keys(index.byID)) {
		file := index.byID[id]
		deletable, listed := isDeletable[file.threadID]
		if deletable {
			continue
		}
		if listed {
			reasons[id] = "Codex has the thread open"
		}
		for dependent := file; ; {
			metadata, err := readMeta[baseReference](dependent.path)
			if _, unreadable := errors.AsType[*fs.PathError](err); unreadable {
				unknownReason = dependent.path + " cannot be read, and may refer to it"
			}
			if metadata.Base == nil || reasons[metadata.Base.RolloutID] != "" {
				break
			}
			reasons[metadata.Base.RolloutID] = "the history of thread " + file.threadID + " begins in that log"
			base, found := index.byID[metadata.Base.RolloutID]
			if !found {
				break
			}
			dependent = base
		}
	}
	for id := range index.byID {
		if reasons[id] == "" {
			reasons[id] = unknownReason
		}
	}
	return reasons
}

// isOpenInCodex tests the lock that Codex holds while it may append to a thread's log.
func (im Importer) isOpenInCodex(id string) bool {
	lock := flock.New(filepath.Join(im.Home, "thread-writer-locks", id+".lock"), flock.SetFlag(os.O_RDONLY))
	defer lock.Close()
	free, err := lock.TryRLock()
	return !free && !errors.Is(err, fs.ErrNotExist)
}

// eraseThread removes the logs of a deleted thread that have an empty reason in reasons. Its entries in Codex's other files are
// erased with its last log, because a fork reads them too.
func (im Importer) eraseThread(index *homeIndex, entry importRecord, reasons map[string]string) (retained []RetainedLog, err error) {
	ids, remaining := []string{entry.CodexID}, newHomeIndex()
	var obsolete []string
	for _, file := range index.files {
		if file.threadID != entry.CodexID {
			continue
		}
		if reason := reasons[file.id]; reason != "" {
			retained = append(retained, RetainedLog{entry.ThreadID, file.path, reason})
			remaining.addRollout(file)
		} else {
			ids, obsolete = append(ids, file.id), append(obsolete, file.path)
		}
	}
	// An older log becomes the thread's current one. Record that, so that an import does not treat it as a continuation.
	if len(retained) > 0 && len(obsolete) > 0 {
		entry.Snapshot = remaining.takeSnapshot(remaining.current[entry.CodexID])
		if err := im.saveErasureState(entry); err != nil {
			return retained, err
		}
	}
	for _, path := range obsolete {
		err = errors.Join(err, os.Remove(path))
	}
	if err != nil || len(retained) > 0 {
		return retained, err
	}
	if err := eraseEntries(im.Home, ids); err != nil {
		return nil, fmt.Errorf("cannot erase thread %s from Codex's files: %w", entry.CodexID, err)
	}
	entry.ErasurePending = false
	return nil, im.saveErasureState(entry)
}

// saveErasureState stores entry. Once its erasure is complete it is deleted instead, except in a shared store, where it
// prevents other homes from importing the thread again.
func (im Importer) saveErasureState(entry importRecord) error {
	return im.Store.WithReserve(func() error {
		return im.Store.Write(func(tx *store.Tx) error {
			if entry.ErasurePending || im.Store.IsShared() {
				importRecords.Put(tx, store.GlobalOwner, entry.CodexID, entry)
			} else {
				importRecords.Delete(tx, store.GlobalOwner, entry.CodexID)
			}
			return nil
		})
	})
}
