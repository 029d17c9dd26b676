package config

import (
	"errors"
	"fmt"

	"spindle/plugins/config/layers"
	"spindle/sdk/services"
)

// CheckFeature returns an error if name is not a feature of Spindle or Codex.
func CheckFeature(name string) error {
	if !layers.IsFeature(name) {
		return fmt.Errorf("Unknown feature flag: %s", name) //nolint:staticcheck // clients match this text
	}
	return nil
}

// Check returns the errors that would prevent a thread from starting in the absolute path cwd. If strict is set, an unknown
// key is also an error.
func Check(home, cwd string, flags []string, strict bool) error {
	stack, err := loadStack(home, cwd, flags)
	if err != nil {
		return err
	}
	errs := []error{checkDefaultSettings(stack, cwd)}
	for _, key := range stack.Unused {
		if strict && key.Class == layers.ClassUnknown {
			errs = append(errs, key.Describe())
		}
	}
	return errors.Join(errs...)
}

// ListWarnings returns one line for each setting that is unknown, has no effect or is ignored for a thread in cwd.
func ListWarnings(home, cwd string, flags []string) ([]string, error) {
	stack, err := loadStack(home, cwd, flags)
	if err != nil {
		return nil, err
	}
	var warnings []string
	for _, key := range stack.Unused {
		warnings = append(warnings, key.Describe().Error())
	}
	return append(warnings, stack.Warnings...), nil
}

func loadStack(home, cwd string, flags []string) (*layers.Stack, error) {
	sources := layers.Sources{Home: home, SystemDir: layers.DefaultSystemDir, Cwd: cwd, Flags: flags}
	return layers.Load(sources, services.ConfigScope{Cwd: cwd})
}

// checkDefaultSettings resolves the settings of a thread without overrides and returns the error, if any.
func checkDefaultSettings(stack *layers.Stack, cwd string) error {
	if stack.BlockingErr != nil {
		return stack.BlockingErr
	}
	_, err := resolveSettings(stack, cwd, services.SettleParams{})
	return err
}
