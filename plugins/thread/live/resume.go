package live

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"spindle/plugins/thread/codex"
	"spindle/plugins/thread/render"
	"spindle/plugins/thread/request"
	"spindle/plugins/thread/store"
	"spindle/sdk"
	"spindle/sdk/protocol"
	"spindle/sdk/services"
)

// resumeRequest is the state of one thread/resume request.
type resumeRequest struct {
	threads *Manager
	call    *sdk.Call
	params  protocol.ThreadResumeParams
	reply   *sdk.Reply[protocol.ThreadResumeResponse]
	id      string
	change  services.SettingsChange

	// resolveSettings sets these fields. It calls the config plugin without the thread's lock, so they may be stale.
	wasLoaded bool
	current   store.Settings
	overrides map[string]protocol.Raw
	resolved  *services.Settled // nil if the request changes nothing on a loaded thread
}

// Resume serves thread/resume.
func (m *Manager) Resume(
	ctx context.Context, call *sdk.Call, params protocol.ThreadResumeParams, reply *sdk.Reply[protocol.ThreadResumeResponse],
) error {
	if err := request.CheckDynamicTools(params.DynamicTools); err != nil {
		return err
	}
	r := &resumeRequest{threads: m, call: call, params: params, reply: reply, change: services.SettingsChange{
		Model:                 params.Model,
		ModelProvider:         params.ModelProvider,
		ServiceTier:           params.ServiceTier,
		Cwd:                   params.Cwd,
		WorkspaceRoots:        params.RuntimeWorkspaceRoots,
		ApprovalPolicy:        params.ApprovalPolicy,
		ApprovalsReviewer:     params.ApprovalsReviewer,
		SandboxMode:           params.Sandbox,
		Permissions:           params.Permissions,
		BaseInstructions:      params.BaseInstructions,
		DeveloperInstructions: params.DeveloperInstructions,
		Personality:           params.Personality,
		DynamicTools:          params.DynamicTools,
	}}
	if params.History != nil {
		return r.createFromHistory(ctx)
	}
	id, err := m.ResolveID(params.ThreadID, params.Path)
	if err != nil {
		return err
	}
	r.id = id
	call.WaitForCapacity()
	call.After(func() { m.refreshIfPluginCall(call, id) })
	return retryOnSettingsChange(func() error {
		if err := r.resolveSettings(ctx); err != nil {
			return err
		}
		return m.WithLease(id, request.NewNoRolloutError, func(t *Thread) error { return r.applyToThread(ctx, t) })
	})
}

// createFromHistory creates a new thread whose model history is the request's items.
func (r *resumeRequest) createFromHistory(ctx context.Context) error {
	if len(r.params.History) == 0 {
		return request.NewInvalidRequestError("history must not be empty")
	}
	if r.threads.getSnapshot(r.params.ThreadID) != nil {
		return request.NewInvalidRequestError("cannot resume thread %s with history while it is already running", r.params.ThreadID)
	}
	if err := r.resolveFrom(ctx, store.Settings{}, r.params.Config); err != nil {
		return err
	}
	create := r.threads.NewCreateParams(r.call, *r.resolved, false)
	create.Initialize = func(mut *Mutation) error {
		for _, item := range r.params.History {
			mut.AddHistory([]protocol.Raw{mut.encode(item)})
		}
		return nil
	}
	return r.threads.Create(create, func(t *Thread, threadInfo protocol.Thread) error {
		if err := t.Store.Sync(); err != nil {
			return err
		}
		r.threads.NotifyStatus(t.ID, threadInfo.Status)
		_, err := r.sendReply(t)
		r.threads.FinishLoad(t, r.resolved)
		return err
	})
}

// ResolveID returns the canonical id of the stored thread that id or a rollout path names, after importing what Codex
// has added to it.
func (m *Manager) ResolveID(id string, path *string) (string, error) {
	if path := protocol.Deref(path); path != "" {
		var isRollout bool
		id, isRollout = codex.ParseThreadID(path)
		if !isRollout {
			return "", protocol.InvalidRequest(services.KindThreadNotFound, "no rollout found at %s", path)
		}
	}
	id, err := request.ParseID(request.SessionLabel, id)
	switch loaded := m.getSnapshot(id); {
	case err != nil:
		return "", err
	case loaded == nil:
		m.imports.Refresh(id)
	case loaded.ephemeral:
		return "", request.NewNoRolloutError(id)
	}
	return id, nil
}

