//go:build interop

package interop

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"spindle/internal/assert"
	"spindle/sdk/protocol"
	"spindle/sdk/sdktest"
)

// startOllama serves a toy model with a context of contextLength tokens, and returns a config.toml that uses it through the
// built-in provider. The model's renderer drops every message with the developer role.
func startOllama(t *testing.T, contextLength int) (config, baseURL string) {
	t.Helper()
	dir, address := t.TempDir(), findFreeAddress(t)
	sdktest.WriteFile(t, filepath.Join(dir, "toy.gguf"), string(buildToyModel("Hello", "▁from", "▁the", "▁toy.")))
	// The renderer builds the prompt. The template only declares that the model supports tools.
	const modelfile = "FROM ./toy.gguf\nRENDERER qwen3.5\nTEMPLATE {{ .Tools }}{{ .Prompt }}\nPARAMETER num_thread 1\n"
	sdktest.WriteFile(t, filepath.Join(dir, "Modelfile"), modelfile)
	newCommand := func(args ...string) *exec.Cmd {
		command := exec.CommandContext(t.Context(), requireEnv(t, "SPINDLE_OLLAMA"), args...)
		command.Dir = dir
		command.Env = []string{
			"HOME=" + dir, "OLLAMA_HOST=" + address.String(), "OLLAMA_NO_CLOUD=1", fmt.Sprint("OLLAMA_CONTEXT_LENGTH=", contextLength),
		}
		return command
	}
	startModelServer(t, newCommand("serve"), "http://"+address.String()+"/api/version")
	if output, err := newCommand("create", "toy").CombinedOutput(); err != nil {
		t.Fatalf("ollama create: %v\n%s", err, output)
	}
	baseURL = "http://" + address.String() + "/v1"
	return fmt.Sprintf("model = 'toy'\nmodel_provider = 'ollama'\n[model_providers.ollama]\nbase_url = %q\n", baseURL), baseURL
}

// runToyTurn runs the first turn of a new thread, and returns its token usage.
func runToyTurn(t *testing.T, server *sdktest.Server, params protocol.ThreadStartParams) protocol.ThreadTokenUsage {
	t.Helper()
	turn := server.RunTurn(server.StartThread(params), "Say hello.")
	assert.Contains(t, sdktest.JSON(t, turn.Items), `"Hello from the toy."`)
	notifications := sdktest.Notifications(server, protocol.ThreadTokenUsageUpdatedEvent)
	return notifications[len(notifications)-1].TokenUsage
}

// measureInstructionTokens returns the growth of the server's input token count when the base instructions grow by 1,000
// bytes, the developer instructions by 200 and AGENTS.md by 30. The toy model has one token for each byte.
func measureInstructionTokens(t *testing.T, server *sdktest.Server, provider string) int64 {
	t.Helper()
	var tokenCounts [2]int64
	for factor := range tokenCounts {
		sdktest.WriteFile(t, filepath.Join(server.Work, "AGENTS.md"), strings.Repeat("a", 1+30*factor))
		tokenCounts[factor] = runToyTurn(t, server, protocol.ThreadStartParams{
			ModelProvider:         &provider,
			BaseInstructions:      new(strings.Repeat("b", 1+1000*factor)),
			DeveloperInstructions: new(strings.Repeat("d", 1+200*factor)),
		}).Last.InputTokens
	}
	return tokenCounts[1] - tokenCounts[0]
}

func runToyDoctor(t *testing.T, server *sdktest.Server) string {
	t.Helper()
	doctor := exec.CommandContext(t.Context(), sdktest.Binary(t), "doctor")
	doctor.Dir, doctor.Env = server.Work, append(os.Environ(), "HOME="+t.TempDir(), "CODEX_HOME="+server.Home)
	output, err := doctor.CombinedOutput()
	if err != nil {
		t.Fatalf("spindle doctor: %v\n%s", err, output)
	}
	return string(output)
}

func TestOllama_ReceivesWholeInstructions(t *testing.T) {
	config, baseURL := startOllama(t, 32768)
	const table = "[model_providers.%s]\nname = 'Ollama'\nbase_url = %q\n%s\n"
	config += fmt.Sprintf(table, "chat", baseURL, "wire_api = 'chat'") +
		fmt.Sprintf(table, "control", baseURL, "wire_api = 'responses'\nprofile.developer_role = true")
	server := sdktest.Start(t, sdktest.Options{Config: config})
	for _, provider := range []string{"ollama", "chat"} {
		assert.Equal(t, "added tokens with "+provider, measureInstructionTokens(t, server, provider), 1230)
	}
	assert.Equal(t, "added tokens with the developer role", measureInstructionTokens(t, server, "control"), 30)
	assert.NotContains(t, sdktest.JSON(t, sdktest.Notifications(server, protocol.WarningEvent)), "OLLAMA_CONTEXT_LENGTH")
	assert.Contains(t, runToyDoctor(t, server), "toy from ollama, with a context of 32768 tokens")
}

func TestOllama_ReportsSmallContext(t *testing.T) {
	config, _ := startOllama(t, 4096)
	server := sdktest.Start(t, sdktest.Options{Config: config})
	// The model is not loaded yet, so Ollama reports no context length until doctor loads it.
	assert.Contains(t, runToyDoctor(t, server), "toy from ollama, with a context of 4096 tokens", "OLLAMA_CONTEXT_LENGTH")
	usage := runToyTurn(t, server, protocol.ThreadStartParams{})
	assert.Equal(t, "modelContextWindow", protocol.Deref(usage.ModelContextWindow), 4096*95/100)
	assert.Contains(t, sdktest.JSON(t, sdktest.Notifications(server, protocol.WarningEvent)),
		"a context of only 4096 tokens", "OLLAMA_CONTEXT_LENGTH", "Ollama has truncated it")
}

func TestLlama_ReceivesWholeInstructions(t *testing.T) {
	server := sdktest.Start(t, sdktest.Options{Config: startLlama(t, "Hello", "▁from", "▁the", "▁toy.")})
	for _, api := range llamaAPIs {
		assert.Equal(t, "added tokens with "+api, measureInstructionTokens(t, server, api), 1230)
	}
	assert.Contains(t, runToyDoctor(t, server), "with a context of 65536 tokens")
}
