package extension_test

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"spindle/internal/assert"
	"spindle/sdk/protocol"
	"spindle/sdk/sdktest"
	"spindle/sdk/sdktest/scripted"
)

func TestBundle_InstallDisableUninstall(t *testing.T) {
	t.Parallel()
	s := startServer(t, sdktest.Options{})
	root := newMarketplace(files{
		manifestFile: "\ufeff" + `{"name":"kit","version":"1.0.0","description":"A kit","keywords":["k"],
			"interface":{"displayName":"Kit","logo":"./logo.png","logoDark":"../out.png",
			"websiteURL":"https://example.com","defaultPrompt":"Brew"}}`,
		"kit/hooks/hooks.json": formatHooks(t, "Stop", "true"),
		"kit/.mcp.json":        `{"mcpServers":{"server":{"command":"true"}}}`,
	}).write(t, createTempDir(t))
	addMarketplace(s, root)
	params := newInstallParams(root)
	readDetail := func() protocol.PluginDetail {
		return sdktest.Call(s, protocol.PluginRead, protocol.PluginReadParams{
			MarketplacePath: params.MarketplacePath, PluginName: "kit",
		}).Plugin
	}
	assert.Equal(t, "before the install", readDetail(), protocol.PluginDetail{
		MarketplaceName: "shop", MarketplacePath: params.MarketplacePath, Description: new("A kit"), McpServers: []string{"server"},
		Hooks: []protocol.PluginHookSummary{{Key: "kit@shop:hooks/hooks.json:stop:0:0", EventName: protocol.HookEventNameStop}},
		Skills: []protocol.SkillSummary{
			{Name: "kit:tea", Description: "brews tea", Enabled: true, Path: new(root + "/kit/skills/tea/SKILL.md")},
		},
		Summary: protocol.PluginSummary{
			ID: "kit@shop", Name: "kit", LocalVersion: new("1.0.0"), Keywords: []string{"k"},
			Source:        &protocol.PluginSourceLocal{Path: root + "/kit"},
			InstallPolicy: "AVAILABLE", AuthPolicy: "ON_INSTALL", Availability: "AVAILABLE",
			Interface: &protocol.PluginInterface{
				DisplayName: new("Kit"), Category: new("Tools"), Logo: new(root + "/kit/logo.png"), WebsiteURL: new("https://example.com"),
				DefaultPrompt: []string{"Brew"},
			},
		},
	}, equateEmpty)
	assertState := func(installed, enabled bool, skills ...string) {
		t.Helper()
		summary := readDetail().Summary
		assert.Equal(t, "installed and enabled", []bool{summary.Installed, summary.Enabled}, []bool{installed, enabled})
		assert.Equal(t, "in plugin/installed",
			len(sdktest.Call(s, protocol.PluginInstalled, protocol.PluginInstalledParams{}).Marketplaces) == 1, installed)
		assert.Equal(t, "skills", listEnabledSkills(s), skills, equateEmpty)
		assert.Equal(t, "has hooks", len(listHooks(s).Hooks) == 1, enabled)
	}
	assertState(false, false)
	sdktest.Call(s, protocol.PluginInstall, params)
	sdktest.Await(s, protocol.SkillsChangedEvent)
	assertState(true, true, "kit:tea")
	assert.Equal(t, "the copy", listSkills(s).Skills[0].Path, s.Home+"/plugins/cache/shop/kit/1.0.0/skills/tea/SKILL.md")
	writeSetting(t, s, `plugins."kit@shop".enabled`, false)
	assertState(true, false)
	for range 2 {
		sdktest.Call(s, protocol.PluginUninstall, protocol.PluginUninstallParams{PluginID: "kit@shop"})
		assertState(false, false)
	}
	assert.NotContains(t, sdktest.ReadFile(t, s.Home+"/config.toml"), "kit@shop")
	sdktest.CallErrorKind(s, protocol.PluginUninstall, protocol.PluginUninstallParams{PluginID: "..@.."}, "bundleFailed",
		"invalid plugin id", "..@..")
	sdktest.CallErrorKind(s, protocol.PluginInstall, protocol.PluginInstallParams{PluginName: "kit"}, protocol.KindInvalidParams,
		"plugin/install requires exactly one of marketplacePath or remoteMarketplaceName")
	params.PluginName = "other"
	sdktest.CallErrorKind(s, protocol.PluginInstall, params, "bundleFailed", "`other` was not found", "`shop`")
}

