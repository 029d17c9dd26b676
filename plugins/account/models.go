package account

import (
	"cmp"
	"context"
	"slices"
	"strings"

	"spindle/sdk"
	"spindle/sdk/paging"
	"spindle/sdk/protocol"
	"spindle/sdk/services"
)

func (svc *service) listModels(
	ctx context.Context,
	_ *sdk.Call,
	params protocol.ModelListParams,
) (response protocol.ModelListResponse, err error) {
	s, p, err := svc.loadProvider(ctx, params.ModelProvider)
	if err != nil {
		return response, err
	}
	entries, err := svc.listEntries(ctx, s, p)
	if err != nil {
		return response, err
	}
	var models []protocol.Model
	for i, entry := range entries {
		if listed := s.toProtocolModel(p, entry, i == 0); !listed.Hidden || protocol.Deref(params.IncludeHidden) {
			models = append(models, listed)
		}
	}
	response.Data, response.NextCursor, err = paging.Page(models, params.Cursor, params.Limit, "models")
	return response, err
}

func (svc *service) getDefaultModel(ctx context.Context, _ *sdk.Call, params services.AccessParams) (string, error) {
	s, p, err := parseProvider(params)
	if err != nil {
		return "", err
	}
	if name := s.getPreferredModel(p); name != "" {
		return name, nil
	}
	entries, err := svc.listEntries(ctx, s, p)
	if err != nil {
		return "", err
	}
	if len(entries) == 0 {
		return "", protocol.InvalidRequest(
			services.KindInvalidConfig,
			"no model is set, and provider `%s` lists none: check that it runs, or set `model` in config.toml",
			p.id,
		)
	}
	return entries[0].getName(), nil
}

// getPreferredModel returns the default model, or "" if only the provider's listing can determine it.
func (s *settings) getPreferredModel(p *provider) string {
	switch {
	case s.Model != "" && p.id == s.Provider:
		return s.Model
	case p.isOpenAI() && s.CatalogFile == "":
		return openAIModels[0]
	}
	return ""
}

// listEntries lists a provider's models, with the default first. A failed listing request is not an error.
func (svc *service) listEntries(ctx context.Context, s *settings, p *provider) ([]catalogEntry, error) {
	entries, err := s.readCatalogFile()
	if err != nil {
		return nil, err
	}
	if s.CatalogFile == "" {
		entries, err = svc.fetchModels(ctx, s, p)
		if err != nil {
			svc.plugin.Log().Debug("the provider lists no models", "provider", p.id, "error", err)
		}
	}
	if len(entries) == 0 && p.isOpenAI() {
		for _, name := range openAIModels {
			entries = append(entries, catalogEntry{ID: name})
		}
	}
	preferred := s.getPreferredModel(p)
	defaultEntry := catalogEntry{ID: preferred}
	if i := slices.IndexFunc(
		entries,
		func(e catalogEntry) bool { return e.getName() == preferred || preferred == "" && !e.isHidden() },
	); i >= 0 {
		defaultEntry = entries[i]
	}
	seen := map[string]bool{"": true}
	return slices.DeleteFunc(append([]catalogEntry{defaultEntry}, entries...), func(e catalogEntry) bool {
		isDuplicate := seen[e.getName()]
		seen[e.getName()] = true
		return isDuplicate
	}), nil
}

// isHidden reports whether the entry is marked as hidden or, without a visibility, is named like a non-chat model.
func (e catalogEntry) isHidden() bool {
	if e.Visibility != "" {
		return e.Visibility != "list"
	}
	return slices.ContainsFunc(
		[]string{"embed", "whisper", "tts", "dall-e", "moderation", "transcribe", "realtime", "gpt-image", "gpt-audio", "rerank"},
		func(word string) bool { return strings.Contains(e.getName(), word) },
	)
}

func (svc *service) fetchModels(ctx context.Context, s *settings, p *provider) ([]catalogEntry, error) {
	credentialCtx, cancel := context.WithTimeout(ctx, listingTimeout)
	defer cancel()
	providerCredential, err := svc.getCredential(credentialCtx, s, p, "")
	if err != nil {
		return nil, err
	}
	return fetchListing(ctx, p.newEndpoint(s, providerCredential), providerCredential.isChatGPT)
}

func (s *settings) toProtocolModel(p *provider, entry catalogEntry, isDefault bool) protocol.Model {
	name, resolved := entry.getName(), s.resolveModel(p, entry)
	listed := protocol.Model{
		ID:                     name,
		Model:                  name,
		DisplayName:            cmp.Or(entry.DisplayName, name),
		Description:            cmp.Or(entry.Description, "Served by "+p.Name+"."),
		IsDefault:              isDefault,
		Hidden:                 entry.isHidden() && !isDefault,
		DefaultReasoningEffort: cmp.Or(resolved.info.DefaultEffort, "none"),
		InputModalities: []protocol.InputModality{
			protocol.InputModalityText,
			protocol.InputModalityImage,
		},
		ServiceTiers: entry.getServiceTiers(),
	}
	if slices.ContainsFunc(listed.ServiceTiers, func(tier protocol.ModelServiceTier) bool { return tier.ID == services.TierFast }) {
		listed.AdditionalSpeedTiers = []string{"fast"}
	}
	// Clients build their model pickers from the efforts, so every model needs at least one.
	if !slices.Contains(resolved.efforts, listed.DefaultReasoningEffort) {
		resolved.efforts = append(resolved.efforts, listed.DefaultReasoningEffort)
	}
	for _, effort := range resolved.efforts {
		listed.SupportedReasoningEfforts = append(
			listed.SupportedReasoningEfforts,
			protocol.ReasoningEffortOption{ReasoningEffort: effort, Description: describeEffort(effort)},
		)
	}
	return listed
}

func describeEffort(effort string) string {
	switch effort {
	case "none":
		return "Leaves thinking to the model"
	case "minimal", "low":
		return "Thinks briefly"
	case "medium":
		return "Thinks enough for most work"
	case "high":
		return "Thinks at length"
	}
	return "Thinks longer still, and costs more"
}
