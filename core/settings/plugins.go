package settings

import (
	"encoding/hex"
	"errors"
	"fmt"
	"path/filepath"
	"reflect"
	"strings"

	"github.com/spf13/viper"

	"spindle/sdk/protocol"
)

// Plugin is one entry under `plugins`.
type Plugin struct {
	Bundled string   `mapstructure:"bundled"`
	Command []string `mapstructure:"command"`
	Enabled bool     `mapstructure:"enabled"`
	Start   string   `mapstructure:"start"` // "lazy" or "eager"
	Guard   bool     `mapstructure:"guard"`
	Env     []string `mapstructure:"env"` // NAME=VALUE
	SHA256  string   `mapstructure:"sha256"`

	// Settings is passed to the plugin unchanged.
	Settings any `mapstructure:"settings"`

	// Dir is the directory of config.yaml, and the working directory of Command.
	Dir string `mapstructure:"-"`

	// Location is the entry's file, line and key, for error messages. Line determines the start order.
	Location string `mapstructure:"-"`
	Line     int    `mapstructure:"-"`
}

// IsEager reports whether the plugin starts with the host instead of on its first call.
func (p Plugin) IsEager() bool { return p.Start == "eager" }

// Equal reports whether two entries are the same apart from their position in the file.
func (p Plugin) Equal(other Plugin) bool {
	p.Location, p.Line = other.Location, other.Line
	return reflect.DeepEqual(p, other)
}

// extractPlugins registers each plugin's defaults with v, which also makes v read the plugin's SPINDLE_ variables.
// It removes each plugin's settings from d and returns them, because viper would lower-case their keys and split
// them at dots.
func (d *document) extractPlugins(v *viper.Viper) (map[string]Plugin, error) {
	extracted := map[string]Plugin{}
	entries, _ := d.values["plugins"].(map[string]any)
	for name, value := range entries {
		entry, _ := value.(map[string]any)
		location := d.formatLocation("plugins", name)
		if strings.Trim(name, "abcdefghijklmnopqrstuvwxyz0123456789_-") != "" || name == "" {
			return nil, fmt.Errorf("%s: a plugin name must consist of lower-case letters, digits, - and _", location)
		}
		extracted[name] = Plugin{Settings: entry["settings"], Location: location, Line: d.findNode("plugins", name).Line}
		delete(entry, "settings")
		for _, listKey := range []string{"command", "env"} {
			if scalar, ok := entry[listKey].(string); ok { // viper would split a string at commas
				entry[listKey] = []string{scalar}
			}
		}
		start := "lazy"
		if entry["command"] != nil {
			start = "eager" // it must start anyway, to send its manifest
		}
		v.SetDefault("plugins."+name+".enabled", true)
		v.SetDefault("plugins."+name+".start", start)
	}
	return extracted, nil
}

// resolvePlugins restores the extracted fields, validates each entry and removes disabled ones. dir contains
// config.yaml.
func (s *Settings) resolvePlugins(extracted map[string]Plugin, dir string) error {
	for name, p := range s.Plugins {
		p.Settings, p.Location, p.Line = extracted[name].Settings, extracted[name].Location, extracted[name].Line
		if err := p.validate(); err != nil {
			return fmt.Errorf("%s: %w", p.Location, err)
		}
		if len(p.Command) > 0 {
			p.Dir = dir
			if strings.Contains(p.Command[0], "/") && !filepath.IsAbs(p.Command[0]) {
				p.Command[0] = filepath.Join(dir, p.Command[0])
			}
		}
		s.Plugins[name] = p
		if !p.Enabled {
			delete(s.Plugins, name)
		}
	}
	return nil
}

func (p Plugin) validate() error {
	if (p.Bundled == "") == (len(p.Command) == 0) {
		return errors.New("set one of bundled and command")
	}
	if p.Guard && p.Bundled != "" {
		return errors.New("no bundled plugin is a guard")
	}
	if p.Start != "lazy" && p.Start != "eager" {
		return fmt.Errorf("start is %q; it must be lazy or eager", p.Start)
	}
	if digest, err := hex.DecodeString(p.SHA256); p.SHA256 != "" && (err != nil || len(digest) != 32 || p.Bundled != "") {
		return errors.New("sha256 must be 64 hexadecimal digits, and requires command")
	}
	for _, variable := range p.Env {
		if strings.Index(variable, "=") < 1 {
			return errors.New("each entry of env must be NAME=VALUE")
		}
	}
	if _, err := protocol.Marshal(p.Settings); err != nil {
		return fmt.Errorf("settings must be representable as JSON: %w", err)
	}
	return nil
}
