package providertest

import "spindle/sdk/services"

// ListServices returns at least one service for each profile.
func ListServices() []Service {
	var (
		openAISchemas = rule{
			"https://github.com/ruvnet/ruflo/issues/1294",
			checkTools("Invalid schema for function '%[2]s': %[3]s", CheckOpenAISchema),
		}
		toolCount   = rule{"https://github.com/zed-industries/zed/issues/32946; groq-sdk 1.6.0, chat/completions.ts", checkToolCount}
		effort      = rule{"https://github.com/openai/openai-openapi/issues/541", checkEffortWithTools}
		storedItems = rule{"https://github.com/earendil-works/pi/issues/6409", checkEach(checkEncryptedContent)}

		anthropicSchemas = rule{
			"https://github.com/hyperdxio/hyperdx/pull/2925; the pattern is from the API's error text",
			checkTools("tools.%[1]d.custom.input_schema: %[3]s", CheckAnthropicSchema),
		}
		outputFormat = rule{"@anthropic-ai/sdk 1.25.0, lib/transform-json-schema.ts", checkOutputFormat}
		blockBinding = rule{"@anthropic-ai/sdk 1.25.0, BetaThinkingBlockBinding", checkEach(checkThinkingBlocks)}

		geminiSchemas = rule{
			"@google/genai 3.12.0, Schema and FunctionDeclaration; https://github.com/earendil-works/pi/issues/4932; " +
				"https://github.com/hideya/langchain-mcp-tools-ts/issues/36",
			checkTools("Invalid JSON payload received at 'tools[0].function_declarations[%[1]d].parameters': %[3]s", CheckGeminiSchema),
		}
		thoughtSignature = rule{"@ai-sdk/google 4.0.150, convert-to-google-messages.ts", checkEach(checkThoughtSignature)}
		reasoningDetails = rule{"https://github.com/microsoft/agent-framework/issues/2947", checkEach(checkReasoningDetails)}
		reasoningContent = rule{"https://api-docs.deepseek.com/guides/thinking_mode", checkEach(checkReasoningContent)}

		shortCallIDs       = rule{"https://github.com/nearai/ironclaw/issues/1241", checkEach(checkShortCallIDs)}
		roleAfterTool      = rule{"https://github.com/mistralai/mistral-vibe/issues/578", checkEach(checkRoleAfterTool)}
		noStreamOptions    = rule{"https://github.com/openai/openai-agents-python/issues/442", checkNoStreamOptions}
		noReasoningContent = rule{"https://github.com/charmbracelet/crush/issues/1590", checkEach(checkNoReasoningContent)}

		// Ollama skips a developer message without an error. Its server rejects one, so that the loss fails a test.
		templateRoles = rule{
			"https://github.com/ollama/ollama, model/renderers; https://github.com/vllm-project/vllm/issues/41114",
			checkEach(checkTemplateRoles),
		}
		callsAnswered = rule{"the definition of a tool output in each API", checkCallsAnswered}
	)
	newService := func(id, profile string, wireAPI services.WireAPI, model string, style streamStyle, rules ...rule) Service {
		return Service{ID: id, Profile: profile, WireAPI: wireAPI, Model: model, style: style, rules: append(rules, callsAnswered)}
	}
	const chat, responses, anthropic = services.WireChat, services.WireResponses, services.WireAnthropic
	plain := streamStyle{callIDPrefix: "call_"}
	withReasoning := func(deltas func(string) []string) streamStyle {
		return streamStyle{callIDPrefix: "call_", reasoningDeltas: deltas}
	}
	return []Service{
		newService("openai-responses", "openai", responses, "gpt-5.5", plain, openAISchemas, storedItems),
		newService("openai-chat", "openai", chat, "gpt-5.5", plain, openAISchemas, toolCount, effort),
		newService("azure", "azure", responses, "my-deployment",
			streamStyle{callIDPrefix: "call_", hasLateEncryption: true}, openAISchemas, storedItems),
		newService("anthropic", "anthropic", anthropic, "claude-opus-5-6",
			streamStyle{callIDPrefix: "toolu_"}, anthropicSchemas, outputFormat, blockBinding),
		newService("gemini", "gemini", chat, "gemini-3.8-flash",
			streamStyle{callIDPrefix: "function-call-", hasGeminiCalls: true, hasArrayErrors: true}, geminiSchemas, thoughtSignature),
		newService("openrouter-claude", "openrouter", chat, "anthropic/claude-sonnet-4.6",
			withReasoning(streamSignedDetails), anthropicSchemas, reasoningDetails),
		newService("openrouter-gemini", "openrouter", chat, "google/gemini-3.8-flash",
			withReasoning(streamEncryptedDetails), geminiSchemas, reasoningDetails),
		newService("deepseek", "deepseek", chat, "deepseek-v4-pro",
			withReasoning(streamReasoningIn("reasoning_content")), reasoningContent),
		newService("mistral", "mistral", chat, "magistral-medium-latest",
			streamStyle{reasoningDeltas: streamThinkingParts}, shortCallIDs, roleAfterTool, noStreamOptions, noReasoningContent),
		newService("groq", "groq", chat, "openai/gpt-oss-120b", withReasoning(streamReasoningIn("reasoning")), toolCount),
		newService("ollama-responses", "ollama", responses, "qwen3.5", plain, templateRoles),
		newService("vllm", "generic", chat, "qwen3.5", withReasoning(streamReasoningIn("reasoning_content")), templateRoles),
	}
}

// FindService returns the service that has id. It panics if there is none.
func FindService(id string) Service {
	for _, service := range ListServices() {
		if service.ID == id {
			return service
		}
	}
	panic("providertest: unknown service " + id)
}
