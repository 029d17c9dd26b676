package account

import (
	"context"
	"fmt"
	"net/url"
	"slices"
	"strings"
	"time"

	"spindle/sdk/protocol"
	"spindle/sdk/services"
)

const (
	ollamaLoadTimeout = 5 * time.Minute

	// minUsefulContext is the token count that fits the instructions, the tool definitions and a few tool outputs.
	minUsefulContext = 16_384
)

func isOllama(endpoint services.Provider, entry catalogEntry) bool {
	return endpoint.ID == services.ProviderOllama || strings.Contains(endpoint.BaseURL, ":11434") || entry.Owner == "library"
}

// applyOllamaContext limits info to the context with which Ollama runs the model. That is a setting of the server, which no
// request of the compatible APIs can raise, and Ollama truncates a longer prompt without an error.
func applyOllamaContext(ctx context.Context, endpoint services.Provider, name string, configuredWindow int64, info *services.ModelInfo) {
	info.TruncatesInput = true
	loadedWindow := getOllamaContext(ctx, endpoint, name)
	if loadedWindow == 0 { // a request without a prompt only loads the model, which the turn would do anyway
		loadCtx, cancel := context.WithTimeout(ctx, ollamaLoadTimeout)
		defer cancel()
		body := protocol.MustMarshal(struct {
			Model string `json:"model"`
		}{name})
		err := fetchJSON(loadCtx, endpoint, getServerRoot(endpoint)+"/api/generate", url.Values{}, body, new(protocol.Raw))
		if err != nil {
			return // the turn's own request reports the cause
		}
		loadedWindow = getOllamaContext(ctx, endpoint, name)
	}
	if loadedWindow == 0 {
		return
	}
	info.Known, info.ContextWindow = true, loadedWindow
	if configuredWindow > 0 {
		info.ContextWindow = min(configuredWindow, loadedWindow)
	}
	if loadedWindow < max(configuredWindow, minUsefulContext) {
		info.Warning = fmt.Sprintf("Ollama runs `%s` with a context of only %d tokens. Restart Ollama with a larger "+
			"OLLAMA_CONTEXT_LENGTH, such as 65536; model_context_window cannot raise it.", name, loadedWindow)
	}
}

// getOllamaContext returns 0 unless the named model is loaded.
func getOllamaContext(ctx context.Context, endpoint services.Provider, name string) int64 {
	type loadedModel struct {
		Name          string `json:"name"`
		ContextLength int64  `json:"context_length"`
	}
	var status struct {
		Models []loadedModel `json:"models"`
	}
	ctx, cancel := context.WithTimeout(ctx, listingTimeout)
	defer cancel()
	_ = fetchJSON(ctx, endpoint, getServerRoot(endpoint)+"/api/ps", url.Values{}, nil, &status) // an error leaves Models empty
	index := slices.IndexFunc(status.Models, func(model loadedModel) bool { return isSameModel(model.Name, name) })
	if index < 0 {
		return 0
	}
	return status.Models[index].ContextLength
}

// isSameModel reports whether listed equals name, with or without Ollama's default tag ":latest".
func isSameModel(listed, name string) bool { return listed == name || listed == name+":latest" }

// getLlamaServerContext returns the context of one slot, for versions of llama-server that omit it from their model list.
func getLlamaServerContext(ctx context.Context, endpoint services.Provider) int64 {
	var properties struct {
		Settings struct {
			ContextLength int64 `json:"n_ctx"`
		} `json:"default_generation_settings"`
	}
	ctx, cancel := context.WithTimeout(ctx, listingTimeout)
	defer cancel()
	_ = fetchJSON(ctx, endpoint, getServerRoot(endpoint)+"/props", url.Values{}, nil, &properties) // an error leaves the length 0
	return properties.Settings.ContextLength
}
