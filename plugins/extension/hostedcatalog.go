package extension

import (
	"context"

	"spindle/sdk/protocol"
)

// registerHostedCatalogMethods rejects the methods that require the hosted bundle catalog.
func (svc *service) registerHostedCatalogMethods() {
	handleScoped(svc, protocol.PluginSkillRead, kindBundle, func(
		_ context.Context, s *scope, params protocol.PluginSkillReadParams,
	) (response protocol.PluginSkillReadResponse, _ error) {
		if !isFeatureEnabled(s, featureBundles) {
			return response, protocol.InvalidRequest(kindFeatureDisabled, "remote plugin skill read is not enabled for marketplace %s",
				params.RemoteMarketplaceName)
		}
		return response, newSignedOutError("read remote plugin skill details")
	})
	registerSharingMethod(svc, protocol.PluginShareSave, "save remote plugin share")
	registerSharingMethod(svc, protocol.PluginShareUpdateTargets, "update remote plugin share targets")
	registerSharingMethod(svc, protocol.PluginShareList, "list remote plugin shares")
	registerSharingMethod(svc, protocol.PluginShareCheckout, "checkout plugin share")
	registerSharingMethod(svc, protocol.PluginShareDelete, "delete remote plugin share")
}

func registerSharingMethod[P, R any](svc *service, method protocol.Method[P, R], action string) {
	handleScoped(svc, method, kindBundle, func(_ context.Context, s *scope, _ P) (response R, _ error) {
		if !isFeatureEnabled(s, featureBundles) {
			return response, protocol.InvalidRequest(kindFeatureDisabled, "plugin sharing is not enabled")
		}
		return response, newSignedOutError(action)
	})
}

func newSignedOutError(action string) error {
	return protocol.InvalidRequest("signedOut", "%s: chatgpt authentication required for remote plugin catalog", action)
}
