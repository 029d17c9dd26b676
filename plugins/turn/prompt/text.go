// Package prompt builds the text that the model reads: instructions, context sections and the user's input.
package prompt

import (
	"cmp"
	"embed"
	"fmt"
	"strings"

	"spindle/plugins/turn/history"
	"spindle/plugins/turn/turnconfig"
	"spindle/sdk/protocol"
	"spindle/sdk/services"
)

//go:embed text
var textFiles embed.FS

// loadPrompt returns the content of text/NAME.md.
func loadPrompt(name string) string {
	content, err := textFiles.ReadFile("text/" + name + ".md")
	if err != nil {
		panic(err)
	}
	return strings.TrimSpace(string(content))
}

// GetInstructions returns the system instructions of a thread's main conversation.
func GetInstructions(settings *services.Settings) string {
	if custom := protocol.Deref(settings.BaseInstructions); custom != "" {
		return custom
	}
	return loadPrompt("instructions")
}

// NewGoalReminder returns the message that starts a turn for goal.
func NewGoalReminder(goal *protocol.ThreadGoal) protocol.Raw {
	budget := "no limit"
	if goal.TokenBudget != nil {
		budget = fmt.Sprint(*goal.TokenBudget)
	}
	return history.NewTextMessage(history.RoleUser, fmt.Sprintf(loadPrompt("goal"), goal.Objective, goal.TokensUsed, budget))
}

// NewUserCommandMessage returns the message that reports a command which the user has run.
func NewUserCommandMessage(script string, exitCode int64, output string) protocol.Raw {
	return history.NewTextMessage(history.RoleUser, fmt.Sprintf(loadPrompt("user_command"), script, exitCode, output))
}

// NewSummaryRequest returns the message that requests a summary for a compaction.
func NewSummaryRequest(config *turnconfig.Config) protocol.Raw {
	return history.NewTextMessage(history.RoleUser, cmp.Or(config.CompactPrompt, loadPrompt("compact")))
}

// NewSummaryMessage returns the message that replaces a compacted history.
func NewSummaryMessage(summary string) protocol.Raw {
	return history.NewMessageOfKind(history.KindSummary, history.RoleUser, history.NewTextPart(loadPrompt("summary")+"\n\n"+summary))
}

// NewAbortedMessage returns the message that follows the prompt of an interrupted turn.
func NewAbortedMessage() protocol.Raw {
	return history.NewMessageOfKind(history.KindAborted, history.RoleUser, history.NewTextPart(loadPrompt("turn_aborted")))
}

// ClassifyMessage returns the kind of item. A row that was stored without one is
// classified by its text, so text/summary.md and text/turn_aborted.md must not be reworded.
func ClassifyMessage(item history.Item) history.Kind {
	switch {
	case item.Kind != "":
		return item.Kind
	case item.IsSection():
		return history.KindSection
	case strings.HasPrefix(item.Text(), loadPrompt("summary")):
		return history.KindSummary
	case item.Text() == loadPrompt("turn_aborted"):
		return history.KindAborted
	}
	return history.KindText
}