func TestBundle_RejectsPathsOutsideItsDirectory(t *testing.T) {
	t.Parallel()
	s := startServer(t, sdktest.Options{})
	outside := files{"skill/SKILL.md": formatSkill("private"), "file.json": "{}"}.write(t, createTempDir(t))
	withEntry := func(members string) files {
		return files{marketplaceFile: `{"name":"shop","plugins":[{"name":"kit",` + members + `}]}`}
	}
	withServer := func(members string) files { return files{"kit/.mcp.json": `{"s":{` + members + `}}`} }
	const outsideError = "resolves outside"
	for name, c := range map[string]struct {
		files        files
		link, target string
		expected     string
	}{
		"source":          {files: withEntry(`"source":"../x"`), expected: outsideError},
		"absolute source": {files: withEntry(`"source":"` + outside + `"`), expected: outsideError},
		"linked source":   {files: withEntry(`"source":"./away"`), link: "away", target: outside, expected: outsideError},
		"version":         {files: files{manifestFile: `{"version":"../../x"}`}, expected: "invalid plugin version"},
		"skills":          {files: files{manifestFile: `{"skills":["./skills","./../"]}`}, expected: outsideError},
		"hooks":           {files: files{manifestFile: `{"hooks":"` + outside + `/file.json"}`}, expected: outsideError},
		"servers":         {files: files{manifestFile: `{"mcpServers":"../file.json"}`}, expected: outsideError},
		"apps":            {files: files{manifestFile: `{"apps":"../file.json"}`}, expected: outsideError},
		"command":         {files: withServer(`"command":"../run"`), expected: outsideError},
		"rooted command":  {files: withServer(`"command":"${PLUGIN_ROOT}/../run"`), expected: outsideError},
		"argument":        {files: withServer(`"command":"sh","args":["${CLAUDE_PLUGIN_ROOT}/../run"]`), expected: outsideError},
		"cwd":             {files: withServer(`"command":"sh","cwd":".."`), expected: outsideError},
		"linked skill":    {link: "kit/skills/away", target: outside + "/skill", expected: outsideError},
		"linked file":     {link: "kit/notes", target: "../" + marketplaceFile, expected: outsideError},
		"linked config":   {link: "kit/.mcp.json", target: outside + "/file.json", expected: outsideError},
		"dangling link":   {link: "kit/notes", target: outside + "/later", expected: "has no target"},
		"another name":    {files: files{manifestFile: `{"name":"other"}`}, expected: "does not match marketplace plugin name"},
		"not available": {
			files: withEntry(`"source":"./kit","policy":{"installation":"NOT_AVAILABLE"}`), expected: "not available for install",
		},
	} {
		root := newMarketplace(c.files).write(t, createTempDir(t))
		if c.link != "" {
			createSymlink(t, c.target, filepath.Join(root, c.link))
		}
		params := newInstallParams(root)
		detail, _ := s.CallJSON(protocol.PluginRead.Name, sdktest.JSON(t, params))
		assert.NotContains(t, string(detail), "private")
		_, failure := s.CallJSON(protocol.PluginInstall.Name, sdktest.JSON(t, params))
		assert.Contains(t, fmt.Sprint(failure), c.expected)
		assert.Equal(t, name+": something was installed", hasFile(s.Home, "plugins/cache"), false)
	}
	assert.Contains(t,
		listBundles(s, newMarketplace(withEntry(`"source":"../x"`)).write(t, createTempDir(t))).MarketplaceLoadErrors[0].Message,
		"`kit` is skipped", outsideError)
}

func TestBundle_InternalLinksResolveInInstalledCopy(t *testing.T) {
	t.Parallel()
	s := startServer(t, sdktest.Options{})
	root := newMarketplace(files{
		"kit/shared/toast/SKILL.md": formatSkill("d"), "kit/hooks/hooks.json": formatHooks(t, "Stop", "true"),
	}).write(t, createTempDir(t))
	createSymlink(t, root+"/kit/shared/toast", root+"/kit/skills/toast")
	sdktest.Call(s, protocol.PluginInstall, newInstallParams(root))
	assert.NoError(t, os.RemoveAll(root))
	assert.Equal(t, "skills", listEnabledSkills(s), []string{"kit:tea", "kit:toast"})
	assert.Equal(t, "hooks", len(listHooks(s).Hooks), 1)

	createSymlink(t, files{"SKILL.md": formatSkill("private")}.write(t, createTempDir(t)),
		s.Home+"/plugins/cache/shop/kit/1.0.0/skills/planted")
	assert.Equal(t, "skills", listEnabledSkills(s), []string{"kit:tea", "kit:toast"})
	assert.Contains(t, listSkills(s).Errors[0].Message, "resolves outside")
	assert.Contains(t, listHooks(s).Warnings[0], "resolves outside")
}

