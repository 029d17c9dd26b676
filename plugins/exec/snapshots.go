package exec

import (
	"context"

	"spindle/plugins/exec/snapshot"
	"spindle/sdk"
	"spindle/sdk/protocol"
	"spindle/sdk/services"
)

// settings is plugins.exec.settings in config.yaml.
type settings struct {
	Snapshots snapshot.Settings `json:"snapshots"`
}

// snapshotHandlers serves the methods for workspace snapshots.
type snapshotHandlers struct {
	server *server
	store  snapshot.Store
}

func (s *server) registerSnapshotHandlers() {
	h := &snapshotHandlers{server: s}
	s.plugin.OnStart(h.configureStore)
	sdk.Handle(s.plugin, services.ExecBeginSnapshot, s.withRecovery(h.beginSnapshot))
	sdk.Handle(s.plugin, services.ExecEndSnapshot, h.endSnapshot)
	sdk.Handle(s.plugin, services.ExecRestoreFiles, s.withRecovery(h.restoreFiles))
	sdk.Handle(s.plugin, services.ExecRedoFiles, s.withRecovery(h.redoFiles))
	sdk.Handle(s.plugin, services.ExecDeleteSnapshots, h.deleteSnapshots)
}

func (h *snapshotHandlers) configureStore(context.Context) error {
	loaded := settings{Snapshots: snapshot.NewDefaultSettings()}
	err := h.server.plugin.Settings(&loaded)
	h.store.Home, h.store.Settings, h.store.NewLayout = h.server.plugin.Env().Home, loaded.Snapshots, h.server.local.newLayout
	return err
}

func (h *snapshotHandlers) beginSnapshot(ctx context.Context, _ *sdk.Call, params services.BeginSnapshotParams) (protocol.Empty, error) {
	return protocol.Empty{}, h.store.Begin(ctx, params)
}

func (h *snapshotHandlers) endSnapshot(ctx context.Context, _ *sdk.Call, params services.EndSnapshotParams) (protocol.Empty, error) {
	defer h.server.plugin.Busy()()
	return protocol.Empty{}, h.store.End(ctx, params)
}

func (h *snapshotHandlers) restoreFiles(_ context.Context, _ *sdk.Call, params services.RestoreFilesParams) (protocol.FileRestore, error) {
	defer h.excludePatches()()
	return h.store.Restore(params)
}

func (h *snapshotHandlers) redoFiles(_ context.Context, _ *sdk.Call, params protocol.ThreadRedoFilesParams) (protocol.FileRestore, error) {
	defer h.excludePatches()()
	return h.store.Redo(params)
}

// excludePatches blocks patches and other restores, and delays a shutdown, until release is called.
func (h *snapshotHandlers) excludePatches() (release func()) {
	endBusy, lock := h.server.plugin.Busy(), h.server.local.PatchLock()
	lock.Lock()
	return func() {
		lock.Unlock()
		endBusy()
	}
}

func (h *snapshotHandlers) deleteSnapshots(_ context.Context, _ *sdk.Call, thread services.ThreadRef) (protocol.Empty, error) {
	return protocol.Empty{}, h.store.DeleteThread(thread.ThreadID)
}
