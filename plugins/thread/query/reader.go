// Package query lists, reads and searches threads. It reads snapshots of the store, so it does not wait for a running
// turn.
package query

import (
	"context"

	"spindle/plugins/thread/store"
	"spindle/sdk/protocol"
)

// Threads provides snapshots of single threads, and the state of the loaded ones.
type Threads interface {
	View(ctx context.Context, id string, newMissingError func(string) error, work func(*store.Tx, *store.Thread) error) error
	ResolveID(id string, rolloutPath *string) (string, error)
	IsEphemeral(id string) bool
	ListLoadedIDs() []string
	ToProtocolThread(*store.Tx, *store.Thread) protocol.Thread
}

// Reader serves the methods that list, read and search threads.
type Reader struct {
	durable     *store.Lazy
	threads     Threads
	requestScan func()
}

// NewReader returns a Reader on durable. It calls requestScan after each list or search, to import new Codex threads.
func NewReader(durable *store.Lazy, threads Threads, requestScan func()) *Reader {
	return &Reader{durable: durable, threads: threads, requestScan: requestScan}
}
