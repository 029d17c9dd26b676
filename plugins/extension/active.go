package extension

import (
	"context"
	"maps"
	"slices"

	"spindle/plugins/extension/bundle"
	"spindle/sdk"
	"spindle/sdk/protocol"
	"spindle/sdk/services"
)

// bundleSettings is a [plugins."ID"] table.
type bundleSettings struct {
	Enabled *bool `json:"enabled"`

	// Servers holds the user's overrides for each of the bundle's MCP servers, by server name.
	Servers map[string]map[string]protocol.Raw `json:"mcp_servers"`
}

// configuredBundles is the [plugins] table, by id.
type configuredBundles map[string]bundleSettings

func (c configuredBundles) isEnabled(id string) bool {
	settings, configured := c[id]
	return configured && (settings.Enabled == nil || *settings.Enabled)
}

func readBundleSettings(s *scope) (configured configuredBundles, err error) {
	if isFeatureEnabled(s, featureBundles) {
		err = decodeSetting(s.Config.Effective, &configured, "plugins")
	}
	return configured, err
}

// activeBundles holds the bundles that are installed and enabled in a scope, sorted by id.
type activeBundles struct {
	bundles    []*bundle.Bundle
	loadErrors []loadError
	settings   configuredBundles
}

type loadError struct{ Message, Path string }

func (svc *service) loadActiveBundles(s *scope) (active activeBundles, err error) {
	active.settings, err = readBundleSettings(s)
	if err != nil {
		return active, err
	}
	for _, name := range slices.Sorted(maps.Keys(active.settings)) {
		id, err := bundle.ParseID(name)
		if err != nil || !active.settings.isEnabled(name) || slices.Contains(s.DisabledBundles, name) {
			continue // nothing can be installed under a malformed id
		}
		b, err := svc.store.LoadInstalled(id)
		if err != nil {
			active.loadErrors = append(active.loadErrors, loadError{Message: err.Error(), Path: svc.store.GetDir(id)})
		} else if b != nil {
			active.bundles = append(active.bundles, b)
		}
	}
	return active, nil
}

func (svc *service) listMcpServers(_ context.Context, _ *sdk.Call, s scope) (servers []services.BundleServer, err error) {
	active, err := svc.loadActiveBundles(&s)
	if err != nil {
		return nil, err
	}
	for _, loadErr := range active.loadErrors {
		svc.Log().Warn("skipping a bundle that failed to load", "path", loadErr.Path, "error", loadErr.Message)
	}
	for _, b := range active.bundles {
		id := b.ID.String()
		for _, name := range slices.Sorted(maps.Keys(b.Servers)) {
			config, err := b.BuildServerConfig(name, active.settings[id].Servers[name])
			if err != nil {
				return nil, err
			}
			servers = append(servers, services.BundleServer{BundleID: id, Name: name, Config: config})
		}
	}
	return servers, nil
}
