package config

import (
	"cmp"
	"context"
	"slices"
	"strings"

	"spindle/plugins/config/layers"
	"spindle/sdk"
	"spindle/sdk/protocol"
	"spindle/sdk/services"
)

const defaultUnloadDelaySecs = 60

func (svc *service) resolveThreadSettings(ctx context.Context, _ *sdk.Call, params services.SettleParams) (services.Settled, error) {
	if err := checkChange(params.Change); err != nil {
		return services.Settled{}, err
	}
	if params.Current != nil {
		overrides, err := layers.RestoreRestrictions(params.Current.Restrictions, params.Overrides)
		if err != nil {
			return services.Settled{}, wrapLoadError(err)
		}
		params.Overrides = overrides
	}
	cwd := svc.getThreadCwd(params)
	v, err := svc.loadUsableView(services.ConfigScope{Cwd: cwd, Overrides: params.Overrides})
	if err != nil {
		return services.Settled{}, err
	}
	result, err := resolveSettings(v.Stack, cwd, params)
	if err != nil {
		return result, wrapLoadError(err)
	}
	if result.Settings.Model == "" {
		effective, err := v.getEffectiveJSON()
		if err != nil {
			return result, err
		}
		model, err := sdk.Invoke(ctx, svc.plugin, services.AccountDefaultModel, services.AccessParams{
			Config: effective, Provider: result.Settings.ModelProvider,
		})
		if err != nil {
			return result, err
		}
		result.Settings = result.Settings.Prefer(services.SettingsChange{Model: &model})
	}
	result.Overrides, result.UsesMcp = params.Overrides, v.usesMcp()
	result.UnloadDelaySecs = int64(*cmp.Or(v.Settings.UnloadDelaySecs, new(uint32(defaultUnloadDelaySecs))))
	return result, nil
}

func checkChange(change services.SettingsChange) error {
	switch {
	case change.Permissions != nil && change.SandboxMode != nil:
		return protocol.InvalidRequest(protocol.KindInvalidParams, "`permissions` cannot be combined with `sandbox`")
	case change.Permissions != nil && change.SandboxPolicy != nil:
		return protocol.InvalidRequest(protocol.KindInvalidParams, "`permissions` cannot be combined with `sandboxPolicy`")
	}
	return nil
}

func (svc *service) getThreadCwd(params services.SettleParams) string {
	switch change := params.Change; {
	case change.Cwd != nil:
		return svc.resolvePath(*change.Cwd)
	case len(change.Environments) > 0 && change.Environments[0].EnvironmentID == services.LocalEnvironmentID:
		return svc.resolvePath(change.Environments[0].Cwd)
	case params.Current != nil:
		return params.Current.Cwd
	}
	return svc.sources.Cwd
}

// settingsResolver holds one thread's settings while a change is applied to them.
type settingsResolver struct {
	services.Settings
	stack    *layers.Stack
	change   services.SettingsChange
	warnings []string
	// isStartOrResume is set on start and resume, when clients send their default values. A value that the requirements forbid then
	// falls back to an allowed one, as in Codex.
	isStartOrResume bool
}

// resolveSettings performs the steps that need no other plugin. The model is empty if neither params nor the config sets one.
func resolveSettings(stack *layers.Stack, cwd string, params services.SettleParams) (_ services.Settled, err error) {
	r := &settingsResolver{stack: stack, change: params.Change, isStartOrResume: params.Current == nil || params.Reopening}
	if params.Current == nil {
		r.Settings = newInitialSettings(stack, cwd)
	} else {
		r.Settings = *params.Current
	}
	if params.Current != nil && params.Reopening {
		r.change, err = applyOverrides(r.change, stack.Overrides)
		if err != nil {
			return services.Settled{}, err
		}
	}
	if r.isStartOrResume {
		r.Restrictions = stack.ExtractRestrictions()
	}
	if r.isStartOrResume || cwd != r.Cwd {
		r.recordInstructionSources()
	}
	hasMoved := r.applyLocation(cwd)
	r.applyChange()
	r.applyFastModeFeature()
	err = cmp.Or(r.resolveSandbox(hasMoved || params.Reopening), r.applyApprovalRequirements(), r.checkProvider())
	r.addRequiredInstructions()
	return services.Settled{Settings: r.Settings, Warnings: r.warnings}, err
}

func newInitialSettings(stack *layers.Stack, cwd string) services.Settings {
	config := stack.Settings
	approvals := protocol.AskForApprovalOnRequest
	if stack.Trust == layers.Untrusted {
		approvals = protocol.AskForApprovalUntrusted
	}
	return services.Settings{
		ThreadSettings: protocol.ThreadSettings{
			Cwd: cwd, Model: protocol.Deref(config.Model),
			ModelProvider: cmp.Or(protocol.Deref(config.ModelProvider), services.ProviderOpenAI),
			Effort:        config.Effort, Summary: config.Summary, ServiceTier: config.ServiceTier, Personality: config.Personality,
			ApprovalPolicy:    cmp.Or[protocol.AskForApproval](config.ApprovalPolicy.Value, approvals),
			ApprovalsReviewer: cmp.Or(protocol.Deref(config.ApprovalsReviewer), protocol.ApprovalsReviewerUser),
			CollaborationMode: protocol.CollaborationMode{Mode: protocol.ModeKindDefault},
			MultiAgentMode:    protocol.MultiAgentModeExplicitRequestOnly,
			Environments:      []protocol.ThreadEnvironment{{EnvironmentID: services.LocalEnvironmentID}},
		},
		WorkspaceRoots: []string{cwd}, BaseInstructions: stack.BaseInstructions, DeveloperInstructions: config.DeveloperInstructions,
	}
}

