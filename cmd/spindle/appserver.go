package main

import (
	"errors"
	"os"
	"slices"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"spindle/core"
	"spindle/core/inspect"
	"spindle/core/settings"
	"spindle/core/transport"
	"spindle/internal/tuning"
)

type appServerFlags struct {
	*globalFlags
	listen  []string
	stdio   bool
	strict  bool
	inspect string
	auth    settings.Auth
}

func newAppServerCommand(global *globalFlags) *cobra.Command {
	f := &appServerFlags{globalFlags: global}
	cmd := &cobra.Command{
		Use:   "app-server",
		Short: "Serve editors and SDKs",
		Args:  cobra.NoArgs,
		RunE:  func(cmd *cobra.Command, _ []string) error { return f.run(cmd.Flags()) },
	}
	flags := cmd.Flags()
	flags.StringArrayVar(
		&f.listen,
		"listen",
		nil,
		"listen on `address`: stdio:// (the default), ws://IP:PORT or unix://[PATH]; may be repeated",
	)
	flags.BoolVar(&f.stdio, "stdio", false, "the same as --listen stdio://")
	flags.BoolVar(&f.strict, "strict-config", false, "fail at startup if config.toml has an unknown key")
	flags.StringVar(&f.inspect, "inspect", "", "serve a read-only page of the host's state on a loopback `IP:PORT`")
	flags.StringVar(&f.auth.Mode, "ws-auth", "", "require a bearer token on ws://; `mode` is capability-token or signed-bearer-token")
	flags.StringVar(&f.auth.TokenFile, "ws-token-file", "", "the `file` that contains the capability token")
	flags.StringVar(&f.auth.TokenSHA256, "ws-token-sha256", "", "the capability token's SHA-256, in `hex`")
	flags.StringVar(&f.auth.SharedSecretFile, "ws-shared-secret-file", "", "the `file` that holds the HS256 key of signed tokens")
	flags.StringVar(&f.auth.Issuer, "ws-issuer", "", "the `issuer` that a signed token must name")
	flags.StringVar(&f.auth.Audience, "ws-audience", "", "the `audience` that a signed token must name")
	flags.IntVar(&f.auth.MaxClockSkewSeconds, "ws-max-clock-skew-seconds", 30, "the clock skew allowed for a signed token, in `seconds`")
	flags.Bool("analytics-default-enabled", false, "accepted because editors pass it; Spindle sends no analytics")
	cmd.AddCommand(newProxyCommand(), newSchemaCommand())
	return cmd
}

func (f *appServerFlags) run(flags *pflag.FlagSet) error {
	configFlags, err := f.getConfigFlags()
	if err != nil {
		return err
	}
	home, hostSettings, err := f.loadSettings()
	if err != nil {
		return err
	}
	if err := f.applyOverrides(hostSettings, flags); err != nil {
		return err
	}
	if f.strict {
		if err := checkUserConfig(home, configFlags, true); err != nil {
			return err
		}
	}
	tuning.LimitProcs()
	return core.Run(core.Options{
		Home: home, Settings: hostSettings, Bundled: getBundledManifests(), ConfigFlags: configFlags, Inspect: f.inspect,
		Reload: func() (*settings.Settings, error) { return settings.Load(f.hostConfig, home) },
		Stdin:  transport.NewPollable(os.Stdin, os.O_RDONLY), Stdout: transport.NewPollable(os.Stdout, os.O_WRONLY), Stderr: os.Stderr,
	})
}

// applyOverrides overrides the settings of config.yaml with the flags.
func (f *appServerFlags) applyOverrides(s *settings.Settings, flags *pflag.FlagSet) error {
	if f.stdio {
		f.listen = append(f.listen, settings.StdioAddress)
	}
	if f.listen != nil {
		s.Listen = slices.DeleteFunc(f.listen, func(address string) bool { return address == "off" })
	}
	for _, address := range s.Listen {
		if err := settings.CheckAddress(address); err != nil {
			return usageError{err}
		}
	}
	if err := inspect.CheckAddress(f.inspect); err != nil && flags.Changed("inspect") {
		return usageError{err}
	}
	switch {
	case f.auth.Mode != "":
		s.Auth = f.auth
	case f.auth != settings.Auth{MaxClockSkewSeconds: f.auth.MaxClockSkewSeconds}, flags.Changed("ws-max-clock-skew-seconds"):
		return usageError{errors.New("the other --ws-* flags need --ws-auth")}
	}
	return nil
}