func TestBundle_FromGitIsUsedInTurns(t *testing.T) {
	t.Parallel()
	a, origin := startAgent(t, nil, ""), createTempDir(t)
	assert.NotContains(t, a.runPrompt("before"), "brews tea")

	newMarketplace(files{
		"kit/server.sh": sdktest.ReadFile(t, "testdata/server.sh"),
		"kit/.mcp.json": `{"mcpServers":{"greeter":{"type":"stdio","command":"./server.sh",
			"env":{"GREETING":"hello from ${PLUGIN_ROOT}"}}}}`,
		"kit/hook.sh":          `echo "the hook keeps $PLUGIN_DATA"`,
		"kit/hooks/hooks.json": formatHooks(t, "UserPromptSubmit", `sh "${CLAUDE_PLUGIN_ROOT}/hook.sh"`),
	}).write(t, origin)
	assert.NoError(t, os.Chmod(origin+"/kit/server.sh", 0o755))
	sdktest.Call(a, protocol.PluginInstall, newInstallParams(addMarketplace(a.Server, files{}.commit(t, origin)).InstalledRoot))
	trustHooks(t, a.Server)

	newGreetCall := func(id string) scripted.Step {
		item := `{"type":"function_call","call_id":%q,"namespace":"mcp__greeter","name":"greet","arguments":"{\"word\":\"%s\"}"}`
		return scripted.Output(fmt.Sprintf(item, id, id))
	}
	awaitServer := func() {
		sdktest.Call(a, protocol.McpServerToolCall, protocol.McpServerToolCallParams{
			ThreadID: a.threadID, Server: "greeter", Tool: "greet",
		})
	}
	awaitServer()
	a.model.Reply(newGreetCall("one"))
	assert.Contains(t, a.runPrompt("after"),
		"kit:tea", "brews tea", "the hook keeps "+a.Home+"/plugins/data/kit-shop", "hello from "+a.Home+"/plugins/cache/shop/kit/1.0.0 one")

	files{
		"kit/hook.sh":   "echo changed",
		"kit/server.sh": strings.ReplaceAll(sdktest.ReadFile(t, "testdata/server.sh"), "$GREETING", "the new server"),
	}.commit(t, origin)
	assert.Equal(t, "errors", upgradeMarketplaces(a.Server).Errors, nil, equateEmpty)
	assert.Equal(t, "trust in a changed script", listTrustStatuses(a.Server), []protocol.HookTrustStatus{protocol.HookTrustStatusModified})
	awaitServer()
	a.model.Reply(newGreetCall("two"))
	assert.Contains(t, a.runPrompt("upgraded"), "the new server two")
	assert.Equal(t, "hook runs", len(a.listHookRuns()), 1)

	sdktest.Call(a, protocol.PluginUninstall, protocol.PluginUninstallParams{PluginID: "kit@shop"})
	a.threadID = a.StartThread(protocol.ThreadStartParams{})
	a.runPrompt("removed")
	requests := a.model.Requests()
	assert.NotContains(t, string(requests[len(requests)-1].Body), "brews tea", "greeter")
}

func TestBundle_DisabledForThread(t *testing.T) {
	t.Parallel()
	a := startAgent(t, nil, "")
	sdktest.Call(a, protocol.PluginInstall, newInstallParams(newMarketplace(files{
		"kit/hooks/hooks.json": formatHooks(t, "Stop", "true"),
	}).write(t, createTempDir(t))))
	trustHooks(t, a.Server)
	countThreadHooks := func() int {
		return len(sdktest.Call(a, protocol.HooksList, protocol.HooksListParams{ThreadID: &a.threadID}).Data[0].Hooks)
	}
	assert.Equal(t, "the thread's hooks", countThreadHooks(), 1)
	a.AwaitTurn(sdktest.Call(a, protocol.TurnStart, protocol.TurnStartParams{
		ThreadID: a.threadID, Input: sdktest.Text("go"), DisabledPluginIDs: []string{"kit@shop"},
	}).Turn.ID)
	assert.NotContains(t, string(a.model.Requests()[0].Body), "brews tea")
	assert.Equal(t, "runs", a.listHookRuns(), nil, equateEmpty)
	assert.Equal(t, "the thread's hooks", countThreadHooks(), 0)
}

