package realtime

import (
	"cmp"
	"context"
	_ "embed"
	"errors"
	"fmt"
	"slices"
	"strings"

	"spindle/sdk"
	"spindle/sdk/protocol"
	"spindle/sdk/services"
)

const (
	defaultModel  = "gpt-realtime-1.5"
	sampleRate    = 24000
	agentToolName = "background_agent"

	// These prefixes identify the author of a message to the voice model; see instructions.md.
	userPrefix    = "[USER] "
	backendPrefix = "[BACKEND] "

	// maxContextBytes limits the thread history that the voice model receives at the start of a session.
	maxContextBytes = 8 << 10
)

//go:embed instructions.md
var instructions string

// config is this package's part of config.toml.
type config struct {
	BaseURL  string  `json:"experimental_realtime_ws_base_url"`
	Model    string  `json:"experimental_realtime_ws_model"`
	Prompt   string  `json:"experimental_realtime_ws_backend_prompt"`
	Context  *string `json:"experimental_realtime_ws_startup_context"`
	Realtime struct {
		Voice protocol.RealtimeVoice `json:"voice"`
	} `json:"realtime"`
}

// getVoices returns the voices of every API version, since clients select from the list by version.
func getVoices() protocol.RealtimeVoicesList {
	v1 := []protocol.RealtimeVoice{"juniper", "maple", "spruce", "ember", "vale", "breeze", "arbor", "sol", "cove"}
	return protocol.RealtimeVoicesList{
		V1: v1, DefaultV1: protocol.RealtimeVoiceCove,
		V2:        []protocol.RealtimeVoice{"alloy", "ash", "ballad", "coral", "echo", "sage", "shimmer", "verse", "marin", "cedar"},
		DefaultV2: protocol.RealtimeVoiceMarin,
		V3: slices.Concat(v1, []protocol.RealtimeVoice{
			"marin", "aube", "bubbie", "haetsal", "hanul", "himari", "leher", "miko", "neer", "porto", "rindo", "rio", "rivage", "selva",
			"sonna", "tinta", "viola",
		}),
	}
}

func listVoices(context.Context, *sdk.Call, protocol.ThreadRealtimeListVoicesParams) (protocol.ThreadRealtimeListVoicesResponse, error) {
	return protocol.ThreadRealtimeListVoicesResponse{Voices: getVoices()}, nil
}

func validateStartParams(params protocol.ThreadRealtimeStartParams) error {
	if _, isWebSocket := params.Transport.(*protocol.ThreadRealtimeStartTransportWebsocket); params.Transport != nil && !isWebSocket {
		return errors.New("only the websocket transport is supported for realtime")
	}
	if version := params.Version; version != nil && *version != protocol.RealtimeConversationVersionV2 {
		return fmt.Errorf("realtime %s is not supported; use v2", *version)
	}
	if len(params.InitialItems) > 0 {
		return errors.New("initial realtime items require realtime v3")
	}
	return nil
}

func includesStartupContext(params protocol.ThreadRealtimeStartParams) bool {
	return params.IncludeStartupContext == nil || *params.IncludeStartupContext
}

const (
	audioSettingsFormat = `{"input":{"format":{"type":"audio/pcm","rate":%[1]d},"noise_reduction":{"type":"near_field"},` +
		`"transcription":{"model":"gpt-4o-mini-transcribe"},` +
		`"turn_detection":{"type":"server_vad","interrupt_response":true,"create_response":true,"silence_duration_ms":500}},` +
		`"output":{"format":{"type":"audio/pcm","rate":%[1]d},"voice":%[2]q}}`

	toolDeclarations = `[{"type":"function","name":"` + agentToolName + `",` +
		`"description":"Give a task or question to the coding agent. If it is already working, this redirects it.",` +
		`"parameters":{"type":"object","properties":{"prompt":{"type":"string",` +
		`"description":"What the developer asked, as they put it."}},"required":["prompt"]}}]`
)

type sessionSettings struct {
	Type         string                            `json:"type"`
	Instructions string                            `json:"instructions"`
	Modalities   []protocol.RealtimeOutputModality `json:"output_modalities"`
	Audio        protocol.Raw                      `json:"audio"`
	Tools        protocol.Raw                      `json:"tools"`
	ToolChoice   string                            `json:"tool_choice"`
}

func newSettings(params protocol.ThreadRealtimeStartParams, c config, thread services.ThreadState) (*sessionSettings, error) {
	voice := cmp.Or(c.Realtime.Voice, getVoices().DefaultV2)
	if !slices.Contains(getVoices().V2, voice) {
		return nil, fmt.Errorf("realtime voice `%s` is not supported for v2; choose from %v", voice, getVoices().V2)
	}
	prompt := cmp.Or(c.Prompt, protocol.Deref(params.Prompt), instructions)
	if includesStartupContext(params) {
		prompt += "\n\n" + *cmp.Or(c.Context, new(formatThreadContext(thread)))
	}
	return &sessionSettings{
		Type: "realtime", Instructions: strings.TrimSpace(prompt), Modalities: []protocol.RealtimeOutputModality{params.OutputModality},
		Audio: fmt.Appendf(nil, audioSettingsFormat, sampleRate, voice), Tools: protocol.Raw(toolDeclarations), ToolChoice: "auto",
	}, nil
}

// formatThreadContext returns the working directory and the latest user and assistant messages.
func formatThreadContext(thread services.ThreadState) string {
	var lines []string
	remainingBytes := maxContextBytes
	for _, raw := range slices.Backward(thread.History.Items) {
		var message conversationItem
		decodeErr := protocol.Unmarshal(raw, &message)
		if decodeErr != nil || message.Role != "user" && message.Role != "assistant" {
			continue
		}
		for _, part := range slices.Backward(message.Content) {
			// Text that starts with a tag is context for the agent, not part of the conversation.
			line := message.Role + ": " + part.Text
			if part.Text != "" && part.Text[0] != '<' && remainingBytes > 0 {
				lines = append(lines, line[:min(len(line), remainingBytes)])
				remainingBytes -= len(line)
			}
		}
		if remainingBytes <= 0 {
			break
		}
	}
	text := "The project is in " + thread.Settings.Cwd + "."
	if len(lines) > 0 {
		slices.Reverse(lines)
		text += " The developer and the agent last said:\n" + strings.Join(lines, "\n")
	}
	return text
}
