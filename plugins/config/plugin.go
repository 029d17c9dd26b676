// Package config is the bundled config plugin. It reads the config.toml layers and the requirements, resolves thread settings,
// and is the only writer of config.toml.
package config

import (
	"context"
	"os"
	"sync"

	"spindle/plugins/config/layers"
	"spindle/sdk"
	"spindle/sdk/protocol"
	"spindle/sdk/services"
)

// options are the plugin's settings in config.yaml.
type options struct {
	SystemDir string `json:"system_dir"`
}

// service is the state of the plugin.
type service struct {
	plugin *sdk.Plugin

	// mu guards sources.FeatureOverrides and views, which are replaced together.
	mu      sync.Mutex
	sources layers.Sources
	views   map[string]*view

	getRemoteControlStatus func() protocol.RemoteControlStatusReadResponse
}

// New builds the plugin.
func New() *sdk.Plugin {
	p := sdk.NewPlugin("config")
	svc := &service{plugin: p, views: map[string]*view{}}
	svc.getRemoteControlStatus = sync.OnceValue(svc.readRemoteControlStatus)
	p.OnStart(svc.start)
	sdk.Watch(p, sdk.ConnectionOpened, func(_ context.Context, client sdk.Client) { svc.sendStartupNotifications(client) })

	sdk.Handle(p, withRawResponse(services.ConfigResolve), svc.resolveConfig)
	sdk.Handle(p, services.ConfigSettle, svc.resolveThreadSettings)
	sdk.Handle(p, services.ConfigPermissions, svc.resolvePermissions)

	sdk.Handle(p, withRawResponse(protocol.ConfigRead), svc.readConfig)
	sdk.Handle(p, protocol.ConfigRequirementsRead, svc.readRequirements)
	sdk.Handle(p, protocol.ConfigValueWrite, svc.writeValue)
	sdk.Handle(p, protocol.ConfigBatchWrite, svc.writeBatch)
	sdk.Handle(p, protocol.PermissionProfileList, svc.listProfiles)
	sdk.Handle(p, protocol.ExperimentalFeatureList, svc.listFeatures)
	sdk.Handle(p, protocol.ExperimentalFeatureEnablementSet, svc.setFeatureOverrides)
	svc.registerRemoteControl()
	return p
}

// withRawResponse retypes method for a handler that returns encoded JSON.
func withRawResponse[P, R any](method protocol.Method[P, R]) protocol.Method[P, protocol.Raw] {
	return protocol.Method[P, protocol.Raw](method)
}

// getFeatureOverridesState returns the host state that preserves sources.FeatureOverrides across a restart of the plugin.
func (svc *service) getFeatureOverridesState() sdk.HostState[map[string]bool] {
	return sdk.NewHostState[map[string]bool](svc.plugin, "switches")
}

func (svc *service) start(context.Context) error {
	settings := options{SystemDir: layers.DefaultSystemDir}
	if err := svc.plugin.Settings(&settings); err != nil {
		return err
	}
	cwd, err := os.Getwd()
	if err != nil {
		return err
	}
	env := svc.plugin.Env()
	svc.sources = layers.Sources{Home: env.Home, SystemDir: settings.SystemDir, Cwd: cwd, Flags: env.ConfigFlags}
	svc.sources.FeatureOverrides, _, err = svc.getFeatureOverridesState().Load("")
	if err != nil {
		return err
	}
	// Connections that opened before the first start have had no ConnectionOpened event.
	startedState := sdk.NewHostState[bool](svc.plugin, "started")
	hasStarted, _, err := startedState.Load("")
	if err != nil || hasStarted {
		return err
	}
	startedState.Save("", true)
	for _, client := range env.Clients {
		svc.sendStartupNotifications(client)
	}
	return nil
}