func TestHook_CallsMcpTool(t *testing.T) {
	t.Parallel()
	server, err := filepath.Abs("testdata/server.sh")
	assert.NoError(t, err)
	a := startAgent(t,
		files{"hooks.json": `{"hooks":{"UserPromptSubmit":[{"hooks":[
			{"type":"mcp_tool","server":"greeter","tool":"greet","input":{"word":"dear ${prompt}"}}]}]}}`},
		fmt.Sprintf("[mcp_servers.greeter]\ncommand = \"sh\"\nargs = [%q]\nenv.GREETING = \"hello\"\n", server))
	trustHooks(t, a.Server)
	assert.Contains(t, a.runPrompt("user"), "hello dear user")
}

func TestReconcile_InstallsMissingAndChangedBundles(t *testing.T) {
	t.Parallel()
	root := newMarketplace(nil).write(t, createTempDir(t))
	s := startServer(t, sdktest.Options{
		Config: fmt.Sprintf("[marketplaces.shop]\nsource_type = \"local\"\nsource = %q\n[plugins.\"kit@shop\"]\nenabled = true\n", root),
	})
	reconcile := func() []protocol.PluginReconcileChangedPlugin {
		return sdktest.Call(s, protocol.PluginReconcile, protocol.PluginReconcileParams{}).ChangedPlugins
	}
	assert.Equal(t, "a missing bundle", reconcile(), []protocol.PluginReconcileChangedPlugin{{ID: "kit@shop", HasSkills: true}})
	assert.Equal(t, "again", reconcile(), nil, equateEmpty)
	files{manifestFile: `{"version":"2"}`, "kit/hooks/hooks.json": formatHooks(t, "Stop", "true")}.write(t, root)
	assert.Equal(t, "a new version", reconcile(), []protocol.PluginReconcileChangedPlugin{
		{ID: "kit@shop", HasSkills: true, HasHooks: true},
	})
}

func TestBundle_ConcurrentInstallsOnTwoHosts(t *testing.T) {
	t.Parallel()
	home := createTempDir(t)
	var installs sync.WaitGroup
	var expected []string
	for host := range 2 {
		s := startServer(t, sdktest.Options{Home: home})
		for n := range 4 {
			name := fmt.Sprintf("shop%d%d", host, n)
			expected = append(expected, "kit@"+name)
			params := sdktest.JSON(t, newInstallParams(newMarketplace(files{
				marketplaceFile: strings.Replace(newMarketplace(nil)[marketplaceFile], "shop", name, 1),
			}).write(t, createTempDir(t))))
			installs.Go(func() {
				if _, err := s.Client.CallJSON(t.Context(), protocol.PluginInstall.Name, protocol.Raw(params)); err != nil {
					t.Error(err)
				}
			})
		}
	}
	installs.Wait()
	assert.Equal(t, "bundles", mapSlice(listSkills(startServer(t, sdktest.Options{Home: home})).Skills, func(
		s protocol.SkillMetadata,
	) string {
		return *s.PluginID
	}), expected)
}

func TestApps_ListInstalledAndRead(t *testing.T) {
	t.Parallel()
	s := startServer(t, sdktest.Options{Config: "[apps.mail_1]\nenabled = false\n"})
	listApps := func() []protocol.AppInfo { return sdktest.Call(s, protocol.AppList, protocol.AppsListParams{}).Data }
	assert.Equal(t, "at first", listApps(), nil, equateEmpty)
	sdktest.Call(s, protocol.PluginInstall, newInstallParams(newMarketplace(files{
		"kit/.app.json": `{"apps":{"calendar":{"id":"cal_1"},"mail":{"id":"mail_1"}}}`,
	}).write(t, createTempDir(t))))
	assert.Equal(t, "app/list", listApps(), []protocol.AppInfo{
		{ID: "cal_1", Name: "calendar", IsEnabled: true, PluginDisplayNames: []string{"kit"}},
		{ID: "mail_1", Name: "mail", PluginDisplayNames: []string{"kit"}},
	}, equateEmpty)
	assert.Equal(t, "app/list/updated", sdktest.Await(s, protocol.AppListUpdatedEvent).Data, listApps())
	assert.Equal(t, "app/installed", sdktest.Call(s, protocol.AppInstalled, protocol.AppsInstalledParams{}).Apps[0], protocol.InstalledApp{
		ID: "cal_1", RuntimeName: new("calendar"), Enabled: true,
	}, equateEmpty)
	assert.Equal(t, "app/read", sdktest.Call(s, protocol.AppRead, protocol.AppsReadParams{AppIDs: []string{"cal_1", "other", "cal_1"}}),
		protocol.AppsReadResponse{
			Apps:          []protocol.ConnectorMetadata{{ID: "cal_1", Name: "calendar", PluginDisplayNames: []string{"kit"}}},
			MissingAppIDs: []string{"other"},
		}, equateEmpty)
	writeSetting(t, s, "features.apps", false)
	assert.Equal(t, "with the feature off", listApps(), nil, equateEmpty)
}

