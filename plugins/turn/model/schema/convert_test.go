package schema_test

import (
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"

	"spindle/internal/assert"
	"spindle/plugins/turn/model/providertest"
	"spindle/plugins/turn/model/schema"
	"spindle/sdk/protocol"
)

func wrapProperty(property string) protocol.Raw {
	return protocol.Raw(`{"type":"object","properties":{"p":` + property + `}}`)
}

func TestConvertTool_Property(t *testing.T) {
	for _, test := range []struct {
		dialect         schema.Dialect
		input, expected string
	}{
		{schema.Standard, `{"type":"array"}`, `{"type":"array","items":{}}`},
		{schema.Standard, `{"type":["array","null"]}`, `{"type":["array","null"],"items":{}}`},
		{
			schema.Standard, `{"type":"array","items":[{"type":"number"}],"additionalItems":false}`,
			`{"type":"array","prefixItems":[{"type":"number"}],"maxItems":1,"items":{}}`,
		},
		{schema.Standard, `{"type":"STRING","description":null}`, `{"type":"string"}`},
		{schema.Standard, `{"$ref":"#/nowhere"}`, `{"description":"Must also satisfy the JSON Schema {\"$ref\":\"#/nowhere\"}"}`},
		{schema.Standard, `{"default":{"type":"array"},"enum":[{"items":[1]}]}`, `{"default":{"type":"array"},"enum":[{"items":[1]}]}`},
		{schema.Standard, `{"properties":{"z":{},"$top":{},"a":{}}}`, `{"properties":{"z":{},"$top":{},"a":{}}}`},
		{schema.Gemini, `{"type":["string","null"],"const":"a"}`, `{"type":"string","enum":["a"],"nullable":true}`},
		{schema.Gemini, `{"oneOf":[{"type":"string"}]}`, `{"anyOf":[{"type":"string"}]}`},
		{
			schema.Gemini, `{"type":"integer","description":"Row count.","exclusiveMinimum":0}`,
			`{"type":"integer","description":"Row count.\n\nMust also satisfy the JSON Schema {\"exclusiveMinimum\":0}"}`,
		},
	} {
		actual := schema.ConvertTool(wrapProperty(test.input), test.dialect).Parameters
		assert.Equal(t, string(test.dialect)+" "+test.input, string(actual), string(wrapProperty(test.expected)))
	}
}

func TestConvertTool_RootKeepsProperties(t *testing.T) {
	for _, input := range []string{
		`{"$ref":"#/$defs/a","$defs":{"a":{"properties":{"x":{},"y":{}},"required":["x","y"]}}}`,
		`{"allOf":[{"properties":{"x":{}},"required":["x"]},{"properties":{"y":{}},"required":["y"]}]}`,
	} {
		parameters := schema.ConvertTool(protocol.Raw(input), schema.Standard).Parameters
		assert.Contains(t, parameters, `"properties":{"x":{},"y":{}}`, `"required":["x","y"]`)
	}
}

func TestConvertTool_ReferenceToRenamedProperty(t *testing.T) {
	input := protocol.Raw(`{"properties":{"a/b":{"type":"integer"},"c":{"$ref":"#/properties/a~1b"}}}`)
	assert.Contains(t, schema.ConvertTool(input, schema.Anthropic).Parameters, `"c":{"type":"integer"}`)
}

func TestConvertTool_ExponentialReferencesAreBounded(t *testing.T) {
	var definitions []string
	for i := range 40 {
		const format = `"d%d":{"properties":{"a":{"$ref":"#/$defs/d%d"},"b":{"$ref":"#/$defs/d%[2]d"}}}`
		definitions = append(definitions, fmt.Sprintf(format, i, i+1))
	}
	input := protocol.Raw(`{"$ref":"#/$defs/d0","$defs":{` + strings.Join(definitions, ",") + `}}`)
	size := len(schema.ConvertTool(input, schema.Gemini).Parameters)
	assert.Equal(t, fmt.Sprint(size, " bytes is under 1 MiB"), size < 1<<20, true)
}

