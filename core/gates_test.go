package core_test

import (
	"regexp"
	"testing"

	"spindle/core/internal/probe"
	"spindle/internal/assert"
	"spindle/sdk/client"
	"spindle/sdk/protocol"
	"spindle/sdk/sdktest"
)

func TestGate_Initialize(t *testing.T) {
	t.Parallel()
	s := sdktest.Start(t, sdktest.Options{HostConfig: expandConfig(t, probeConfig), SkipInitialize: true})
	s.CallJSONErrorKind("probe/echo", `{"text":7}`, protocol.KindNotInitialized, "Not initialized")
	s.CallJSONErrorKind("initialize", "", protocol.KindInvalidParams, "missing field `params`")
	s.CallJSONErrorKind("initialize", `{"clientInfo":{"name":"a\nb","version":"1"}}`,
		protocol.KindInvalidParams, "Must be a valid HTTP header value.")

	response, err := s.Client.Initialize(t.Context(), "editor", "9.8.7")
	assert.NoError(t, err)
	firstVersion := regexp.MustCompile(`\d+\.\d+\.\d+`).FindString(response.UserAgent)
	assert.Equal(t, "the first version in the user agent", firstVersion, protocol.Version)
	assert.Equal(t, "the home", response.CodexHome, s.Home)
	s.CallJSONErrorKind("initialize", `{"clientInfo":{"name":"other","version":"1"}}`,
		protocol.KindAlreadyInitialized, "Already initialized")
	assert.Equal(t, "the client's name", sdktest.Call(s, probe.GetCallInfo, noParams).Client.Name, "editor")
}

func TestGate_ExperimentalMethodsAndFields(t *testing.T) {
	t.Parallel()
	s := sdktest.Start(t, sdktest.Options{HostConfig: expandConfig(t, probeConfig), Capabilities: &protocol.InitializeCapabilities{}})
	assertGated := func(method, params, feature string) {
		s.CallJSONErrorKind(method, params, protocol.KindExperimental, feature+" requires experimentalApi capability")
	}
	for _, row := range protocol.Table {
		if row.Experimental {
			assertGated(row.Name, "{}", row.Name)
		}
		for _, field := range row.ExperimentalFields {
			assertGated(row.Name, `{"`+field+`":[]}`, row.Name+"."+field)
			s.CallJSONErrorKind(row.Name, `{"`+field+`":null}`, protocol.KindPluginNotLoaded, row.Owner)
		}
	}
	assertGated("probe/getCallInfo", "{}", "probe/getCallInfo")
	assertGated("turn/start", `{"approvalPolicy":{"granular":{}}}`, "askForApproval.granular")
	assertGated("account/login/start", `{"type":"chatgptAuthTokens"}`, "account/login/start.chatgptAuthTokens")
	s.CallJSONErrorKind("thread/start", `{"experimentalRawEvents":false}`, protocol.KindPluginNotLoaded, "thread plugin")
}

func TestRequest_ErrorKinds(t *testing.T) {
	t.Parallel()
	s := startHost(t, probeConfig)
	s.CallJSONErrorKind("no/such", "{}", protocol.KindUnknownMethod, "Invalid request: unknown variant `no/such`")
	s.CallJSONErrorKind("probe/private", "{}", protocol.KindUnknownMethod, "unknown variant")
	s.CallJSONErrorKind("spindle/keep", "{}", protocol.KindUnknownMethod, "unknown variant")
	s.CallJSONErrorKind("memory/reset", "", protocol.KindNotSupported, "not supported")
	s.CallJSONErrorKind("probe/echo", "{}", protocol.KindInvalidParams, "Invalid request: missing field `text`")
	s.CallJSONErrorKind("probe/panic", "{}", protocol.KindInternal, "plugin probe failed in probe/panic")
	sdktest.Call(s, probe.Relay, probe.RelayParams{Method: "probe/private", Params: protocol.Raw("{}")})
	waitForIdleHost(t, s)
}

func TestHandler_ReceivesClientAndEnv(t *testing.T) {
	t.Parallel()
	s := sdktest.Start(t, sdktest.Options{
		HostConfig: expandConfig(t, "plugins:\n  probe:\n    command: [$PROBE]\n"+
			"    env: ['PROBE_VARIABLE=a,B']\n    settings: {Mixed.Case: {a: 1}}\n"),
		Args: []string{"-c", "a.b=[1,2]", "--disable", "apps"},
		Capabilities: &protocol.InitializeCapabilities{
			ExperimentalAPI: true, RequestAttestation: true, McpServerOpenaiFormElicitation: true,
			Extensions: map[string]protocol.Raw{"ui": protocol.Raw("{}")},
		},
	})
	const request = `{"jsonrpc":"2.0","id":"info","method":"probe/getCallInfo","params":{},"trace":{"traceparent":"00-abc"}}`
	assert.NoError(t, s.Client.Send([]byte(request)))
	var info probe.CallInfo
	reply := s.AwaitMessage("the reply", func(m client.Message) bool { return string(m.ID) == `"info"` })
	assert.NoError(t, protocol.Unmarshal(reply.Result, &info))
	assert.Equal(t, "the client", sdktest.JSON(t, info.Client),
		`{"connection":1,"name":"sdktest","version":"1","experimentalApi":true,`+
			`"attestation":true,"formElicitation":true,"extensions":{"ui":{}}}`)
	assert.Equal(t, "the trace, variable and cookie", []string{info.Trace, info.Variable, info.Cookie}, []string{"00-abc", "a,B", ""})
	assert.Equal(t, "the settings", string(info.Env.Settings), `{"Mixed.Case":{"a":1}}`)
	assert.Equal(t, "the flags", info.Env.ConfigFlags, []string{"a.b=[1,2]", "features.apps=false"})
}
