// Package approval decides whether a tool call may run: it applies the approval
// policy and the command rules, consults the reviewers, and records grants.
package approval

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"spindle/plugins/turn/intercept"
	"spindle/plugins/turn/turnconfig"
	"spindle/sdk/protocol"
	"spindle/sdk/services"
)

// ErrDeclined is the error of an explicit rejection, as opposed to a request that failed.
var ErrDeclined = errors.New("rejected by user")

// Decision is a reviewer's response. Any value that is not listed here declines.
type Decision string

// The decisions. All but Abstain have the protocol's spelling.
const (
	Accept           Decision = "accept"
	AcceptForSession Decision = "acceptForSession"
	Decline          Decision = "decline"
	Cancel           Decision = "cancel" // also interrupts the turn
	Abstain          Decision = "spindle/abstain"
)

// Request describes an action that needs an approval.
type Request struct {
	// Keys identify what AcceptForSession covers. Without keys, every request is reviewed.
	Keys []string

	// PromptUser sends the approval request to the thread's clients.
	PromptUser func(ctx context.Context) (Decision, error)
}

// Reviewer decides on a request of a tool call, or returns Abstain to defer to the next reviewer.
type Reviewer func(ctx context.Context, call *intercept.ToolCall, request Request) (Decision, error)

// Approver reviews the requests of one turn. It is safe for concurrent use.
type Approver struct {
	config        *turnconfig.Store
	interceptors  *intercept.Chain
	sessionGrants *Grants
	turnGrants    Grants
	interruptTurn func()
}

// NewApprover returns the approver of a turn.
func NewApprover(config *turnconfig.Store, interceptors *intercept.Chain, sessionGrants *Grants, interruptTurn func()) *Approver {
	return &Approver{config: config, interceptors: interceptors, sessionGrants: sessionGrants, interruptTurn: interruptTurn}
}

// Approve consults the session's grants, the hooks and the user, in that order. It returns nil only if one of them accepts.
func (a *Approver) Approve(ctx context.Context, call *intercept.ToolCall, request Request) error {
	for _, review := range []Reviewer{a.reviewWithGrants, a.reviewWithHooks, reviewWithUser} {
		decision, err := review(ctx, call, request)
		if err != nil {
			return err
		}
		if decision != Abstain {
			return a.applyDecision(decision, request.Keys)
		}
	}
	return ErrDeclined
}

func (a *Approver) applyDecision(decision Decision, keys []string) error {
	switch decision {
	case Accept:
		return nil
	case AcceptForSession:
		a.sessionGrants.addGrant(a.config, func(state *GrantState) { state.addKeys(keys) })
		return nil
	case Cancel:
		a.interruptTurn()
	}
	return ErrDeclined
}

func (a *Approver) reviewWithGrants(_ context.Context, _ *intercept.ToolCall, request Request) (Decision, error) {
	if a.sessionGrants.hasKeys(request.Keys) {
		return Accept, nil
	}
	return Abstain, nil
}

func (a *Approver) reviewWithHooks(ctx context.Context, call *intercept.ToolCall, _ Request) (Decision, error) {
	outcome, err := a.interceptors.RunAtApproval(ctx, call)
	switch {
	case err != nil:
		return Decline, err
	case outcome.Blocked || outcome.Stop:
		return Decline, fmt.Errorf("%w's hook: %s", ErrDeclined, outcome.Reason)
	case outcome.Allowed:
		return Accept, nil
	}
	return Abstain, nil
}

func reviewWithUser(ctx context.Context, _ *intercept.ToolCall, request Request) (Decision, error) {
	decision, err := request.PromptUser(ctx)
	switch {
	case err != nil && ctx.Err() != nil:
		return Decline, nil
	case err != nil:
		return Decline, fmt.Errorf("approval request failed: %w", err)
	}
	return decision, nil
}

// GrantPermissions extends the sandbox of an environment until the end of the session or, for any other scope, of the turn.
func (a *Approver) GrantPermissions(scope protocol.PermissionGrantScope, environmentID string, grant PermissionGrant) {
	grants := &a.turnGrants
	if scope == protocol.PermissionGrantScopeSession {
		grants = a.sessionGrants
	}
	grants.addGrant(a.config, func(state *GrantState) { state.addPermissions(environmentID, grant) })
}

// ClearGrantsIfNarrowed calls [Grants.ClearIfNarrowed] for the turn's grants and the session's.
func (a *Approver) ClearGrantsIfNarrowed(settings *services.Settings) {
	a.turnGrants.ClearIfNarrowed(settings)
	a.sessionGrants.ClearIfNarrowed(settings)
}

// ResolveTarget is [turnconfig.Snapshot.FindTarget] with the user's grants and the extensions' protected paths applied.
func (a *Approver) ResolveTarget(snapshot *turnconfig.Snapshot, environmentID string) (turnconfig.Target, error) {
	target, err := snapshot.FindTarget(environmentID)
	if err != nil {
		return target, err
	}
	a.sessionGrants.applyTo(&target)
	a.turnGrants.applyTo(&target)
	if target.IsLocal() && !turnconfig.IsUnsandboxed(target.Sandbox) {
		target.Sandbox.Paths.Protected = slices.Concat(target.Sandbox.Paths.Protected, snapshot.Extensions.ProtectedPaths)
	}
	return target, nil
}
