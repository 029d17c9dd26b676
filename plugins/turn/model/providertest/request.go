package providertest

import (
	"cmp"
	"net/http"

	"spindle/sdk/protocol"
)

// Request is a request in any of the three APIs.
type Request struct {
	Header http.Header
	Body   protocol.Raw

	fields struct {
		Tools           []tool       `json:"tools"`
		System          protocol.Raw `json:"system"`
		Messages        []message    `json:"messages"`
		Input           []message    `json:"input"`
		ReasoningEffort string       `json:"reasoning_effort"`
	}
	signatures map[string]signedState // those that the server has issued; valid only while the rules run
}

// signedState is what a server binds a signature to.
type signedState struct {
	callIDs []string
	prefix  string // the tools and the system prompt
}

type tool struct {
	Name        string       `json:"name"`
	Parameters  protocol.Raw `json:"parameters"`
	InputSchema protocol.Raw `json:"input_schema"`
	Function    *tool        `json:"function"`
}

// message is a message, or an input item of the Responses API.
type message struct {
	Type             string       `json:"type"`
	ID               string       `json:"id"`
	Role             string       `json:"role"`
	Content          protocol.Raw `json:"content"`
	Output           protocol.Raw `json:"output"`
	CallID           string       `json:"call_id"`
	EncryptedContent string       `json:"encrypted_content"`

	ToolCallID string `json:"tool_call_id"`
	ToolCalls  []struct {
		ID           string `json:"id"`
		ExtraContent struct {
			Google struct {
				Signature string `json:"thought_signature"`
			} `json:"google"`
		} `json:"extra_content"`
	} `json:"tool_calls"`
	ReasoningContent *string `json:"reasoning_content"`
	ReasoningDetails []block `json:"reasoning_details"`
}

// block is a content block, or an element of reasoning_details.
type block struct {
	Type      string `json:"type"`
	ID        string `json:"id"`
	ToolUseID string `json:"tool_use_id"`
	Text      string `json:"text"`
	Data      string `json:"data"`
	Signature string `json:"signature"`
}

func (m message) listBlocks() (blocks []block) {
	_ = protocol.Unmarshal(m.Content, &blocks) // content that is a string has no blocks
	return blocks
}

// listTools returns the declared functions, each with its schema in Parameters.
func (r *Request) listTools() (tools []tool) {
	for _, declaration := range r.fields.Tools {
		function := *cmp.Or(declaration.Function, &declaration)
		if function.Parameters == nil {
			function.Parameters = function.InputSchema
		}
		if function.Parameters != nil {
			tools = append(tools, function)
		}
	}
	return tools
}

// ListToolNames returns the names of the declared functions.
func (r *Request) ListToolNames() (names []string) {
	for _, function := range r.listTools() {
		names = append(names, function.Name)
	}
	return names
}

// formatPrefix returns the part of the request that precedes the messages in the prompt.
func (r *Request) formatPrefix() string {
	return string(protocol.Member(r.Body, "tools")) + string(r.fields.System)
}

// lookupMember returns the value at a path of member names in the body, or nil.
func (r *Request) lookupMember(path ...string) protocol.Raw {
	value := r.Body
	for _, name := range path {
		value = protocol.Member(value, name)
	}
	return value
}
