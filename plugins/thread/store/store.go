// Package store persists threads in a SQL database. Its statements are portable; a [Dialect] implements the rest.
package store

import (
	"context"
	"database/sql"
	"errors"
	"io"
	"sync"
	"sync/atomic"
	"time"
)

const (
	maxReaders = 4

	// maintenanceDelay is the time from a write to the indexing and checkpoint that follow it.
	maintenanceDelay = 500 * time.Millisecond
)

// Store is an open database. Several processes may have the same one open.
type Store struct {
	db          *sql.DB
	dialect     Dialect
	reportError func(error)

	readSlots chan struct{}

	mu          sync.Mutex
	readers     []*Tx // idle connections; the last has the most recently used cache
	pendingJobs []*writeJob

	writeMu sync.Mutex
	writer  *Tx

	maintenanceScheduled atomic.Bool
	maintenanceMu        sync.Mutex
	closed               atomic.Bool

	commitCount atomic.Int64
	syncMu      sync.Mutex
	syncedCount int64

	unstoredTurns sync.Map // thread id to Turn; see [Store.SetUnstoredTurn]
}

type writeJob struct {
	work func(*Tx) error
	err  error
	done bool
}

var errAbandoned = errors.New("the write was abandoned")

// New returns a Store on db. reportError receives the errors of background maintenance. Only a [Dialect]'s package calls it.
func New(db *sql.DB, d Dialect, reportError func(error)) (*Store, error) {
	s := &Store{db: db, dialect: d, reportError: reportError, readSlots: make(chan struct{}, maxReaders)}
	s.commitCount.Store(1) // an earlier process may have committed without an fsync
	s.writer = s.newTx()
	s.writer.Connect()
	if s.writer.err != nil {
		return nil, errors.Join(s.writer.err, db.Close())
	}
	return s, nil
}

func (s *Store) newTx() *Tx {
	return &Tx{ctx: context.Background(), store: s, db: s.db, dialect: s.dialect, statements: map[string]*sql.Stmt{}}
}

// Read runs work on one snapshot. It fails as soon as ctx ends.
func (s *Store) Read(ctx context.Context, work func(*Tx) error) error {
	select {
	case s.readSlots <- struct{}{}:
	case <-ctx.Done():
		return newCancelledError()
	}
	defer func() { <-s.readSlots }()
	tx := s.takeReader()
	tx.ctx = ctx
	defer func() {
		tx.Reset()
		s.mu.Lock()
		defer s.mu.Unlock()
		s.readers = append(s.readers, tx)
	}()
	tx.Begin(s.dialect.BeginRead)
	return tx.run(work)
}

func (s *Store) takeReader() *Tx {
	s.mu.Lock()
	defer s.mu.Unlock()
	last := len(s.readers) - 1
	if last < 0 {
		return s.newTx()
	}
	tx := s.readers[last]
	s.readers = s.readers[:last]
	return tx
}

// Write runs work once, and commits all of its changes or none. Concurrent writes share one commit, so work may run on
// another goroutine.
func (s *Store) Write(work func(*Tx) error) error {
	err := s.WriteWithoutMaintenance(work)
	s.ScheduleMaintenance()
	return err
}

// WriteWithoutMaintenance is like [Store.Write], but does not schedule maintenance.
func (s *Store) WriteWithoutMaintenance(work func(*Tx) error) error {
	job := &writeJob{work: work, err: errAbandoned}
	s.mu.Lock()
	s.pendingJobs = append(s.pendingJobs, job)
	s.mu.Unlock()

	s.writeMu.Lock()
	defer s.writeMu.Unlock()
	if !job.done {
		s.mu.Lock()
		batch := s.pendingJobs
		s.pendingJobs = nil
		s.mu.Unlock()
		s.commitBatch(batch)
	}
	return job.err
}

// WithWriteConnection runs work with exclusive use of the write connection, outside any transaction.
func (s *Store) WithWriteConnection(work func(*Tx) error) error {
	s.writeMu.Lock()
	defer s.writeMu.Unlock()
	defer s.writer.Reset()
	return s.writer.run(work)
}

func (s *Store) commitBatch(batch []*writeJob) {
	tx := s.writer
	defer tx.Reset()
	for _, j := range batch {
		j.done = true
	}
	results := make([]error, len(batch))
	tx.Begin(s.dialect.BeginWrite)
	if len(batch) == 1 {
		tx.Fail(tx.run(batch[0].work))
	} else {
		for i, j := range batch {
			results[i] = tx.runInSavepoint(j.work)
		}
	}
	tx.commit()
	s.commitCount.Add(1)
	for i, j := range batch {
		j.err = results[i]
		if j.err == nil {
			j.err = tx.err
		}
	}
}

// ScheduleMaintenance arranges a call of [Store.RunMaintenance], unless one is already scheduled.
func (s *Store) ScheduleMaintenance() {
	if s.IsShared() { // a database server maintains itself
		return
	}
	wasScheduled := s.maintenanceScheduled.Swap(true)
	if !wasScheduled {
		time.AfterFunc(maintenanceDelay, func() {
			if err := s.RunMaintenance(); err != nil && !s.closed.Load() {
				s.reportError(err)
			}
		})
	}
}

// RunMaintenance completes erasures, indexes new messages in small batches, and checkpoints. It runs automatically after
// writes, and no query result depends on it.
func (s *Store) RunMaintenance() error {
	s.maintenanceMu.Lock()
	defer s.maintenanceMu.Unlock()
	s.maintenanceScheduled.Store(false)
	erasureErr := s.completeErasures() // first, because it may free the disk space that the other steps need
	for hasMore := true; hasMore; {
		err := s.WriteWithoutMaintenance(func(tx *Tx) error {
			hasMore = s.dialect.IndexBatch(tx)
			return nil
		})
		if err != nil {
			return errors.Join(erasureErr, err)
		}
	}
	return errors.Join(erasureErr, s.dialect.Checkpoint(s))
}

// Flush makes all commits durable and completes erasures. Call it before the process exits.
func (s *Store) Flush() error {
	if s.IsShared() {
		return nil
	}
	return errors.Join(s.Sync(), s.completeErasures(), s.dialect.Checkpoint(s))
}

func (s *Store) completeErasures() error {
	if err := s.deleteMarkedThreads(); err != nil {
		return err
	}
	return s.dialect.EraseDeleted(s, true)
}

// Shared reports whether hosts on other machines may use the store.
func (s *Store) IsShared() bool { return s.dialect.IsShared() }

// Close closes the store. No read or write may be running.
func (s *Store) Close() error {
	s.closed.Store(true)
	s.maintenanceMu.Lock() // waits for a run in the background, which has a connection of its own
	defer s.maintenanceMu.Unlock()
	s.writeMu.Lock()
	defer s.writeMu.Unlock()
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, tx := range append(s.readers, s.writer) {
		tx.Disconnect()
	}
	err := s.db.Close()
	if closer, ok := s.dialect.(io.Closer); ok {
		err = errors.Join(err, closer.Close())
	}
	return err
}
