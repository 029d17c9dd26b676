package extension

import (
	"errors"
	"fmt"
	"maps"
	"slices"

	"spindle/internal/gitcmd"
	"spindle/plugins/extension/bundle"
	"spindle/plugins/extension/market"
	"spindle/sdk/protocol"
)

// catalog holds the marketplaces that are visible to a request.
type catalog struct {
	store        *bundle.Store
	configured   configuredBundles
	marketplaces []*market.Marketplace
	loadErrors   []protocol.MarketplaceLoadErrorInfo
}

// loadCatalog reads the marketplace in the user's home directory, the configured marketplaces, and those in each of cwds and
// its repository.
func (svc *service) loadCatalog(s *scope, cwds []string) (*catalog, error) {
	c := &catalog{store: &svc.store}
	if !isFeatureEnabled(s, featureBundles) {
		return c, nil
	}
	sources, err := readMarketplaceSources(s)
	if err != nil {
		return nil, err
	}
	c.configured, err = readBundleSettings(s)
	if err != nil {
		return nil, err
	}
	seenRoots := map[string]bool{"": true}
	addRoot := func(root string, isRequired bool) {
		root = resolveLinks(root)
		if seenRoots[root] {
			return
		}
		marketplace, err := svc.marketplaces.ReadRoot(root)
		if errors.Is(err, market.ErrNoManifest) && !isRequired {
			return
		}
		seenRoots[root] = true
		c.addMarketplace(root, marketplace, err)
	}
	addRoot(svc.userHome, false)
	for _, name := range slices.Sorted(maps.Keys(sources)) {
		addRoot(svc.getMarketplaceRoot(name, sources[name]), true)
	}
	for _, cwd := range cwds {
		addRoot(cwd, false)
		if repository, ok := gitcmd.Find(cwd); ok {
			addRoot(repository.Root, false)
		}
	}
	return c, nil
}

func (c *catalog) addMarketplace(root string, marketplace *market.Marketplace, err error) {
	if err != nil {
		c.loadErrors = append(c.loadErrors, protocol.MarketplaceLoadErrorInfo{MarketplacePath: root, Message: err.Error()})
		return
	}
	c.marketplaces = append(c.marketplaces, marketplace)
	for _, name := range slices.Sorted(maps.Keys(marketplace.EntryErrors)) {
		c.loadErrors = append(c.loadErrors, protocol.MarketplaceLoadErrorInfo{
			MarketplacePath: marketplace.Path, Message: fmt.Sprintf("plugin `%s` is skipped: %v", name, marketplace.EntryErrors[name]),
		})
	}
}

// listMarketplaces describes each marketplace. A bundle that several marketplaces list appears only in the first.
func (c *catalog) listMarketplaces() (listings []protocol.PluginMarketplaceEntry) {
	seen := map[bundle.ID]bool{}
	for _, marketplace := range c.marketplaces {
		listing := protocol.PluginMarketplaceEntry{Name: marketplace.Name, Path: &marketplace.Path, Interface: marketplace.Interface}
		for _, entry := range marketplace.Entries {
			if !seen[entry.ID] {
				seen[entry.ID] = true
				listing.Plugins = append(listing.Plugins, c.summarizeEntry(entry))
			}
		}
		listings = append(listings, listing)
	}
	return listings
}

func (c *catalog) summarizeEntry(entry market.Entry) protocol.PluginSummary {
	id := entry.ID.String()
	summary := protocol.PluginSummary{
		ID: id, Name: entry.ID.Name, Source: entry.Source, InstallPolicy: entry.Install, AuthPolicy: entry.Auth,
		Availability: protocol.PluginAvailabilityAvailable,
	}
	if source, ok := entry.Source.(*protocol.PluginSourceGit); ok {
		redacted := *source
		redacted.URL = gitcmd.WithoutCredentials(source.URL)
		summary.Source = &redacted
	}
	manifest := entry.Manifest
	if _, configured := c.configured[id]; configured {
		installed, loadErr := c.store.LoadInstalled(entry.ID)
		summary.Installed = installed != nil || loadErr != nil
		summary.Enabled = summary.Installed && c.configured.isEnabled(id)
		if manifest == nil && installed != nil {
			manifest = installed.Manifest
		}
	}
	if manifest != nil {
		summary.LocalVersion = protocol.NullIfZero(manifest.Version)
		summary.Keywords, summary.Interface = manifest.Keywords, manifest.Interface
	}
	if entry.Category != nil {
		pluginInterface := protocol.Deref(summary.Interface)
		pluginInterface.Category, summary.Interface = entry.Category, &pluginInterface
	}
	return summary
}

// findEntry returns the marketplace and the entry that params names.
func (svc *service) findEntry(
	s *scope, method string, params protocol.PluginReadParams,
) (marketplace *market.Marketplace, entry market.Entry, err error) {
	switch {
	case (params.MarketplacePath == nil) == (params.RemoteMarketplaceName == nil):
		err = protocol.InvalidRequest(protocol.KindInvalidParams, "%s requires exactly one of marketplacePath or remoteMarketplaceName",
			method)
	case !isFeatureEnabled(s, featureBundles):
		err = protocol.InvalidRequest(kindFeatureDisabled, "plugins are disabled: features.plugins is false")
	case params.MarketplacePath == nil:
		err = newSignedOutError("read remote plugin details")
	default:
		marketplace, err = svc.marketplaces.ReadFile(*params.MarketplacePath)
	}
	if err == nil {
		entry, err = marketplace.FindEntry(params.PluginName)
	}
	return marketplace, entry, err
}
