package config

import (
	"context"
	"maps"
	"slices"

	"spindle/plugins/config/layers"
	"spindle/sdk"
	"spindle/sdk/paging"
	"spindle/sdk/protocol"
	"spindle/sdk/services"
)

func (svc *service) listFeatures(
	ctx context.Context, _ *sdk.Call, params protocol.ExperimentalFeatureListParams,
) (response protocol.ExperimentalFeatureListResponse, err error) {
	scope := services.ConfigScope{Cwd: svc.sources.Cwd}
	if params.ThreadID != nil {
		scope, err = svc.getThreadScope(ctx, *params.ThreadID)
		if err != nil {
			return response, err
		}
	}
	v, err := svc.loadView(scope)
	if err != nil {
		return response, wrapReadError(err)
	}
	var features []protocol.ExperimentalFeature
	for _, feature := range layers.Features {
		entry := protocol.ExperimentalFeature{
			Name: feature.Name, Description: &feature.Description, Stage: protocol.ExperimentalFeatureStageStable,
			DefaultEnabled: feature.Default, Enabled: v.Features[feature.Name],
		}
		if !feature.Default {
			entry.Stage, entry.DisplayName, entry.Announcement = protocol.ExperimentalFeatureStageBeta, &feature.Name, new("")
		}
		features = append(features, entry)
	}
	response.Data, response.NextCursor, err = paging.Page(features, params.Cursor, params.Limit, "feature flags")
	return response, err
}

func (svc *service) getThreadScope(ctx context.Context, threadID string) (services.ConfigScope, error) {
	response, err := sdk.Invoke(ctx, svc.plugin, protocol.ThreadRead, protocol.ThreadReadParams{ThreadID: threadID})
	if protocol.HasKind(err, services.KindThreadNotFound) {
		err = protocol.InvalidRequest(services.KindThreadNotFound, "thread not found: %s", threadID)
	}
	return services.ConfigScope{Cwd: response.Thread.Cwd}, err
}

// setFeatureOverrides enables or disables features until the host exits. The response lists the features that Spindle
// implements.
func (svc *service) setFeatureOverrides(
	_ context.Context, _ *sdk.Call, params protocol.ExperimentalFeatureEnablementSetParams,
) (protocol.ExperimentalFeatureEnablementSetResponse, error) {
	accepted := map[string]bool{}
	for key, isEnabled := range params.Enablement {
		name := layers.ResolveFeatureAlias(key)
		wasEnabled, isRepeated := accepted[name]
		if slices.ContainsFunc(layers.Features, func(feature layers.Feature) bool { return feature.Name == name }) {
			accepted[name] = isEnabled && (wasEnabled || !isRepeated)
		}
	}
	svc.mu.Lock()
	overrides := map[string]bool{}
	maps.Copy(overrides, svc.sources.FeatureOverrides)
	maps.Copy(overrides, accepted)
	svc.sources.FeatureOverrides, svc.views = overrides, map[string]*view{}
	svc.mu.Unlock()

	svc.getFeatureOverridesState().Save("", overrides)
	sdk.Notify(svc.plugin, sdk.ToPlugins, services.ConfigChanged, protocol.Empty{})
	return protocol.ExperimentalFeatureEnablementSetResponse{Enablement: accepted}, nil
}
