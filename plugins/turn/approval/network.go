package approval

import (
	"context"
	"crypto/rand"
	"fmt"
	"strings"
	"time"

	"spindle/plugins/turn/intercept"
	"spindle/plugins/turn/rules"
	"spindle/sdk/protocol"
	"spindle/sdk/services"
)

// CheckHost decides on a connection from the rules files, the profile and the session's grants. It returns nil if the
// connection needs an approval.
func CheckHost(homeDir string, layers []services.Layer, grants *Grants, params services.HostReviewParams) *services.HostDecision {
	set, err := NewCommandRules(homeDir, nil).loadSet(layers)
	if err != nil {
		return &services.HostDecision{Reason: "a rules file is broken: " + err.Error(), IsProvisional: true}
	}
	switch decision, justification := set.EvaluateHost(params.Destination); {
	case decision == rules.Forbidden:
		return &services.HostDecision{Reason: strings.TrimSpace("a network_rule denies this host. " + justification)}
	case decision == rules.Allow, decision == rules.NoMatch && params.IsListed, grants.hasKeys(listHostKeys(params.Destination)):
		return &services.HostDecision{IsAllowed: true}
	}
	return nil
}

func listHostKeys(destination services.Destination) []string {
	return []string{NewKey("network", destination.FormatAddress())}
}

// ApproveHost requests the approval of a connection, if the approval policy allows that.
func (a *Approver) ApproveHost(ctx context.Context, user User, homeDir string, params services.HostReviewParams) services.HostDecision {
	if policy := a.config.Load().ApprovalPolicy(); !policy.AllowsSandboxRequests && !policy.RequiresApprovalAlways {
		return services.HostDecision{Reason: "the host is not listed, and the approval policy does not allow asking"}
	}
	call := &intercept.ToolCall{ID: params.Terminal.ItemID, HookName: "NetworkAccess", Arguments: protocol.MustMarshal(params.Destination)}
	err := a.Approve(ctx, call, Request{
		Keys:       listHostKeys(params.Destination),
		PromptUser: func(ctx context.Context) (Decision, error) { return a.promptForHost(ctx, user, homeDir, params) },
	})
	if err != nil {
		return services.HostDecision{Reason: fmt.Sprint("the host is not listed: ", err), IsProvisional: ctx.Err() != nil}
	}
	return services.HostDecision{IsAllowed: true}
}

func (a *Approver) promptForHost(ctx context.Context, user User, homeDir string, params services.HostReviewParams) (Decision, error) {
	response, err := user.RequestApproval(ctx, protocol.ItemCommandExecutionRequestApproval, a.newHostApprovalParams(params))
	if err != nil {
		return Decline, err
	}
	switch decision := response.Decision.(type) {
	case protocol.CommandExecutionApprovalDecisionName:
		return Decision(decision), nil
	case *protocol.CommandExecutionApprovalDecisionApplyNetworkPolicyAmendment:
		amendment := decision.ApplyNetworkPolicyAmendment.NetworkPolicyAmendment
		if host, _ := services.NormalizeHost(amendment.Host); host != params.Destination.Host {
			return Decline, fmt.Errorf("the amendment is for the host %q, not for %q", amendment.Host, params.Destination.Host)
		}
		if err := rules.AppendNetworkRule(homeDir, params.Destination, amendment.Action); err != nil {
			user.events.EmitWarning("The rule was not saved: " + err.Error())
		}
		if amendment.Action == protocol.NetworkPolicyRuleActionAllow {
			return Accept, nil
		}
	}
	return Decline, nil
}

func (a *Approver) newHostApprovalParams(review services.HostReviewParams) protocol.CommandExecutionRequestApprovalParams {
	snapshot, destination := a.config.Load(), review.Destination
	params := protocol.CommandExecutionRequestApprovalParams{
		Kind: protocol.CommandExecutionApprovalKindCommand, ThreadID: snapshot.ThreadID, TurnID: snapshot.TurnID,
		ItemID: review.Terminal.ItemID, ApprovalID: new(rand.Text()), StartedAtMs: time.Now().UnixMilli(),
		EnvironmentID: new(services.LocalEnvironmentID), Command: &review.Terminal.Command, Cwd: &review.Cwd,
		Reason:                 new("The command is connecting to an unlisted host: " + destination.FormatAddress()),
		NetworkApprovalContext: &protocol.NetworkApprovalContext{Host: destination.Host, Protocol: destination.Protocol},
		AvailableDecisions: []protocol.CommandExecutionApprovalDecision{
			protocol.CommandExecutionApprovalDecisionAccept, protocol.CommandExecutionApprovalDecisionAcceptForSession,
		},
	}
	for _, action := range []protocol.NetworkPolicyRuleAction{protocol.NetworkPolicyRuleActionAllow, protocol.NetworkPolicyRuleActionDeny} {
		amendment := protocol.NetworkPolicyAmendment{Action: action, Host: destination.Host}
		decision := &protocol.CommandExecutionApprovalDecisionApplyNetworkPolicyAmendment{}
		decision.ApplyNetworkPolicyAmendment.NetworkPolicyAmendment = amendment
		params.ProposedNetworkPolicyAmendments = append(params.ProposedNetworkPolicyAmendments, amendment)
		params.AvailableDecisions = append(params.AvailableDecisions, decision)
	}
	params.AvailableDecisions = append(params.AvailableDecisions,
		protocol.CommandExecutionApprovalDecisionDecline, protocol.CommandExecutionApprovalDecisionCancel)
	return params
}
