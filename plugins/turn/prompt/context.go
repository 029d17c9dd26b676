package prompt

import (
	"fmt"
	"maps"
	"net/url"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"time"

	"spindle/internal/subprocess"
	"spindle/plugins/turn/history"
	"spindle/plugins/turn/turnconfig"
	"spindle/sdk/protocol"
	"spindle/sdk/services"
)

// maxSkillListBytes limits what the descriptions of a large skill library add to every request.
const maxSkillListBytes = 16 << 10

// BuildSections returns the context sections for snapshot. Only the main
// conversation gets the sections on how to work with the user. An empty section does not apply.
func BuildSections(snapshot *turnconfig.Snapshot, isMainConversation bool) []history.Section {
	config, settings := snapshot.Config, snapshot.Settings
	var sections []history.Section
	addSection := func(name, role, text string) {
		sections = append(sections, history.Section{Name: name, Role: role, Text: text})
	}

	addSection("permissions", history.RoleDeveloper, includeIf(config.IncludePermissions, describePermissions(snapshot)))
	addSection("skills", history.RoleDeveloper, includeIf(config.Skills.IncludeCatalog, describeSkills(snapshot.Extensions.Skills)))
	if isMainConversation {
		addSection("developer instructions", history.RoleDeveloper, protocol.Deref(settings.DeveloperInstructions))
		addSection("mode", history.RoleDeveloper, includeIf(config.IncludeMode, describeMode(snapshot)))
		addSection("tone", history.RoleDeveloper, describePersonality(protocol.Deref(settings.Personality)))
		addSection("delegation", history.RoleDeveloper, describeDelegation(snapshot))
	}
	addSection("AGENTS.md", history.RoleUser, joinInstructionFiles(config.Instructions))
	addSection("environment", history.RoleUser, includeIf(config.IncludeEnvironment, describeEnvironments(snapshot)))
	for _, source := range slices.Sorted(maps.Keys(snapshot.ClientContext)) {
		entry := snapshot.ClientContext[source]
		name := "client " + url.PathEscape(source)
		if entry.Kind == protocol.AdditionalContextKindApplication {
			addSection(name, history.RoleDeveloper, entry.Value)
		} else {
			addSection(name, history.RoleUser, loadPrompt("untrusted")+"\n"+entry.Value)
		}
	}
	return sections
}

func includeIf(isIncluded bool, text string) string {
	if !isIncluded {
		return ""
	}
	return text
}

func describePermissions(snapshot *turnconfig.Snapshot) string {
	settings := snapshot.Settings
	isUnsandboxed := turnconfig.IsUnsandboxed(settings.Sandbox())
	description, hasNetwork := describeSandbox(settings)
	lines := []string{description}
	if !hasNetwork {
		lines = append(lines, "They cannot use the network, except for a private loopback where the sandbox has one.")
	} else if settings.Paths.Proxy != nil {
		lines = append(lines, "Connections go through a proxy (HTTP_PROXY) that allows only some hosts.")
	}
	if len(settings.Paths.Write) > 0 {
		lines = append(lines, "Also writable: "+strings.Join(settings.Paths.Write, ", ")+".")
	}
	if len(settings.Paths.Deny) > 0 {
		lines = append(lines, "Off limits, even to read: "+strings.Join(settings.Paths.Deny, ", ")+". An escalation does not change that.")
	}
	if !isUnsandboxed {
		lines = append(lines, "The sandbox hides credential files in the home directory, such as SSH keys and cloud tokens.")
	}
	policy := snapshot.ApprovalPolicy()
	switch {
	case policy.RequiresApprovalAlways:
		lines = append(lines, loadPrompt("approval_always"))
	case isUnsandboxed:
		lines = append(lines, "Leave sandbox_permissions unset.")
	case policy.AllowsSandboxRequests:
		lines = append(lines, loadPrompt("approval_on_request"))
	default:
		lines = append(lines, loadPrompt("approval_never"))
	}
	return strings.Join(lines, "\n")
}

func describeSandbox(settings *services.Settings) (description string, hasNetwork bool) {
	switch policy := settings.SandboxPolicy.(type) {
	case *protocol.SandboxPolicyReadOnly:
		return "Commands run in a sandbox that lets them read files but not write.", policy.NetworkAccess
	case *protocol.SandboxPolicyWorkspaceWrite:
		writable := strings.Join(slices.Concat(settings.Sandbox().Roots, policy.WritableRoots), ", ")
		if !policy.ExcludeSlashTmp {
			writable += ", /tmp"
		}
		const format = "Commands run in a sandbox that lets them read files, and write only under: %s. " +
			"The .git directory there is read-only."
		return fmt.Sprintf(format, writable), policy.NetworkAccess
	case *protocol.SandboxPolicyExternalSandbox:
		return "Commands run in a sandbox that the user provides.", policy.NetworkAccess == protocol.NetworkAccessEnabled
	}
	return "Commands run with no sandbox: what they do is real and may be beyond undoing.", true
}

func describeSkills(skills []services.Skill) string {
	if len(skills) == 0 {
		return ""
	}
	var list strings.Builder
	list.WriteString(loadPrompt("skills"))
	maxDescriptionLength := max(maxSkillListBytes/len(skills), 80)
	for _, skill := range skills {
		description := strings.Join(strings.Fields(skill.Description), " ")
		fmt.Fprintf(&list, "\n- %s: %.*s (%s)", skill.Name, maxDescriptionLength, description, skill.Path)
	}
	return list.String()
}

func describeMode(snapshot *turnconfig.Snapshot) string {
	if custom := snapshot.Settings.CollaborationMode.Settings.DeveloperInstructions; custom != nil {
		return *custom
	}
	if snapshot.IsPlanMode() {
		return loadPrompt("plan_mode")
	}
	return ""
}

func describePersonality(personality protocol.Personality) string {
	if personality == protocol.PersonalityFriendly || personality == protocol.PersonalityPragmatic {
		return loadPrompt("tone_" + string(personality))
	}
	return ""
}

func describeDelegation(snapshot *turnconfig.Snapshot) string {
	if snapshot.IsSubAgent() {
		return loadPrompt("sub_agent")
	}
	if !snapshot.CanSpawnAgents() {
		return ""
	}
	mode := snapshot.Settings.MultiAgentMode
	if custom, ok := mode.(*protocol.MultiAgentModeCustom); ok {
		return custom.Custom
	}
	if mode == protocol.MultiAgentModeProactive {
		return loadPrompt("delegate")
	}
	return ""
}

func joinInstructionFiles(files []services.Instructions) string {
	var parts []string
	for _, file := range files {
		parts = append(parts, "# "+file.Path+"\n\n"+strings.TrimSpace(file.Text))
	}
	return strings.Join(parts, "\n\n")
}

func describeEnvironments(snapshot *turnconfig.Snapshot) string {
	var lines []string
	if snapshot.Config.IncludeDate {
		lines = append(lines, "Date: "+time.Now().Format("2006-01-02 (MST)"))
	}
	environments := snapshot.Environments()
	for _, environment := range environments {
		line := "Working directory: " + environment.Cwd
		if environment.EnvironmentID == services.LocalEnvironmentID {
			line += " (" + runtime.GOOS + ", " + filepath.Base(subprocess.FindUserShell()) + ")"
		}
		if len(environments) > 1 {
			line += ", environment_id " + environment.EnvironmentID
		}
		lines = append(lines, line)
	}
	if len(environments) == 0 {
		lines = append(lines, "You have no shell and no files here.")
	}
	return strings.Join(lines, "\n")
}
