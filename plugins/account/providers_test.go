package account_test

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"path/filepath"
	"testing"

	"spindle/internal/assert"
	"spindle/sdk/protocol"
	"spindle/sdk/sdktest"
	"spindle/sdk/sdktest/relay"
	"spindle/sdk/services"
)

const gatewayConfig = "model_provider = 'g'\n[model_providers.g]\nbase_url = 'http://127.0.0.1:1/v1/'\n"

func TestProvider_ReceivesOnlyItsCredential(t *testing.T) {
	t.Parallel()
	s := startHost(t, "{}", sdktest.Options{Env: []string{"GATEWAY=g-key", "TEAM=blue"}})
	s.login(newAPIKeyLogin("openai-key"))
	for table, expected := range map[string]string{
		"":                                `{}`,
		"requires_openai_auth = true":     `{"Authorization":"Bearer openai-key"}`,
		"experimental_bearer_token = 'b'": `{"Authorization":"Bearer b"}`,
		"env_key = 'GATEWAY'\nwire_api = 'chat'\nhttp_headers.authorization = 'x'\n" +
			"env_http_headers = {x-team = 'TEAM', x-none = 'UNSET'}": `{"Authorization":"Bearer g-key","X-Team":"blue"}`,
		"env_key = 'GATEWAY'\nwire_api = 'anthropic'": `{"Anthropic-Version":"2023-06-01","X-Api-Key":"g-key"}`,
	} {
		s.WriteConfig(gatewayConfig + table)
		assert.Equal(t, "headers", s.toJSON(s.getAccess("").Provider.Headers), expected)
	}
	s.WriteConfig(gatewayConfig + "request_max_retries = 0\nstream_max_retries = 999")
	access := s.getAccess("")
	assert.Equal(
		t,
		"base URL, request retries, stream retries, account",
		s.toJSON(access.Provider.BaseURL, access.Provider.RequestMaxRetries, access.Provider.StreamMaxRetries, s.readAccount()),
		`["http://127.0.0.1:1/v1",0,100,null]`,
	)
	s.assertAccessFails(access.Credential, services.KindCannotRefresh, "env_key")

	s.WriteConfig(gatewayConfig + "env_key = 'UNSET'\nenv_key_instructions = 'Ask the team.'")
	s.assertAccessFails("", services.KindNoCredentials, "Missing environment variable: `UNSET`")
	s.WriteConfig("model_provider = 'g'\nmodel_providers.g.env_key = 'GATEWAY'")
	s.assertAccessFails("", services.KindInvalidConfig, "no `base_url`")
	s.WriteConfig("model_provider = 'ollama'")
	assert.Equal(
		t,
		"base URL, headers",
		s.toJSON(s.getAccess("").Provider.BaseURL, s.getAccess("").Provider.Headers),
		`["http://localhost:11434/v1",{}]`,
	)
}

func TestProvider_TokenCommand(t *testing.T) {
	t.Parallel()
	s := startHost(
		t,
		"{}",
		sdktest.Options{
			Config: gatewayConfig + `auth = { command = "sh", args = ["-c", "printf x >> count; cat count"], timeout_ms = 60000 }`,
		},
	)
	first := s.getAccess("")
	assert.Equal(
		t,
		"tokens: first, cached, after a rejection, cached",
		s.toJSON(
			getBearerToken(first),
			getBearerToken(s.getAccess("")),
			getBearerToken(s.getAccess(first.Credential)),
			getBearerToken(s.getAccess(first.Credential)),
		),
		`["x","x","xx","xx"]`,
	)
	s.WriteConfig(gatewayConfig + `auth = { command = "sleep", args = ["600"], timeout_ms = 10 }`)
	s.assertAccessFails("", services.KindRefreshFailed, "deadline exceeded")
}

