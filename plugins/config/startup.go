package config

import (
	"errors"
	"fmt"

	"spindle/plugins/config/layers"
	"spindle/sdk"
	"spindle/sdk/protocol"
	"spindle/sdk/services"
)

// sendStartupNotifications sends the config warnings and the remote control status to a new connection.
func (svc *service) sendStartupNotifications(client sdk.Client) {
	audience := sdk.ToConnection(client.Connection)
	for _, warning := range svc.listStartupWarnings() {
		sdk.Notify(svc.plugin, audience, protocol.ConfigWarningEvent, warning)
	}
	sdk.Notify(svc.plugin, audience, protocol.RemoteControlStatusChangedEvent,
		protocol.RemoteControlStatusChangedNotification(svc.getRemoteControlStatus()))
}

func (svc *service) listStartupWarnings() (warnings []protocol.ConfigWarningNotification) {
	const invalidSummary = "Invalid configuration; no thread can start until it is fixed."
	v, err := svc.loadView(services.ConfigScope{Cwd: svc.sources.Cwd})
	if err != nil {
		return append(warnings, newConfigWarning(invalidSummary, err))
	}
	if err := checkDefaultSettings(v.Stack, svc.sources.Cwd); err != nil {
		warnings = append(warnings, newConfigWarning(invalidSummary, err))
	}
	for _, layer := range v.Layers {
		if layer.DisabledReason != "" {
			warnings = append(warnings, protocol.ConfigWarningNotification{
				Summary: fmt.Sprintf("Only the skills of %s are in use. %s", layer.Dir, layer.DisabledReason),
			})
		}
	}
	return append(warnings, newUnusedKeyWarnings(v.Unused)...)
}

func newConfigWarning(summary string, cause error) protocol.ConfigWarningNotification {
	warning := protocol.ConfigWarningNotification{Summary: summary, Details: new(cause.Error())}
	if layerErr, ok := errors.AsType[*layers.Error](cause); ok {
		warning.Path = protocol.NullIfZero(layerErr.File)
		position := protocol.TextPosition{Line: int64(layerErr.Position.Line), Column: int64(layerErr.Position.Column)}
		if position.Line > 0 {
			warning.Range = &protocol.TextRange{Start: position, End: position}
		}
	}
	return warning
}
