package hook

import (
	"cmp"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"sync"

	"spindle/sdk/protocol"
	"spindle/sdk/services"
)

// agentType is the type of every sub-agent, because Spindle has no agent roles.
const agentType = "default"

func (e Event) isSubagentEvent() bool {
	return e.Name == protocol.HookEventNameSubagentStart || e.Name == protocol.HookEventNameSubagentStop
}

// Matches reports whether the hook applies to the event in params.
func (h *Hook) Matches(params *services.HookParams) bool {
	if h.Event.Name != params.Event {
		return false
	}
	subjects := []string{cmp.Or(params.ToolName, params.Source)}
	switch {
	case h.Event.isSubagentEvent():
		subjects[0] = agentType
	case params.ToolName == "apply_patch":
		subjects = append(subjects, "Edit", "Write") // the tool's names in hooks written for other agents
	}
	return h.pattern == nil || slices.ContainsFunc(subjects, h.pattern.MatchString)
}

// hookInput is the JSON object that a hook receives.
type hookInput struct {
	SessionID      string  `json:"session_id"`
	TurnID         string  `json:"turn_id,omitzero"`
	TranscriptPath *string `json:"transcript_path"` // always null: threads are stored in a database
	Cwd            string  `json:"cwd"`
	EventName      string  `json:"hook_event_name"`
	Model          string  `json:"model"`
	PermissionMode string  `json:"permission_mode"`

	Source               string                    `json:"source,omitzero"`
	AgentType            string                    `json:"agent_type,omitzero"`
	Reason               string                    `json:"reason,omitzero"`
	Trigger              string                    `json:"trigger,omitzero"`
	Prompt               *string                   `json:"prompt,omitzero"`
	ToolName             string                    `json:"tool_name,omitzero"`
	ToolInput            protocol.Raw              `json:"tool_input,omitzero"`
	ToolResponse         protocol.Raw              `json:"tool_response,omitzero"`
	ToolUseID            string                    `json:"tool_use_id,omitzero"`
	StopHookActive       *bool                     `json:"stop_hook_active,omitzero"`
	LastAssistantMessage protocol.Optional[string] `json:"last_assistant_message,omitzero"`
}

// EncodeInput returns the JSON that the event's hooks receive.
func (e Event) EncodeInput(params *services.HookParams) (protocol.Raw, error) {
	eventInput := hookInput{
		SessionID: params.ThreadID, TurnID: params.TurnID, Cwd: params.Cwd, EventName: e.FormatPascalCase(), Model: params.Model,
		PermissionMode: "default",
		ToolName:       params.ToolName, ToolInput: params.ToolInput, ToolResponse: params.ToolResponse, ToolUseID: params.ToolUseID,
	}
	if params.ApprovalPolicy == protocol.AskForApprovalNever {
		eventInput.PermissionMode = "bypassPermissions"
	}
	if e.isSubagentEvent() {
		eventInput.AgentType = agentType
	}
	switch e.Name {
	case protocol.HookEventNameSessionStart:
		eventInput.Source, eventInput.TurnID = params.Source, ""
	case protocol.HookEventNameSessionEnd:
		eventInput.Reason, eventInput.TurnID = params.Source, ""
	case protocol.HookEventNamePreCompact, protocol.HookEventNamePostCompact:
		eventInput.Trigger = params.Source
	case protocol.HookEventNameUserPromptSubmit:
		eventInput.Prompt = &params.Prompt
	case protocol.HookEventNameStop, protocol.HookEventNameSubagentStop:
		eventInput.StopHookActive = &params.StopHookActive
		eventInput.LastAssistantMessage = protocol.Some(protocol.NullIfZero(params.LastAssistantMessage))
	}
	return protocol.Marshal(eventInput)
}

var placeholderPattern = sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(`\$\{[^{}]+\}`) })

// ExpandArguments returns the tool input of an MCP hook, with each ${a.b} replaced by that field of event. A string that
// consists of one placeholder is replaced by the field's JSON value.
func (h *Hook) ExpandArguments(event protocol.Raw) (protocol.Raw, error) {
	return mapLeaves(h.Input, func(leaf protocol.Raw) (protocol.Raw, error) {
		text := protocol.Text(leaf)
		if !placeholderPattern().MatchString(text) {
			return leaf, nil
		}
		var value protocol.Raw
		var missingErr error
		expanded := placeholderPattern().ReplaceAllStringFunc(text, func(name string) string {
			value = event
			for key := range strings.SplitSeq(name[2:len(name)-1], ".") {
				value = protocol.Member(value, key)
			}
			switch {
			case value == nil:
				missingErr = fmt.Errorf("the event has no field %s", name)
			case value.Kind() == '"':
				return protocol.Text(value)
			}
			return string(value)
		})
		if missingErr != nil || placeholderPattern().FindString(text) == text {
			return value, missingErr
		}
		return protocol.Marshal(expanded)
	})
}
