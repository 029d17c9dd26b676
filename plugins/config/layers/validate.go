package layers

import (
	_ "embed"
	"encoding/json/v2"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"strings"
	"sync"

	"spindle/plugins/config/tomldoc"
	"spindle/sdk/protocol"
)

//go:embed defaults.json
var defaultsJSON []byte

// GetDefaults returns every top-level key with its default value, or with nil if it has none.
var GetDefaults = sync.OnceValue(func() (defaults tomldoc.Table) {
	if err := protocol.Unmarshal(defaultsJSON, &defaults); err != nil {
		panic(err)
	}
	return defaults
})

// validationRule checks the values at paths, a space-separated list of dotted key patterns in which * matches any key.
type validationRule struct {
	paths string
	check func(value any) error
}

// getValidationRules also covers the keys of other plugins, so that an invalid value is reported with its line and is never
// written.
var getValidationRules = sync.OnceValue(func() []validationRule {
	return []validationRule{
		{"sandbox_mode", checkOneOf("read-only", "workspace-write", "danger-full-access")},
		{"approval_policy", checkApprovalPolicy},
		{"approvals_reviewer", checkOneOf("user", "auto_review", "guardian_subagent")},
		{"model_reasoning_summary", checkOneOf("auto", "concise", "detailed", "none")},
		{"model_verbosity", checkOneOf("low", "medium", "high")},
		{"tools.web_search.context_size", checkOneOf("low", "medium", "high")},
		{"permissions.*.network.unix_sockets.* permissions.*.network.domains.* features.network_proxy.domains.*",
			checkOneOf("allow", "deny", "none")},
		{"permissions.*.network.mode features.network_proxy.mode", checkOneOf("full", "limited")},
		{"personality", checkOneOf("none", "friendly", "pragmatic")},
		{"web_search", checkOneOf("disabled", "cached", "indexed", "live")},
		{"forced_login_method", checkOneOf("chatgpt", "api")},
		{"cli_auth_credentials_store", checkOneOf("file", "keyring", "auto", "ephemeral")},
		{"mcp_oauth_credentials_store", checkOneOf("file", "keyring", "auto")},
		{"projects.*.trust_level", checkOneOf(string(Trusted), string(Untrusted))},
		{"model_providers.*.wire_api", checkOneOf("responses", "chat", "anthropic")},
		{"shell_environment_policy.inherit", checkOneOf("all", "core", "none")},
		{"shell_environment_policy.filters.*", checkOneOf("include", "exclude")},
		{`features projects projects.* profiles profiles.* marketplaces marketplaces.* hooks skills tools agents feedback analytics
			history tui tools.web_search.location shell_environment_policy shell_environment_policy.set shell_environment_policy.filters
			mcp_servers.*.env mcp_servers.*.http_headers mcp_servers.*.env_http_headers
			model_providers.*.query_params model_providers.*.http_headers model_providers.*.env_http_headers
			model_providers.*.auth model_providers.*.profile`, checkType[tomldoc.Table]("a table")},
		{`review_model compact_prompt openai_base_url chatgpt_base_url model_catalog_json oss_provider plan_mode_reasoning_effort
			agents.default_subagent_model agents.default_subagent_reasoning_effort tools.web_search.location.*
			shell_environment_policy.set.* mcp_servers.*.command mcp_servers.*.url mcp_servers.*.cwd mcp_servers.*.bearer_token_env_var
			mcp_servers.*.env.* mcp_servers.*.http_headers.* mcp_servers.*.env_http_headers.* model_providers.*.name
			model_providers.*.base_url model_providers.*.env_key model_providers.*.experimental_bearer_token
			model_providers.*.query_params.* model_providers.*.http_headers.* model_providers.*.env_http_headers.*`,
			checkType[string]("a string")},
		{`allow_login_shell check_for_update_on_startup hide_agent_reasoning show_raw_agent_reasoning feedback.enabled analytics.enabled
			agents.enabled skills.include_instructions tools.*.enabled include_environment_context include_environment_context_time
			include_permissions_instructions include_collaboration_mode_instructions model_providers.*.capabilities.external_web_access
			features.*.enabled shell_environment_policy.ignore_default_excludes mcp_servers.*.required
			model_providers.*.requires_openai_auth`, checkType[bool]("a boolean")},
		{`model_context_window model_auto_compact_token_limit tool_output_token_limit background_terminal_max_timeout
			mcp_oauth_callback_port agents.max_concurrent_threads_per_session features.multi_agent_v2.max_concurrent_threads_per_session
			agents.max_threads agents.max_depth model_providers.*.request_max_retries model_providers.*.stream_max_retries
			model_providers.*.stream_idle_timeout_ms turn_limits.max_requests`, checkNonNegativeInteger},
		{"turn_limits.max_cost_usd model_prices.*.*", func(value any) error {
			if number, isNumber := asNumber(value); !isNumber || number < 0 {
				return errors.New("expected a number that is not negative")
			}
			return nil
		}},
		{`notify project_root_markers shell_environment_policy.exclude shell_environment_policy.include_only
			mcp_servers.*.args mcp_servers.*.enabled_tools mcp_servers.*.disabled_tools tools.web_search.allowed_domains`, checkStringList},
		{"features.* tools.experimental_request_user_input tools.update_plan tools.view_image tools.web_search", func(value any) error {
			if _, hasOptions := value.(tomldoc.Table); hasOptions {
				return nil
			}
			return checkType[bool]("a boolean")(value)
		}},
	}
})

