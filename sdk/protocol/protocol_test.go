package protocol

import (
	"slices"
	"strings"
	"testing"

	"spindle/internal/assert"
	"spindle/sdk/protocol/schema"
)

func TestTable_MatchesSchema(t *testing.T) {
	definitions, err := schema.Load()
	assert.NoError(t, err)
	rows := map[string]Row{}
	for _, row := range Table {
		if _, isDuplicate := rows[row.Name]; isDuplicate {
			t.Errorf("%s has two rows", row.Name)
		}
		rows[row.Name] = row
		fields := slices.Clone(row.ExperimentalFields)
		if kind, field, ok := strings.Cut(row.Scope, ":"); ok && !strings.HasPrefix(kind, "global") {
			fields = append(fields, field)
		}
		for _, field := range fields {
			if definitions[row.Params].Properties[field] == nil {
				t.Errorf("%s: %s has no field %s", row.Name, row.Params, field)
			}
		}
	}
	for _, request := range definitions["ClientRequest"].OneOf {
		name, expected := request.Properties["method"].Names()[0], "Empty"
		if params, _ := request.Properties["params"].WithoutNull(); params.Ref != "" {
			expected = params.RefName()
		}
		if row := rows[name]; row.Params != expected || row.ParamsOptional == slices.Contains(request.Required, "params") {
			t.Errorf("%s has params %s in the schema, but its row is %+v", name, expected, row)
		}
	}
}

func TestMarshal_NullsAndEscapes(t *testing.T) {
	for expected, value := range map[string]any{
		`{"type":"userMessage","clientId":null,"completedAtMs":null,` +
			`"content":[],"id":"","startedAtMs":null}`: &ThreadItemUserMessage{},
		`{"type":"text","text":"\u2028` + "\uFFFD" + `<","text_elements":[]}`: UserInput(&UserInputText{Text: "\u2028\xff<"}),
		`["never",null]`:        []AskForApproval{AskForApprovalNever, nil},
		`[null,[]]`:             []NullList[int]{nil, {}},
		`{"dataBase64":"aGkK"}`: FsReadFileResponse{DataBase64: []byte("hi\n")},
		`{"sha":null}`:          ThreadMetadataGitInfoUpdateParams{Sha: Some[string](nil)},
	} {
		assert.Equal(t, "JSON", string(MustMarshal(value)), expected)
	}
}

func TestDecode_DistinguishesAbsentNullAndZero(t *testing.T) {
	for _, text := range []string{`{}`, `{"sha":null}`, `{"sha":""}`} {
		var params ThreadMetadataGitInfoUpdateParams
		assert.NoError(t, Decode([]byte(text), &params))
		assert.Equal(t, "round trip", string(MustMarshal(params)), text)
	}
}

func TestDecode_UnionsAndDefaults(t *testing.T) {
	params, err := TurnStart.DecodeParams(Raw(`{"threadId":"t","unknown":1,"model":null,"input":[{"text":"hi","type":"text"}],
		"approvalPolicy":{"granular":{"rules":true,"sandbox_approval":false,"mcp_elicitations":false}},
		"sandboxPolicy":{"type":"externalSandbox"}}`))
	assert.NoError(t, err)
	if params.Input[0].(*UserInputText).Text != "hi" || !params.ApprovalPolicy.(*AskForApprovalGranular).Granular.Rules ||
		params.SandboxPolicy.(*SandboxPolicyExternalSandbox).NetworkAccess != NetworkAccessRestricted {
		t.Errorf("unexpected params %+v", params)
	}
}

func TestDecode_ErrorMessages(t *testing.T) {
	for _, c := range []struct {
		target         any
		text, expected string
	}{
		{new(FsReadFileParams), `{}`, "missing field `path`"},
		{new(FsReadFileParams), `{"path":null}`, "invalid type: null, expected a string"},
		{new(FsReadFileParams), `{"path":3}`, "invalid type: integer `3`, expected a string"},
		{new(FsReadFileParams), `{"path":"a/b"}`, "AbsolutePathBuf deserialized without a base path"},
		{new(FsReadFileParams), `["/a"]`, "invalid type: sequence, expected a map"},
		{new(ThreadListParams), `{"limit":-1}`, "invalid value: integer `-1`"},
		{new(ThreadListParams), `{"limit":1.5}`, "invalid type: floating point `1.5`"},
		{new(ThreadStartParams), `{"approvalPolicy":"on-failure"}`, "unknown variant `on-failure`, expected one of `untrusted`"},
		{new(TurnStartParams), `{"threadId":"t","input":[{"type":"smell"}]}`, "unknown variant `smell`, expected one of `text`"},
		{new(TurnStartParams), `{"threadId":"t","input":[{"text":""}]}`, "missing field `type`"},
		{new(TurnStartParams), `{"threadId":"t","input":[{"type":"text"}]}`, "missing field `text`"},
		{new(TurnStartParams), `{"threadId":"t","input":[null]}`, "invalid type: null"},
	} {
		err := Decode([]byte(c.text), c.target)
		if !HasKind(err, KindInvalidParams) || !strings.HasPrefix(err.Error(), "Invalid request: "+c.expected) {
			t.Errorf("%s: error is %v, expected %s", c.text, err, c.expected)
		}
	}
}