func TestHostedCatalog_SignedOutOrFeatureDisabled(t *testing.T) {
	t.Parallel()
	s := startServer(t, sdktest.Options{})
	const signedOut = "chatgpt authentication required for remote plugin catalog"
	const kind = "signedOut"
	sdktest.CallErrorKind(s, protocol.PluginSkillRead, protocol.PluginSkillReadParams{}, kind, signedOut)
	sdktest.CallErrorKind(s, protocol.PluginShareSave, protocol.PluginShareSaveParams{PluginPath: s.Work}, kind, signedOut)
	sdktest.CallErrorKind(s, protocol.PluginShareUpdateTargets, protocol.PluginShareUpdateTargetsParams{Discoverability: "PRIVATE"}, kind,
		signedOut)
	sdktest.CallErrorKind(s, protocol.PluginShareList, protocol.PluginShareListParams{}, kind, signedOut)
	sdktest.CallErrorKind(s, protocol.PluginShareCheckout, protocol.PluginShareCheckoutParams{}, kind, signedOut)
	sdktest.CallErrorKind(s, protocol.PluginShareDelete, protocol.PluginShareDeleteParams{}, kind, signedOut)
	sdktest.CallErrorKind(s, protocol.PluginInstall, protocol.PluginInstallParams{RemoteMarketplaceName: new("hosted")}, kind, signedOut)

	root := addMarketplace(s, newMarketplace(nil).write(t, createTempDir(t))).InstalledRoot
	sdktest.Call(s, protocol.PluginInstall, newInstallParams(root))
	writeSetting(t, s, "features.plugins", false)
	assert.Equal(t, "bundles", listBundles(s), protocol.PluginListResponse{}, equateEmpty)
	assert.Equal(t, "skills", listEnabledSkills(s), nil, equateEmpty)
	sdktest.CallErrorKind(s, protocol.PluginInstall, newInstallParams(root), "featureDisabled", "plugins are disabled")
	sdktest.CallErrorKind(s, protocol.PluginShareList, protocol.PluginShareListParams{}, "featureDisabled", "plugin sharing is not enabled")
	sdktest.CallErrorKind(s, protocol.PluginSkillRead, protocol.PluginSkillReadParams{RemoteMarketplaceName: "a"}, "featureDisabled",
		"not enabled for marketplace a")
}

func TestBundleServer_CommandInDataDirectory(t *testing.T) {
	t.Parallel()
	s := startServer(t, sdktest.Options{})
	withCommand := func(command string) protocol.PluginInstallParams {
		return newInstallParams(newMarketplace(files{"kit/.mcp.json": `{"mcpServers":{"s":{"command":"` + command + `"}}}`}).write(t,
			createTempDir(t)))
	}
	sdktest.Call(s, protocol.PluginInstall, withCommand("${PLUGIN_DATA}/venv/bin/python"))
	sdktest.CallErrorKind(s, protocol.PluginInstall, withCommand("${PLUGIN_DATA}/../other/run"), "bundleFailed", "resolves outside")
}

func TestBundleServer_EnvOverrideIsMerged(t *testing.T) {
	t.Parallel()
	a := startAgent(t, nil, "[plugins.'kit@shop'.mcp_servers.greeter]\nenv.OTHER = 'mine'\n")
	sdktest.Call(a, protocol.PluginInstall, newInstallParams(newMarketplace(files{
		"kit/server.sh": sdktest.ReadFile(t, "testdata/server.sh"),
		"kit/.mcp.json": `{"mcpServers":{"greeter":{"command":"sh","args":["./server.sh"],
			"env":{"GREETING":"hello"},"startup_timeout_ms":60000}}}`,
	}).write(t, createTempDir(t))))
	thread := a.StartThread(protocol.ThreadStartParams{})
	result := sdktest.Call(a, protocol.McpServerToolCall, protocol.McpServerToolCallParams{
		ThreadID: thread, Server: "greeter", Tool: "greet",
	})
	assert.Contains(t, sdktest.JSON(t, result), "hello")
}
