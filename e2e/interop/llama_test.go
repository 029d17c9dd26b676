//go:build interop

package interop

import (
	"bytes"
	"fmt"
	"image"
	"image/png"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"spindle/internal/assert"
	"spindle/sdk/protocol"
	"spindle/sdk/sdktest"
)

var llamaAPIs = []string{"responses", "chat", "anthropic"}

// startLlama serves a toy model, and returns a config.toml with a provider for each API, named after it.
func startLlama(t *testing.T, reply ...string) string {
	t.Helper()
	dir := t.TempDir()
	sdktest.WriteFile(t, filepath.Join(dir, "toy.gguf"), string(buildToyModel(reply...)))
	address := findFreeAddress(t)
	server := exec.CommandContext(t.Context(), getLlamaServerBinary(t), "--model", filepath.Join(dir, "toy.gguf"), "--jinja",
		"--host", "127.0.0.1", "--port", fmt.Sprint(address.Port), "--threads", "1", "--parallel", "1", "--ctx-size", "65536",
		"--api-key", "toy-key")
	startModelServer(t, server, "http://"+address.String()+"/health")

	config := "model = \"toy\"\nmodel_provider = \"responses\"\napproval_policy = \"never\"\nsandbox_mode = \"danger-full-access\"\n"
	for _, api := range llamaAPIs {
		config += fmt.Sprintf(
			"[model_providers.%[1]s]\nname = %[1]q\nwire_api = %[1]q\n"+
				"base_url = \"http://%s/v1\"\nexperimental_bearer_token = \"toy-key\"\n",
			api,
			address,
		)
	}
	return config
}

func tokenizeToolCall(name, arguments string) []string {
	return []string{
		"<tool_call>",
		"\n{\"name\":▁\"" + name + "\",",
		"▁\"arguments\":▁" + strings.ReplaceAll(arguments, " ", "▁") + "}\n",
		"</tool_call>",
	}
}

// interruptToyTurn interrupts a turn in which the model calls a tool indefinitely, and checks that no error was reported.
func interruptToyTurn(t *testing.T, server *sdktest.Server, threadID, turnID string) {
	t.Helper()
	sdktest.Call(server, protocol.TurnInterrupt, protocol.TurnInterruptParams{ThreadID: threadID, TurnID: turnID})
	if turn, errors := server.AwaitTurn(
		turnID,
	), sdktest.Notifications(
		server,
		protocol.ErrorEvent,
	); turn.Status != protocol.TurnStatusInterrupted ||
		len(errors) > 0 {
		t.Fatalf("the turn ended %s, after the errors %s", turn.Status, sdktest.JSON(t, errors))
	}
}

// One history is sent through every API, and then through the first again.
func TestLlama_RunsCommands(t *testing.T) {
	server := sdktest.Start(t, sdktest.Options{Config: startLlama(t, tokenizeToolCall("exec_command", `{"cmd": "echo toy"}`)...)})
	threadID := server.StartThread(protocol.ThreadStartParams{})
	for i, api := range append(llamaAPIs, llamaAPIs[0]) {
		if i > 0 {
			fork := sdktest.Call(server, protocol.ThreadFork, protocol.ThreadForkParams{ThreadID: threadID, ModelProvider: &api})
			threadID = fork.Thread.ID
			if fork.ModelProvider != api {
				t.Fatalf("the fork uses %s, expected %s", fork.ModelProvider, api)
			}
		}
		turnID := server.StartTurn(threadID, "Run something.")
		// A second command proves that the server accepted the output of the first.
		for range 2 {
			sdktest.Await(server, protocol.ItemCompletedEvent, func(n protocol.ItemCompletedNotification) bool {
				command, ok := n.Item.(*protocol.ThreadItemCommandExecution)
				return ok && n.TurnID == turnID && strings.HasSuffix(protocol.Deref(command.AggregatedOutput), "toy\n")
			})
		}
		interruptToyTurn(t, server, threadID, turnID)
	}
}

func TestLlama_CallsNamespacedTools(t *testing.T) {
	server := sdktest.Start(t, sdktest.Options{Config: startLlama(t, tokenizeToolCall("tickets__find", `{"id": 7}`)...)})
	var tools []protocol.DynamicToolSpec
	assert.NoError(t, protocol.Decode([]byte(`[{"type":"namespace","name":"tickets","description":"Tickets.","tools":[
		{"type":"function","name":"find","description":"Finds one.",
		"inputSchema":{"type":"object","properties":{"id":{"type":"integer"}}}}]}]`), &tools))
	var found protocol.DynamicToolCallResponse
	assert.NoError(t, protocol.Decode([]byte(`{"success":true,"contentItems":[{"type":"inputText","text":"found"}]}`), &found))
	for _, api := range llamaAPIs {
		threadID := server.StartThread(protocol.ThreadStartParams{ModelProvider: &api, DynamicTools: tools})
		turnID := server.StartTurn(threadID, "Find it.")
		call := sdktest.AwaitRequest(server, protocol.ItemToolCall)
		if p := call.Params; protocol.Deref(p.Namespace) != "tickets" || p.Tool != "find" ||
			string(protocol.Member(p.Arguments, "id")) != "7" {
			t.Errorf("%s called %s", api, sdktest.JSON(t, p))
		}
		call.Answer(found)
		sdktest.AwaitRequest(server, protocol.ItemToolCall)
		interruptToyTurn(t, server, threadID, turnID)
	}
}

func TestLlama_StreamsText(t *testing.T) {
	server := sdktest.Start(t, sdktest.Options{Config: startLlama(t, "Hello", "▁from", "▁the", "▁toy.")})
	for _, api := range llamaAPIs {
		threadID := server.StartThread(protocol.ThreadStartParams{ModelProvider: &api})
		for range 2 {
			turn := server.RunTurn(threadID, "Say hello.")
			assert.Contains(t, sdktest.JSON(t, turn.Items), `"Hello from the toy."`)
		}
		// The second turn hits the server's prompt cache only if the history was not rewritten.
		seen := sdktest.Notifications(server, protocol.ThreadTokenUsageUpdatedEvent)
		if used := seen[len(seen)-1].TokenUsage.Last; used.OutputTokens == 0 || used.CachedInputTokens <= used.InputTokens*9/10 {
			t.Errorf("%s used %+v", api, used)
		}
	}
}

func TestLlama_ImageInputUnsupported(t *testing.T) {
	server := sdktest.Start(t, sdktest.Options{Config: startLlama(t, "Hello.")})
	var imageData bytes.Buffer
	assert.NoError(t, png.Encode(&imageData, image.NewGray(image.Rect(0, 0, 8, 8))))
	path := filepath.Join(server.Work, "image.png")
	sdktest.WriteFile(t, path, imageData.String())
	for _, api := range llamaAPIs {
		threadID := server.StartThread(protocol.ThreadStartParams{ModelProvider: &api})
		started := sdktest.Call(server, protocol.TurnStart,
			protocol.TurnStartParams{ThreadID: threadID, Input: []protocol.UserInput{&protocol.UserInputLocalImage{Path: path}}})
		if turn := server.AwaitTurn(started.Turn.ID); turn.Status != protocol.TurnStatusCompleted {
			t.Fatalf("%s: the turn ended %s", api, sdktest.JSON(t, turn.Error))
		}
		sdktest.Await(server, protocol.WarningEvent, func(warning protocol.WarningNotification) bool {
			return protocol.Deref(warning.ThreadID) == threadID && strings.Contains(warning.Message, "image input is not supported")
		})
	}
}
