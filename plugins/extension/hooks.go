package extension

import (
	"cmp"
	"context"
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"sync"

	"spindle/internal/filecache"
	"spindle/plugins/extension/bundle"
	"spindle/plugins/extension/hook"
	"spindle/sdk"
	"spindle/sdk/protocol"
	"spindle/sdk/services"
)

// sessionFlagsDir is the directory used in the hook keys of layers that have no directory.
const sessionFlagsDir = "/<session-flags>"

// hookSetKey identifies a layer's [hooks] table by its JSON, or the layer's hooks.json if table is empty.
type hookSetKey struct {
	source hook.Source
	table  string
}

// hookState is a [hooks.state."KEY"] table.
type hookState struct {
	Enabled     *bool  `json:"enabled"`
	TrustedHash string `json:"trusted_hash"`

	// ContentHash is the trusted fingerprint of a bundle's files: the part of a hook's hash after the slash. Codex stores it
	// under a separate key.
	ContentHash string `json:"trusted_content_hash"`
}

// scopedHook is a hook with its state in a scope's config.
type scopedHook struct {
	*hook.Hook
	displayOrder int64
	state        hookState

	bundle         *bundle.Bundle // nil for a layer's hook
	getFingerprint func() (string, error)
}

// isManaged reports whether the administrator defined the hook. A managed hook needs no trust and cannot be disabled.
func (h *scopedHook) isManaged() bool { return h.Source.Kind == protocol.HookSourceSystem }

func (h *scopedHook) isEnabled() bool {
	return h.isManaged() || h.state.Enabled == nil || *h.state.Enabled
}

func (h *scopedHook) computeCurrentHash() (string, error) {
	if h.bundle == nil {
		return h.Hash, nil
	}
	fingerprint, err := h.getFingerprint()
	return h.Hash + "/" + fingerprint, err
}

func (h *scopedHook) getTrustStatus() protocol.HookTrustStatus {
	switch {
	case h.isManaged():
		return protocol.HookTrustStatusManaged
	case h.state.TrustedHash == "":
		return protocol.HookTrustStatusUntrusted
	}
	hash, err := h.computeCurrentHash()
	if err != nil || hash != h.state.TrustedHash {
		return protocol.HookTrustStatusModified
	}
	return protocol.HookTrustStatusTrusted
}

func (h *scopedHook) isRunnable() bool {
	return h.isManaged() || h.isEnabled() && h.getTrustStatus() == protocol.HookTrustStatusTrusted
}

// findHooks returns, in order, the required hooks, those of each trusted layer from the lowest, and those of the active
// bundles.
func (svc *service) findHooks(s *scope, active activeBundles) (hooks []*scopedHook, warnings []string, err error) {
	if !isFeatureEnabled(s, featureHooks) {
		return nil, nil, nil
	}
	addSet := func(set hook.Set, template scopedHook) {
		warnings = append(warnings, set.Warnings...)
		for _, h := range set.Hooks {
			scoped := template
			scoped.Hook, scoped.displayOrder = h, int64(len(hooks))
			hooks = append(hooks, &scoped)
		}
	}
	required := s.Config.Required
	addSet(hook.Parse(hook.Source{Path: required.HooksSource, Label: required.HooksSource, Kind: protocol.HookSourceSystem},
		required.Hooks), scopedHook{})
	for _, layer := range slices.Backward(s.Config.Layers) {
		if layer.Trusted {
			addSet(svc.loadLayerHooks(layer), scopedHook{})
		}
	}
	for _, b := range active.bundles {
		addSet(b.Hooks, scopedHook{bundle: b, getFingerprint: sync.OnceValues(func() (string, error) {
			return svc.store.ComputeFingerprint(b)
		})})
	}
	if required.ManagedHooksOnly {
		hooks = slices.DeleteFunc(hooks, func(h *scopedHook) bool { return !h.isManaged() })
	}
	if len(hooks) == 0 {
		return nil, warnings, nil
	}
	for _, config := range listNonProjectConfigs(s) {
		var states map[string]hookState
		if err := decodeSetting(config, &states, "hooks", "state"); err != nil {
			return nil, nil, err
		}
		for _, h := range hooks {
			state := states[h.Key]
			if h.bundle != nil && state.TrustedHash != "" && !strings.Contains(state.TrustedHash, "/") {
				state.TrustedHash += "/" + state.ContentHash
			}
			h.state = hookState{
				Enabled: cmp.Or(state.Enabled, h.state.Enabled), TrustedHash: cmp.Or(state.TrustedHash, h.state.TrustedHash),
			}
		}
	}
	return hooks, warnings, nil
}

