package account

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	"spindle/internal/httpclient"
	"spindle/sdk"
	"spindle/sdk/protocol"
	"spindle/sdk/services"
)

// maxWriteAttempts limits the retries of a write that conflicts with other writers.
const maxWriteAttempts = 10

func (svc *service) listProviders(
	ctx context.Context,
	_ *sdk.Call,
	_ protocol.ModelProviderListParams,
) (response protocol.ModelProviderListResponse, err error) {
	s, err := svc.loadSettings(ctx)
	if err != nil {
		return response, err
	}
	ids := slices.Sorted(maps.Keys(s.Providers))
	for _, id := range []string{s.Provider, services.ProviderOpenAI} {
		if !slices.Contains(ids, id) {
			ids = append(ids, id)
		}
	}
	response = protocol.ModelProviderListResponse{DefaultProviderID: s.Provider, CanChangeDefault: s.required.Default == nil}
	for _, id := range ids {
		if p, err := s.resolveProvider(id); err == nil && s.required.Allow(id) {
			response.Data = append(response.Data, s.summarizeProvider(p))
		}
	}
	return response, nil
}

func (s *settings) summarizeProvider(p *provider) protocol.ModelProviderSummary {
	summary := protocol.ModelProviderSummary{
		ID:       p.id,
		Name:     p.Name,
		BaseURL:  protocol.NullIfZero(p.BaseURL),
		Settings: &protocol.ProviderSettingsOpenai{},
	}
	if p.id == services.ProviderOpenAI {
		return summary
	}
	gateway := &protocol.ProviderSettingsCustomGateway{Auth: &protocol.GatewayAuthNone{}}
	switch {
	case p.BearerToken != "" || p.Command != nil || protocol.Deref(p.UsesLogin):
		gateway.Auth = &protocol.GatewayAuthExternallyConfigured{EnvKey: protocol.NullIfZero(p.EnvKey)}
	case p.EnvKey != "":
		gateway.Auth = &protocol.GatewayAuthEnvironmentVariable{EnvKey: p.EnvKey}
	}
	_, configured := s.Providers[p.id]
	summary.Settings, summary.CanEdit = gateway, configured && !slices.Contains(s.required.Fixed, p.id)
	return summary
}

func (svc *service) setDefaultProvider(
	ctx context.Context,
	_ *sdk.Call,
	params protocol.ModelProviderDefaultSetParams,
) (response protocol.ConfigWriteResponse, err error) {
	s, err := svc.loadSettings(ctx)
	if err != nil {
		return response, err
	}
	if _, err := s.resolveProvider(params.ProviderID); err != nil || params.ProviderID == "" {
		return response, services.WriteError(services.WriteInvalid, "Model provider `%s` is not configured.", params.ProviderID)
	}
	if !s.required.Allow(params.ProviderID) {
		return response, services.WriteError(
			services.WriteReadonly,
			"Model provider `%s` is not allowed by the requirements.",
			params.ProviderID,
		)
	}
	return sdk.Invoke(
		ctx,
		svc.plugin,
		protocol.ConfigBatchWrite,
		protocol.ConfigBatchWriteParams{Edits: []protocol.ConfigEdit{newStringEdit("model_provider", &params.ProviderID)}},
	)
}

// newStringEdit returns the edit that sets keyPath to value, or deletes it if value is nil.
func newStringEdit(keyPath string, value *string) protocol.ConfigEdit {
	encoded, _ := protocol.Marshal(value) // a string always encodes
	return protocol.ConfigEdit{KeyPath: keyPath, Value: encoded, MergeStrategy: protocol.MergeStrategyReplace}
}

func (svc *service) writeProvider(
	ctx context.Context,
	_ *sdk.Call,
	params protocol.ModelProviderConfigWriteParams,
) (response protocol.ModelProviderConfigWriteResponse, err error) {
	patch, isGateway := params.Settings.(*protocol.ProviderSettingsPatchCustomGateway)
	if !isGateway {
		return response, protocol.InvalidRequest(protocol.KindNotSupported, "Amazon Bedrock and Google Cloud providers are not supported")
	}
	if err := checkPatch(patch); err != nil {
		return response, err
	}
	initialSettings, err := svc.loadSettings(ctx)
	if err != nil {
		return response, err
	}
	var id string
	for range maxWriteAttempts {
		id, err = svc.tryWriteProvider(ctx, patch, initialSettings.required)
		if !protocol.HasKind(err, services.WriteConflict) {
			break
		}
	}
	if err != nil {
		return response, err
	}
	s, p, err := svc.loadProvider(ctx, &id)
	if err != nil {
		return response, err
	}
	return protocol.ModelProviderConfigWriteResponse{Provider: s.summarizeProvider(p)}, nil
}

