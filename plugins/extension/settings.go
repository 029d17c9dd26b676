package extension

import (
	"context"
	"path/filepath"
	"slices"
	"strings"

	"spindle/internal/jsonscan"
	"spindle/sdk"
	"spindle/sdk/protocol"
	"spindle/sdk/services"
)

// The feature flags that disable parts of this plugin.
const (
	featureHooks   = "hooks"
	featureBundles = "plugins"
	featureApps    = "apps"
)

type scope = services.ExtensionScope

func isFeatureEnabled(s *scope, feature string) bool {
	isEnabled, isKnown := s.Config.Features[feature]
	return isEnabled || !isKnown
}

// resolveScope returns the scope of the directory cwd. If cwd is "", no project config applies.
func (svc *service) resolveScope(ctx context.Context, cwd string) (*scope, error) {
	config, err := sdk.Invoke(ctx, svc.Plugin, services.ConfigResolve, services.ConfigScope{Cwd: cwd})
	return &scope{Cwd: cwd, Config: config}, err
}

// resolveClientScope is resolveScope for a client's cwd, which may be relative to the server's working directory.
func (svc *service) resolveClientScope(ctx context.Context, cwd string) (*scope, error) {
	absolute, err := filepath.Abs(cwd)
	if err != nil {
		return nil, err
	}
	return svc.resolveScope(ctx, absolute)
}

// resolveThreadScope returns the scope of a loaded thread. If threadID is nil, no project config applies.
func (svc *service) resolveThreadScope(ctx context.Context, threadID *string) (*scope, error) {
	if threadID == nil {
		return svc.resolveScope(ctx, "")
	}
	thread, err := sdk.Invoke(ctx, svc.Plugin, services.ThreadLoad, services.LoadParams{ThreadID: *threadID, NoHistory: true})
	if err != nil {
		return nil, err
	}
	config, err := sdk.Invoke(ctx, svc.Plugin, services.ConfigResolve, services.ConfigScope{
		Cwd: thread.Settings.Cwd, Overrides: thread.Overrides,
	})
	return new(thread.Settings.NewExtensionScope(config)), err
}

// applyDefaultCwd returns cwds, or the server's working directory if cwds is empty.
func applyDefaultCwd(cwds []string) ([]string, error) {
	if len(cwds) > 0 {
		return cwds, nil
	}
	cwd, err := filepath.Abs(".")
	return []string{cwd}, err
}

// decodeSetting decodes the value at the path keys into destination, which is unchanged if there is no such value.
func decodeSetting(config protocol.Raw, destination any, keys ...string) error {
	for _, key := range keys {
		config = protocol.Member(config, key)
		if config == nil {
			return nil
		}
	}
	if err := protocol.Unmarshal(config, destination); err != nil {
		return protocol.InvalidRequest("invalidConfig", "config.toml: in `%s`, %v", strings.Join(keys, "."), jsonscan.SanitizeError(err))
	}
	return nil
}

// listNonProjectConfigs returns the config of each non-project layer, lowest first. A repository must not be able to trust its
// own hooks or override the user's toggles.
func listNonProjectConfigs(s *scope) (configs []protocol.Raw) {
	for _, layer := range slices.Backward(s.Config.Layers) {
		if layer.Kind != services.LayerProject {
			configs = append(configs, layer.Config)
		}
	}
	return configs
}

// decodeUserSetting is decodeSetting for the user's config.toml, the file that writeSetting edits.
func decodeUserSetting(s *scope, destination any, keys ...string) error {
	for _, layer := range slices.Backward(s.Config.Layers) {
		if layer.Kind == services.LayerUser {
			return decodeSetting(layer.Config, destination, keys...)
		}
	}
	return nil
}

// joinKeyPath quotes and joins names. They must have passed [bundle.CheckName], which allows dots but no quotes.
func joinKeyPath(names ...string) string { return `"` + strings.Join(names, `"."`) + `"` }

// writeSetting replaces one value in the user's config.toml. A nil value removes the key.
func (svc *service) writeSetting(ctx context.Context, keyPath string, value any) error {
	raw, err := protocol.Marshal(value)
	if err != nil {
		return err
	}
	_, err = sdk.Invoke(ctx, svc.Plugin, protocol.ConfigBatchWrite, protocol.ConfigBatchWriteParams{
		Edits: []protocol.ConfigEdit{{KeyPath: keyPath, MergeStrategy: protocol.MergeStrategyReplace, Value: raw}},
	})
	return err
}
