package layers

import (
	"fmt"
	"iter"
	"maps"
	"math"
	"slices"
	"strconv"
	"strings"

	"spindle/plugins/config/tomldoc"
	"spindle/sdk/protocol"
)

// restriction is a set of keys whose values can restrict a thread and hold no secret.
type restriction struct {
	paths string // key patterns, as in [validationRule]

	// narrow returns a value as strict as both value and lower, which is nil if
	// no lower layer sets the key. It returns nil if value restricts nothing.
	narrow func(lower, value any) any
}

// listRestrictions returns the restrictions that any layer may set, because they cannot weaken another protection.
func listRestrictions() []restriction {
	return []restriction{
		{`agents.enabled allow_login_shell feedback.enabled include_collaboration_mode_instructions include_environment_context
			include_environment_context_time include_permissions_instructions skills.include_instructions tools.*.enabled
			features.apps features.collab features.connectors features.default_mode_request_user_input features.goals
			features.fast_mode features.multi_agent features.request_permissions_tool features.shell_tool features.unified_exec_tty
			features.view_image mcp_servers.*.enabled mcp_servers.*.tools.*.enabled sandbox_workspace_write.network_access
			shell_environment_policy.ignore_default_excludes`, selectBoolean(false)},
		{"features.network_proxy", func(lower, value any) any {
			enabled := selectBoolean(true)(lower, value)
			if _, hasRules := lower.(tomldoc.Table); hasRules && enabled != nil { // a boolean would replace the table of rules
				return tomldoc.Table{"enabled": true}
			}
			return enabled
		}},
		{`features.skip_host_skill_discovery features.write_stdin_approval
			sandbox_workspace_write.exclude_slash_tmp sandbox_workspace_write.exclude_tmpdir_env_var`, selectBoolean(true)},
		{"tools.*", func(_, value any) any {
			if value == false { // a table is matched by tools.*.enabled instead
				return false
			}
			return nil
		}},
		{"agents.max_depth", selectAtMost(1)},
		{"agents.max_threads", selectAtMost(6)},
		{"turn_limits.max_requests turn_limits.max_cost_usd", selectLowerLimit},
		{"project_doc_max_bytes", selectAtMost(defaultProjectDocBytes)},
		{"web_search", selectStricter("cached", "disabled", "cached", "indexed")},
		{"shell_environment_policy.inherit", selectStricter("all", "none", "core")},
		{"mcp_servers.*.default_tools_approval_mode", selectStricter("auto", "prompt", "writes")},
		{"mcp_servers.*.tools.*.approval_mode", selectStricter("auto", "prompt")},
		{"mcp_servers.*.disabled_tools shell_environment_policy.exclude", unionLists},
		{"mcp_servers.*.enabled_tools", intersectLists},
		{"tools.web_search.allowed_domains", func(lower, value any) any {
			if domains, _ := intersectLists(lower, value).([]any); len(domains) > 0 { // an empty list would allow every domain
				return domains
			}
			return nil
		}},
		{"shell_environment_policy.filters.*", func(lower, value any) any {
			if lower == "include" { // without its last include pattern, the policy would include every variable
				return nil
			}
			return selectStricter("", "exclude")(nil, value)
		}},
	}
}

// listClientRestrictions returns the restrictions that only a client may set, because they can also disable a blocking hook or
// replace an allow list with a longer one.
func listClientRestrictions() []restriction {
	return []restriction{
		{`apps.*.enabled features.codex_hooks features.hooks features.plugins hooks.state.*.enabled plugins.*.enabled
			plugins.*.mcp_servers.*.enabled plugins.*.mcp_servers.*.tools.*.enabled`, selectBoolean(false)},
		{"hooks.state.*.trusted_hash hooks.state.*.trusted_content_hash", selectAny}, // a hook does not run without them
		{"projects.*.trust_level", selectStricter("", string(Untrusted))},
		{`agents.max_concurrent_threads_per_session
			forced_chatgpt_workspace_id forced_login_method mcp_servers.*.enabled_tools mcp_servers.*.tools.*.approval_mode
			permissions.*.extends permissions.*.filesystem.* permissions.*.network.enabled permissions.*.workspace_roots
			permissions.*.network.domains.* permissions.*.network.enable_socks5 permissions.*.network.mode
			plugins.*.mcp_servers.*.default_tools_approval_mode plugins.*.mcp_servers.*.disabled_tools
			plugins.*.mcp_servers.*.enabled_tools plugins.*.mcp_servers.*.tools.*.approval_mode shell_environment_policy.filters.*
			shell_environment_policy.include_only skills.config tools.web_search.allowed_domains`, selectUnlessApproved},
	}
}

func selectAny(_, value any) any { return value }

func selectUnlessApproved(_, value any) any {
	if value == "approve" {
		return nil
	}
	return value
}

// selectBoolean selects a boolean, or a table's `enabled` key, that equals restrictingValue.
func selectBoolean(restrictingValue bool) func(lower, value any) any {
	return func(_, value any) any {
		if isEnabled, isSet := readEnabled(value); isSet && isEnabled == restrictingValue {
			return restrictingValue
		}
		return nil
	}
}

func selectAtMost(defaultLimit int64) func(lower, value any) any {
	return func(lower, value any) any {
		limit, isSet := lower.(int64)
		if !isSet {
			limit = defaultLimit
		}
		if number, isNumber := value.(int64); isNumber && number <= limit {
			return number
		}
		return nil
	}
}

// selectLowerLimit selects a limit that is at most the lower layer's. Zero is no limit.
func selectLowerLimit(lower, value any) any {
	lowerLimit, _ := asNumber(lower)
	if limit, _ := asNumber(value); limit > 0 && (lowerLimit == 0 || limit <= lowerLimit) {
		return value
	}
	return nil
}