func (r *resumeRequest) resolveSettings(ctx context.Context) error {
	r.resolved, r.overrides = nil, r.params.Config
	err := r.threads.withLoaded(r.id, func(t *Thread) error {
		r.current = store.Settings{Resolved: t.Settings}
		if r.overrides == nil {
			r.overrides = t.Session.Overrides
		}
		return nil
	})
	r.wasLoaded = err == nil
	if r.wasLoaded && isEmptyChange(&r.change) && len(r.params.Config) == 0 {
		return nil
	}
	if !r.wasLoaded {
		err := r.threads.View(ctx, r.id, request.NewNoRolloutError, func(tx *store.Tx, record *store.Thread) error {
			r.current = tx.GetSettings(r.id)
			if record.Archived {
				return request.NewArchivedError(r.id)
			}
			return nil
		})
		if err != nil {
			return err
		}
	}
	return r.resolveFrom(ctx, r.current, r.overrides)
}

func (r *resumeRequest) resolveFrom(ctx context.Context, current store.Settings, overrides map[string]protocol.Raw) error {
	resolved, err := r.threads.ResolveStoredSettings(ctx, current, r.change, overrides, r.params.Config == nil)
	WarnUnsupported(&resolved, "useSearchMcp", protocol.Deref(r.params.UseSearchMcp))
	r.resolved = &resolved
	return err
}

// applyToThread loads the leased thread t or subscribes to it, and replies. It returns errSettingsChanged if the
// resolved settings are stale.
func (r *resumeRequest) applyToThread(ctx context.Context, t *Thread) error {
	if t.IsLoaded() != r.wasLoaded || r.wasLoaded && t.Settings != r.current.Resolved {
		return errSettingsChanged
	}
	if !r.wasLoaded {
		return r.loadAndReply(t)
	}
	var ignored []string
	if r.resolved != nil {
		ignored = listDifferences(&r.change, t.Settings, &r.resolved.Settings)
		if len(r.params.Config) > 0 && !request.IsSameJSON(r.resolved.Overrides, t.Session.Overrides) {
			ignored = append(ignored, "config")
		}
	}
	if len(ignored) > 0 && t.Head.Turn == nil {
		subscribers, err := r.threads.plugin.Subscribers(ctx, t.ID)
		if err != nil {
			return err
		}
		if len(subscribers) == 0 { // no client depends on the current settings
			if err := r.threads.unload(t); err != nil {
				return err
			}
			return r.loadAndReply(t)
		}
	}
	if protocol.Deref(r.params.UseSearchMcp) {
		ignored = append(ignored, "useSearchMcp")
	}
	if err := r.threads.setHasSubscribers(t, true); errors.Is(err, store.ErrLeaseLost) {
		return errSettingsChanged
	} else if err != nil {
		return err
	}
	if _, err := r.sendReply(t); err != nil {
		return err
	}
	if len(ignored) > 0 {
		r.threads.NotifyWarning(r.call.Caller(), t.ID, fmt.Sprintf(
			"This thread is in use, so it keeps its settings. These overrides differ from them and were not applied: %s.",
			strings.Join(ignored, ", ")))
	}
	go r.threads.refreshChildSubscribers(t.ID)
	return nil
}

