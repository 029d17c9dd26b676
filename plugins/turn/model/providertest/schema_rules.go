package providertest

import (
	"bytes"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"sync"

	"github.com/santhosh-tekuri/jsonschema/v6"

	"spindle/sdk/protocol"
)

// schemaNode is a schema's keywords.
type schemaNode map[string]protocol.Raw

func parseSchemaMap(value protocol.Raw) (members schemaNode) {
	_ = protocol.Unmarshal(value, &members) // any other value has no members
	return members
}

func (n schemaNode) hasType(name string) bool { return bytes.Contains(n["type"], []byte(quote(name))) }

// findInSchema returns the first violation that check reports for schema or one of its subschemas.
func findInSchema(schema protocol.Raw, check func(schemaNode) string) string {
	node := parseSchemaMap(schema)
	violation := check(node)
	for keyword, value := range node {
		var children []protocol.Raw
		switch keyword {
		case "properties", "patternProperties", "$defs", "definitions":
			for _, child := range parseSchemaMap(value) {
				children = append(children, child)
			}
		case "items", "prefixItems", "anyOf", "oneOf", "allOf", "not", "if", "then", "else", "additionalProperties":
			if err := protocol.Unmarshal(value, &children); err != nil {
				children = []protocol.Raw{value}
			}
		}
		for _, child := range children {
			if violation == "" {
				violation = findInSchema(child, check)
			}
		}
	}
	return violation
}

// checkTools returns a check that applies checkSchema to each tool. In format, the arguments are the index, the name and the violation.
func checkTools(format string, checkSchema func(protocol.Raw) string) func(*Request) string {
	return func(request *Request) string {
		for i, function := range request.listTools() {
			violation := checkSchema(function.Parameters)
			if violation != "" {
				return fmt.Sprintf(format, i, function.Name, violation)
			}
		}
		return ""
	}
}

func checkRootSchema(schema protocol.Raw) string {
	root := parseSchemaMap(schema)
	if string(root["type"]) != `"object"` || root["oneOf"] != nil || root["anyOf"] != nil || root["allOf"] != nil {
		return "schema must have type 'object' and no 'oneOf', 'anyOf' or 'allOf' at the top level"
	}
	return ""
}

// CheckOpenAISchema returns why OpenAI rejects a tool's schema, or "".
func CheckOpenAISchema(schema protocol.Raw) string {
	if violation := checkRootSchema(schema); violation != "" {
		return violation
	}
	return findInSchema(schema, func(node schemaNode) string {
		if node.hasType("array") && node["items"] == nil {
			return "array schema missing items"
		}
		return ""
	})
}

var compileMetaSchema = sync.OnceValue(func() *jsonschema.Schema {
	return jsonschema.NewCompiler().MustCompile(jsonschema.Draft2020.String()) // the library embeds it
})

var compileNamePatterns = sync.OnceValues(func() (anthropic, gemini *regexp.Regexp) {
	return regexp.MustCompile(`^[a-zA-Z0-9_.-]{1,64}$`), regexp.MustCompile(`^[a-zA-Z_][a-zA-Z0-9_]{0,63}$`)
})

func checkPropertyNames(node schemaNode, pattern *regexp.Regexp) string {
	for name := range parseSchemaMap(node["properties"]) {
		if !pattern.MatchString(name) {
			return fmt.Sprintf("Property keys should match pattern '%s'", pattern)
		}
	}
	return ""
}

// CheckAnthropicSchema returns why Anthropic rejects a tool's schema, or "".
func CheckAnthropicSchema(schema protocol.Raw) string {
	value, err := jsonschema.UnmarshalJSON(bytes.NewReader(schema))
	if err != nil || compileMetaSchema().Validate(value) != nil {
		return "JSON schema is invalid. It must match JSON Schema draft 2020-12"
	}
	if violation := checkRootSchema(schema); violation != "" {
		return violation
	}
	pattern, _ := compileNamePatterns()
	return findInSchema(schema, func(node schemaNode) string { return checkPropertyNames(node, pattern) })
}

// CheckAnthropicOutputSchema returns why Anthropic rejects an output schema, or "".
func CheckAnthropicOutputSchema(schema protocol.Raw) string {
	return findInSchema(schema, func(node schemaNode) string {
		for _, keyword := range strings.Fields("minimum maximum multipleOf minLength maxLength maxItems uniqueItems oneOf prefixItems") {
			if node[keyword] != nil {
				return "property '" + keyword + "' is not supported"
			}
		}
		if node.hasType("object") && string(node["additionalProperties"]) != "false" {
			return "'additionalProperties' must be explicitly set to false"
		}
		return ""
	})
}

const geminiKeywords = `anyOf default description enum example format items maxItems maxLength maxProperties maximum
	minItems minLength minProperties minimum nullable pattern properties propertyOrdering required title type`

// CheckGeminiSchema returns why Gemini rejects a tool's schema, or "".
func CheckGeminiSchema(schema protocol.Raw) string {
	_, pattern := compileNamePatterns()
	return findInSchema(schema, func(node schemaNode) string {
		for keyword := range node {
			if !slices.Contains(strings.Fields(geminiKeywords), keyword) {
				return fmt.Sprintf("Unknown name %q: Cannot find field", keyword)
			}
		}
		var enum []string
		switch {
		case node["type"].Kind() != '"' && (node["type"] != nil || node["anyOf"] == nil):
			return "type: expected one type"
		case node["enum"] != nil && protocol.Unmarshal(node["enum"], &enum) != nil:
			return "enum: expected strings"
		case node.hasType("array") && node["items"].Kind() != '{':
			return "items: missing field"
		case node["format"] != nil && !slices.Contains([]string{"enum", "date-time"}, protocol.Text(node["format"])):
			return "format: only 'enum' and 'date-time' are supported for STRING type"
		}
		return checkPropertyNames(node, pattern)
	})
}
