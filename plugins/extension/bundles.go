package extension

import (
	"context"
	"maps"
	"slices"
	"strings"

	"spindle/plugins/extension/bundle"
	"spindle/plugins/extension/market"
	"spindle/sdk/paging"
	"spindle/sdk/protocol"
)

func (svc *service) listBundles(
	_ context.Context, s *scope, params protocol.PluginListParams,
) (response protocol.PluginListResponse, err error) {
	if params.MarketplaceKinds != nil && !slices.Contains(params.MarketplaceKinds, protocol.PluginListMarketplaceKindLocal) {
		return response, nil // the other kinds require the hosted catalog
	}
	bundleCatalog, err := svc.loadCatalog(s, params.Cwds)
	if err != nil {
		return response, err
	}
	return protocol.PluginListResponse{Marketplaces: bundleCatalog.listMarketplaces(), MarketplaceLoadErrors: bundleCatalog.loadErrors}, nil
}

func (svc *service) listInstalled(
	_ context.Context, s *scope, params protocol.PluginInstalledParams,
) (response protocol.PluginInstalledResponse, err error) {
	bundleCatalog, err := svc.loadCatalog(s, params.Cwds)
	if err != nil {
		return response, err
	}
	unlisted := maps.Clone(bundleCatalog.configured)
	for _, listing := range bundleCatalog.listMarketplaces() {
		listing.Plugins = slices.DeleteFunc(listing.Plugins, func(summary protocol.PluginSummary) bool {
			delete(unlisted, summary.ID)
			return !summary.Installed && !slices.Contains(params.InstallSuggestionPluginNames, summary.Name)
		})
		if len(listing.Plugins) > 0 {
			response.Marketplaces = append(response.Marketplaces, listing)
		}
	}
	// A bundle remains active after its marketplace is removed, so it must still be listed.
	for _, name := range slices.Sorted(maps.Keys(unlisted)) {
		id, err := bundle.ParseID(name)
		if err != nil {
			continue
		}
		summary := bundleCatalog.summarizeEntry(market.Entry{
			ID: id, Source: &protocol.PluginSourceLocal{Path: svc.store.GetDir(id)},
			Install: protocol.PluginInstallPolicyNotAvailable, Auth: protocol.PluginAuthPolicyOnInstall,
		})
		if !summary.Installed {
			continue
		}
		index := slices.IndexFunc(response.Marketplaces, func(listing protocol.PluginMarketplaceEntry) bool {
			return listing.Name == id.Marketplace
		})
		if index < 0 {
			index = len(response.Marketplaces)
			response.Marketplaces = append(response.Marketplaces, protocol.PluginMarketplaceEntry{Name: id.Marketplace})
		}
		response.Marketplaces[index].Plugins = append(response.Marketplaces[index].Plugins, summary)
	}
	response.MarketplaceLoadErrors = bundleCatalog.loadErrors
	return response, nil
}

func (svc *service) searchBundles(
	_ context.Context, s *scope, params protocol.PluginSearchParams,
) (response protocol.PluginSearchResponse, err error) {
	term := strings.ToLower(strings.TrimSpace(params.SearchTerm))
	if term == "" || params.Scope != nil && *params.Scope != protocol.PluginSearchScopePersonal {
		return response, nil // the other scopes require the hosted catalog
	}
	bundleCatalog, err := svc.loadCatalog(s, params.Cwds)
	if err != nil {
		return response, err
	}
	var ranked [rankNoMatch + 1][]protocol.PluginSearchResult
	for _, listing := range bundleCatalog.listMarketplaces() {
		for _, summary := range listing.Plugins {
			rank := rankMatch(summary, term)
			ranked[rank] = append(ranked[rank], protocol.PluginSearchResult{
				MarketplaceName: listing.Name, MarketplacePath: listing.Path, Plugin: summary,
			})
		}
	}
	response.Data, response.NextCursor, err = paging.Page(slices.Concat(ranked[:rankNoMatch]...), params.Cursor, params.Limit, "plugins")
	return response, err
}

// The ranks of a search result, best first.
const (
	rankExactName = iota
	rankNamePrefix
	rankNameSubstring
	rankKeyword
	rankNoMatch
)

func rankMatch(summary protocol.PluginSummary, term string) int {
	matchesAny := func(match func(text, term string) bool, texts ...string) bool {
		return slices.ContainsFunc(texts, func(text string) bool { return match(strings.ToLower(text), term) })
	}
	names := []string{summary.Name, protocol.Deref(protocol.Deref(summary.Interface).DisplayName)}
	switch {
	case matchesAny(strings.EqualFold, names...):
		return rankExactName
	case matchesAny(strings.HasPrefix, names...):
		return rankNamePrefix
	case matchesAny(strings.Contains, names...):
		return rankNameSubstring
	case matchesAny(strings.Contains, summary.Keywords...):
		return rankKeyword
	}
	return rankNoMatch
}

func (svc *service) readBundle(
	_ context.Context, s *scope, params protocol.PluginReadParams,
) (response protocol.PluginReadResponse, err error) {
	marketplace, entry, err := svc.findEntry(s, protocol.PluginRead.Name, params)
	if err != nil {
		return response, err
	}
	configured, err := readBundleSettings(s)
	if err != nil {
		return response, err
	}
	toggles, err := readSkillToggles(s)
	if err != nil {
		return response, err
	}
	detail := &response.Plugin
	detail.MarketplaceName, detail.MarketplacePath = marketplace.Name, &marketplace.Path
	detail.Summary = (&catalog{store: &svc.store, configured: configured}).summarizeEntry(entry)

	var b *bundle.Bundle
	if source, isLocal := entry.Source.(*protocol.PluginSourceLocal); isLocal {
		b, err = svc.store.Load(nil, entry.ID, source.Path)
	} else {
		b, err = svc.store.LoadInstalled(entry.ID)
	}
	if b == nil {
		detail.Description = new("This plugin is stored outside its marketplace. Install it to see its contents.")
		return response, err
	}
	detail.Description, detail.McpServers, detail.Apps = protocol.NullIfZero(b.Description), slices.Sorted(maps.Keys(b.Servers)), b.Apps
	for _, h := range b.Hooks.Hooks {
		detail.Hooks = append(detail.Hooks, protocol.PluginHookSummary{Key: h.Key, EventName: h.Event.Name})
	}
	for _, skill := range svc.skills.Find(b.SkillRoots).Skills {
		detail.Skills = append(detail.Skills, protocol.SkillSummary{
			Name: skill.Name, Description: skill.Description, ShortDescription: skill.ShortDescription, Interface: skill.Interface,
			Path: &skill.Path, Enabled: toggles.isEnabled(skill),
		})
	}
	return response, nil
}
