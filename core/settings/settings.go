// Package settings reads and validates config.yaml. It imports no other package of core.
package settings

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/hashicorp/go-hclog"
	"github.com/spf13/viper"
	"go.yaml.in/yaml/v3"

	"spindle"
	"spindle/internal/fileio"
)

// Settings are the defaults, overridden by config.yaml and then by SPINDLE_* variables.
type Settings struct {
	Listen []string `mapstructure:"listen"`
	Auth   Auth     `mapstructure:"ws_auth"`
	Log    Log      `mapstructure:"log"`
	Limits Limits   `mapstructure:"limits"`

	Tracing Tracing `mapstructure:"tracing"`
	Metrics bool    `mapstructure:"metrics"`

	Plugins map[string]Plugin `mapstructure:"plugins"`

	// File is the path of config.yaml, or "" if there is none.
	File string `mapstructure:"-"`
}

// Log configures the stderr output of the host and its plugins.
type Log struct {
	Level  string `mapstructure:"level"`
	Format string `mapstructure:"format"`
}

// Limits are documented in the default config.yaml.
type Limits struct {
	MessageBytes int           `mapstructure:"message_bytes"`
	OpenRequests int           `mapstructure:"open_requests"`
	BacklogBytes int           `mapstructure:"backlog_bytes"`
	StallTimeout time.Duration `mapstructure:"stall_timeout"`
	StartTimeout time.Duration `mapstructure:"start_timeout"`
	HangTimeout  time.Duration `mapstructure:"hang_timeout"`
	DrainTimeout time.Duration `mapstructure:"drain_timeout"`
}

// Home returns $CODEX_HOME, or ~/.codex.
func Home() (string, error) {
	if home := os.Getenv("CODEX_HOME"); home != "" {
		return filepath.Abs(home)
	}
	userHome, err := os.UserHomeDir()
	if err != nil {
		return "", fmt.Errorf("set CODEX_HOME: %w", err)
	}
	return filepath.Join(userHome, ".codex"), nil
}

// Load reads file, or else $SPINDLE_CONFIG, or else spindle/config.yaml under home if it exists. It never reads
// from the working directory, because the file names programs to run.
func Load(file, home string) (*Settings, error) {
	defaults, err := parseDocument("the default config.yaml", []byte(spindle.DefaultConfig))
	if err != nil {
		return nil, err
	}
	userConfig, err := readDocument(file, home)
	if err != nil {
		return nil, err
	}
	pluginSource := defaults
	if userConfig.findNode("plugins") != nil {
		pluginSource = userConfig
		delete(defaults.values, "plugins")
	}

	loader := viper.New()
	loader.SetEnvPrefix("SPINDLE")
	loader.SetEnvKeyReplacer(strings.NewReplacer(".", "_", "-", "_"))
	loader.AutomaticEnv()
	config := &Settings{File: userConfig.file}
	plugins, err := pluginSource.extractPlugins(loader)
	if err != nil {
		return nil, err
	}
	if err := errors.Join(loader.MergeConfigMap(defaults.values), loader.MergeConfigMap(userConfig.values)); err != nil {
		return nil, err
	}
	if err := loader.Unmarshal(config); err != nil {
		return nil, fmt.Errorf("%s or a SPINDLE_ variable: %w", pluginSource.file, err)
	}
	if err := config.resolvePlugins(plugins, filepath.Dir(userConfig.file)); err != nil {
		return nil, err
	}
	for _, file := range []*string{&config.Tracing.HeadersFile, &config.Auth.TokenFile, &config.Auth.SharedSecretFile} {
		if *file != "" && !filepath.IsAbs(*file) {
			*file = filepath.Join(filepath.Dir(userConfig.file), *file)
		}
	}
	return config, config.validate(userConfig)
}

func readDocument(file, home string) (*document, error) {
	if file == "" {
		file = os.Getenv("SPINDLE_CONFIG")
	}
	optional := file == ""
	if optional {
		file = filepath.Join(home, "spindle", "config.yaml")
	}
	file, err := filepath.Abs(file)
	if err != nil {
		return nil, err
	}
	text, err := fileio.ReadText(file)
	if optional && errors.Is(err, fs.ErrNotExist) {
		return &document{}, nil
	} else if err != nil {
		return nil, err
	}
	return parseDocument(file, text)
}

// document has the YAML tree as well as the decoded values, because viper drops line numbers and letter case.
type document struct {
	file   string
	root   *yaml.Node
	values map[string]any
}

func parseDocument(file string, text []byte) (*document, error) {
	var tree yaml.Node
	d := &document{file: file}
	if err := yaml.Unmarshal(bytes.TrimRight(text, " \t\n"), &tree); err != nil {
		return nil, fmt.Errorf("%s: %w", file, err)
	}
	if len(tree.Content) == 0 {
		return d, nil
	}
	d.root = tree.Content[0]
	if err := d.checkNode(d.root, settingsType, ""); err != nil {
		return nil, err
	}
	if err := d.root.Decode(&d.values); err != nil {
		return nil, fmt.Errorf("%s: %w", file, err)
	}
	return d, nil
}

// findNode returns the node at a path of keys, or nil.
func (d *document) findNode(path ...string) *yaml.Node {
	node := d.root
	for _, key := range path {
		var next *yaml.Node
		for i := 0; node != nil && i+1 < len(node.Content); i += 2 {
			if node.Content[i].Value == key {
				next = node.Content[i+1]
			}
		}
		node = next
	}
	return node
}

// formatLocation returns the dotted key, prefixed with its file and line if the document contains it.
func (d *document) formatLocation(path ...string) string {
	key := strings.Join(path, ".")
	if node := d.findNode(path...); node != nil {
		return fmt.Sprintf("%s:%d: %s", d.file, node.Line, key)
	}
	return key
}

// HclogLevel converts Level to hclog's type.
func (l Log) HclogLevel() hclog.Level { return hclog.LevelFromString(l.Level) }

// SecretFiles returns the resolved paths of the files that contain the host's secrets. They include config.yaml,
// which sets environment variables for plugins and names programs to run.
func (s *Settings) SecretFiles() (files []string) {
	for _, name := range []string{s.File, s.Auth.TokenFile, s.Auth.SharedSecretFile, s.Tracing.HeadersFile} {
		path, _ := filepath.Abs(name) // on an error the file could not have been read either
		resolved, err := filepath.EvalSymlinks(path)
		if name != "" && err == nil {
			files = append(files, resolved)
		}
	}
	return files
}
