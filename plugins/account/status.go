package account

import (
	"context"

	"spindle/plugins/account/auth"
	"spindle/sdk"
	"spindle/sdk/protocol"
)

// getLogin returns the credentials that the default provider uses, and whether it requires a login.
func (svc *service) getLogin(ctx context.Context, forceRefresh bool) (_ *auth.Credentials, isLoginRequired bool, _ error) {
	s, p, err := svc.loadProvider(ctx, nil)
	if err != nil || !p.usesLogin() {
		return nil, false, err
	}
	current, err := svc.store.read(s)
	if err != nil { // the client then shows its login screen, and a login replaces the file
		svc.plugin.Log().Warn("cannot read the stored credentials", "error", err)
	}
	if forceRefresh && current != nil && current.Mode == protocol.AuthModeChatgpt {
		refreshed, err := svc.refresh(ctx, s, current)
		if err == nil {
			return refreshed, true, nil
		}
		svc.plugin.Log().Warn("cannot refresh the stored tokens", "error", err)
	}
	return current, true, nil
}

func (svc *service) readAccount(ctx context.Context, _ *sdk.Call, params protocol.GetAccountParams) (protocol.GetAccountResponse, error) {
	current, isLoginRequired, err := svc.getLogin(ctx, params.RefreshToken)
	response := protocol.GetAccountResponse{RequiresOpenaiAuth: isLoginRequired}
	switch {
	case current == nil:
	case current.Mode == protocol.AuthModeApikey:
		response.Account = &protocol.AccountAPIKey{}
	default:
		identity := getIdentity(current)
		response.Account = &protocol.AccountChatgpt{Email: protocol.NullIfZero(identity.Email), PlanType: identity.Plan}
		response.UserID = protocol.NullIfZero(identity.UserID)
	}
	return response, err
}

func (svc *service) readAuthStatus(
	ctx context.Context,
	_ *sdk.Call,
	params protocol.GetAuthStatusParams,
) (protocol.GetAuthStatusResponse, error) {
	current, isLoginRequired, err := svc.getLogin(ctx, protocol.Deref(params.RefreshToken))
	response := protocol.GetAuthStatusResponse{RequiresOpenaiAuth: &isLoginRequired}
	if current != nil {
		response.AuthMethod = &current.Mode
	}
	if protocol.Deref(params.IncludeToken) {
		response.AuthToken = protocol.NullIfZero(current.Secret())
	}
	return response, err
}

// notifyAccountUpdated notifies every client of the current login. credentials is nil after a logout.
func (svc *service) notifyAccountUpdated(credentials *auth.Credentials) {
	svc.rateLimits.Store(nil) // the stored rate limits belong to the previous login
	var update protocol.AccountUpdatedNotification
	if credentials != nil {
		update.AuthMode = &credentials.Mode
	}
	if credentials != nil && credentials.Tokens != nil {
		update.PlanType = new(getIdentity(credentials).Plan)
	}
	sdk.Notify(svc.plugin, sdk.ToAll, protocol.AccountUpdatedEvent, update)
}
