package hook

import (
	"cmp"
	"fmt"
	"strings"

	"spindle/internal/jsonscan"
	"spindle/sdk/protocol"
	"spindle/sdk/services"
)

// blockExitCode is the exit code with which a command hook blocks an event.
const blockExitCode = 2

// Output is the exit code and output of a hook.
type Output struct {
	Code           int64
	Stdout, Stderr string
}

// Result is the decision of one hook, with the status and entries that clients display.
type Result struct {
	services.HookOutcome
	Status  protocol.HookRunStatus
	Entries []protocol.HookOutputEntry
}

// jsonOutput is the JSON that a hook may print.
type jsonOutput struct {
	Continue      *bool  `json:"continue"`
	StopReason    string `json:"stopReason"`
	SystemMessage string `json:"systemMessage"`
	Decision      string `json:"decision"`
	Reason        string `json:"reason"`
	Specific      struct {
		AdditionalContext        string       `json:"additionalContext"`
		PermissionDecision       string       `json:"permissionDecision"`
		PermissionDecisionReason string       `json:"permissionDecisionReason"`
		UpdatedInput             protocol.Raw `json:"updatedInput"`
		Decision                 struct {
			Behavior string `json:"behavior"`
			Message  string `json:"message"`
		} `json:"decision"`
	} `json:"hookSpecificOutput"`
}

// NewFailure returns the result of a failed hook, which neither blocks nor allows the event.
func NewFailure(format string, args ...any) Result {
	return Result{
		Status:  protocol.HookRunStatusFailed,
		Entries: []protocol.HookOutputEntry{{Kind: protocol.HookOutputEntryKindError, Text: fmt.Sprintf(format, args...)}},
	}
}

// ParseOutput converts the output of a hook to a result.
func (e Event) ParseOutput(output Output) Result {
	result := Result{Status: protocol.HookRunStatusCompleted}
	stdout, stderr := strings.TrimSpace(output.Stdout), strings.TrimSpace(output.Stderr)
	switch {
	case output.Code == blockExitCode && e.hasTrait(isBlockable):
		result.block(e, stderr)
	case output.Code != 0:
		result = NewFailure("hook exited with code %d", output.Code)
		result.addEntry(protocol.HookOutputEntryKindError, stderr)
	case strings.HasPrefix(stdout, "{"):
		var decoded jsonOutput
		if err := protocol.Unmarshal([]byte(stdout), &decoded); err != nil {
			return NewFailure("hook returned invalid JSON: %v", jsonscan.SanitizeError(err))
		}
		result.applyOutput(e, decoded)
	case e.hasTrait(stdoutIsContext):
		result.addContext(stdout)
	}
	return result
}

func (r *Result) applyOutput(e Event, output jsonOutput) {
	r.addEntry(protocol.HookOutputEntryKindWarning, output.SystemMessage)
	if e.hasTrait(acceptsContext) {
		r.addContext(output.Specific.AdditionalContext)
	}
	permission, behavior := output.Specific.PermissionDecision, output.Specific.Decision.Behavior
	switch {
	case output.Continue != nil && !*output.Continue:
		r.Status, r.Stop, r.Reason = protocol.HookRunStatusStopped, true, output.StopReason
		r.addEntry(protocol.HookOutputEntryKindStop, output.StopReason)
	case !e.hasTrait(isBlockable):
	case output.Decision == "block" || permission == "deny" || behavior == "deny":
		r.block(e, cmp.Or(output.Specific.PermissionDecisionReason, output.Specific.Decision.Message, output.Reason))
	case permission != "" && permission != "allow":
		*r = NewFailure("%s hook returned unsupported permissionDecision:%s", e.FormatPascalCase(), permission)
	case e.Name == protocol.HookEventNamePermissionRequest:
		r.Allowed = behavior == "allow"
	case e.Name == protocol.HookEventNamePreToolUse:
		r.UpdatedInput = output.Specific.UpdatedInput
	}
}

func (r *Result) block(e Event, reason string) {
	if reason == "" && (e.Name == protocol.HookEventNameStop || e.Name == protocol.HookEventNameSubagentStop) {
		*r = NewFailure("a %s hook that blocks must give the model a reason to continue", e.FormatPascalCase())
		return
	}
	r.Status, r.Blocked, r.Reason = protocol.HookRunStatusBlocked, true, cmp.Or(reason, "the hook gave no reason")
	r.addEntry(protocol.HookOutputEntryKindFeedback, r.Reason)
}

func (r *Result) addContext(text string) {
	if text != "" {
		r.Context = append(r.Context, text)
	}
	r.addEntry(protocol.HookOutputEntryKindContext, text)
}

func (r *Result) addEntry(kind protocol.HookOutputEntryKind, text string) {
	if text != "" {
		r.Entries = append(r.Entries, protocol.HookOutputEntry{Kind: kind, Text: text})
	}
}

// CombineResults merges the results of an event's hooks. A block or stop overrides an approval and an updated input. Of
// several updated inputs, the last applies.
func CombineResults(results []Result) (combined services.HookOutcome) {
	var reasons []string
	for _, result := range results {
		combined.Blocked = combined.Blocked || result.Blocked
		combined.Stop = combined.Stop || result.Stop
		combined.Allowed = combined.Allowed || result.Allowed
		combined.Context = append(combined.Context, result.Context...)
		if result.Reason != "" {
			reasons = append(reasons, result.Reason)
		}
		if !protocol.IsNull(result.UpdatedInput) {
			combined.UpdatedInput = result.UpdatedInput
		}
	}
	combined.Reason = strings.Join(reasons, "\n\n")
	if combined.Blocked || combined.Stop {
		combined.Allowed, combined.UpdatedInput = false, nil
	}
	return combined
}
