package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"

	"github.com/spf13/cobra"

	"spindle/core/settings"
	"spindle/plugins/config"
	"spindle/plugins/exec"
	"spindle/plugins/thread/store"
	"spindle/plugins/thread/store/sqlite"
	"spindle/sdk/client"
	"spindle/sdk/protocol"
)

func newDoctorCommand(global *globalFlags) *cobra.Command {
	return &cobra.Command{
		Use:   "doctor",
		Short: "Check the configuration, plugins, store, credentials and sandbox",
		Args:  cobra.NoArgs,
		RunE:  func(cmd *cobra.Command, _ []string) error { return (&doctor{flags: global}).runChecks(cmd.Context()) },
	}
}

type doctor struct {
	flags        *globalFlags
	failureCount int
}

func (d *doctor) check(subject string, run func() (detail string, err error)) {
	detail, err := run()
	level := "ok"
	if err != nil {
		level, detail = "FAIL", err.Error()
		d.failureCount++
	}
	printFinding(level, subject, detail)
}

func printFinding(level, subject, detail string) {
	fmt.Printf("%-5s %-12s %s\n", level, subject, detail)
}

// listConfigWarnings ignores errors, because the config.toml check has already reported them.
func listConfigWarnings(home string, flags []string) []string {
	cwd, _ := os.Getwd()
	warnings, _ := config.ListWarnings(home, cwd, flags)
	return warnings
}

func (d *doctor) runChecks(ctx context.Context) error {
	configFlags, err := d.flags.getConfigFlags()
	if err != nil {
		return err
	}
	home, hostSettings, err := d.flags.loadSettings()
	if err != nil {
		return err
	}
	d.check("config.yaml", func() (string, error) { return cmp.Or(hostSettings.File, "the default"), nil })
	d.check("config.toml", func() (string, error) { return "in " + home, checkUserConfig(home, configFlags, false) })
	for _, warning := range listConfigWarnings(home, configFlags) {
		printFinding("warn", "config.toml", warning)
	}
	d.check("sandbox", func() (string, error) { return exec.Diagnose(ctx) })
	err = (&sessionFlags{globalFlags: d.flags}).runWithHost(ctx, nil, func(c *client.Client) error {
		d.check("threads", func() (string, error) {
			return checkStore(ctx, c, home, hostSettings)
		})
		d.check("account", func() (string, error) { return checkAccount(ctx, c) })
		d.check("plugins", func() (string, error) { return checkPlugins(ctx, c) })
		return nil
	})
	if err == nil && d.failureCount > 0 {
		err = fmt.Errorf("%d of the checks failed", d.failureCount)
	}
	return err
}

func checkStore(ctx context.Context, c *client.Client, home string, hostSettings *settings.Settings) (string, error) {
	pluginSettings, err := getThreadSettings(hostSettings)
	if err != nil {
		return "", err
	}
	location := pluginSettings.Location(home)
	if _, err := client.Call(ctx, c, protocol.ThreadList, protocol.ThreadListParams{}); err != nil || store.IsURL(location) {
		return "the store opens", err
	}
	if _, err := os.Stat(location + sqlite.DamagedSuffix); err == nil {
		printFinding(
			"warn",
			"threads",
			location+sqlite.DamagedSuffix+" remains from a recovery; deleting a thread does not erase its text from that file",
		)
	}
	return "the store opens, and is not damaged", sqlite.Check(location)
}

func checkUserConfig(home string, flags []string, strict bool) error {
	cwd, err := os.Getwd()
	if err != nil {
		return err
	}
	return config.Check(home, cwd, flags, strict)
}

func checkPlugins(ctx context.Context, c *client.Client) (string, error) {
	description, err := describeAfterStartup(ctx, c)
	for _, plugin := range description.Plugins {
		if plugin.Error != nil {
			err = errors.Join(err, fmt.Errorf("%s: %s", plugin.Name, *plugin.Error))
		}
	}
	return fmt.Sprintf("%d loaded", len(description.Plugins)), err
}

// checkAccount checks that a credential is configured and that the provider answers.
func checkAccount(ctx context.Context, c *client.Client) (string, error) {
	account, err := client.Call(ctx, c, protocol.AccountRead, protocol.GetAccountParams{})
	if err != nil {
		return "", err
	}
	if account.RequiresOpenaiAuth && account.Account == nil {
		return "", errors.New("no API key or provider is set: sign in from your editor, or set model_provider in config.toml")
	}
	thread, err := client.Call(ctx, c, protocol.ThreadStart, protocol.ThreadStartParams{Ephemeral: new(true)})
	if err != nil {
		return "", err
	}
	probe, err := client.Call(ctx, c, protocol.ModelProviderProbe, protocol.ModelProviderProbeParams{
		ModelProvider: &thread.ModelProvider, Model: thread.Model,
	})
	if probe.Warning != nil {
		printFinding("warn", "account", *probe.Warning)
	}
	finding := fmt.Sprintf("%s from %s, with a context of %d tokens", thread.Model, thread.ModelProvider, probe.ContextWindow)
	if !probe.IsContextWindowKnown {
		finding += " (assumed; set model_context_window)"
	}
	return finding, err
}
