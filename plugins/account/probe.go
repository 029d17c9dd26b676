package account

import (
	"context"
	"errors"

	"spindle/sdk"
	"spindle/sdk/protocol"
	"spindle/sdk/services"
)

const kindProviderUnreachable = "providerUnreachable"

// probeProvider checks that a provider responds and accepts the credential, and returns the limits that a turn would use.
// It sends no prompt.
func (svc *service) probeProvider(
	ctx context.Context, _ *sdk.Call, params protocol.ModelProviderProbeParams,
) (response protocol.ModelProviderProbeResponse, err error) {
	config, modelProvider, err := svc.loadProvider(ctx, params.ModelProvider)
	if err != nil {
		return response, err
	}
	providerCredential, err := svc.getCredential(ctx, config, modelProvider, "")
	if err != nil {
		return response, err
	}
	endpoint := modelProvider.newEndpoint(config, providerCredential)
	_, err = fetchListing(ctx, endpoint, providerCredential.isChatGPT)
	statusErr, hasResponse := errors.AsType[statusError](err)
	if err != nil && (!hasResponse || statusErr.isProviderFailure()) {
		return response, protocol.Internal(kindProviderUnreachable, "GET /models of provider `%s` failed: %v", modelProvider.id, err)
	}
	svc.listings.Delete(endpoint.BaseURL)
	var info services.ModelInfo
	info, err = svc.describeModel(ctx, config, modelProvider, providerCredential, params.Model)
	return protocol.ModelProviderProbeResponse{
		ContextWindow: info.ContextWindow, IsContextWindowKnown: info.Known, Warning: protocol.NullIfZero(info.Warning),
	}, err
}
