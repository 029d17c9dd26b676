package extension

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"spindle/internal/gitcmd"
	"spindle/plugins/extension/bundle"
	"spindle/plugins/extension/market"
	"spindle/plugins/extension/staging"
	"spindle/sdk/protocol"
)

// readMarketplaceSources reads the [marketplaces] table.
func readMarketplaceSources(s *scope) (sources map[string]market.Source, err error) {
	err = decodeSetting(s.Config.Effective, &sources, "marketplaces")
	maps.DeleteFunc(sources, func(name string, _ market.Source) bool { return bundle.CheckName("", name) != nil })
	return sources, err
}

func (svc *service) getClonesDir() string {
	return filepath.Join(svc.Env().Home, ".tmp", "marketplaces")
}

func (svc *service) getMarketplaceRoot(name string, source market.Source) string {
	if source.IsGit() {
		return filepath.Join(svc.getClonesDir(), name)
	}
	return source.Location
}

func (svc *service) addMarketplace(
	ctx context.Context, s *scope, params protocol.MarketplaceAddParams,
) (response protocol.MarketplaceAddResponse, err error) {
	source, err := market.ParseSource(params)
	if err != nil {
		return response, err
	}
	configured, err := readMarketplaceSources(s)
	if err != nil {
		return response, err
	}
	for name, other := range configured {
		root := svc.getMarketplaceRoot(name, other)
		if _, err := svc.marketplaces.ReadRoot(root); err == nil && other.Equal(source) {
			return protocol.MarketplaceAddResponse{MarketplaceName: name, InstalledRoot: root, AlreadyAdded: true}, nil
		}
	}
	var stagingArea staging.Area
	if source.IsGit() {
		stagingArea, err = staging.Open(svc.getClonesDir())
		if err != nil {
			return response, err
		}
		defer stagingArea.Close()
	}
	marketplace, err := svc.fetchMarketplace(ctx, stagingArea, source)
	if err != nil {
		return response, err
	}
	if other, isConfigured := configured[marketplace.Name]; isConfigured && !other.Equal(source) {
		return response, fmt.Errorf("marketplace `%s` is already added from a different source; remove it first", marketplace.Name)
	}
	root := svc.getMarketplaceRoot(marketplace.Name, source)
	if source.IsGit() {
		if err := stagingArea.Replace(root, "clone"); err != nil {
			return response, err
		}
	}
	err = svc.writeSetting(ctx, joinKeyPath("marketplaces", marketplace.Name), source)
	return protocol.MarketplaceAddResponse{MarketplaceName: marketplace.Name, InstalledRoot: root}, err
}

// fetchMarketplace reads the marketplace at source. It first clones a git source to stagingArea.Path("clone").
func (svc *service) fetchMarketplace(
	ctx context.Context, stagingArea staging.Area, source market.Source,
) (*market.Marketplace, error) {
	if !source.IsGit() {
		return svc.marketplaces.ReadRoot(source.Location)
	}
	releaseQueue(ctx)
	if err := source.Clone(ctx, stagingArea.Path("clone")); err != nil {
		return nil, err
	}
	marketplace, err := svc.marketplaces.ReadRoot(stagingArea.Path("clone"))
	if err != nil {
		return nil, errors.New(strings.ReplaceAll(err.Error(), stagingArea.Path("clone"), gitcmd.WithoutCredentials(source.Location)))
	}
	return marketplace, nil
}

// removeMarketplace removes a marketplace but not the bundles installed from it.
func (svc *service) removeMarketplace(
	ctx context.Context, s *scope, params protocol.MarketplaceRemoveParams,
) (protocol.MarketplaceRemoveResponse, error) {
	name := params.MarketplaceName
	response := protocol.MarketplaceRemoveResponse{MarketplaceName: name}
	var entry protocol.Raw
	if err := errors.Join(bundle.CheckName("marketplace name", name), decodeUserSetting(s, &entry, "marketplaces", name)); err != nil {
		return response, err
	}
	clone := filepath.Join(svc.getClonesDir(), name)
	if _, err := os.Lstat(clone); err == nil {
		response.InstalledRoot = &clone
	} else if entry == nil {
		return response, fmt.Errorf("marketplace `%s` is not configured or installed", name)
	}
	if err := svc.writeSetting(ctx, joinKeyPath("marketplaces", name), nil); err != nil {
		return response, err
	}
	return response, os.RemoveAll(clone)
}

func (svc *service) upgradeMarketplaces(
	ctx context.Context, s *scope, params protocol.MarketplaceUpgradeParams,
) (response protocol.MarketplaceUpgradeResponse, err error) {
	sources, err := readMarketplaceSources(s)
	if err != nil {
		return response, err
	}
	selectedName := params.MarketplaceName
	maps.DeleteFunc(sources, func(name string, source market.Source) bool {
		return !source.IsGit() || selectedName != nil && name != *selectedName
	})
	if selectedName != nil && len(sources) == 0 {
		return response, fmt.Errorf("marketplace `%s` is not configured as a Git marketplace", *selectedName)
	}
	response.SelectedMarketplaces = slices.Sorted(maps.Keys(sources))
	for _, name := range response.SelectedMarketplaces {
		root := svc.getMarketplaceRoot(name, sources[name])
		hasChanged, err := svc.upgradeClone(ctx, name, sources[name])
		if hasChanged {
			response.UpgradedRoots = append(response.UpgradedRoots, root)
		}
		if err == nil {
			err = svc.upgradeBundles(ctx, root)
		}
		if err != nil {
			response.Errors = append(response.Errors, protocol.MarketplaceUpgradeErrorInfo{MarketplaceName: name, Message: err.Error()})
		}
	}
	return response, nil
}

// upgradeClone replaces the clone with a new one, so that a failure leaves the old clone intact. It reports whether HEAD
// changed.
func (svc *service) upgradeClone(ctx context.Context, name string, source market.Source) (hasChanged bool, err error) {
	stagingArea, err := staging.Open(svc.getClonesDir())
	if err != nil {
		return false, err
	}
	defer stagingArea.Close()
	marketplace, err := svc.fetchMarketplace(ctx, stagingArea, source)
	if err != nil {
		return false, err
	}
	if marketplace.Name != name {
		return false, fmt.Errorf("marketplace `%s` has been renamed to `%s`; remove it and add it again", name, marketplace.Name)
	}
	root := svc.getMarketplaceRoot(name, source)
	oldCommit, newCommit := readHeadCommit(ctx, root), readHeadCommit(ctx, stagingArea.Path("clone"))
	err = stagingArea.Replace(root, "clone")
	return err == nil && oldCommit != newCommit, err
}

func readHeadCommit(ctx context.Context, root string) (sha string) {
	if repository, ok := gitcmd.Open(root); ok {
		_, sha = repository.Head(ctx)
	}
	return sha
}

// upgradeBundles reinstalls each installed bundle of the marketplace at root.
func (svc *service) upgradeBundles(ctx context.Context, root string) error {
	marketplace, err := svc.marketplaces.ReadRoot(root)
	if err != nil {
		return err
	}
	var failures []error
	for _, entry := range marketplace.Entries {
		if installed, err := svc.store.LoadInstalled(entry.ID); installed == nil && err == nil {
			continue
		}
		hasChanged, err := svc.installEntry(ctx, entry)
		if err != nil {
			failures = append(failures, fmt.Errorf("plugin `%s` was not upgraded: %w", entry.ID.Name, err))
		} else if hasChanged {
			svc.notifyBundlesChanged()
		}
	}
	return errors.Join(failures...)
}
