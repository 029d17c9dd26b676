// Package fs is the bundled plugin for a client's direct file access: reads and writes, watches, fuzzy file search and the
// diff to a remote. None of these is sandboxed.
package fs

import (
	"spindle/sdk"
	"spindle/sdk/protocol"
)

// New builds the plugin.
func New() *sdk.Plugin {
	p := sdk.NewPlugin("fs")
	writes := journaledWrites{plugin: p}
	sdk.Handle(p, protocol.FsWriteFile, withRecovery(p, writes.writeFile))
	sdk.Handle(p, protocol.FsGetMetadata, withRecovery(p, getMetadata))
	sdk.Handle(p, protocol.FsReadDirectory, withRecovery(p, readDirectory))
	sdk.Handle(p, protocol.FsCreateDirectory, withRecovery(p, createDirectory))
	sdk.Handle(p, protocol.FsCreateUniqueDirectory, withRecovery(p, createUniqueDirectory))
	sdk.Handle(p, protocol.FsRemove, withRecovery(p, removePath))
	sdk.Handle(p, protocol.FsCopy, withRecovery(p, writes.copyPath))
	sdk.Handle(p, protocol.GitDiffToRemote, withRecovery(p, gitDiffToRemote))
	serveReads(p)
	serveWatches(p)
	serveSearches(p)
	serveSessions(p)
	return p
}
