package codex

import (
	"bytes"
	"cmp"
	"strings"

	"spindle/sdk/protocol"
	"spindle/sdk/services"
)

// settings accumulates the latest settings in a log.
type settings struct {
	services.SettingsChange

	// profile is the permission profile that SandboxPolicy was derived from.
	profile protocol.Raw
}

// commonSettings has the members that turn_context and thread_settings share.
type commonSettings struct {
	Cwd      *string      `json:"cwd"`
	Model    *string      `json:"model"`
	Approval protocol.Raw `json:"approval_policy"`
	Profile  protocol.Raw `json:"permission_profile"`
}

func (s *settings) addCommon(payload protocol.Raw) (read commonSettings, err error) {
	if err := protocol.Unmarshal(payload, &read); err != nil {
		return read, err
	}
	s.Cwd, s.Model = cmp.Or(read.Cwd, s.Cwd), cmp.Or(read.Model, s.Model)
	s.ApprovalPolicy = nil
	if err := protocol.Decode(read.Approval, &s.ApprovalPolicy); err != nil {
		s.ApprovalPolicy = nil // an obsolete policy: use the configured default
	}
	return read, nil
}

func (s *settings) addContext(payload protocol.Raw) error {
	read, err := s.addCommon(payload)
	if err != nil {
		return err
	}
	s.Effort = protocol.NullIfZero(protocol.Text(protocol.Member(payload, "effort")))
	s.profile, s.SandboxPolicy = read.Profile, nil
	policy := parseCamelObject(protocol.Member(payload, "sandbox_policy"))
	policy.renameMember("mode", "type")
	if len(policy) == 0 {
		return nil
	}
	policy.convertValue("type")
	if err := protocol.Decode(encode(policy), &s.SandboxPolicy); err != nil {
		s.SandboxPolicy = &protocol.SandboxPolicyReadOnly{}
	}
	return nil
}

func (s *settings) addApplied(payload protocol.Raw) error {
	read, err := s.addCommon(payload)
	if err != nil {
		return err
	}
	s.ModelProvider = cmp.Or(protocol.NullIfZero(protocol.Text(protocol.Member(payload, "model_provider_id"))), s.ModelProvider)
	s.Permissions = nil
	if id := protocol.Text(protocol.Member(protocol.Member(payload, "active_permission_profile"),
		"id")); id != "" && !strings.HasPrefix(id, ":") {
		s.Permissions = &id
	}
	// The log has no sandbox policy for permissions that changed after the last turn. They may be more restrictive, so the
	// previous policy must not apply.
	if !bytes.Equal(read.Profile, s.profile) {
		s.profile, s.SandboxPolicy = read.Profile, &protocol.SandboxPolicyReadOnly{}
		if protocol.Text(protocol.Member(read.Profile, "type")) == "disabled" {
			s.SandboxPolicy = &protocol.SandboxPolicyDangerFullAccess{}
		}
	}
	return nil
}

// buildSeed returns the settings change that gives a new thread these settings.
func (s *settings) buildSeed(metadata *meta) *services.SettingsChange {
	seed := s.SettingsChange
	seed.Cwd, seed.ModelProvider = cmp.Or(seed.Cwd, protocol.NullIfZero(metadata.Cwd)), cmp.Or(seed.ModelProvider, metadata.ModelProvider)
	seed.DynamicTools = decodeOrZero[[]protocol.DynamicToolSpec](metadata.DynamicTools)
	if seed.Permissions != nil {
		seed.SandboxPolicy = nil
	}
	if protocol.Text(protocol.Member(protocol.Member(metadata.BaseInstructions, "provenance"), "type")) == "custom" {
		seed.BaseInstructions = protocol.NullIfZero(protocol.Text(protocol.Member(metadata.BaseInstructions, "text")))
	}
	return &seed
}
