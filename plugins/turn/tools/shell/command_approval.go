package shell

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"spindle/plugins/turn/approval"
	"spindle/plugins/turn/rules"
	"spindle/sdk/protocol"
)

// applyPolicy checks the command against the approval policy, and requests an approval if it needs one.
func (c *command) applyPolicy(ctx context.Context) (isUnsandboxed bool, err error) {
	isEscalated := c.args.SandboxPermissions == "require_escalated"
	requirement, err := approval.CheckCommandPolicy(c.call.Snapshot.ApprovalPolicy(), c.target.Sandbox, c.evaluation, isEscalated)
	if err != nil {
		return false, err
	}
	requirement = c.narrowToCommit(requirement)
	if !requirement.NeedsApproval {
		return requirement.IsUnsandboxed, nil
	}
	justification := c.args.Justification
	if requirement.IsUnsandboxed {
		justification = cmp.Or(justification, "It would run outside the sandbox.")
	}
	requirement.Reason = strings.TrimSpace(requirement.Reason + " " + justification)
	if err := c.requestApproval(ctx, requirement); err != nil {
		c.item.Status = protocol.CommandExecutionStatusFailed
		if errors.Is(err, approval.ErrDeclined) {
			c.item.Status = protocol.CommandExecutionStatusDeclined
		}
		c.call.Events.CompleteItem(&c.item)
		return false, fmt.Errorf("exec command %w", err)
	}
	return requirement.IsUnsandboxed, nil
}

// requestApproval starts the item, so that clients can display the command, and submits it to the reviewers.
func (c *command) requestApproval(ctx context.Context, requirement approval.Requirement) error {
	if !c.isItemStarted {
		c.isItemStarted = true
		if err := c.call.Events.StartItem(new(c.item)); err != nil {
			return err
		}
	}
	key := approval.NewKey("command", c.target.Place, c.argv, c.args.TTY, requirement.IsUnsandboxed, c.commitRepositories)
	return c.call.Approve(ctx, approval.Request{
		Keys:       []string{key},
		PromptUser: func(ctx context.Context) (approval.Decision, error) { return c.promptUser(ctx, requirement.Reason) },
	})
}

func (c *command) promptUser(ctx context.Context, reason string) (approval.Decision, error) {
	response, err := c.call.User().RequestApproval(ctx, protocol.ItemCommandExecutionRequestApproval, c.newApprovalParams(reason))
	switch decision := response.Decision.(type) {
	case protocol.CommandExecutionApprovalDecisionName:
		return approval.Decision(decision), err
	case *protocol.CommandExecutionApprovalDecisionAcceptWithExecpolicyAmendment:
		c.tools.rules.AllowPrefix(decision.AcceptWithExecpolicyAmendment.ExecpolicyAmendment)
		return approval.Accept, err
	}
	return approval.Decline, err
}

func (c *command) newApprovalParams(reason string) protocol.CommandExecutionRequestApprovalParams {
	params := protocol.CommandExecutionRequestApprovalParams{
		Kind: protocol.CommandExecutionApprovalKindCommand, ThreadID: c.call.Snapshot.ThreadID, TurnID: c.call.Snapshot.TurnID,
		ItemID: c.call.ID, StartedAtMs: time.Now().UnixMilli(), EnvironmentID: new(c.target.PublicEnvironmentID()),
		Reason: protocol.NullIfZero(reason), Command: &c.item.Command, Cwd: &c.item.Cwd, CommandActions: c.item.CommandActions,
		AvailableDecisions: []protocol.CommandExecutionApprovalDecision{protocol.CommandExecutionApprovalDecisionAccept},
	}
	if prefix := c.proposeRulePrefix(); len(prefix) > 0 {
		amendment := &protocol.CommandExecutionApprovalDecisionAcceptWithExecpolicyAmendment{}
		amendment.AcceptWithExecpolicyAmendment.ExecpolicyAmendment = prefix
		params.ProposedExecpolicyAmendment = prefix
		params.AvailableDecisions = append(params.AvailableDecisions, amendment)
	}
	params.AvailableDecisions = append(params.AvailableDecisions,
		protocol.CommandExecutionApprovalDecisionDecline, protocol.CommandExecutionApprovalDecisionCancel)
	return params
}

// proposeRulePrefix returns the model's prefix_rule if the command starts with it, and otherwise the command's own words.
func (c *command) proposeRulePrefix() []string {
	// A stricter rule would take precedence over a new `allow` rule, and that rule would run a commit outside the sandbox.
	if c.evaluation.Decision == rules.Prompt || len(c.commitRepositories) > 0 {
		return nil
	}
	words, suggested := c.evaluation.Prefix, c.args.PrefixRule
	if len(suggested) > 0 && len(suggested) <= len(words) && slices.Equal(suggested, words[:len(suggested)]) {
		return suggested
	}
	return words
}
