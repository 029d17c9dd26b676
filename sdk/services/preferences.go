package services

import (
	"cmp"
	"context"
	"reflect"

	"spindle/sdk"
	"spindle/sdk/protocol"
)

// IsEmpty reports whether the change has no field set.
func (c SettingsChange) IsEmpty() bool { return reflect.ValueOf(c).IsZero() }

// OnlyPreferences reports whether [Settings.Prefer] applies all of the change,
// which then needs no [ConfigSettle].
func (c SettingsChange) OnlyPreferences() bool {
	c.Model, c.Effort, c.Summary, c.Personality, c.CollaborationMode = nil, nil, nil, nil, nil
	c.ServiceTier = protocol.Optional[string]{}
	return c.IsEmpty()
}

// Prefer returns the settings with the model preferences of change applied: model, effort, summary, personality,
// service tier and collaboration mode. These depend on no config file or requirement.
func (s Settings) Prefer(change SettingsChange) Settings {
	s.Model = cmp.Or(protocol.Deref(change.Model), s.Model)
	s.Effort = cmp.Or(change.Effort, s.Effort)
	s.Summary = cmp.Or(change.Summary, s.Summary)
	s.Personality = cmp.Or(change.Personality, s.Personality)
	if change.ServiceTier.Present {
		s.ServiceTier = cmp.Or(change.ServiceTier.Value, new(TierDefault))
	}
	if protocol.Deref(s.ServiceTier) == "fast" { // the name that clients and config.toml use
		s.ServiceTier = new(TierFast)
	}
	if mode := change.CollaborationMode; mode != nil { // a mode overrides the model and effort
		s.CollaborationMode, s.Model, s.Effort = *mode, cmp.Or(mode.Settings.Model, s.Model), mode.Settings.ReasoningEffort
	}
	s.CollaborationMode.Settings.Model, s.CollaborationMode.Settings.ReasoningEffort = s.Model, s.Effort
	return s
}

// Settle applies a change to a loaded thread's settings, and validates the result against the current requirements.
func Settle(ctx context.Context, p *sdk.Plugin, params SettleParams) (*Settings, error) {
	settled, err := sdk.Invoke(ctx, p, ConfigSettle, params)
	return &settled.Settings, err
}

// Adjust is like [Settle] for a request that starts no turn. It calls the config plugin only if the change has more
// than model preferences.
func Adjust(ctx context.Context, p *sdk.Plugin, params SettleParams) (*Settings, error) {
	if params.Change.OnlyPreferences() {
		return new(params.Current.Prefer(params.Change)), nil
	}
	return Settle(ctx, p, params)
}
