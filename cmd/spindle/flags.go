package main

import (
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"spindle/core/settings"
	"spindle/plugins/config"
)

// globalFlags select the configuration of the host that a command starts.
type globalFlags struct {
	hostConfig      string
	overrides       []string
	enable, disable []string
}

func addGlobalFlags(root *cobra.Command) *globalFlags {
	g := &globalFlags{}
	flags := root.PersistentFlags()
	flags.StringVar(
		&g.hostConfig,
		"host-config",
		"",
		"read this config.yaml `file` (default $SPINDLE_CONFIG, or $CODEX_HOME/spindle/config.yaml)",
	)
	flags.StringArrayVarP(&g.overrides, "config", "c", nil, "override config.toml with `key=value`; the value is TOML, or else a string")
	flags.StringArrayVar(&g.enable, "enable", nil, "turn a `feature` on")
	flags.StringArrayVar(&g.disable, "disable", nil, "turn a `feature` off")
	return g
}

// getConfigFlags returns all overrides of config.toml as KEY=VALUE.
func (g *globalFlags) getConfigFlags() ([]string, error) {
	var flags []string
	for _, override := range g.overrides {
		if strings.Index(override, "=") < 1 {
			return nil, usageError{fmt.Errorf("-c takes KEY=VALUE, not %q", override)}
		}
		flags = append(flags, override)
	}
	for i, features := range [][]string{g.enable, g.disable} {
		for _, feature := range features {
			if err := config.CheckFeature(feature); err != nil {
				return nil, err
			}
			flags = append(flags, fmt.Sprintf("features.%s=%t", feature, i == 0))
		}
	}
	return flags, nil
}

// loadSettings returns $CODEX_HOME and the settings in config.yaml.
func (g *globalFlags) loadSettings() (home string, hostSettings *settings.Settings, err error) {
	home, err = settings.Home()
	if err != nil {
		return "", nil, err
	}
	hostSettings, err = settings.Load(g.hostConfig, home)
	return home, hostSettings, err
}