func asNumber(value any) (number float64, isNumber bool) {
	if integer, isInteger := value.(int64); isInteger {
		return float64(integer), true
	}
	text, _ := value.(tomldoc.Float)
	number, err := strconv.ParseFloat(string(text), 64)
	return number, err == nil && !math.IsNaN(number) && !math.IsInf(number, 0)
}

// selectStricter selects a value that is at least as strict as the lower one. order lists the restricting values, strictest
// first.
func selectStricter(defaultValue string, order ...any) func(lower, value any) any {
	return func(lower, value any) any {
		if lower == nil {
			lower = defaultValue
		}
		index, lowerIndex := slices.Index(order, value), slices.Index(order, lower)
		if index < 0 || lowerIndex >= 0 && index > lowerIndex {
			return nil
		}
		return value
	}
}

func unionLists(lower, value any) any {
	if checkStringList(value) != nil {
		return nil
	}
	existing, _ := lower.([]any)
	added := slices.DeleteFunc(slices.Clone(value.([]any)), func(name any) bool { return slices.Contains(existing, name) })
	return append(append([]any{}, existing...), added...)
}

func intersectLists(lower, value any) any {
	if checkStringList(value) != nil {
		return nil
	}
	allowed, isSet := lower.([]any)
	return slices.DeleteFunc(slices.Clone(value.([]any)), func(name any) bool { return isSet && !slices.Contains(allowed, name) })
}

// selectRestrictions yields each path of table that restricts, with its value narrowed against lower.
func selectRestrictions(restrictions []restriction, table, lower tomldoc.Table) iter.Seq2[[]string, any] {
	return func(yield func([]string, any) bool) {
		for _, r := range restrictions {
			for pattern := range strings.FieldsSeq(r.paths) {
				for _, path := range matchPaths(table, pattern, nil) {
					narrowed := r.narrow(tomldoc.Get(lower, path...), tomldoc.Get(table, path...))
					if narrowed != nil && !hasDisabledAncestor(lower, path) && !yield(path, narrowed) {
						return
					}
				}
			}
		}
	}
}

// hasDisabledAncestor reports whether table sets an ancestor of path to false. Setting path would overwrite that value.
func hasDisabledAncestor(table tomldoc.Table, path []string) bool {
	for length := 1; length < len(path); length++ {
		if tomldoc.Get(table, path[:length]...) == false {
			return true
		}
	}
	return false
}

// definesServer reports whether path is in an MCP server's table and table sets that server's command or URL.
func definesServer(table tomldoc.Table, path []string) bool {
	if path[0] != "mcp_servers" {
		return false
	}
	return tomldoc.Get(table, path[0], path[1], "command") != nil || tomldoc.Get(table, path[0], path[1], "url") != nil
}

// blockingHookKeys are the events whose hooks can block a prompt, a tool call or its result. A hook's command may contain a
// secret, so [Stack.ExtractRestrictions] stores only the fact that the key was set.
var blockingHookKeys = []string{"hooks.PermissionRequest", "hooks.PostToolUse", "hooks.PreToolUse", "hooks.UserPromptSubmit"}

// ExtractRestrictions returns, by dotted key, the thread's overrides that restrict it and hold no secret.
func (s *Stack) ExtractRestrictions() map[string]protocol.Raw {
	overrides := s.Overrides.Table
	if len(overrides) == 0 {
		return nil
	}
	lower := mergeTables(s.Layers[slices.Index(s.Layers, s.Overrides)+1:])
	stored := map[string]protocol.Raw{}
	for path, value := range selectRestrictions(slices.Concat(listRestrictions(), listClientRestrictions()), overrides, lower) {
		// A server that only the overrides define is not stored, and its limits alone would be an invalid table.
		if !definesServer(overrides, path) || definesServer(lower, path) {
			stored[tomldoc.JoinPath(path...)] = protocol.MustMarshal(value)
		}
	}
	for _, key := range blockingHookKeys {
		if groups, _ := tomldoc.Get(overrides, strings.Split(key, ".")...).([]any); len(groups) > 0 {
			stored[key] = protocol.Raw("true")
		}
	}
	if len(stored) == 0 {
		return nil
	}
	return stored
}

// RestoreRestrictions returns overrides plus the entries of stored, a result of [Stack.ExtractRestrictions], whose keys
// overrides does not set.
// It returns an error if overrides lacks blocking hooks that the thread had, because those cannot be restored.
func RestoreRestrictions(stored, overrides map[string]protocol.Raw) (map[string]protocol.Raw, error) {
	if len(stored) == 0 {
		return overrides, nil
	}
	requested, err := newOverridesLayer(overrides, "/")
	if err != nil {
		return nil, err
	}
	restored := map[string]protocol.Raw{}
	var missingHookKeys []string
	for _, key := range slices.Sorted(maps.Keys(stored)) {
		path, err := tomldoc.SplitPath(key)
		if err == nil && (tomldoc.Get(requested.Table, path...) != nil || hasDisabledAncestor(requested.Table, path)) {
			continue
		}
		if slices.Contains(blockingHookKeys, key) {
			missingHookKeys = append(missingHookKeys, key)
		}
		restored[key] = stored[key]
	}
	if len(missingHookKeys) > 0 {
		return nil, fmt.Errorf("the thread's `config` had blocking hooks, which are not stored: "+
			"set `%s` in `config` again, or to [] to continue without them", strings.Join(missingHookKeys, "`, `"))
	}
	maps.Copy(restored, overrides)
	return restored, nil
}