func TestRestoreNames_AtAnyDepth(t *testing.T) {
	input := protocol.Raw(`{"properties":{"rows":{"items":{"properties":{"a[0]":{},"a(0)":{},"é":{}}}}}}`)
	for _, dialect := range []schema.Dialect{schema.Anthropic, schema.Gemini} {
		properties := schema.ConvertTool(input, dialect).Parameters
		for _, name := range []string{"properties", "rows", "items", "properties"} {
			properties = protocol.Member(properties, name)
		}
		row, err := protocol.ReplaceMembers(properties, func([]byte, protocol.Raw) protocol.Raw { return protocol.Raw("1.0") })
		assert.NoError(t, err)
		assert.NotContains(t, row, "a[0]", "a(0)", "é")
		restored := schema.RestoreNames(protocol.Raw(`{"rows":[`+string(row)+`]}`), input, dialect)
		assert.Equal(t, "arguments", string(restored), `{"rows":[{"a[0]":1.0,"a(0)":1.0,"é":1.0}]}`)
		assert.Equal(t, "malformed arguments", string(schema.RestoreNames(protocol.Raw(`{"rows":[`), input, dialect)), `{"rows":[`)
	}
}

// generateSchema returns a schema that mixes drafts and has malformed keywords at random positions.
func generateSchema(random *rand.Rand, depth int) string {
	pick := func(options ...string) string { return options[random.IntN(len(options))] }
	if depth == 0 {
		return pick(`{}`, `true`, `false`, `null`, `"string"`, `{"type":"array"}`, `{"type":"string"}`, `{"$ref":"#"}`)
	}
	child := func() string { return generateSchema(random, random.IntN(depth)) }
	name := func() string {
		return pick("a", "b", "filter[name]", "$top", "1st", "a-b", "", "é", "type", strings.Repeat("n", 70))
	}
	var members []string
	for range random.IntN(6) {
		var member string
		switch random.IntN(8) {
		case 0:
			member = `"type":` +
				pick(`"array"`, `"object"`, `"String"`, `"any"`, `["array","null"]`, `["object","array","object"]`, `[]`, `7`)
		case 1:
			member = fmt.Sprintf(`"%s":{%q:%s,%q:%s}`, pick("properties", "$defs", "definitions"), name(), child(), name(), child())
		case 2:
			member = fmt.Sprintf(`"%s":[%s,%s]`, pick("items", "prefixItems", "anyOf", "oneOf", "allOf"), child(), child())
		case 3:
			member = fmt.Sprintf(`"%s":%s`, pick("items", "additionalItems", "additionalProperties", "not", "if", "properties"), child())
		case 4:
			member = `"$ref":"` +
				pick("#", "#/$defs/a", "#/definitions/b", "#/properties/a", "#/items/0", "#/missing", "other.json", "#%") + `"`
		case 5:
			member = `"required":` + pick(`true`, fmt.Sprintf(`[%q,%q,1]`, name(), name()))
		default:
			keyword := pick("enum", "const", "format", "minimum", "exclusiveMinimum",
				"maxLength", "minItems", "description", "anyOf", "$id")
			member = fmt.Sprintf(`"%s":%s`, keyword, pick(`true`, `null`, `2`, `-1.5`, `"uri"`, `[]`, `["a","b"]`, `[1,"a"]`))
		}
		members = append(members, member)
	}
	return "{" + strings.Join(members, ",") + "}"
}

func TestConvert_RandomSchemasAreAccepted(t *testing.T) {
	checks := map[schema.Dialect]func(protocol.Raw) string{
		schema.Standard:  providertest.CheckOpenAISchema,
		schema.Anthropic: providertest.CheckAnthropicSchema,
		schema.Gemini:    providertest.CheckGeminiSchema,
	}
	for seed := range uint64(1000) {
		input := protocol.Raw(generateSchema(rand.New(rand.NewPCG(seed, 0)), 6))
		for dialect, checkSchema := range checks {
			label := fmt.Sprintf("seed %d, dialect %s, input %s", seed, dialect, input)
			converted := schema.ConvertTool(input, dialect).Parameters
			assert.Equal(t, label+": valid JSON", converted.IsValid(protocol.Lenient), true)
			assert.Equal(t, label+": violation", checkSchema(converted), "")
			assert.Equal(t, label+": second conversion", string(schema.ConvertTool(converted, dialect).Parameters), string(converted))
		}
		violation := providertest.CheckAnthropicOutputSchema(schema.ConvertOutput(input, schema.Anthropic))
		assert.Equal(t, fmt.Sprintf("seed %d, output schema %s: violation", seed, input), violation, "")
		if t.Failed() {
			return
		}
	}
}
