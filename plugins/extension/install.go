package extension

import (
	"context"
	"errors"
	"fmt"
	"os"

	"spindle/plugins/extension/bundle"
	"spindle/plugins/extension/market"
	"spindle/plugins/extension/staging"
	"spindle/sdk"
	"spindle/sdk/protocol"
	"spindle/sdk/services"
)

func (svc *service) installBundle(
	ctx context.Context, s *scope, params protocol.PluginInstallParams,
) (response protocol.PluginInstallResponse, err error) {
	marketplace, entry, err := svc.findEntry(s, protocol.PluginInstall.Name, protocol.PluginReadParams{
		MarketplacePath: params.MarketplacePath, RemoteMarketplaceName: params.RemoteMarketplaceName, PluginName: params.PluginName,
	})
	if err != nil {
		return response, err
	}
	if entry.Install == protocol.PluginInstallPolicyNotAvailable {
		return response, fmt.Errorf("plugin `%s` is not available for install in marketplace `%s`", entry.ID.Name, marketplace.Name)
	}
	if _, err := svc.installEntry(ctx, entry); err != nil {
		return response, err
	}
	defer svc.notifyBundlesChanged()
	return protocol.PluginInstallResponse{AuthPolicy: entry.Auth}, svc.writeSetting(ctx,
		joinKeyPath("plugins", entry.ID.String(), "enabled"), true)
}

// installEntry copies the files of entry into the store, and reports whether they differ from the installed ones.
func (svc *service) installEntry(ctx context.Context, entry market.Entry) (changed bool, err error) {
	area, err := staging.Open(svc.store.Dir)
	if err != nil {
		return false, err
	}
	defer area.Close()
	if _, isGit := entry.Source.(*protocol.PluginSourceGit); isGit {
		releaseQueue(ctx)
	}
	dir, err := entry.Fetch(ctx, area.Path("clone"))
	if err != nil {
		return false, err
	}
	return svc.store.Install(area, entry.ID, dir)
}

// uninstallBundle removes a bundle but not its data directory, which belongs to the user.
func (svc *service) uninstallBundle(
	ctx context.Context, _ *scope, params protocol.PluginUninstallParams,
) (response protocol.PluginUninstallResponse, err error) {
	id, err := bundle.ParseID(params.PluginID)
	if err != nil {
		return response, err
	}
	if err := svc.writeSetting(ctx, joinKeyPath("plugins", id.String()), nil); err != nil {
		return response, err
	}
	defer svc.notifyBundlesChanged()
	return response, os.RemoveAll(svc.store.GetDir(id))
}

// reconcileBundles installs each enabled bundle that is missing, or whose local source has a different version.
func (svc *service) reconcileBundles(
	ctx context.Context, s *scope, _ protocol.PluginReconcileParams,
) (response protocol.PluginReconcileResponse, err error) {
	bundleCatalog, err := svc.loadCatalog(s, nil)
	if err != nil {
		return response, err
	}
	var failures []error
	for _, marketplace := range bundleCatalog.marketplaces {
		for _, entry := range marketplace.Entries {
			if !bundleCatalog.configured.isEnabled(entry.ID.String()) || entry.Install == protocol.PluginInstallPolicyNotAvailable {
				continue
			}
			if b, _ := svc.store.LoadInstalled(entry.ID); b != nil && (entry.Manifest == nil || entry.Manifest.Version == b.Version) {
				continue
			}
			changed, err := svc.reinstallEntry(ctx, entry)
			if err != nil {
				failures = append(failures, fmt.Errorf("plugin `%s`: %w", entry.ID, err))
				continue
			}
			response.ChangedPlugins = append(response.ChangedPlugins, changed)
		}
	}
	return response, errors.Join(failures...)
}

// reinstallEntry installs entry and returns the kinds of content that its old or new version has.
func (svc *service) reinstallEntry(ctx context.Context, entry market.Entry) (protocol.PluginReconcileChangedPlugin, error) {
	changed := protocol.PluginReconcileChangedPlugin{ID: entry.ID.String()}
	recordContents := func() {
		if b, _ := svc.store.LoadInstalled(entry.ID); b != nil {
			changed.HasSkills = changed.HasSkills || len(b.SkillRoots) > 0
			changed.HasHooks = changed.HasHooks || len(b.Hooks.Hooks) > 0
			changed.HasMcps = changed.HasMcps || len(b.Servers) > 0
			changed.HasApps = changed.HasApps || len(b.Apps) > 0
		}
	}
	recordContents()
	if _, err := svc.installEntry(ctx, entry); err != nil {
		return changed, err
	}
	recordContents()
	svc.notifyBundlesChanged()
	return changed, nil
}

func (svc *service) notifyBundlesChanged() {
	sdk.Notify(svc.Plugin, sdk.ToPlugins, services.BundlesChanged, protocol.Empty{})
	svc.notifySkillsChanged()
}