func (svc *service) loadLayerHooks(layer services.Layer) hook.Set {
	loadSet := func(name string, table protocol.Raw) hook.Set {
		path := filepath.Join(cmp.Or(layer.Dir, sessionFlagsDir), name)
		source := hook.Source{Path: path, Label: path, Kind: getHookSource(layer.Kind)}
		return svc.hookSets.Get(nil, hookSetKey{source, string(table)}, func(reads *filecache.Reads) hook.Set {
			if table == nil {
				return hook.ParseFile(reads, "", source)
			}
			return hook.Parse(source, table)
		})
	}
	var fileHooks, table hook.Set
	if layer.Dir != "" {
		fileHooks = loadSet("hooks.json", nil)
	}
	if raw := protocol.Member(layer.Config, "hooks"); raw != nil {
		table = loadSet("config.toml", raw)
	}
	combined := hook.Set{Hooks: slices.Concat(fileHooks.Hooks, table.Hooks), Warnings: slices.Concat(fileHooks.Warnings, table.Warnings)}
	if len(fileHooks.Hooks) > 0 && len(table.Hooks) > 0 {
		combined.Warnings = append(combined.Warnings,
			fmt.Sprintf("loading hooks from both %s and %s; keep them in one", fileHooks.Hooks[0].Source.Path, table.Hooks[0].Source.Path))
	}
	return combined
}

func getHookSource(layer services.LayerKind) protocol.HookSource {
	switch layer {
	case services.LayerSystem:
		return protocol.HookSourceSystem
	case services.LayerUser:
		return protocol.HookSourceUser
	case services.LayerProject:
		return protocol.HookSourceProject
	case services.LayerSession:
		return protocol.HookSourceSessionFlags
	}
	return protocol.HookSourceUnknown
}

func (svc *service) listHooks(
	ctx context.Context, _ *sdk.Call, params protocol.HooksListParams,
) (response protocol.HooksListResponse, err error) {
	if params.ThreadID != nil {
		s, err := svc.resolveThreadScope(ctx, params.ThreadID)
		if err != nil {
			return response, err
		}
		response.Data = []protocol.HooksListEntry{{Cwd: s.Cwd}}
		return response, svc.fillHooks(s, &response.Data[0])
	}
	cwds, err := applyDefaultCwd(params.Cwds)
	for _, cwd := range cwds {
		entry := protocol.HooksListEntry{Cwd: cwd}
		s, err := svc.resolveClientScope(ctx, cwd)
		if err == nil {
			err = svc.fillHooks(s, &entry)
		}
		if err != nil {
			entry.Errors = []protocol.HookErrorInfo{{Path: cwd, Message: err.Error()}}
		}
		response.Data = append(response.Data, entry)
	}
	return response, err
}

func (svc *service) fillHooks(s *scope, entry *protocol.HooksListEntry) error {
	active, err := svc.loadActiveBundles(s)
	if err != nil {
		return err
	}
	for _, loadErr := range active.loadErrors {
		entry.Errors = append(entry.Errors, protocol.HookErrorInfo(loadErr))
	}
	hooks, warnings, err := svc.findHooks(s, active)
	for _, h := range hooks {
		hash, err := h.computeCurrentHash()
		if err != nil {
			warnings = append(warnings, fmt.Sprintf("skipping hook %s: %v", h.Key, err))
			continue
		}
		entry.Hooks = append(entry.Hooks, h.toMetadata(hash))
	}
	entry.Warnings = warnings
	return err
}

func (h *scopedHook) toMetadata(hash string) protocol.HookMetadata {
	var metadata protocol.HookMetadata = &protocol.HookMetadataMcpTool{Server: h.Server, Tool: h.Tool}
	if h.IsCommand() {
		metadata = &protocol.HookMetadataCommand{Command: h.Command, Async: h.IsBackground()}
	}
	metadata.SetKey(h.Key)
	metadata.SetEventName(h.Event.Name)
	metadata.SetMatcher(h.Matcher)
	metadata.SetTimeoutSec(*h.TimeoutSec)
	metadata.SetStatusMessage(h.StatusMessage)
	metadata.SetAdditionalContextLimit(h.ContextLimit)
	metadata.SetSource(h.Source.Kind)
	metadata.SetSourcePath(h.Source.Path)
	metadata.SetDisplayOrder(h.displayOrder)
	metadata.SetEnabled(h.isEnabled())
	metadata.SetIsManaged(h.isManaged())
	metadata.SetCurrentHash(hash)
	metadata.SetTrustStatus(h.getTrustStatus())
	if h.bundle != nil {
		metadata.SetPluginID(new(h.bundle.ID.String()))
	}
	return metadata
}
