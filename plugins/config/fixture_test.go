package config_test

import (
	"fmt"
	"path/filepath"
	"strings"
	"testing"

	"spindle/internal/assert"
	"spindle/sdk/protocol"
	"spindle/sdk/sdktest"
	"spindle/sdk/sdktest/relay"
	"spindle/sdk/services"
)

// fixture is a host whose home, system and work directories are under root. In the texts that its methods take and return, $R
// stands for root.
type fixture struct {
	*sdktest.Server
	t    *testing.T
	root string
}

type files = map[string]string

func startFixture(t *testing.T, contents files, args ...string) *fixture {
	t.Helper()
	t.Parallel()
	root, err := filepath.EvalSymlinks(t.TempDir())
	assert.NoError(t, err)
	s := &fixture{t: t, root: root}
	s.writeFiles(files{"work/.git/HEAD": ""})
	s.writeFiles(contents)
	return s.startHost(args...)
}

// startHost starts another host on the same directories.
func (s *fixture) startHost(args ...string) *fixture {
	return &fixture{t: s.t, root: s.root, Server: sdktest.Start(s.t, sdktest.Options{
		Home: s.joinPath("home"), Work: s.joinPath("work"), Args: args, Env: []string{"TMPDIR=/tmp"},
		HostConfig: fmt.Sprintf("plugins:\n  account: {bundled: account}\n"+
			"  config: {bundled: config, start: eager, settings: {system_dir: %q}}\n", s.joinPath("system")),
		Plugins: map[string]string{"relay": relay.Package},
	})}
}

func (s *fixture) joinPath(name string) string   { return filepath.Join(s.root, name) }
func (s *fixture) expandRoot(text string) string { return strings.ReplaceAll(text, "$R", s.root) }

func (s *fixture) writeFiles(contents files) {
	s.t.Helper()
	for name, content := range contents {
		sdktest.WriteFile(s.t, s.joinPath(name), s.expandRoot(content))
	}
}

func (s *fixture) writeUserConfig(content string) { s.writeFiles(files{"home/config.toml": content}) }

func (s *fixture) encodeJSON(value any) string {
	return strings.ReplaceAll(sdktest.JSON(s.t, value), s.root, "$R")
}

// assertJSON compares the JSON encoding of actual with expected.
func (s *fixture) assertJSON(actual any, expected string) {
	s.t.Helper()
	assert.Equal(s.t, "JSON", s.encodeJSON(actual), expected)
}

func (s *fixture) assertErrorContains(err error, text string) {
	s.t.Helper()
	if err == nil || !strings.Contains(err.Error(), s.expandRoot(text)) {
		s.t.Errorf("error is %v, expected it to contain %q", err, text)
	}
}

func (s *fixture) readConfig(cwd string) protocol.ConfigReadResponse {
	s.t.Helper()
	return sdktest.Call(s, protocol.ConfigRead, protocol.ConfigReadParams{IncludeLayers: true, Cwd: protocol.NullIfZero(cwd)})
}

func (s *fixture) readSetting(cwd, key string) protocol.Raw {
	return protocol.Member(s.readConfig(cwd).Config, key)
}

func (s *fixture) resolveConfig(cwd string) services.Config {
	s.t.Helper()
	config, err := relay.Call(s.t.Context(), s.Client, services.ConfigResolve, services.ConfigScope{Cwd: cwd})
	assert.NoError(s.t, err)
	return config
}

// tryResolveSettings calls ConfigSettle with params, a JSON text, and with the settings of current unless it is nil.
func (s *fixture) tryResolveSettings(current *services.Settled, params string) (*services.Settled, error) {
	s.t.Helper()
	var decoded services.SettleParams
	assert.NoError(s.t, protocol.Unmarshal([]byte(s.expandRoot(params)), &decoded))
	if current != nil {
		decoded.Current = &current.Settings
	}
	resolved, err := relay.Call(s.t.Context(), s.Client, services.ConfigSettle, decoded)
	return &resolved, err
}

func (s *fixture) resolveSettings(current *services.Settled, params string) *services.Settled {
	s.t.Helper()
	resolved, err := s.tryResolveSettings(current, params)
	assert.NoError(s.t, err)
	return resolved
}

func (s *fixture) assertRejected(params, text string) {
	s.t.Helper()
	_, err := s.tryResolveSettings(nil, params)
	s.assertErrorContains(err, text)
}

const (
	trustedConfig  = "[projects.\"$R/work\"]\ntrust_level = \"trusted\"\n"
	readOnlyPolicy = `{"type":"readOnly","networkAccess":false}`
)

func newList(values ...any) []any { return values }
