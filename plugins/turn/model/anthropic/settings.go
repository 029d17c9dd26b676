package anthropic

import (
	"cmp"

	"spindle/plugins/turn/model"
	"spindle/sdk/protocol"
)

const (
	defaultMaxTokens  = 8192
	minThinkingBudget = 1024
	blockBindingBeta  = "thinking-binding-controls-2026-08-01"
)

// requestSettings has the members of the request body other than the tools, the system prompt and the messages.
type requestSettings struct {
	Model      string `json:"model"`
	MaxTokens  int64  `json:"max_tokens"`
	Stream     bool   `json:"stream"`
	ToolChoice struct {
		Type string `json:"type"`
	} `json:"tool_choice,omitzero"`
	Thinking     thinkingSettings `json:"thinking,omitzero"`
	OutputConfig struct {
		Effort string        `json:"effort,omitzero"`
		Format *outputFormat `json:"format,omitzero"`
	} `json:"output_config,omitzero"`
}

type outputFormat struct {
	Type   string       `json:"type"`
	Schema protocol.Raw `json:"schema"`
}

type thinkingSettings struct {
	Type         string `json:"type,omitzero"` // "" keeps the model's default
	BudgetTokens int64  `json:"budget_tokens,omitzero"`
	Display      string `json:"display,omitzero"`
	BlockBinding struct {
		OnPrefixMismatch string `json:"prefix_mismatch_behavior"`
	} `json:"block_binding,omitzero"`
}

func buildSettings(request *model.PreparedRequest, hasTools bool) requestSettings {
	settings := requestSettings{Model: request.Model, MaxTokens: cmp.Or(request.ModelInfo.MaxOutputTokens, defaultMaxTokens), Stream: true}
	if outputSchema := request.ConvertOutputSchema(); outputSchema != nil {
		settings.OutputConfig.Format = &outputFormat{"json_schema", outputSchema}
	}
	if hasTools && request.DisableToolCalls {
		settings.ToolChoice.Type = "none"
	}
	settings.setEffort(request)
	if request.Target.DropStaleThinking { // by default, a change of the tools or instructions fails the request
		settings.Thinking.BlockBinding.OnPrefixMismatch = "drop_block"
		request.AddHeader("Anthropic-Beta", blockBindingBeta)
	}
	return settings
}

func (s *requestSettings) setEffort(request *model.PreparedRequest) {
	effort := request.EffectiveEffort()
	if effort == "" || effort == "none" {
		return
	}
	level, budget := convertEffort(effort)
	if request.Target.Thinking != model.ThinkingAdaptive {
		budget = min(budget, s.MaxTokens/2) // max_tokens covers the thinking and the message
		if budget >= minThinkingBudget {
			s.Thinking = thinkingSettings{Type: "enabled", BudgetTokens: budget}
		}
		return
	}
	if level == "xhigh" && request.Target.NoXHighEffort {
		level = "high"
	}
	s.OutputConfig.Effort = level
	s.Thinking = thinkingSettings{Type: "adaptive", Display: "summarized"}
	if request.Summary == "none" {
		s.Thinking.Display = "omitted"
	}
}

// convertEffort returns the effort level for adaptive thinking, and the token budget for the other models.
func convertEffort(effort string) (level string, budgetTokens int64) {
	switch effort {
	case "minimal", "low":
		return "low", 2 << 10
	case "medium":
		return effort, 8 << 10
	case "high":
		return effort, 16 << 10
	case "xhigh":
		return effort, 32 << 10
	default:
		return "max", 32 << 10
	}
}
