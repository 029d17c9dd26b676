package model_test

import (
	"fmt"
	"testing"

	"spindle/internal/assert"
	"spindle/plugins/turn/model"
	"spindle/plugins/turn/model/providertest"
	"spindle/sdk/protocol"
	"spindle/sdk/services"
)

func selectProfile(id, baseURL, modelName, configured string) (model.Profile, error) {
	provider := services.Provider{ID: id, WireAPI: services.WireChat, BaseURL: baseURL, Profile: protocol.Raw(configured)}
	return model.SelectProfile(services.Access{Provider: provider}, modelName)
}

func TestSelectProfile_Name(t *testing.T) {
	for _, test := range []struct{ id, baseURL, configured, expected string }{
		{"p", "https://API.mistral.ai/v1", "", "mistral"},
		{"p", "https://team.openai.azure.com/openai/v1", "", "azure"},
		{"p", "http://gpu-host:11434/v1", "", "ollama"},
		{"p", "https://notmistral.ai/v1", "", "generic"},
		{"p", "https://proxy.test/api.mistral.ai", "", "generic"},
		{"groq", "https://proxy.test", "", "groq"},
		{"openai", "https://openrouter.ai/api/v1", "", "openrouter"},
		{"groq", "https://api.groq.com/openai/v1", `{"name":"deepseek"}`, "deepseek"},
	} {
		profile, err := selectProfile(test.id, test.baseURL, "m", test.configured)
		assert.NoError(t, err)
		assert.Equal(t, "profile of "+test.baseURL, profile.Name, test.expected)
	}
}

func TestSelectProfile_ModelVersions(t *testing.T) {
	for name, expected := range map[string]bool{"gpt-5.4": true, "gpt-6-luna": true, "gpt-5.2": false, "gpt-5-2025-08-07": false} {
		profile, err := selectProfile("openai", "", name, "")
		assert.NoError(t, err)
		assert.Equal(t, "NoEffortWithTools of "+name, profile.NoEffortWithTools, expected)
	}
}

func TestSelectProfile_Overrides(t *testing.T) {
	profile, err := selectProfile("mistral", "", "m", `{"assistant_after_tool":false,"max_tools":5,"overflow_texts":["Too*Big"]}`)
	assert.NoError(t, err)
	assert.Equal(t, "rules", profile.Rules, model.Rules{CallIDs: model.CallIDsAlphanumeric9, NoStreamOptions: true, MaxTools: 5})
	assert.Equal(t, "configured overflow text", profile.IsOverflow("too very big"), true)
	assert.Equal(t, "its parts in another order", profile.IsOverflow("big, too"), false)

	for configured, expected := range map[string]string{
		`{"name":"mistrel"}`: `"mistral"`, `{"max_tool":1}`: "max_tool", `{"max_tools":-1}`: "-1", `{"cache_marks":"yes"}`: "cache_marks",
	} {
		_, err = selectProfile("p", "", "m", configured)
		assert.Contains(t, fmt.Sprint(err), "[model_providers.p.profile]", expected)
	}
}

// Each server must reject the request that its profile prevents, or the tests that pass against it show nothing.
func TestProfile_IsNeededByStrictServer(t *testing.T) {
	for _, test := range []struct{ service, override, expected string }{
		{"openai-chat", `"max_tools":0`, "array too long"},
		{"openai-chat", `"no_effort_with_tools":false`, "reasoning_effort"},
		{"azure", `"late_encrypted_content":false,"encrypted_items":false`, "not found"},
		{"anthropic", `"tool_schema":"standard"`, "Property keys"},
		{"anthropic", `"output_schema":"standard"`, "'minimum'"},
		{"anthropic", `"drop_stale_thinking":false`, "different conversation"},
		{"gemini", `"tool_schema":"standard"`, "function_declarations[0]"},
		{"gemini", `"call_signatures":false`, "thought_signature"},
		{"openrouter-gemini", `"reasoning_replay":"none"`, "reasoning_details"},
		{"deepseek", `"reasoning_replay":"own"`, "must be passed back"},
		{"mistral", `"call_ids":"any"`, "length of 9"},
		{"mistral", `"assistant_after_tool":false`, "after role 'tool'"},
		{"mistral", `"no_stream_options":false`, "stream_options"},
		{"groq", `"max_tools":0`, "array too long"},
		{"ollama-responses", `"developer_role":true`, "developer"},
	} {
		assert.Equal(t, "rejections by "+test.service, listRejections(t, test.service, ""), nil)
		assert.Contains(t, fmt.Sprint(listRejections(t, test.service, ","+test.override)), test.expected)
	}
}

// listRejections sends two requests that use every feature, with a change of the instructions between them.
func listRejections(t *testing.T, serviceID, overrides string) []string {
	server := providertest.Start(t, providertest.FindService(serviceID))
	server.Enqueue(providertest.Reply{Calls: []string{"run"}})
	f := newUnconnectedFixture(t, server.WireAPI, nil)
	f.access, f.request.Model = server.NewAccess(), server.Model
	f.access.Provider.Profile = protocol.Raw(fmt.Sprintf(`{"name":%q%s}`, server.Profile, overrides))
	f.request.OutputSchema = protocol.Raw(`{"type":"integer","minimum":1}`)
	f.request.Tools = []model.Tool{{Name: "run", Parameters: protocol.Raw(`{"properties":{"$top":{"type":"string"}}}`)}}
	for i := range 130 {
		f.request.Tools = append(f.request.Tools, model.Tool{Namespace: "mcp__a", Name: fmt.Sprint("tool", i)})
	}
	f.appendInput(newCall("foreign"), newCallOutput("foreign", "ok"), newUserMessage("go on"))
	for _, instructions := range []string{"Be brief.", "Be thorough."} {
		f.request.Instructions = instructions
		_, _ = client.Stream(t.Context(), f) // the server records each rejection
	}
	return server.ListRejections()
}
