package model

import "spindle/sdk/protocol"

// This file has the types that OpenAI's Responses and Chat Completions APIs share.

// SchemaFormat constrains the model's final message to a JSON Schema.
type SchemaFormat struct {
	Type   string       `json:"type,omitzero"`
	Name   string       `json:"name"`
	Strict bool         `json:"strict"`
	Schema protocol.Raw `json:"schema"`
}

// NewSchemaFormat returns a strict format for schema. Its Type is empty.
func NewSchemaFormat(schema protocol.Raw) *SchemaFormat {
	return &SchemaFormat{Name: "output_schema", Strict: true, Schema: schema}
}

// TokenDetails is the breakdown of an input or output token count.
type TokenDetails struct {
	Cached     int64 `json:"cached_tokens"`
	CacheWrite int64 `json:"cache_write_tokens"`
	Reasoning  int64 `json:"reasoning_tokens"`
}

// NewUsage returns the usage of a response. Each token count includes its details.
func NewUsage(inputTokens, outputTokens int64, inputDetails, outputDetails TokenDetails) *protocol.TokenUsageBreakdown {
	return &protocol.TokenUsageBreakdown{
		InputTokens: inputTokens, CachedInputTokens: inputDetails.Cached, CacheWriteInputTokens: inputDetails.CacheWrite,
		OutputTokens: outputTokens, ReasoningOutputTokens: outputDetails.Reasoning, TotalTokens: inputTokens + outputTokens,
	}
}