func checkType[T any](name string) func(any) error {
	return func(value any) error {
		if _, ok := value.(T); !ok {
			return errors.New("expected " + name)
		}
		return nil
	}
}

func checkOneOf(names ...string) func(any) error {
	return func(value any) error {
		if name, _ := value.(string); !slices.Contains(names, name) {
			return fmt.Errorf("unknown variant `%v`, expected one of `%s`", value, strings.Join(names, "`, `"))
		}
		return nil
	}
}

func checkApprovalPolicy(value any) error {
	if _, isGranular := value.(tomldoc.Table); isGranular {
		return nil
	}
	return checkOneOf("untrusted", "on-failure", "on-request", "never")(value)
}

func checkNonNegativeInteger(value any) error {
	if number, ok := value.(int64); !ok || number < 0 {
		return errors.New("expected a non-negative integer")
	}
	return nil
}

func checkStringList(value any) error {
	if list, ok := value.([]any); !ok || slices.ContainsFunc(list, func(element any) bool {
		return checkType[string]("")(element) != nil
	}) {
		return errors.New("expected a list of strings")
	}
	return nil
}

func (l *Layer) validate() error {
	if len(l.Table) == 0 {
		return nil
	}
	for _, rule := range getValidationRules() {
		for pattern := range strings.FieldsSeq(rule.paths) {
			for _, path := range matchPaths(l.Table, pattern, nil) {
				if err := rule.check(tomldoc.Get(l.Table, path...)); err != nil {
					return l.newError(path, "%v in `%s`", err, tomldoc.JoinPath(path...))
				}
			}
		}
	}
	_, err := l.DecodeSettings()
	return err
}

// matchPaths returns the set paths below value that match pattern (see [validationRule]), each prefixed with parent.
func matchPaths(value any, pattern string, parent []string) (paths [][]string) {
	if pattern == "" {
		return [][]string{parent}
	}
	table, _ := value.(tomldoc.Table)
	head, rest, _ := strings.Cut(pattern, ".")
	keys := []string{head}
	if head == "*" {
		keys = tomldoc.Keys(table)
	}
	for _, key := range keys {
		if table[key] != nil {
			paths = append(paths, matchPaths(table[key], rest, append(slices.Clip(parent), key))...)
		}
	}
	return paths
}

// decode unmarshals the layer into destination. A type error has the file and line of the value.
func (l *Layer) decode(destination any) error {
	data, err := protocol.Marshal(WithoutProjects(l.Table))
	if err == nil {
		err = protocol.Unmarshal(data, destination)
	}
	semanticErr, ok := errors.AsType[*json.SemanticError](err)
	if !ok {
		return err
	}
	path := slices.Collect(semanticErr.JSONPointer.Tokens())
	cause := "expected " + describeType(semanticErr.GoType)
	if protocolErr, ok := errors.AsType[*protocol.Error](semanticErr.Err); ok {
		cause = strings.TrimPrefix(protocolErr.Message, "Invalid request: ")
	}
	return l.newError(path, "%s in `%s`", cause, tomldoc.JoinPath(path...))
}

func describeType(t reflect.Type) string {
	if t == nil {
		return "another type"
	}
	switch t.Kind() {
	case reflect.String:
		return "a string"
	case reflect.Bool:
		return "a boolean"
	case reflect.Slice:
		return "a list"
	case reflect.Map, reflect.Struct:
		return "a table"
	}
	return "a non-negative integer"
}
