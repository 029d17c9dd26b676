package session

import (
	"fmt"
	"testing"

	"spindle/internal/assert"
	"spindle/sdk/protocol"
)

func TestHeaderParameters_Validation(t *testing.T) {
	const property = `{"type":"string","x-mcp-header":"A"}`
	for schema, expected := range map[string]string{
		property: "root",
		`{"properties":{"a":` + property + `,"b":{"type":"boolean","x-mcp-header":"a"}}}`: "two properties",
		`{"properties":{"a":{"type":"array","items":` + property + `}}}`:                  `under "items"`,
		`{"anyOf":[{"properties":{"a":` + property + `}}]}`:                               `under "anyOf"`,
		`{"properties":{"a":{"type":"number","x-mcp-header":"A"}}}`:                       "its type",
		`{"properties":{"a":{"type":["string"],"x-mcp-header":"A"}}}`:                     "its type",
		`{"properties":{"a":{"type":"string","x-mcp-header":"A\r\nB: c"}}}`:               "header name",
		`{"properties":{"a":{"type":"string","x-mcp-header":1}}}`:                         "header name",

		`{"properties":{"x-mcp-header":{"type":"string"},"a":true}}`: "<nil>",
		`{"properties":{"a":{"default":` + property + `}}}`:          "<nil>",
	} {
		_, err := parseHeaderParameters(protocol.Raw(schema))
		assert.Contains(t, fmt.Sprint(err), expected)
	}
}
