package config

import (
	"fmt"
	"reflect"
	"slices"

	"spindle/plugins/config/layers"
	"spindle/sdk/protocol"
	"spindle/sdk/services"
)

// kindForbidden is the error kind for a value that the requirements do not allow.
const kindForbidden = "forbiddenByRequirements"

func newForbiddenError(requirements *layers.Requirements, setting string, value any) *protocol.Error {
	encoded, _ := protocol.Marshal(value) // a value decoded from JSON or TOML always encodes
	return protocol.InvalidRequest(kindForbidden, "invalid value for `%s`: %s is not allowed by %s", setting, string(encoded),
		requirements.File)
}

// applyAllowList checks *value against allowed, where nil allows everything. A disallowed value is an error if mustReject is
// set; otherwise it is replaced by allowed[0], with a warning.
func applyAllowList[T any](r *settingsResolver, setting string, value *T, allowed []T, mustReject bool) error {
	if allowed == nil || slices.ContainsFunc(allowed, func(a T) bool { return reflect.DeepEqual(a, *value) }) {
		return nil
	}
	rejection := newForbiddenError(&r.stack.Requirements, setting, *value)
	if mustReject {
		return rejection
	}
	*value = allowed[0]
	r.warnFallback(rejection)
	return nil
}

func (r *settingsResolver) warnFallback(rejection error) {
	r.warnings = append(r.warnings, fmt.Sprintf("%v; the thread uses an allowed value instead", rejection))
}

func (r *settingsResolver) applyApprovalRequirements() error {
	requirements := &r.stack.Requirements
	policies := requirements.ListApprovalPolicies()
	// A request for approvals must never fall back to the policy "never".
	mustReject := r.change.ApprovalPolicy != nil && (!r.isStartOrResume || len(policies) > 0 && policies[0] == protocol.AskForApprovalNever)
	if err := applyAllowList(r, "approval_policy", &r.ApprovalPolicy, policies, mustReject); err != nil {
		return err
	}
	return applyAllowList(r, "approvals_reviewer", &r.ApprovalsReviewer, requirements.ApprovalsReviewers, r.change.ApprovalsReviewer != nil)
}

// checkProvider rejects a provider that is undefined or not allowed. It has no fallback, which would send the conversation to
// a provider that the user did not choose.
func (r *settingsResolver) checkProvider() error {
	id, requirements := r.ModelProvider, &r.stack.Requirements
	_, isConfigured := r.stack.Settings.ModelProviders[id]
	if !isConfigured && id != services.ProviderOpenAI && id != services.ProviderOllama && id != services.ProviderLMStudio {
		return services.ProviderNotConfigured(id, loadErrorPrefix)
	}
	if !requirements.GetProviderLimits().Allow(id) {
		return newForbiddenError(requirements, "model_provider", id).With("type", "modelProviderPolicyConflict").With("modelProvider", id)
	}
	return nil
}

// checkSandboxAllowed returns an error if the requirements do not allow sandbox.
func checkSandboxAllowed(requirements *layers.Requirements, sandbox sandboxConfig) error {
	mode := protocol.SandboxModeDangerFullAccess // Spindle does not enforce an external sandbox
	switch sandbox.policy.(type) {
	case *protocol.SandboxPolicyReadOnly:
		mode = protocol.SandboxModeReadOnly
	case *protocol.SandboxPolicyWorkspaceWrite:
		mode = protocol.SandboxModeWorkspaceWrite
	}
	if mode == protocol.SandboxModeReadOnly && len(sandbox.paths.Write) > 0 {
		mode = protocol.SandboxModeWorkspaceWrite
	}
	_, isExternal := sandbox.policy.(*protocol.SandboxPolicyExternalSandbox)
	if allowed := requirements.SandboxModes; allowed != nil && !slices.Contains(allowed, string(mode)) &&
		(!isExternal || !slices.Contains(allowed, layers.ExternalSandbox)) {
		return newForbiddenError(requirements, "sandbox_mode", mode)
	}
	if requirements.PermissionProfiles == nil {
		return nil
	}
	id := sandbox.getProfileID()
	if id == "" {
		return newForbiddenError(requirements, "sandbox", sandbox.policy)
	}
	if !requirements.PermissionProfiles[id] {
		return newForbiddenError(requirements, "permissions", id)
	}
	return nil
}
