package extension_test

import (
	"path/filepath"
	"strings"
	"testing"

	"spindle/internal/assert"
	"spindle/sdk/protocol"
	"spindle/sdk/sdktest"
)

const (
	marketplaceFile = ".agents/plugins/marketplace.json"
	manifestFile    = "kit/.codex-plugin/plugin.json"
)

// newMarketplace returns the files of a marketplace "shop" with one bundle "kit", with extraFiles added or replaced.
func newMarketplace(extraFiles files) files {
	all := files{
		marketplaceFile: `{"name":"shop","interface":{"displayName":"Shop"},
			"plugins":[{"name":"kit","source":"./kit","category":"Tools"}]}`,
		manifestFile:              `{"name":"kit","version":"1.0.0","description":"A kit"}`,
		"kit/skills/tea/SKILL.md": formatSkill("brews tea"),
	}
	for name, content := range extraFiles {
		all[name] = content
	}
	return all
}

func addMarketplace(s *sdktest.Server, source string) protocol.MarketplaceAddResponse {
	return sdktest.Call(s, protocol.MarketplaceAdd, protocol.MarketplaceAddParams{Source: source})
}

func newInstallParams(root string) protocol.PluginInstallParams {
	return protocol.PluginInstallParams{MarketplacePath: new(filepath.Join(root, marketplaceFile)), PluginName: "kit"}
}

func getBundleIDs(marketplaces []protocol.PluginMarketplaceEntry) (ids []string) {
	for _, m := range marketplaces {
		ids = append(ids, mapSlice(m.Plugins, func(p protocol.PluginSummary) string { return p.ID })...)
	}
	return ids
}

func listBundles(s *sdktest.Server, cwds ...string) protocol.PluginListResponse {
	return sdktest.Call(s, protocol.PluginList, protocol.PluginListParams{Cwds: cwds})
}

func upgradeMarketplaces(s *sdktest.Server) protocol.MarketplaceUpgradeResponse {
	return sdktest.Call(s, protocol.MarketplaceUpgrade, protocol.MarketplaceUpgradeParams{})
}

func TestMarketplace_LocalAddAndRemove(t *testing.T) {
	t.Parallel()
	s := startServer(t, sdktest.Options{})
	assert.Equal(t, "at first", listBundles(s), protocol.PluginListResponse{}, equateEmpty)
	root := newMarketplace(nil).write(t, createTempDir(t))
	assert.Equal(t, "in a project", getBundleIDs(listBundles(s, root).Marketplaces), []string{"kit@shop"})

	assert.Equal(t, "added", addMarketplace(s, root), protocol.MarketplaceAddResponse{MarketplaceName: "shop", InstalledRoot: root},
		equateEmpty)
	assert.Equal(t, "added again", addMarketplace(s, root+"/kit/..").AlreadyAdded, true)
	assert.Equal(t, "listed once", len(listBundles(s, root).Marketplaces), 1)
	assert.Contains(t, sdktest.ReadFile(t, s.Home+"/config.toml"), "[marketplaces.shop]", `source_type = "local"`)
	sdktest.CallErrorKind(s, protocol.MarketplaceAdd, protocol.MarketplaceAddParams{
		Source: newMarketplace(nil).write(t, createTempDir(t)),
	}, "marketplaceFailed", "already added from a different source")
	sdktest.CallErrorKind(s, protocol.MarketplaceUpgrade, protocol.MarketplaceUpgradeParams{MarketplaceName: new("shop")},
		"marketplaceFailed", "`shop` is not configured as a Git marketplace")

	remove := protocol.MarketplaceRemoveParams{MarketplaceName: "shop"}
	assert.Equal(t, "removed", sdktest.Call(s, protocol.MarketplaceRemove, remove).InstalledRoot, nil, equateEmpty)
	assert.Equal(t, "source directory exists", hasFile(root, marketplaceFile), true)
	assert.Equal(t, "after removal", listBundles(s), protocol.PluginListResponse{}, equateEmpty)
	sdktest.CallErrorKind(s, protocol.MarketplaceRemove, remove, "marketplaceFailed", "`shop` is not configured or installed")
	sdktest.CallErrorKind(s, protocol.MarketplaceRemove, protocol.MarketplaceRemoveParams{MarketplaceName: "../.."}, "marketplaceFailed",
		"invalid marketplace name")
}

func TestMarketplaceAdd_RejectsInvalidSources(t *testing.T) {
	t.Parallel()
	s := startServer(t, sdktest.Options{})
	writeManifest := func(text string) string { return files{marketplaceFile: text}.write(t, createTempDir(t)) }
	repository := newMarketplace(nil).commit(t, createTempDir(t))
	for expected, params := range map[string]protocol.MarketplaceAddParams{
		"invalid marketplace source format":     {Source: "--upload-pack=x"},
		"does not contain a supported manifest": {Source: createTempDir(t)},
		"failed to resolve local marketplace":   {Source: "./nowhere"},
		"only supported for git":                {Source: writeManifest(`{"name":"a"}`), RefName: new("main")},
		"invalid marketplace name `../a`":       {Source: writeManifest(`{"name":"../a"}`)},
		"line 2: the value at `/plugins`":       {Source: writeManifest("{\"name\":\"a\",\n\"plugins\":{}}")},
		"cannot fetch file://":                  {Source: "file://" + createTempDir(t)},
		"invalid git ref":                       {Source: repository, RefName: new("--orphan=x")},
		"no-such-branch":                        {Source: repository + "#no-such-branch"},
	} {
		sdktest.CallErrorKind(s, protocol.MarketplaceAdd, params, "marketplaceFailed", expected)
	}
	assert.Equal(t, "afterwards", listBundles(s), protocol.PluginListResponse{}, equateEmpty)
}

