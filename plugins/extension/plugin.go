// Package extension is the bundled extension plugin. It serves skills, hooks,
// marketplaces, and the protocol's plugins, which Spindle calls bundles.
package extension

import (
	"context"
	"os"
	"path/filepath"
	"sync"
	"sync/atomic"

	"spindle/internal/filecache"
	"spindle/plugins/extension/bundle"
	"spindle/plugins/extension/hook"
	"spindle/plugins/extension/market"
	"spindle/plugins/extension/skill"
	"spindle/sdk"
	"spindle/sdk/protocol"
	"spindle/sdk/services"
)

// service is the state of the plugin.
type service struct {
	*sdk.Plugin
	userHome string // the user's home directory, or "" if it is unknown

	skills       skill.Finder
	extraRoots   atomic.Pointer[[]string]
	hookSets     filecache.Cache[hookSetKey, hook.Set]
	store        bundle.Store
	marketplaces market.Reader
	watcher      skillWatcher
	mutations    mutationQueue

	appsNotificationMu sync.Mutex
}

// New builds the plugin.
func New() *sdk.Plugin {
	p := sdk.NewPlugin("extension")
	svc := &service{Plugin: p, watcher: skillWatcher{stopFuncs: map[string]func(){}}}
	p.OnStart(svc.start)

	sdk.Handle(p, services.ExtensionOffer, svc.buildOffer)
	sdk.Handle(p, services.ExtensionRunHooks, svc.runHooks)
	sdk.Handle(p, services.ExtensionMcpServers, svc.listMcpServers)

	sdk.Handle(p, protocol.SkillsList, svc.listSkills)
	sdk.Handle(p, protocol.SkillsExtraRootsSet, svc.setExtraRoots)
	sdk.Handle(p, protocol.SkillsConfigWrite, svc.writeSkillToggle)
	sdk.Watch(p, protocol.ThreadStartedEvent, svc.watchThread)
	sdk.Handle(p, protocol.HooksList, svc.listHooks)

	handleMutation(svc, protocol.MarketplaceAdd, kindMarketplace, svc.addMarketplace)
	handleMutation(svc, protocol.MarketplaceRemove, kindMarketplace, svc.removeMarketplace)
	handleMutation(svc, protocol.MarketplaceUpgrade, kindMarketplace, svc.upgradeMarketplaces)

	handleScoped(svc, protocol.PluginList, kindBundle, svc.listBundles)
	handleScoped(svc, protocol.PluginInstalled, kindBundle, svc.listInstalled)
	handleScoped(svc, protocol.PluginSearch, kindBundle, svc.searchBundles)
	handleScoped(svc, protocol.PluginRead, kindBundle, svc.readBundle)
	handleMutation(svc, protocol.PluginInstall, kindBundle, svc.installBundle)
	handleMutation(svc, protocol.PluginUninstall, kindBundle, svc.uninstallBundle)
	handleMutation(svc, protocol.PluginReconcile, kindBundle, svc.reconcileBundles)

	sdk.Handle(p, protocol.AppList, svc.listApps)
	sdk.Handle(p, protocol.AppInstalled, svc.listInstalledApps)
	sdk.Handle(p, protocol.AppRead, svc.readApps)

	svc.registerHostedCatalogMethods()
	return p
}

func (svc *service) start(context.Context) error {
	svc.userHome, _ = os.UserHomeDir() // without a home directory, its skills and marketplace are skipped
	svc.store.Dir = filepath.Join(svc.Env().Home, "plugins")
	extraRoots, _, err := svc.getRootsState().Load(extraRootsStateKey)
	if err != nil {
		return err
	}
	watchedRoots, _, err := svc.getRootsState().Load(watchedRootsStateKey)
	if err != nil {
		return err
	}
	svc.extraRoots.Store(&extraRoots)
	if len(watchedRoots) > 0 {
		svc.watchDirs(watchedRoots)
		svc.notifySkillsChanged() // skills may have changed while the plugin was not running
	}
	return failOrphanedRuns(svc.Plugin)
}

// getRootsState returns the host state that holds extraRootsStateKey and watchedRootsStateKey.
func (svc *service) getRootsState() sdk.HostState[[]string] {
	return sdk.NewHostState[[]string](svc.Plugin, "")
}