func TestModel_Properties(t *testing.T) {
	t.Parallel()
	s := startHost(t, "{}", sdktest.Options{})
	const catalog = `{"models":[{"slug":"own","context_window":9,` +
		`"supported_reasoning_levels":[{"effort":"low"}],"default_reasoning_level":"low"}]}`
	sdktest.WriteFile(t, filepath.Join(s.Home, "models.json"), catalog)
	for _, c := range []struct{ config, model, expected string }{
		{"", "gpt-5.5", `[true,272000,true,"medium"]`},
		{"", "anthropic/claude-x", `[true,200000,false,""]`},
		{"", "own", `[false,128000,false,""]`},
		{"model_context_window = 7\nmodel_reasoning_effort = 'high'\n", "own", `[true,7,true,"medium"]`},
		{"model_catalog_json = 'models.json'\n", "own", `[true,9,true,"low"]`},
	} {
		s.WriteConfig(c.config + gatewayConfig)
		access, err := s.tryAccess(c.model, "")
		sdktest.Must(t, err)
		assert.Equal(
			t,
			"known, context window, reasoning, default effort",
			s.toJSON(access.Model.Known, access.Model.ContextWindow, access.Model.Reasoning, access.Model.DefaultEffort),
			c.expected,
		)
	}
	assert.Equal(t, "catalog models", s.toJSON(s.listModels(protocol.ModelListParams{})), `["own"]`)
	for model, expected := range map[string]string{
		"claude-3-haiku": "4096", "claude-3-5-haiku": "8192", "claude-3-7-sonnet": "64000", "claude-opus-4-1": "32000",
	} {
		access, err := s.tryAccess(model, "")
		sdktest.Must(t, err)
		assert.Equal(t, "max output tokens", s.toJSON(access.Model.MaxOutputTokens), expected)
	}
}

func (s *server) listModels(params protocol.ModelListParams) (ids []string) {
	s.t.Helper()
	for i, model := range sdktest.Call(s, protocol.ModelList, params).Data {
		if model.IsDefault != (i == 0 && params.Cursor == nil) || len(model.SupportedReasoningEfforts) == 0 {
			s.t.Errorf("model %d: %+v", i, model)
		}
		ids = append(ids, model.ID)
	}
	return ids
}

func TestModelList_FromProvider(t *testing.T) {
	t.Parallel()
	provider := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		switch {
		case r.URL.Path == "/silent/models":
			<-r.Context().Done()
		case r.URL.Path == "/moved/models":
			http.Redirect(w, r, "/good/models", http.StatusFound)
		case r.URL.Path != "/good/models" || r.Header.Get("Authorization") != "Bearer b":
			fmt.Fprint(w, "<html>")
		case r.FormValue("after_id") == "":
			fmt.Fprint(w, `{"data":[{"id":"text-embedding"},{"id":"one"}],"has_more":true,"last_id":"one"}`)
		default:
			fmt.Fprint(w, `{"data":[{"id":"two"}],"models":[{"name":"two"}]}`)
		}
	}))
	t.Cleanup(provider.Close)
	s := startHost(t, "{}", sdktest.Options{})
	useProvider := func(model, path string) {
		s.WriteConfig(
			fmt.Sprintf(
				"%s\nmodel_provider = 'g'\n[model_providers.g]\nbase_url = '%s/%s'\nexperimental_bearer_token = 'b'",
				model,
				provider.URL,
				path,
			),
		)
	}
	getDefaultModel := func() (string, error) {
		config := sdktest.Call(s, protocol.ConfigRead, protocol.ConfigReadParams{}).Config
		return relay.Call(t.Context(), s.Client, services.AccountDefaultModel, services.AccessParams{Config: config, Provider: "g"})
	}

	useProvider("model = 'two'", "good")
	assert.Equal(t, "models", s.toJSON(s.listModels(protocol.ModelListParams{})), `["two","one"]`)
	assert.Equal(
		t,
		"second page with hidden models",
		s.toJSON(s.listModels(protocol.ModelListParams{IncludeHidden: new(true), Cursor: new("1"), Limit: new(int64(1))})),
		`["text-embedding"]`,
	)
	for _, path := range []string{"silent", "moved", "junk"} {
		useProvider("model = 'mine'", path)
		assert.Equal(t, "models after a failed listing", s.toJSON(s.listModels(protocol.ModelListParams{})), `["mine"]`)
	}
	useProvider("", "good")
	name, err := getDefaultModel()
	assert.Equal(t, "default model, error", s.toJSON(name, err), `["one",null]`)
	useProvider("", "junk")
	if _, err := getDefaultModel(); !protocol.HasKind(err, services.KindInvalidConfig) {
		t.Errorf("the error is %v, expected an invalid config error", err)
	}
	failure := sdktest.CallErrorKind(
		s,
		protocol.ModelList,
		protocol.ModelListParams{ModelProvider: new("gone")},
		"modelProviderNotConfigured",
		"not found",
	)
	assert.Equal(
		t,
		"error data",
		s.toJSON(failure.Data),
		`{"kind":"modelProviderNotConfigured","modelProvider":"gone","type":"modelProviderNotConfigured"}`,
	)
}

