package codex

import (
	"bytes"
	"context"
	"errors"
	"io/fs"
	"maps"
	"os"
	"slices"

	"spindle/plugins/thread/store"
	"spindle/sdk/protocol"
)

// Importer copies a home's Codex threads into a store, and keeps them up to date.
type Importer struct {
	Home  string
	Store *store.Store

	// Retry also reads the unchanged rollouts that an earlier import could not read.
	Retry bool
}

// Outcome is the result of importing one thread.
type Outcome string

// The outcomes.
const (
	Added      Outcome = "added"
	Updated    Outcome = "updated"
	Forked     Outcome = "forked" // both Codex and Spindle had continued it
	Unchanged  Outcome = "unchanged"
	InUse      Outcome = "in use" // the thread is loaded, so a later import applies the changes
	OtherHome  Outcome = "from another home"
	Unreadable Outcome = "unreadable"
)

// Problem is a file or directory that could not be read.
type Problem struct{ Path, Cause string }

// Report summarizes an import.
type Report struct {
	Threads        map[Outcome]int
	SkippedRecords int
	Problems       []Problem
}

// importRecord is the state of a Codex thread at its last import.
type importRecord struct {
	CodexID  string       `json:"codexId"`
	ThreadID string       `json:"threadId"` // the Spindle thread that it was imported into, or ""
	Digest   string       `json:"digest"`
	Problem  string       `json:"problem,omitzero"`
	Origin   string       `json:"origin,omitzero"` // the home that it is imported from
	Snapshot fileSnapshot `json:"sight"`
	Extras   extras       `json:"extras,omitzero"`

	// ErasurePending is set if the user has deleted the thread, and Codex's files may still contain its text.
	ErasurePending bool `json:"erasurePending,omitzero"`
}

// fileSnapshot is the state of a Codex thread that is known without reading its log. A difference triggers an import.
type fileSnapshot struct {
	File     string `json:"file"`
	Size     int64  `json:"size"`
	Name     string `json:"name"`
	Archived bool   `json:"archived"`
}

var importRecords = store.Records[importRecord]{Kind: "codexImport"}

var errInUse = errors.New("the thread is loaded")

// ImportAll imports every new or changed thread, newest first. progress may be nil.
func (im Importer) ImportAll(ctx context.Context, progress func(done, total int)) (Report, error) {
	index := readHomeIndex(im.Home)
	report := Report{Threads: map[Outcome]int{}, Problems: index.problems}
	if len(index.current) == 0 {
		return report, nil
	}
	known := map[string]importRecord{}
	err := im.Store.Read(ctx, func(tx *store.Tx) error {
		for _, entry := range importRecords.List(tx, store.GlobalOwner) {
			known[entry.CodexID] = entry
		}
		return nil
	})
	state, problems := readDatabaseState(im.Home)
	report.Problems = append(report.Problems, problems...)
	if err == nil && state != nil {
		err = im.addGroups(state)
	}
	ids := slices.Sorted(maps.Keys(index.current))
	slices.Reverse(ids)
	for done, id := range ids {
		if err != nil || ctx.Err() != nil {
			break
		}
		previous := known[id]
		err = im.syncThread(index, id, &previous, &report)
		if err == nil && state != nil {
			err = im.applyExtras(previous, protocol.Deref(state.threads[id]))
		}
		if progress != nil {
			progress(done+1, len(ids))
		}
	}
	return report, errors.Join(err, ctx.Err())
}

// ImportThread imports one thread, and reports whether Codex has it. If onlyKnown is set, it skips a thread that was
// never imported.
func (im Importer) ImportThread(id string, onlyKnown bool) (found bool, err error) {
	previous, err := im.readImportRecord(id)
	if err != nil || onlyKnown && previous.CodexID == "" {
		return false, err
	}
	index := readHomeIndex(im.Home)
	_, found = index.current[id]
	if !found {
		return false, nil
	}
	before := previous.Snapshot
	if err := im.syncThread(index, id, &previous, &Report{Threads: map[Outcome]int{}}); err != nil || previous.Snapshot == before {
		return true, err
	}
	state, _ := readDatabaseState(im.Home) // the next scan reports any problem
	if state == nil {
		return true, nil
	}
	if err := im.addGroups(state); err != nil {
		return true, err
	}
	return true, im.applyExtras(previous, protocol.Deref(state.threads[id]))
}

func (im Importer) readImportRecord(id string) (entry importRecord, err error) {
	err = im.Store.Read(context.Background(), func(tx *store.Tx) error {
		entry, _ = importRecords.Get(tx, store.GlobalOwner, id)
		return nil
	})
	return entry, err
}

// syncThread updates a thread and its import record from Codex's log. An unreadable log is added to report; only store
// and lock errors are returned.
func (im Importer) syncThread(index *homeIndex, id string, previous *importRecord, report *Report) (err error) {
	file := index.current[id]
	current := index.takeSnapshot(file)
	isUnchanged := previous.Snapshot == current && (previous.Problem == "" || !im.Retry)
	if isUnchanged || previous.ErasurePending && previous.Snapshot.isSameLog(current) {
		report.Threads[Unchanged]++
		return nil
	}
	if im.isForeign(*previous) {
		report.Threads[OtherHome]++
		return nil
	}
	lock, err := im.lockImports()
	if err != nil {
		return err
	}
	defer lock.Close()
	*previous, err = im.readImportRecord(id)
	if err != nil {
		return err
	}
	if _, err := os.Lstat(file.path); errors.Is(err, fs.ErrNotExist) { // erased since it was listed
		return nil
	}
	next := *previous
	next.CodexID, next.Snapshot, next.Problem = id, current, ""
	var t *convertedThread
	replayed, err := index.replayRollout(file)
	if err == nil {
		report.SkippedRecords += replayed.skippedCount
		t, err = replayed.buildThread()
	}
	if err != nil {
		next.Problem = err.Error()
		report.Threads[Unreadable]++
		report.Problems = append(report.Problems, Problem{Path: file.path, Cause: next.Problem})
		return im.Store.Write(func(tx *store.Tx) error {
			if im.checkOrigin(tx, id) == nil {
				updateImportRecord(tx, next)
			}
			return nil
		})
	}
	next.Digest, t.record.Name, t.record.Archived = t.digest, protocol.NullIfZero(current.Name), current.Archived
	outcome, err := im.saveThread(t, *previous, next)
	if err == nil {
		report.Threads[outcome]++
		*previous, err = im.readImportRecord(id)
	}
	return err
}

