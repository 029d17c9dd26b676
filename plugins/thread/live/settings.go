package live

import (
	"context"
	"errors"
	"reflect"

	"spindle/plugins/thread/request"
	"spindle/plugins/thread/store"
	"spindle/sdk"
	"spindle/sdk/protocol"
	"spindle/sdk/services"
)

var errSettingsChanged = errors.New("the thread's settings changed during the request")

// retryOnSettingsChange repeats attempt while it returns errSettingsChanged: the config plugin is called without the
// thread's lock.
func retryOnSettingsChange(attempt func() error) (err error) {
	const maxAttempts = 20
	for range maxAttempts {
		err = attempt()
		if !errors.Is(err, errSettingsChanged) {
			break
		}
	}
	return err
}

func isEmptyChange(change *services.SettingsChange) bool { return change == nil || change.IsEmpty() }

type settingsResolver func(context.Context, *sdk.Plugin, services.SettleParams) (*services.Settings, error)

// withResolvedSettings runs work on a loaded thread, with the settings that result from change. If they equal the
// current settings, work receives the thread's own pointer.
func (m *Manager) withResolvedSettings(
	ctx context.Context, id string, change *services.SettingsChange, resolve settingsResolver,
	work func(*Thread, *services.Settings) error,
) error {
	if isEmptyChange(change) {
		return m.withLoaded(id, func(t *Thread) error { return work(t, t.Settings) })
	}
	return retryOnSettingsChange(func() error {
		params := services.SettleParams{Change: *change}
		err := m.withLoaded(id, func(t *Thread) error {
			params.Current, params.Overrides = t.Settings, t.Session.Overrides
			return nil
		})
		if err != nil {
			return err
		}
		resolved, err := resolve(ctx, m.plugin, params)
		if err != nil {
			return err
		}
		return m.withLoaded(id, func(t *Thread) error {
			switch {
			case t.Settings != params.Current:
				return errSettingsChanged
			case reflect.DeepEqual(t.Settings, resolved) || request.IsSameJSON(t.Settings, resolved):
				return work(t, t.Settings)
			}
			return work(t, resolved)
		})
	})
}

// Configure applies a settings change to a loaded thread, and returns after an fsync.
func (m *Manager) Configure(ctx context.Context, _ *sdk.Call, params services.ConfigureParams) (configured services.Configured, err error) {
	err = m.withResolvedSettings(ctx, params.ThreadID, &params.Change, services.Adjust, func(t *Thread, settings *services.Settings) error {
		configured.Changed = settings != t.Settings
		if !configured.Changed {
			return nil
		}
		err := m.Commit(t, func(mut *Mutation) error {
			mut.saveSettings(settings)
			return nil
		})
		if err != nil {
			return err
		}
		return t.Store.Sync()
	})
	return configured, err
}

func (mut *Mutation) saveSettings(settings *services.Settings) {
	mut.settings = settings
	mut.Tx.SaveSettings(mut.ThreadID, store.Settings{Resolved: settings})
	mut.Tx.EditThread(mut.ThreadID, func(record *store.Thread) { copySettingsToRecord(record, settings) })
}

func copySettingsToRecord(record *store.Thread, settings *services.Settings) {
	record.Provider, record.Cwd, record.Model, record.Effort = settings.ModelProvider, settings.Cwd, &settings.Model, settings.Effort
}

func (mut *Mutation) queueSettingsUpdate() {
	mut.queueNotification(protocol.ThreadSettingsUpdatedEvent, protocol.ThreadSettingsUpdatedNotification{
		ThreadID: mut.ThreadID, ThreadSettings: mut.settings.ThreadSettings,
	})
}

// ResolveStoredSettings resolves the settings of a stored thread that is resumed or forked. If the overrides are
// inherited, they do not replace settings that changed after they were first applied.
func (m *Manager) ResolveStoredSettings(
	ctx context.Context, stored store.Settings, change services.SettingsChange, overrides map[string]protocol.Raw, inherited bool,
) (services.Settled, error) {
	params := services.SettleParams{Current: stored.Resolved, Change: change, Overrides: overrides, Reopening: !inherited}
	if stored.Resolved == nil && stored.Seed != nil {
		params.Change = *stored.Seed
		if change.SandboxMode != nil || change.Permissions != nil {
			params.Change.SandboxPolicy = nil
		}
		merged := reflect.ValueOf(&params.Change).Elem()
		for field, value := range reflect.ValueOf(change).Fields() {
			if !value.IsZero() {
				merged.FieldByIndex(field.Index).Set(value)
			}
		}
	}
	return sdk.Invoke(ctx, m.plugin, services.ConfigSettle, params)
}

// listDifferences returns the names of the parameters that change sets, and whose requested value differs from the current one.
func listDifferences(change *services.SettingsChange, current, requested *services.Settings) []string {
	var names []string
	compare := func(name string, isSet bool, a, b any) {
		if isSet && !request.IsSameJSON(a, b) {
			names = append(names, name)
		}
	}
	compare("model", change.Model != nil, current.Model, requested.Model)
	compare("modelProvider", change.ModelProvider != nil, current.ModelProvider, requested.ModelProvider)
	compare("serviceTier", change.ServiceTier.Present, current.ServiceTier, requested.ServiceTier)
	compare("cwd", change.Cwd != nil, current.Cwd, requested.Cwd)
	compare("runtimeWorkspaceRoots", change.WorkspaceRoots != nil, current.WorkspaceRoots, requested.WorkspaceRoots)
	compare("approvalPolicy", change.ApprovalPolicy != nil, current.ApprovalPolicy, requested.ApprovalPolicy)
	compare("approvalsReviewer", change.ApprovalsReviewer != nil, current.ApprovalsReviewer, requested.ApprovalsReviewer)
	compare("sandbox", change.SandboxMode != nil, current.SandboxPolicy, requested.SandboxPolicy)
	compare("permissions", change.Permissions != nil,
		[]any{current.SandboxPolicy, current.Paths}, []any{requested.SandboxPolicy, requested.Paths})
	compare("personality", change.Personality != nil, current.Personality, requested.Personality)
	compare("baseInstructions", change.BaseInstructions != nil, current.BaseInstructions, requested.BaseInstructions)
	compare("developerInstructions", change.DeveloperInstructions != nil, current.DeveloperInstructions, requested.DeveloperInstructions)
	compare("dynamicTools", change.DynamicTools != nil, current.DynamicTools, requested.DynamicTools)
	return names
}
