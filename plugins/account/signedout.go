package account

import (
	"context"

	"spindle/sdk"
	"spindle/sdk/protocol"
)

// registerSignedOutMethods registers the methods that need OpenAI's private backend or user verification hardware.
// They respond as they would for a user who has neither.
func (svc *service) registerSignedOutMethods() {
	svc.rejectBackendMethod(protocol.AccountUsageRead, "to read token usage")
	svc.rejectBackendMethod(protocol.AccountWorkspaceMessagesRead, "to read workspace messages")
	svc.rejectBackendMethod(protocol.AccountSendAddCreditsNudgeEmail, "to notify workspace owner")
	svc.rejectBackendMethod(protocol.AccountRateLimitResetCreditConsume, "for rate limit reset credits")

	p := svc.plugin
	newVoiceError := func() error { return newSignedOutError("ChatGPT authentication required for voice settings") }
	handleWithError(p, protocol.AccountVoiceSettingsRead, newVoiceError)
	handleWithError(p, protocol.AccountVoiceSettingsWrite, newVoiceError)
	handleWithError(
		p,
		protocol.AccountSessionSwitch,
		func() error { return newSignedOutError("Workspace switching requires a managed ChatGPT login") },
	)
	handleWithResponse(p, protocol.AccountSecuritySetupRead, protocol.GetAccountSecuritySetupResponse{})
	handleWithResponse(p, protocol.AccountSessionList, protocol.AccountSessionsResponse{})

	const reason, message = protocol.UserVerificationUnavailableReasonProviderUnavailable, "User verification is not available in Spindle."
	newUnavailableError := func() error {
		return protocol.Internal(protocol.KindNotSupported, message).With("type", "unavailable").With("reason", reason)
	}
	handleWithError(p, protocol.UserVerificationEnroll, newUnavailableError)
	handleWithError(p, protocol.UserVerificationDelete, newUnavailableError)
	handleWithError(p, protocol.UserVerificationVerify, newUnavailableError)
	handleWithResponse(
		p,
		protocol.UserVerificationStatus,
		protocol.UserVerificationStatusResponse{UnavailableReason: new(reason), UnavailableMessage: new(message)},
	)
	handleWithResponse(p, protocol.UserVerificationCancel, protocol.UserVerificationCancelResponse{})
}

func newSignedOutError(message string) error {
	return protocol.InvalidRequest(protocol.KindNotSupported, "%s", message)
}

func (svc *service) rejectBackendMethod[P, R any](method protocol.Method[P, R], purpose string) {
	handleWithError(svc.plugin, method, func() error { return svc.newBackendError(purpose) })
}

func (svc *service) newBackendError(purpose string) error {
	current, _ := svc.store.read(&settings{}) // an error affects only the wording
	if current != nil && current.Mode == protocol.AuthModeApikey {
		return newSignedOutError("chatgpt authentication required " + purpose)
	}
	return newSignedOutError("codex account authentication required " + purpose)
}

func handleWithError[P, R any](p *sdk.Plugin, method protocol.Method[P, R], newError func() error) {
	sdk.Handle(p, method, func(context.Context, *sdk.Call, P) (none R, _ error) { return none, newError() })
}

func handleWithResponse[P, R any](p *sdk.Plugin, method protocol.Method[P, R], response R) {
	sdk.Handle(p, method, func(context.Context, *sdk.Call, P) (R, error) { return response, nil })
}