func (r *resumeRequest) loadAndReply(t *Thread) error {
	var record store.Thread
	settings := &r.resolved.Settings
	err := t.Store.Read(r.threads.plugin.Context(), func(tx *store.Tx) error {
		record, _ = tx.FindThread(t.ID)
		switch {
		case record.Archived:
			return request.NewArchivedError(t.ID)
		case !request.IsSameJSON(tx.GetSettings(t.ID), r.current): // another host changed them
			return errSettingsChanged
		}
		return nil
	})
	if err == nil && !request.IsSameJSON(r.current.Resolved, settings) {
		err = r.threads.Commit(t, func(mut *Mutation) error {
			mut.saveSettings(settings)
			return nil
		})
	}
	if err != nil {
		return err
	}
	r.threads.loadWithSettings(t, &record, r.resolved, false)
	if parent := t.lineage.parentID; parent != "" {
		r.threads.plugin.ForwardTopic(t.ID, parent)
	}
	r.threads.NotifyStatus(t.ID, computeStatus(&t.Head))
	shouldWake, err := r.sendReply(t)
	if err != nil {
		go r.threads.RefreshSubscribers(t.ID)
		return err
	}
	if previous := protocol.Deref(record.Model); previous != "" && previous != settings.Model {
		message := fmt.Sprintf("This thread used the model `%s` until now, and continues with `%s`.", previous, settings.Model)
		r.threads.NotifyWarning(r.call.Caller(), t.ID, message)
	}
	r.threads.FinishLoad(t, r.resolved)
	if shouldWake {
		r.threads.WakeTurnPlugin(t)
	}
	return nil
}

// sendReply replies and subscribes under the thread's lock, so that the client receives each event exactly once. It
// reports whether a goal or queued input requires a turn.
func (r *resumeRequest) sendReply(t *Thread) (shouldWake bool, err error) {
	var response protocol.ThreadResumeResponse
	var turns, firstPage []byte
	err = t.Store.Read(r.threads.plugin.Context(), func(tx *store.Tx) error {
		record, _ := tx.FindThread(t.ID)
		response = newResumeResponse(NewStartResponse(r.threads.ToProtocolThread(tx, &record), t.Settings))
		shouldWake = hasPendingWork(tx, t.ID, &t.Head)
		response.CollaborationMode = &t.Settings.CollaborationMode
		response.TurnsBackwardsCursor, response.ItemsBackwardsCursor = render.ReadNewestCursors(tx, t.ID)
		if !r.params.ExcludeTurns {
			turns = render.EncodeAllTurns(tx, t.ID)
		}
		if requested := r.params.InitialTurnsPage; requested != nil {
			firstPage, err = render.EncodeTurnsPage(tx, protocol.ThreadTurnsListParams{
				ThreadID: t.ID, ItemsView: requested.ItemsView, Limit: requested.Limit, SortDirection: requested.SortDirection,
			})
		}
		return err
	})
	if err != nil {
		return false, err
	}
	r.call.SubscribeOnReply(t.ID)
	err = render.SendResponse(r.reply, response, render.NewTurnsSplice(turns), render.NewInitialPageSplice(firstPage))
	if err != nil {
		return false, err
	}
	r.threads.NotifyUsage(r.call.Caller(), t)
	r.threads.notifyGoal(r.call.Caller(), t.ID, t.Head.Goal)
	return shouldWake, nil
}

// NotifyUsage sends the token usage of t, if it has any.
func (m *Manager) NotifyUsage(to sdk.Audience, t *Thread) {
	if t.Head.Context.Usage != nil {
		sdk.Notify(m.plugin, to, protocol.ThreadTokenUsageUpdatedEvent, newUsageNotification(t.ID, &t.Head))
	}
}

func newResumeResponse(source protocol.ThreadStartResponse) protocol.ThreadResumeResponse {
	return protocol.ThreadResumeResponse{
		Thread:                  source.Thread,
		Model:                   source.Model,
		ModelProvider:           source.ModelProvider,
		ServiceTier:             source.ServiceTier,
		ReasoningEffort:         source.ReasoningEffort,
		Cwd:                     source.Cwd,
		RuntimeWorkspaceRoots:   source.RuntimeWorkspaceRoots,
		InstructionSources:      source.InstructionSources,
		ApprovalPolicy:          source.ApprovalPolicy,
		ApprovalsReviewer:       source.ApprovalsReviewer,
		Sandbox:                 source.Sandbox,
		ActivePermissionProfile: source.ActivePermissionProfile,
		DisabledPluginIDs:       source.DisabledPluginIDs,
		MultiAgentMode:          source.MultiAgentMode,
	}
}