func (im Importer) saveThread(t *convertedThread, previous, next importRecord) (outcome Outcome, err error) {
	if next.ThreadID == "" {
		next.ThreadID = next.CodexID
	}
	next.Origin = im.getOrigin()
	err = im.Store.Write(func(tx *store.Tx) error {
		if err := im.checkOrigin(tx, next.CodexID); err != nil {
			return err
		}
		head, lease, exists := tx.GetHead(next.ThreadID)
		switch {
		case next.Digest == previous.Digest: // this also leaves a deleted thread deleted
			outcome = Unchanged
			if exists && tx.GetSettings(next.ThreadID).Resolved == nil {
				tx.SaveSettings(next.ThreadID, t.settings) // Codex can restrict permissions between turns
			}
		case !exists:
			outcome = Added
			tx.DeleteThread(next.ThreadID) // the partial rows of a killed import
			previous.CodexID, previous.Origin = next.CodexID, next.Origin
			// The origin excludes other homes while the transcript's chunks are written.
			importRecords.Put(tx, store.GlobalOwner, next.CodexID, previous)
			return nil
		case head.Continued:
			outcome = Forked
			return nil
		case tx.IsLeaseHeld(lease):
			return errInUse
		default:
			outcome = Updated
			updateThread(tx, next.ThreadID, head, t)
		}
		if next.Snapshot.Archived && !previous.Snapshot.Archived && tx.IsLeaseHeld(lease) {
			return errInUse
		}
		updateNameAndArchived(tx, next.ThreadID, previous.Snapshot, next.Snapshot)
		updateImportRecord(tx, next)
		return nil
	})
	if errors.Is(err, errOtherHome) {
		return OtherHome, nil
	}
	if errors.Is(err, errInUse) {
		return InUse, nil
	}
	if err != nil || outcome == Unchanged || outcome == Updated {
		return outcome, err
	}
	next.Extras, next.ErasurePending = extras{}, false // a new thread has neither
	if outcome == Forked {
		t.record.ForkedFromID, next.ThreadID = new(next.ThreadID), protocol.NewID()
	}
	t.record.ID = next.ThreadID
	if next.ThreadID != next.CodexID && t.record.ParentID == nil {
		t.record.SessionID = next.ThreadID
	}
	return outcome, im.Store.CreateThread(t.record.ID, t.transcript, func(tx *store.Tx) error {
		tx.AddThread(&t.record, &t.head, store.LeaseOwner{})
		tx.SaveSettings(t.record.ID, t.settings)
		importRecords.Put(tx, store.GlobalOwner, next.CodexID, next)
		return nil
	})
}

// updateImportRecord stores entry, but preserves a pending erasure of its thread.
func updateImportRecord(tx *store.Tx, entry importRecord) {
	if stored, _ := importRecords.Get(tx, store.GlobalOwner, entry.CodexID); stored.ErasurePending {
		entry.ErasurePending, entry.Snapshot.Name, entry.Extras = true, "", extras{}
	}
	importRecords.Put(tx, store.GlobalOwner, entry.CodexID, entry)
}

// updateNameAndArchived applies the name and the archived flag if Codex has changed them, and otherwise preserves Spindle's.
func updateNameAndArchived(tx *store.Tx, id string, previous, current fileSnapshot) {
	tx.EditThread(id, func(record *store.Thread) {
		if current.Name != previous.Name {
			record.Name = protocol.NullIfZero(current.Name)
		}
		if current.Archived != previous.Archived {
			record.Archived = current.Archived
		}
	})
}

// updateThread replaces the stored transcript, starting at the first turn that differs in t, or at the last turn if none does.
func updateThread(tx *store.Tx, id string, head store.Head, t *convertedThread) {
	stored, commonLength := tx.ListTurns(id, store.FullSpan()), 0
	for i, entry := range t.transcript {
		if entry.Turn == nil {
			continue
		}
		if len(stored) == 0 || stored[0].Ordinal != entry.Ordinal {
			break
		}
		commonLength = i
		if stored[0].Last != entry.Turn.Last || !bytes.Equal(stored[0].Body, entry.Turn.Body) {
			break
		}
		stored = stored[1:]
	}
	tx.Truncate(id, int64(commonLength)+1) // a converted transcript has consecutive ordinals from 1
	tx.AddTranscript(id, t.transcript[commonLength:])
	tx.SaveSettings(id, t.settings)

	head.Ordinal, head.Context, head.Epoch, head.Prompted = t.head.Ordinal, t.head.Context, t.head.Epoch, t.head.Prompted
	saveHead(tx, id, &head)
	tx.EditThread(id, func(record *store.Thread) {
		from := &t.record
		record.Listed, record.Preview, record.UpdatedMs, record.RecencyMs = from.Listed, from.Preview, from.UpdatedMs, from.RecencyMs
		record.Provider, record.Cwd, record.Model, record.Effort = from.Provider, from.Cwd, from.Model, from.Effort
	})
}