// applyOverrides fills the unset fields of change from the thread's overrides.
func applyOverrides(change services.SettingsChange, overrides *layers.Layer) (services.SettingsChange, error) {
	overridden, err := overrides.DecodeSettings()
	change.Model = cmp.Or(change.Model, overridden.Model)
	change.ModelProvider = cmp.Or(change.ModelProvider, overridden.ModelProvider)
	change.Effort = cmp.Or(change.Effort, overridden.Effort)
	change.Summary = cmp.Or(change.Summary, overridden.Summary)
	change.Personality = cmp.Or(change.Personality, overridden.Personality)
	change.ApprovalPolicy = cmp.Or(change.ApprovalPolicy, overridden.ApprovalPolicy.Value)
	change.ApprovalsReviewer = cmp.Or(change.ApprovalsReviewer, overridden.ApprovalsReviewer)
	change.DeveloperInstructions = cmp.Or(change.DeveloperInstructions, overridden.DeveloperInstructions)
	if !change.ServiceTier.Present && overridden.ServiceTier != nil {
		change.ServiceTier = protocol.Some(overridden.ServiceTier)
	}
	if change.Permissions == nil && change.SandboxMode == nil && change.SandboxPolicy == nil {
		change.Permissions, change.SandboxMode = overridden.DefaultPermissions, overridden.SandboxMode
	}
	return change, err
}

func (r *settingsResolver) recordInstructionSources() {
	r.InstructionSources = nil
	for _, file := range r.stack.Instructions {
		r.InstructionSources = append(r.InstructionSources, file.Path)
	}
	r.warnings = slices.Concat(r.warnings, r.stack.Warnings, listThreadKeyWarnings(r.stack))
}

// applyLocation sets the working directory, the workspace roots and the environments. It reports whether the directory or the
// roots changed.
func (r *settingsResolver) applyLocation(cwd string) bool {
	previousRoots, requestedRoots := r.WorkspaceRoots, r.change.WorkspaceRoots
	if environments := r.change.Environments; requestedRoots == nil && len(environments) > 0 &&
		environments[0].EnvironmentID == services.LocalEnvironmentID {
		requestedRoots = environments[0].RuntimeWorkspaceRoots
	}
	roots := requestedRoots
	if requestedRoots == nil {
		roots = previousRoots
	}
	r.WorkspaceRoots = []string{}
	for _, root := range roots {
		if requestedRoots == nil && root == r.Cwd { // a root that is the working directory moves with it
			root = cwd
		}
		root = layers.ResolvePath(root, cwd)
		if !slices.Contains(r.WorkspaceRoots, root) {
			r.WorkspaceRoots = append(r.WorkspaceRoots, root)
		}
	}
	hasMoved := r.Cwd != cwd || !slices.Equal(previousRoots, r.WorkspaceRoots)
	r.Cwd = cwd

	if r.change.Environments != nil {
		r.Environments = []protocol.ThreadEnvironment{}
	}
	for _, requested := range r.change.Environments {
		environment := protocol.ThreadEnvironment{
			EnvironmentID: requested.EnvironmentID, Cwd: requested.Cwd, RuntimeWorkspaceRoots: requested.RuntimeWorkspaceRoots,
		}
		if environment.RuntimeWorkspaceRoots == nil {
			environment.RuntimeWorkspaceRoots = []string{requested.Cwd}
		}
		r.Environments = append(r.Environments, environment)
	}
	if len(r.Environments) > 0 && r.Environments[0].EnvironmentID == services.LocalEnvironmentID {
		r.Environments[0].Cwd, r.Environments[0].RuntimeWorkspaceRoots = cwd, r.WorkspaceRoots
	}
	return hasMoved
}

func (r *settingsResolver) applyChange() {
	change := r.change
	r.Settings = r.Prefer(change)
	r.ModelProvider = cmp.Or(protocol.Deref(change.ModelProvider), r.ModelProvider)
	r.ApprovalPolicy = cmp.Or(change.ApprovalPolicy, r.ApprovalPolicy)
	r.ApprovalsReviewer = cmp.Or(protocol.Deref(change.ApprovalsReviewer), r.ApprovalsReviewer)
	r.MultiAgentMode = cmp.Or(change.MultiAgentMode, r.MultiAgentMode)
	r.BaseInstructions = cmp.Or(change.BaseInstructions, r.BaseInstructions)
	r.DeveloperInstructions = cmp.Or(change.DeveloperInstructions, r.DeveloperInstructions)
	if change.DisabledPluginIDs != nil {
		r.DisabledPluginIDs = change.DisabledPluginIDs
	}
	if change.DynamicTools != nil {
		r.DynamicTools = change.DynamicTools
	}
}

// applyFastModeFeature clears the fast service tier, which costs more, if features.fast_mode is false.
func (r *settingsResolver) applyFastModeFeature() {
	isEnabled, isSet := r.stack.Features["fast_mode"]
	if isSet && !isEnabled && protocol.Deref(r.ServiceTier) == services.TierFast {
		r.ServiceTier = nil
	}
}

func (r *settingsResolver) addRequiredInstructions() {
	required, current := protocol.Deref(r.stack.Requirements.Instructions), protocol.Deref(r.DeveloperInstructions)
	if !strings.HasSuffix(current, required) {
		r.DeveloperInstructions = new(strings.TrimLeft(current+"\n\n", "\n") + required)
	}
}