func TestProvider_Write(t *testing.T) {
	t.Parallel()
	s := startHost(t, "{}", sdktest.Options{})
	for _, c := range []struct{ patch, expected string }{
		{
			`"name":"My Gw","baseUrl":"http://127.0.0.1:1/v1","envKey":"K"`,
			`["my-gw",{"type":"customGateway","auth":{"mode":"environmentVariable","envKey":"K"}}]`,
		},
		{`"name":"My Gw","baseUrl":"http://127.0.0.1:1/v1"`, `["my-gw-2",{"type":"customGateway","auth":{"mode":"none"}}]`},
		{`"providerId":"my-gw","name":"Renamed"`, `["my-gw",{"type":"customGateway","auth":{"mode":"environmentVariable","envKey":"K"}}]`},
		{`"providerId":"my-gw","envKey":null`, `["my-gw",{"type":"customGateway","auth":{"mode":"none"}}]`},
		{`"providerId":"gone"`, `"configPathNotFound"`},
		{`"name":"x"`, `"configValidationError"`},
		{`"name":"x","baseUrl":"http://user:pass@127.0.0.1"`, `"configValidationError"`},
		{`"providerId":"my-gw","envKey":"sk-pasted"`, `"configValidationError"`},
	} {
		result, failure := s.CallJSON(protocol.ModelProviderConfigWrite.Name, `{"settings":{"type":"customGateway",`+c.patch+`}}`)
		if written := protocol.Member(result, "provider"); failure == nil {
			assert.Equal(
				t,
				"provider id, settings",
				s.toJSON(protocol.Member(written, "id"), protocol.Member(written, "settings")),
				c.expected,
			)
		} else {
			assert.Equal(t, "error code", s.toJSON(protocol.Member(failure.Data, "config_write_error_code")), c.expected)
		}
	}
	sdktest.CallErrorKind(
		s,
		protocol.ModelProviderDefaultSet,
		protocol.ModelProviderDefaultSetParams{ProviderID: "gone"},
		services.WriteInvalid,
		"Model provider `gone` is not configured.",
	)
	assert.Equal(
		t,
		"capabilities",
		s.toJSON(sdktest.Call(s, protocol.ModelProviderCapabilitiesRead, protocol.ModelProviderCapabilitiesReadParams{})),
		`{"imageGeneration":false,"webSearch":true}`,
	)
	sdktest.Call(s, protocol.ModelProviderDefaultSet, protocol.ModelProviderDefaultSetParams{ProviderID: "my-gw"})
	listed := sdktest.Call(s, protocol.ModelProviderList, protocol.ModelProviderListParams{})
	assert.Equal(
		t,
		"default id, first name, first is editable, last id, last is editable",
		s.toJSON(listed.DefaultProviderID, listed.Data[0].Name, listed.Data[0].CanEdit, listed.Data[2].ID, listed.Data[2].CanEdit),
		`["my-gw","Renamed",true,"openai",false]`,
	)
}
