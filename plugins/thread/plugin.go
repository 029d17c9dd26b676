// Package thread is the plugin that stores threads. It commits each event of a thread, turn or item, and then notifies
// clients.
//
// This package has the wiring, and the handlers that combine its subpackages: live changes threads, query reads them,
// and catalog organizes them.
package thread

import (
	"context"

	"spindle/plugins/thread/query"
	"spindle/sdk"
	"spindle/sdk/protocol"
	"spindle/sdk/services"
)

// New returns the plugin.
func New() *sdk.Plugin {
	p := sdk.NewPlugin("thread")
	s := newService(p)
	threads := s.threads
	reader := query.NewReader(s.durable, threads, s.imports.RequestScan)
	p.OnStart(s.startPlugin)
	p.OnExit(s.flushStore)
	sdk.Watch(p, sdk.PluginDied, threads.HandlePluginExit)
	sdk.Watch(p, sdk.TopicEmptied, func(_ context.Context, emptied sdk.Subscription) { threads.RefreshSubscribers(emptied.Topic) })

	sdk.Handle(p, services.ThreadAdmit, threads.Admit)
	sdk.Handle(p, services.ThreadAppend, threads.Append)
	sdk.Handle(p, services.ThreadSync, threads.Sync)
	sdk.Handle(p, services.ThreadLoad, threads.LoadState)
	sdk.Handle(p, services.ThreadConfigure, threads.Configure)
	sdk.Handle(p, services.ThreadSetWaiting, threads.SetWaiting)
	sdk.Handle(p, services.ThreadSpawn, s.spawnThread)

	sdk.HandleDeferred(p, protocol.ThreadStart, s.startThread)
	sdk.HandleDeferred(p, protocol.ThreadResume, threads.Resume)
	sdk.HandleDeferred(p, protocol.ThreadFork, s.forkThread)
	sdk.HandleDeferred(p, protocol.ThreadRollback, s.rollBackThread)
	sdk.Handle(p, protocol.ThreadRevert, s.revertThread)
	sdk.Handle(p, protocol.ThreadRedoFiles, s.redoFiles)
	sdk.Handle(p, protocol.ThreadUnsubscribe, threads.Unsubscribe)
	s.handleDurably(protocol.ThreadArchive, s.archiveThread)
	s.handleDurably(protocol.ThreadUnarchive, s.unarchiveThread)
	s.handleDurably(protocol.ThreadDelete, s.deleteThread)

	sdk.HandleDeferred(p, protocol.ThreadRead, reader.ReadThread)
	sdk.HandleDeferred(p, protocol.ThreadTurnsList, reader.ListTurns)
	sdk.HandleDeferred(p, protocol.ThreadItemsList, reader.ListItems)
	sdk.HandleDeferred(p, protocol.ThreadItemsRead, reader.ReadItems)
	sdk.Handle(p, protocol.ThreadList, reader.ListThreads)
	sdk.Handle(p, protocol.ThreadLoadedList, reader.ListLoaded)
	sdk.Handle(p, protocol.ThreadUsageList, reader.ListUsage)
	sdk.Handle(p, protocol.GetConversationSummary, reader.GetSummary)

	sdk.Handle(p, protocol.ThreadSearch, reader.SearchThreads)
	sdk.Handle(p, protocol.ThreadSearchStream, reader.SearchThreads)
	sdk.Handle(p, protocol.ThreadSearchCancel, query.NewCancelHandler(protocol.ThreadSearch.Name))
	sdk.Handle(p, protocol.ThreadSearchStreamCancel, query.NewCancelHandler(protocol.ThreadSearchStream.Name))
	sdk.Handle(p, protocol.ThreadSearchOccurrences, reader.SearchOccurrences)

	s.handleDurably(protocol.ThreadNameSet, s.catalog.SetName)
	s.handleDurably(protocol.ThreadMetadataUpdate, s.catalog.UpdateMetadata)
	sdk.Handle(p, protocol.ThreadReadStateUpdate, s.catalog.UpdateReadState)

	sdk.HandleDeferred(p, protocol.ThreadGoalSet, threads.SetGoal)
	sdk.HandleDeferred(p, protocol.ThreadGoalClear, threads.ClearGoal)
	sdk.Handle(p, protocol.ThreadGoalGet, threads.GetGoal)

	s.handleDurably(protocol.ThreadQueueAdd, s.addQueued)
	sdk.Handle(p, protocol.ThreadQueueList, s.listQueued)
	s.handleDurably(protocol.ThreadQueueUpdate, s.updateQueued)
	s.handleDurably(protocol.ThreadQueueDelete, s.deleteQueued)
	s.handleDurably(protocol.ThreadQueueReorder, s.reorderQueued)

	s.handleDurably(protocol.ThreadAttachmentAdd, s.catalog.AddAttachment)
	s.handleDurably(protocol.ThreadAttachmentRemove, s.catalog.RemoveAttachment)
	sdk.Handle(p, protocol.ThreadAttachmentList, s.catalog.ListAttachments)
	sdk.Handle(p, protocol.ThreadAttachmentOwnerList, s.catalog.ListAttachmentOwners)

	sdk.Handle(p, protocol.ThreadSectionList, s.catalog.ListSections)
	s.handleDurably(protocol.ThreadSectionCreate, s.catalog.CreateSection)
	s.handleDurably(protocol.ThreadSectionUpdate, s.catalog.UpdateSection)
	s.handleDurably(protocol.ThreadSectionDelete, s.catalog.DeleteSection)
	s.handleDurably(protocol.ThreadSectionMove, s.catalog.MoveToSection)

	sdk.Handle(p, protocol.ProjectList, s.catalog.ListProjects)
	sdk.Handle(p, protocol.ProjectRead, s.catalog.ReadProject)
	s.handleDurably(protocol.ProjectCreate, s.catalog.CreateProject)
	s.handleDurably(protocol.ProjectImport, s.catalog.ImportProject)
	s.handleDurably(protocol.ProjectUpdate, s.catalog.UpdateProject)
	s.handleDurably(protocol.ProjectMove, s.catalog.MoveProject)
	s.handleDurably(protocol.ProjectDelete, s.catalog.DeleteProject)
	return p
}

// handleDurably registers a method that stores the user's input, so that its reply follows an fsync.
func (s *service) handleDurably[P, R any](method protocol.Method[P, R], handle func(context.Context, *sdk.Call, P) (R, error)) {
	sdk.Handle(s.plugin, method, func(ctx context.Context, call *sdk.Call, params P) (R, error) {
		response, err := handle(ctx, call, params)
		if err != nil {
			return response, err
		}
		return response, s.durable.Sync()
	})
}
