// Package catalog manages projects, sections, attachments, and the name and read state of a thread. None of these needs
// the thread's lease.
package catalog

import (
	"context"

	"spindle/plugins/thread/store"
	"spindle/sdk"
	"spindle/sdk/paging"
	"spindle/sdk/protocol"
)

// Threads is the catalog's access to the state of loaded threads.
type Threads interface {
	CheckStored(ctx context.Context, id, feature string, newMissingError func(string) error) (string, error)
	IsEphemeral(id string) bool
	ToProtocolThread(*store.Tx, *store.Thread) protocol.Thread
	Lock(id string) (unlock func())
}

// Catalog serves the methods that organize threads.
type Catalog struct {
	plugin  *sdk.Plugin
	durable *store.Lazy
	threads Threads
}

// New returns a Catalog that stores its data in durable.
func New(plugin *sdk.Plugin, durable *store.Lazy, threads Threads) *Catalog {
	return &Catalog{plugin: plugin, durable: durable, threads: threads}
}

// convertCursorError changes the code of an invalid-cursor error to the one that project and attachment lists use.
func convertCursorError(err error) error {
	if protocol.HasKind(err, paging.KindInvalidCursor) {
		return protocol.InvalidParams(paging.KindInvalidCursor, "%v", err)
	}
	return err
}