func TestMarketplace_GitUpgrade(t *testing.T) {
	t.Parallel()
	s, origin := startServer(t, sdktest.Options{}), createTempDir(t)
	root := addMarketplace(s, newMarketplace(nil).commit(t, origin)).InstalledRoot
	assert.Equal(t, "the clone", root, s.Home+"/.tmp/marketplaces/shop")
	sdktest.Call(s, protocol.PluginInstall, newInstallParams(root))
	assert.Equal(t, "with no change", upgradeMarketplaces(s), protocol.MarketplaceUpgradeResponse{SelectedMarketplaces: []string{"shop"}},
		equateEmpty)

	files{manifestFile: `{"version":"1.1.0"}`, "kit/skills/toast/SKILL.md": formatSkill("d")}.commit(t, origin)
	assert.Equal(t, "upgraded", upgradeMarketplaces(s).UpgradedRoots, []string{root})
	assert.Equal(t, "skills", listEnabledSkills(s), []string{"kit:tea", "kit:toast"})
	assert.Equal(t, "old version exists", hasFile(s.Home, "plugins/cache/shop/kit/1.0.0"), false)

	files{"kit/.mcp.json": "{"}.commit(t, origin)
	assert.Contains(t, upgradeMarketplaces(s).Errors[0].Message, "`kit` was not upgraded", ".mcp.json: line 1")
	files{marketplaceFile: "{"}.commit(t, origin)
	assert.Contains(t, upgradeMarketplaces(s).Errors[0].Message, "invalid marketplace file `file://"+origin)
	assert.Equal(t, "still listed", getBundleIDs(listBundles(s).Marketplaces), []string{"kit@shop"})

	assert.Equal(t, "removed",
		sdktest.Call(s, protocol.MarketplaceRemove, protocol.MarketplaceRemoveParams{MarketplaceName: "shop"}).InstalledRoot, &root)
	assert.Equal(t, "clone exists", hasFile(root, ""), false)
	assert.Equal(t, "skills", listEnabledSkills(s), []string{"kit:tea", "kit:toast"})
	assert.Equal(t, "installed", getBundleIDs(sdktest.Call(s, protocol.PluginInstalled, protocol.PluginInstalledParams{}).Marketplaces),
		[]string{"kit@shop"})
}

func TestMarketplaceAdd_GitRefAndSparsePaths(t *testing.T) {
	t.Parallel()
	s, origin := startServer(t, sdktest.Options{}), createTempDir(t)
	url := newMarketplace(files{"large/file": "x"}).commit(t, origin)
	runGit(t, origin, "branch", "stable")
	files{"kit/later": "x"}.commit(t, origin)
	params := protocol.MarketplaceAddParams{Source: url, RefName: new("stable"), SparsePaths: []string{".agents", "kit"}}
	root := sdktest.Call(s, protocol.MarketplaceAdd, params).InstalledRoot
	assert.Equal(t, "files", []bool{hasFile(root, manifestFile), hasFile(root, "kit/later"), hasFile(root, "large")},
		[]bool{true, false, false})
	assert.Equal(t, "added again", sdktest.Call(s, protocol.MarketplaceAdd, params).AlreadyAdded, true)
	assert.Equal(t, "upgraded", upgradeMarketplaces(s).UpgradedRoots, nil, equateEmpty)
}

func TestBundle_RemoteSources(t *testing.T) {
	t.Parallel()
	s, origin := startServer(t, sdktest.Options{}), createTempDir(t)
	url := newMarketplace(nil).commit(t, origin)
	pinned := runGit(t, origin, "rev-parse", "HEAD")
	files{"kit/skills/later/SKILL.md": formatSkill("d")}.commit(t, origin)
	withSource := func(source string) protocol.PluginInstallParams {
		source = strings.NewReplacer("URL", url, "SHA", pinned).Replace(source)
		return newInstallParams(files{marketplaceFile: `{"name":"far","plugins":[{"name":"kit","source":` + source + `}]}`}.write(t,
			createTempDir(t)))
	}
	sdktest.CallErrorKind(s, protocol.PluginInstall, withSource(`{"source":"git-subdir","url":"URL","path":"../.."}`), "bundleFailed",
		"resolves outside")
	sdktest.CallErrorKind(s, protocol.PluginInstall, withSource(`{"source":"npm","package":"kit"}`), protocol.KindNotSupported, "npm")
	sdktest.Call(s, protocol.PluginInstall, withSource(`{"source":"git-subdir","url":"URL","path":"kit","sha":"SHA"}`))
	assert.Equal(t, "skills", listEnabledSkills(s), []string{"kit:tea"})
}

func TestBundleSearch_RankingAndPaging(t *testing.T) {
	t.Parallel()
	s := startServer(t, sdktest.Options{})
	addMarketplace(s, files{
		marketplaceFile: `{"name":"shop","plugins":[{"name":"kit","source":"./kit"},
			{"name":"steam","source":"./x"},{"name":"teapot","source":"./x"},
			{"name":"tea","source":"./x"},{"name":"coffee","source":"./x"}]}`,
		manifestFile: `{"keywords":["green tea"]}`,
	}.write(t, createTempDir(t)))
	params := protocol.PluginSearchParams{SearchTerm: " TEA ", Limit: new(int64(3))}
	for _, expected := range [][]string{{"tea", "teapot", "steam"}, {"kit"}} {
		page := sdktest.Call(s, protocol.PluginSearch, params)
		assert.Equal(t, "page", mapSlice(page.Data, func(r protocol.PluginSearchResult) string { return r.Plugin.Name }), expected)
		params.Cursor = page.NextCursor
	}
	assert.Equal(t, "the last cursor", params.Cursor, nil, equateEmpty)
}
