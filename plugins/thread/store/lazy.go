package store

import (
	"context"
	"sync"
	"sync/atomic"
)

// Lazy opens a store on first use. After a failure it retries on each use, so that the plugin keeps running and can
// report the cause.
type Lazy struct {
	open   func() (*Store, error)
	mu     sync.Mutex
	opened atomic.Pointer[Store]
}

// NewLazy returns a Lazy that calls open until it succeeds.
func NewLazy(open func() (*Store, error)) *Lazy { return &Lazy{open: open} }

// GetIfOpen returns the store, or nil if it has not been opened.
func (l *Lazy) GetIfOpen() *Store { return l.opened.Load() }

// Get returns the store, opening it if necessary.
func (l *Lazy) Get() (*Store, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.opened.Load() == nil {
		opened, err := l.open()
		if err != nil {
			return nil, err
		}
		l.opened.Store(opened)
	}
	return l.opened.Load(), nil
}

// Read opens the store and calls [Store.Read].
func (l *Lazy) Read(ctx context.Context, work func(*Tx) error) error {
	db, err := l.Get()
	if err != nil {
		return err
	}
	return db.Read(ctx, work)
}

// Write opens the store and calls [Store.Write].
func (l *Lazy) Write(work func(*Tx) error) error {
	db, err := l.Get()
	if err != nil {
		return err
	}
	return db.Write(work)
}

// Sync opens the store and calls [Store.Sync].
func (l *Lazy) Sync() error {
	db, err := l.Get()
	if err != nil {
		return err
	}
	return db.Sync()
}
