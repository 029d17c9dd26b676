package model

import (
	"spindle/plugins/turn/model/schema"
	"spindle/sdk/services"
)

// genericProfile is the profile of an endpoint that no row identifies, such as a gateway or a self-hosted server.
const genericProfile = "generic"

var openAIRules = Rules{DeveloperRole: true, ToolOutputImages: true, EncryptedItems: true, PromptCacheKey: true, StrictReasoning: true}

// profileTable has every known difference between providers. Each row that matches is applied, in order. Package
// providertest has the source of each rule that a provider enforces. The overflow texts are those that the npm
// package @earendil-works/pi-ai 1.12.0 quotes in utils/overflow.js, but for "exceed context limit" and "context length of only".
var profileTable = []profileRow{
	// Endpoints.
	{
		names: []string{"openai"}, hosts: []string{".api.openai.com", ".chatgpt.com"},
		rules: openAIRules, overflowTexts: []string{"exceeds the context window", "context_length_exceeded"},
	},
	{names: []string{"azure"}, hosts: []string{".openai.azure.com", ".cognitiveservices.azure.com"}, rules: openAIRules},
	{names: []string{"azure"}, rules: Rules{LateEncryptedContent: true}},
	{
		names: []string{"anthropic"}, hosts: []string{".api.anthropic.com"},
		rules:         Rules{ToolSchema: schema.Anthropic, OutputSchema: schema.Anthropic},
		overflowTexts: []string{"prompt is too long", "exceed context limit"},
	},
	{
		names: []string{"gemini"}, hosts: []string{".generativelanguage.googleapis.com"},
		rules:         Rules{ToolSchema: schema.Gemini, CallSignatures: true},
		overflowTexts: []string{"input token count*exceeds the maximum"},
	},
	{
		names: []string{"openrouter"}, hosts: []string{".openrouter.ai"},
		overflowTexts: []string{"exceeds the maximum allowed input length"},
	},
	{names: []string{"deepseek"}, hosts: []string{".deepseek.com"}, rules: Rules{ReasoningReplay: ReplayRequired}},
	{
		names: []string{"mistral"}, hosts: []string{".mistral.ai"},
		rules: Rules{CallIDs: CallIDsAlphanumeric9, AssistantAfterTool: true, NoStreamOptions: true},
	},
	{
		names: []string{"groq"}, hosts: []string{".api.groq.com"},
		rules: Rules{MaxTools: 128}, overflowTexts: []string{"reduce the length of the messages"},
	},
	{names: []string{"ollama"}, hosts: []string{":11434", ".ollama.com"}, overflowTexts: []string{"prompt too long"}},
	{
		names: []string{genericProfile},
		overflowTexts: []string{
			"maximum context length",                                    // vLLM, Mistral, OpenRouter
			"exceeds the available context size",                        // llama-server
			"greater than the context length", "context length of only", // LM Studio
			"maximum prompt length",                // xAI
			"input is too long",                    // Bedrock
			"longer than the model*context length", // Together
			"exceeded model token limit",           // Kimi
			"range of input length",                // DashScope
			"prompt exceeds max length",            // Z.ai
			"context window exceeds limit",         // MiniMax
			"context window exceeded",              // LiteLLM
			"prompt token count*exceeds the limit", // GitHub Copilot
		},
	},

	// OpenAI's Chat Completions API.
	{names: []string{"openai", "azure"}, wireAPI: services.WireChat, rules: Rules{MaxTools: 128}},
	{
		names: []string{"openai", "azure"}, wireAPI: services.WireChat, models: []string{"gpt-5-[4-9]-*", "gpt-[6-9]-*"},
		rules: Rules{NoEffortWithTools: true},
	},

	// Models behind a gateway. The first pattern excludes gpt-oss, which other vendors host.
	{names: []string{genericProfile}, models: []string{"gpt-[^o]*"}, rules: openAIRules},
	{
		names: []string{genericProfile, "openrouter"}, wireAPI: services.WireChat, models: []string{"*gpt-[0-9]*"},
		rules: Rules{MaxTools: 128},
	},
	{
		names: []string{genericProfile, "openrouter"}, models: []string{"*claude*"},
		rules: Rules{ToolSchema: schema.Anthropic, OutputSchema: schema.Anthropic},
	},
	{names: []string{"openrouter"}, models: []string{"*claude*"}, rules: Rules{CacheMarks: true}},
	{names: []string{genericProfile, "openrouter"}, models: []string{"*gemini*"}, rules: Rules{ToolSchema: schema.Gemini}},
	{names: []string{genericProfile}, models: []string{"*deepseek-v[4-9]*"}, rules: Rules{ReasoningReplay: ReplayRequired}},
	{
		names: []string{genericProfile}, models: []string{"*[ei]stral*", "*devstral*", "*mixtral*"}, // also Codestral and Magistral
		rules: Rules{CallIDs: CallIDsAlphanumeric9, AssistantAfterTool: true},
	},

	// Versions of Claude.
	{models: []string{"*claude*"}, rules: Rules{Thinking: ThinkingAdaptive}},
	{models: []string{"*claude-3-*", "*-4-[015]-*", "*-4-2025*", "*[a-z]-4-"}, rules: Rules{Thinking: ThinkingBudget}},
	{models: []string{"*claude*-4-6-*"}, rules: Rules{NoXHighEffort: true}},
	{
		names: []string{"anthropic"}, models: []string{"claude-opus-5-[5-9]-*", "claude-sonnet-5-[5-9]-*", "claude-fable-5-[1-9]-*"},
		rules: Rules{DropStaleThinking: true},
	},
}
