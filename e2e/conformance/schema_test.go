package conformance

import (
	"fmt"
	"strings"
	"testing"

	"github.com/santhosh-tekuri/jsonschema/v6"

	"spindle/internal/assert"
	"spindle/sdk/protocol"
	"spindle/sdk/protocol/schema"
	"spindle/sdk/sdktest"
)

// validator checks messages against one document's definitions.
type validator struct {
	name    string
	schemas map[string]*jsonschema.Schema // by a step's verb and method; nil if the document lacks the type
}

func loadSpindleSchema(t *testing.T) *validator {
	definitions, err := schema.Load()
	assert.NoError(t, err)
	return newValidator(t, "Spindle's schema", `{"definitions":`+sdktest.JSON(t, definitions)+`}`)
}

func newValidator(t *testing.T, name, json string) *validator {
	document, err := jsonschema.UnmarshalJSON(strings.NewReader(json))
	assert.NoError(t, err)
	compiler := jsonschema.NewCompiler()
	compiler.DefaultDraft(jsonschema.Draft7)
	assert.NoError(t, compiler.AddResource("file:///protocol", document))
	v := &validator{name: name, schemas: map[string]*jsonschema.Schema{}}
	for key, typeName := range listMessageTypes(t) {
		v.schemas[key] = nil
		for _, path := range [][]string{{"definitions", typeName}, {"definitions", "v2", typeName}} {
			if getMember(document, path...) != nil {
				v.schemas[key], err = compiler.Compile("file:///protocol#/" + strings.Join(path, "/"))
				assert.NoError(t, err)
			}
		}
	}
	return v
}

func listMessageTypes(t *testing.T) map[string]string {
	definitions, err := schema.Load()
	assert.NoError(t, err)
	types := map[string]string{errorResponse: "JSONRPCErrorError"}
	for _, row := range protocol.Table {
		types[result+row.Name] = row.Response
	}
	for verb, union := range map[string]string{notification: "ServerNotification", serverRequest: "ServerRequest"} {
		for _, branch := range definitions[union].Branches() {
			types[verb+branch.Properties["method"].Names()[0]] = branch.Properties["params"].RefName()
		}
	}
	return types
}

func (v *validator) validateMessage(m *message) error {
	key := m.verb + m.method
	if m.verb == errorResponse {
		key = errorResponse
	}
	switch definition, known := v.schemas[key]; {
	case definition != nil:
		return definition.Validate(m.value)
	case !known && m.verb != result: // the method of a `send` step is not recorded
		return fmt.Errorf("the schema does not define %s", m.method)
	}
	return nil
}

func TestSchema_DefinesAllMessagesAndRejectsInvalid(t *testing.T) {
	t.Parallel()
	own := loadSpindleSchema(t)
	for key, definition := range own.schemas {
		if definition == nil {
			t.Errorf("no schema for %s", key)
		}
	}
	for _, text := range []string{`< fs/readFile {}`, `* thread/closed {"threadId":1}`, `* no/such {}`, `! x {"code":"1","message":""}`} {
		s := parseStep(0, text)
		json, _ := s.getValue()
		if own.validateMessage(&message{verb: s.verb, method: s.method(), value: decodeJSON(t, json)}) == nil {
			t.Errorf("the schema accepts the invalid message %s", text)
		}
	}
}