func checkPatch(patch *protocol.ProviderSettingsPatchCustomGateway) error {
	switch address := httpclient.ParseURL(protocol.Deref(patch.BaseURL)); {
	case patch.ProviderID == nil && strings.TrimSpace(patch.Name) == "":
		return services.WriteError(services.WriteInvalid, "A name is required to create a custom provider.")
	case patch.ProviderID == nil && patch.BaseURL == nil:
		return services.WriteError(services.WriteInvalid, "A base URL is required to create a custom provider.")
	case patch.BaseURL == nil:
	case address == nil || address.User != nil || strings.ContainsAny(*patch.BaseURL, "?#"):
		return services.WriteError(services.WriteInvalid, "The base URL must be HTTP or HTTPS, with no credentials, query or fragment.")
	}
	// Reject an API key in the name field: it would be written to config.toml and appear in error messages.
	if name := protocol.Deref(patch.EnvKey.Value); strings.Trim(strings.ToLower(name), alphanumerics+"_") != "" {
		return services.WriteError(services.WriteInvalid, "envKey must be the name of an environment variable.")
	}
	return nil
}

// tryWriteProvider writes with the version that it read as ExpectedVersion, so that two hosts cannot allocate the same id.
func (svc *service) tryWriteProvider(
	ctx context.Context,
	patch *protocol.ProviderSettingsPatchCustomGateway,
	required services.RequiredProviders,
) (string, error) {
	currentConfig, err := sdk.Invoke(ctx, svc.plugin, protocol.ConfigRead, protocol.ConfigReadParams{IncludeLayers: true})
	if err != nil {
		return "", err
	}
	s, err := parseSettings(currentConfig.Config)
	if err != nil {
		return "", err
	}
	id := protocol.Deref(patch.ProviderID)
	if patch.ProviderID == nil {
		id = s.findUnusedID(patch.Name)
	} else if _, configured := s.Providers[id]; !configured {
		return "", services.WriteError(services.WriteNotFound, "Unknown provider ID.")
	}
	if slices.Contains(required.Fixed, id) {
		return "", services.WriteError(services.WriteReadonly, "Model provider `%s` is fixed by the requirements.", id)
	}
	writeParams := protocol.ConfigBatchWriteParams{Edits: buildProviderEdits(id, patch)}
	for _, layer := range currentConfig.Layers {
		if user, ok := layer.Name.(*protocol.ConfigLayerSourceUser); ok && user.Profile == nil {
			writeParams.ExpectedVersion = &layer.Version
		}
	}
	_, err = sdk.Invoke(ctx, svc.plugin, protocol.ConfigBatchWrite, writeParams)
	return id, err
}

func buildProviderEdits(id string, patch *protocol.ProviderSettingsPatchCustomGateway) (edits []protocol.ConfigEdit) {
	keyPrefix := `model_providers."` + strings.NewReplacer(`\`, `\\`, `"`, `\"`).Replace(id) + `".`
	if name := strings.TrimSpace(patch.Name); name != "" {
		edits = append(edits, newStringEdit(keyPrefix+"name", &name))
	}
	if patch.BaseURL != nil {
		edits = append(edits, newStringEdit(keyPrefix+"base_url", patch.BaseURL))
	}
	if patch.EnvKey.Present {
		edits = append(edits, newStringEdit(keyPrefix+"env_key", protocol.NullIfZero(protocol.Deref(patch.EnvKey.Value))))
	}
	if patch.ProviderID == nil {
		edits = append(edits, newStringEdit(keyPrefix+"wire_api", new(string(services.WireResponses))))
	}
	return edits
}

const alphanumerics = "abcdefghijklmnopqrstuvwxyz0123456789"

func (s *settings) findUnusedID(name string) string {
	base := strings.Join(
		strings.FieldsFunc(strings.ToLower(name), func(r rune) bool { return !strings.ContainsRune(alphanumerics, r) }),
		"-",
	)
	if base == "" {
		base = "custom"
	}
	for id, suffix := base, 2; ; id, suffix = fmt.Sprintf("%s-%d", base, suffix), suffix+1 {
		if _, err := s.resolveProvider(id); err != nil {
			return id
		}
	}
}

func (svc *service) readCapabilities(
	ctx context.Context,
	_ *sdk.Call,
	_ protocol.ModelProviderCapabilitiesReadParams,
) (response protocol.ModelProviderCapabilitiesReadResponse, err error) {
	_, p, err := svc.loadProvider(ctx, nil)
	return protocol.ModelProviderCapabilitiesReadResponse{WebSearch: err == nil && p.supportsWebSearch()}, err
}

func (svc *service) readGateway(
	ctx context.Context,
	_ *sdk.Call,
	params protocol.GatewayOAuthReadParams,
) (response protocol.GatewayOAuthReadResponse, err error) {
	_, p, err := svc.loadProvider(ctx, params.ModelProvider)
	if err != nil {
		return response, err
	}
	response = protocol.GatewayOAuthReadResponse{ProviderID: p.id, ProviderName: p.Name, Required: p.GatewayOAuth != nil}
	if response.Required {
		response.Status, response.Error = new(protocol.GatewayOAuthStatusFailed), new(p.validate().Error())
	}
	return response, nil
}
