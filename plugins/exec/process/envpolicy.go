package process

import (
	"maps"
	"path"
	"slices"
	"strings"

	"spindle/sdk/protocol"
	"spindle/sdk/secrets"
)

var coreVariables = []string{"PATH", "SHELL", "TMPDIR", "TEMP", "TMP", "HOME", "LANG", "LC_ALL", "LC_CTYPE", "LOGNAME", "USER"}

// EnvPolicy is config.toml's shell_environment_policy.
type EnvPolicy struct {
	Inherit               string            `json:"inherit"` // all, core or none
	IgnoreDefaultExcludes bool              `json:"ignore_default_excludes"`
	Exclude               []string          `json:"exclude"`
	Set                   map[string]string `json:"set"`
	IncludeOnly           []string          `json:"include_only"`

	// Credentials are the variables from which the config takes its own secrets.
	Credentials []string `json:"-"`
}

// ReadEnvPolicy reads shell_environment_policy from the merged config.
func ReadEnvPolicy(config protocol.Raw) (policy EnvPolicy, err error) {
	if protocol.IsNull(config) {
		return policy, nil
	}
	if raw := protocol.Member(config, "shell_environment_policy"); !protocol.IsNull(raw) {
		if err := protocol.Unmarshal(raw, &policy); err != nil {
			return policy, protocol.InvalidRequest("invalidConfig", "invalid shell_environment_policy: %v", err)
		}
	}
	if !slices.Contains([]string{"", "all", "core", "none"}, policy.Inherit) {
		return policy, protocol.InvalidRequest("invalidConfig", "invalid shell_environment_policy: inherit is %q, not all, core or none",
			policy.Inherit)
	}
	policy.Credentials = secrets.Variables(config)
	return policy, nil
}

// Apply returns the environment of a command: the inherited variables that p allows, with extra on top.
// p.Set takes precedence over extra, except for the CODEX_* variables that identify the command.
// hidden lists the variables that only the default exclusion of secrets removed.
func (p EnvPolicy) Apply(inherited *Variables, extra map[string]string, hasNetwork bool) (variables map[string]string, hidden []string) {
	variables = make(map[string]string, len(inherited.values)+len(extra))
	for name, value := range inherited.values {
		switch {
		case !p.isInherited(name):
		case !p.IgnoreDefaultExcludes && p.isSecret(inherited, name, hasNetwork):
			hidden = append(hidden, name)
		default:
			variables[name] = value
		}
	}
	maps.Copy(variables, p.Set)
	if len(p.IncludeOnly) > 0 {
		maps.DeleteFunc(variables, func(name, _ string) bool { return !matchesAny(p.IncludeOnly, name) })
	}
	for name, value := range extra {
		_, isConfigured := p.Set[name]
		_, isIncluded := variables[name]
		if !isConfigured || !isIncluded || strings.HasPrefix(name, "CODEX_") {
			variables[name] = value
		}
	}
	hidden = slices.DeleteFunc(hidden, func(name string) bool {
		_, isSet := variables[name]
		return isSet
	})
	slices.Sort(hidden)
	renumberGitConfig(variables)
	return variables, hidden
}

func (p EnvPolicy) isInherited(name string) bool {
	return p.Inherit != "none" && (p.Inherit != "core" || slices.Contains(coreVariables, name)) && !matchesAny(p.Exclude, name)
}

func (p EnvPolicy) isSecret(inherited *Variables, name string, hasNetwork bool) bool {
	class := inherited.classes[name]
	return class == secrets.Secret || class == secrets.NetworkCredential && !hasNetwork || slices.Contains(p.Credentials, name)
}

func matchesAny(patterns []string, name string) bool {
	return slices.ContainsFunc(patterns, func(pattern string) bool {
		matched, _ := path.Match(strings.ToUpper(pattern), strings.ToUpper(name)) // a malformed pattern matches nothing
		return matched
	})
}
