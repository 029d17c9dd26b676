package live

import (
	"cmp"
	"time"

	"spindle/internal/gitcmd"
	"spindle/plugins/thread/request"
	"spindle/plugins/thread/store"
	"spindle/sdk"
	"spindle/sdk/protocol"
	"spindle/sdk/services"
)

// CreateParams describes a thread for [Manager.Create].
type CreateParams struct {
	Record     store.Thread
	Head       store.Head
	Transcript store.Transcript
	Resolved   services.Settled
	Ephemeral  bool

	// Initialize, if not nil, runs in the transaction that adds the thread.
	Initialize func(*Mutation) error
}

// NewCreateParams returns the defaults of a thread that call creates.
func (m *Manager) NewCreateParams(call *sdk.Call, resolved services.Settled, ephemeral bool) *CreateParams {
	id, now := protocol.NewID(), time.Now().UnixMilli()
	create := &CreateParams{Resolved: resolved, Ephemeral: ephemeral, Head: store.Head{Epoch: id, Continued: true}}
	create.Record = store.Thread{ID: id, CreatedMs: now, UpdatedMs: now, RecencyMs: now, Details: store.Details{
		SessionID: id, Source: protocol.SessionSourceName("vscode"), HistoryMode: protocol.ThreadHistoryModePaginated,
		CliVersion: protocol.Version,
	}}
	if call.Client != nil {
		create.Record.Originator = &call.Client.Name
	}
	call.After(func() { m.refreshIfPluginCall(call, id) })
	copySettingsToRecord(&create.Record, &resolved.Settings)
	return create
}

// Create stores and loads a new thread, and calls onLoaded while it is still locked.
func (m *Manager) Create(create *CreateParams, onLoaded func(*Thread, protocol.Thread) error) error {
	db, err := m.selectStore(create.Ephemeral).Get()
	if err != nil {
		return err
	}
	t := m.lockThread(create.Record.ID)
	defer m.unlockThread(t)
	mut := &Mutation{ThreadID: t.ID, nowMs: create.Record.CreatedMs, head: create.Head}
	err = db.CreateThread(t.ID, create.Transcript, func(tx *store.Tx) error {
		mut.Tx = tx
		if create.Initialize != nil {
			if err := cmp.Or(create.Initialize(mut), mut.err); err != nil {
				return err
			}
		}
		tx.AddThread(&create.Record, &mut.head, m.owner)
		tx.SaveSettings(t.ID, store.Settings{Resolved: &create.Resolved.Settings})
		return nil
	})
	if err != nil {
		return err
	}
	t.Store, t.Head = db, mut.head
	m.loadWithSettings(t, &create.Record, &create.Resolved, create.Ephemeral)
	return onLoaded(t, m.ToProtocolThread(nil, &create.Record))
}

// WarnUnsupported adds a warning to resolved if the request has set the unsupported parameter member.
func WarnUnsupported(resolved *services.Settled, member string, isSet bool) {
	if isSet {
		resolved.Warnings = append(resolved.Warnings, "Spindle does not support `"+member+"`, so this thread runs without it.")
	}
}

// recordGitInfo stores the commit, branch and origin of the repository at cwd, unless the thread already has them.
func (m *Manager) recordGitInfo(id, cwd string) {
	info, found := gitcmd.Describe(m.plugin.Context(), cwd)
	if !found {
		return
	}
	git := &protocol.GitInfo{
		Sha: protocol.NullIfZero(info.SHA), Branch: protocol.NullIfZero(info.Branch), OriginURL: protocol.NullIfZero(info.Origin),
	}
	request.LogFailure(m.plugin, "cannot store a thread's git details", id, m.durable.Write(func(tx *store.Tx) error {
		tx.EditThread(id, func(record *store.Thread) { record.Git = cmp.Or(record.Git, git) })
		return nil
	}))
}
