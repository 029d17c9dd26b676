package approval

import (
	"errors"
	"fmt"

	"spindle/plugins/turn/rules"
	"spindle/plugins/turn/turnconfig"
	"spindle/sdk/services"
)

// Requirement is the conditions under which a command may run.
type Requirement struct {
	NeedsApproval bool
	IsUnsandboxed bool
	Reason        string
}

// CheckCommandPolicy applies policy to a command that the rules have evaluated.
// isEscalated is true if the model requested to run it outside the sandbox. An error rejects the command.
func CheckCommandPolicy(
	policy turnconfig.ApprovalPolicy, sandbox services.Sandbox, evaluation rules.Evaluation, isEscalated bool,
) (Requirement, error) {
	switch {
	case evaluation.Decision == rules.Forbidden:
		return Requirement{}, fmt.Errorf("command rejected: %s", evaluation.Reason)
	case isEscalated && !policy.AllowsSandboxRequests:
		return Requirement{}, errors.New("command rejected: the approval policy does not allow require_escalated; " +
			"run it without, or do without")
	case evaluation.Decision == rules.Allow:
		return Requirement{IsUnsandboxed: true}, nil
	case evaluation.Decision == rules.Prompt && !policy.AllowsRuleRequests:
		return Requirement{}, fmt.Errorf("command rejected, since the approval policy does not allow asking: %s", evaluation.Reason)
	case evaluation.Decision != rules.Prompt && evaluation.Dangerous && !policy.AllowsSandboxRequests:
		return Requirement{}, errors.New("command rejected: it is destructive and needs approval, which the approval policy does not allow")
	}
	leavesSandbox := isEscalated && !turnconfig.IsUnsandboxed(sandbox)
	return Requirement{
		NeedsApproval: leavesSandbox || policy.RequiresApprovalAlways || evaluation.Dangerous || evaluation.Decision == rules.Prompt,
		IsUnsandboxed: leavesSandbox,
		Reason:        evaluation.Reason,
	}, nil
}

// CheckPatchPolicy applies policy to a patch that writes outsidePaths, which the sandbox does not allow. An error rejects the patch.
func CheckPatchPolicy(policy turnconfig.ApprovalPolicy, outsidePaths []string) (needsApproval bool, err error) {
	if len(outsidePaths) > 0 && !policy.AllowsSandboxRequests {
		const format = "patch rejected: the sandbox does not allow writing %s, and the approval policy does not allow asking"
		return false, fmt.Errorf(format, outsidePaths[0])
	}
	return policy.RequiresApprovalAlways || len(outsidePaths) > 0, nil
}
