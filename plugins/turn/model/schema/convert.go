package schema

import (
	"bytes"
	"slices"
	"strconv"
	"strings"

	"spindle/sdk/protocol"
)

// maxDepth is the nesting depth beyond which a subschema accepts any value. It bounds the cost of a conversion.
const maxDepth = 48

// Tool is the converted schema of a tool's arguments.
type Tool struct {
	Parameters protocol.Raw
	Note       string // text for the tool's description, with the top-level constraints that Parameters lacks

	originalNames map[string]string // by alias
}

// ConvertTool converts a tool's schema to an object schema that has properties and no top-level combinator, as all providers require.
func ConvertTool(schema protocol.Raw, dialect Dialect) Tool {
	c := newConverter(schema, dialect.getToolSubset())
	root := &node{object: parseObject(schema)}
	c.inlineReferences(root, true)
	c.mergeAllOf(root)
	for _, keyword := range [...]string{"oneOf", "anyOf", "allOf", "not", "enum", "const"} {
		root.demote(keyword)
	}
	root.set("type", protocol.Raw(`"object"`))
	if root.get("properties").Kind() != '{' {
		root.set("properties", protocol.Raw(`{}`))
	}
	c.convertNode(root, 0)
	return Tool{Parameters: root.marshal(), Note: root.formatNote(), originalNames: c.originalNames}
}

// ConvertOutput converts the schema of a final message. Only the dialect [Anthropic] changes it.
func ConvertOutput(schema protocol.Raw, dialect Dialect) protocol.Raw {
	if dialect != Anthropic {
		return schema
	}
	return newConverter(schema, anthropicOutput).convertSchema(schema, 0)
}

// node is a schema that is being converted.
type node struct {
	object
	demoted object // the constraints that move to the description
}

// demote moves a keyword to the description, if n has it.
func (n *node) demote(keyword string) {
	value := n.remove(keyword)
	if value != nil {
		n.demoted.set(keyword, value)
	}
}

func (n *node) formatNote() string {
	if len(n.demoted) == 0 {
		return ""
	}
	return "Must also satisfy the JSON Schema " + string(n.demoted.marshal())
}

// listTypes returns the names in the keyword "type", in lower case.
func (n *node) listTypes() (types []string) {
	value := n.get("type")
	if value.Kind() == '"' {
		return []string{strings.ToLower(protocol.Text(value))}
	}
	for _, element := range parseArray(value) {
		name := strings.ToLower(protocol.Text(element))
		if !slices.Contains(types, name) {
			types = append(types, name)
		}
	}
	return types
}

type converter struct {
	subset
	root             protocol.Raw
	originalNames    map[string]string
	targets          map[string]protocol.Raw // by reference
	activeReferences []string                // those that were inlined in the current node or its ancestors
	resolvedBytes    int
}

func newConverter(root protocol.Raw, accepted subset) *converter {
	return &converter{subset: accepted, root: root, originalNames: map[string]string{}, targets: map[string]protocol.Raw{}}
}

// convertSchema converts a subschema. A value that is not a schema accepts anything.
func (c *converter) convertSchema(schema protocol.Raw, depth int) protocol.Raw {
	if schema.Kind() == 'f' && c.keywords == nil {
		return schema
	}
	n := &node{}
	if depth <= maxDepth {
		n.object = parseObject(schema)
	}
	activeCount := len(c.activeReferences)
	c.inlineReferences(n, c.isOpenAPI)
	c.convertNode(n, depth)
	c.activeReferences = c.activeReferences[:activeCount]
	if note := n.formatNote(); note != "" {
		n.set("description", protocol.MustMarshal(strings.TrimSpace(protocol.Text(n.get("description"))+"\n\n"+note)))
	}
	return n.marshal()
}

func (c *converter) convertNode(n *node, depth int) {
	if c.isOpenAPI {
		c.mergeAllOf(n)
	}
	// These constrain nothing. A dialect would contradict the conversion, and an id would change what references resolve against.
	for _, keyword := range [...]string{"$schema", "$id", "$comment"} {
		n.remove(keyword)
	}
	normalizeType(n)
	c.convertTuple(n)
	if !c.allowsKeyword("oneOf") && n.get("oneOf") != nil && n.get("anyOf") == nil {
		n.set("anyOf", n.remove("oneOf"))
	}
	demoteMalformed(n)
	if c.isOpenAPI {
		convertToOpenAPI(n)
	}
	c.demoteUnsupported(n)
	if slices.Contains(n.listTypes(), "array") && n.get("items") == nil {
		n.set("items", protocol.Raw(`{}`))
	}
	if c.isClosed {
		closeSchema(n)
	}
	c.convertRequired(n)
	for i, m := range n.object {
		n.object[i].value = c.convertSubschemas(m, depth+1)
	}
}

// mergeAllOf replaces allOf with the keywords of its branches. Where two branches have the same keyword, the first one applies.
func (c *converter) mergeAllOf(n *node) {
	for _, schema := range parseArray(n.remove("allOf")) {
		branch := &node{object: parseObject(schema)}
		c.inlineReferences(branch, true)
		n.merge(branch.object)
		n.demoted.merge(branch.demoted)
	}
}

var typeNames = []string{"string", "number", "integer", "boolean", "object", "array", "null"}

func normalizeType(n *node) {
	types := n.listTypes()
	switch {
	case len(types) == 0 || slices.ContainsFunc(types, func(name string) bool { return !slices.Contains(typeNames, name) }):
		n.demote("type")
	case len(types) == 1:
		n.set("type", protocol.Raw(`"`+types[0]+`"`))
	default:
		n.set("type", protocol.MustMarshal(types))
	}
}

// convertTuple rewrites a tuple of the drafts before 2020-12, and gives a closed tuple a length instead of "items": false.
func (c *converter) convertTuple(n *node) {
	additionalItems := n.remove("additionalItems")
	if n.get("items").Kind() == '[' {
		n.set("prefixItems", n.remove("items"))
		if additionalItems != nil {
			n.set("items", additionalItems)
		}
	}
	prefix := parseArray(n.get("prefixItems"))
	if n.get("items").Kind() == 'f' {
		n.remove("items")
		n.set("maxItems", protocol.MustMarshal(len(prefix)))
	}
	if len(prefix) > 0 && !c.allowsKeyword("prefixItems") {
		if n.get("items") != nil {
			prefix = append(prefix, n.get("items"))
		}
		n.set("items", object{{"anyOf", marshalArray(prefix)}}.marshal())
	}
}

// demoteMalformed demotes each keyword whose value has the wrong type, as those of old drafts may.
func demoteMalformed(n *node) {
	for _, m := range slices.Clone(n.object) {
		switch {
		case hasValueType(m.value, getValueType(m.name)):
		case m.value.Kind() == 'n':
			n.remove(m.name)
		default:
			n.demote(m.name)
		}
	}
}

func hasValueType(value protocol.Raw, expected valueType) bool {
	kind := value.Kind()
	switch expected {
	case stringValue:
		return kind == '"'
	case numberValue:
		return kind == '0'
	case countValue:
		_, err := strconv.ParseUint(string(value), 10, 63)
		return err == nil
	case booleanValue:
		return kind == 't' || kind == 'f'
	case arrayValue:
		return kind == '['
	case schemaValue:
		return kind == '{' || kind == 't' || kind == 'f'
	case schemaListValue:
		return kind == '[' && len(bytes.Trim(value, "[] \t\r\n")) > 0
	case schemaMapValue:
		return kind == '{'
	default:
		return true
	}
}

func (c *converter) demoteUnsupported(n *node) {
	for _, m := range slices.Clone(n.object) {
		isUnknownFormat := m.name == "format" && c.formats != nil && !slices.Contains(c.formats, protocol.Text(m.value))
		if isUnknownFormat || !c.allowsKeyword(m.name) {
			n.demote(m.name)
		}
	}
}

// closeSchema applies [subset].isClosed.
func closeSchema(n *node) {
	if count := string(n.get("minItems")); count != "0" && count != "1" {
		n.demote("minItems")
	}
	n.remove("additionalProperties")
	if slices.Contains(n.listTypes(), "object") || n.get("properties") != nil {
		n.merge(object{{"properties", protocol.Raw(`{}`)}, {"additionalProperties", protocol.Raw("false")}})
	}
}

// convertRequired renames the required properties, and removes duplicates. OpenAPI also rejects those that are not declared.
func (c *converter) convertRequired(n *node) {
	if n.get("required") == nil {
		return
	}
	isDeclared := map[string]bool{}
	for _, property := range parseObject(n.get("properties")) {
		isDeclared[property.name] = true
	}
	names, isListed := []string{}, map[string]bool{}
	for _, element := range parseArray(n.get("required")) {
		name := protocol.Text(element)
		if element.Kind() == '"' && !isListed[name] && (isDeclared[name] || !c.isOpenAPI) {
			isListed[name] = true
			names = append(names, c.renameProperty(name))
		}
	}
	n.set("required", protocol.MustMarshal(names))
}

// convertSubschemas returns the value of a keyword with each schema in it converted.
func (c *converter) convertSubschemas(keyword member, depth int) protocol.Raw {
	switch getValueType(keyword.name) {
	case schemaValue:
		if keyword.name == "additionalProperties" && keyword.value.Kind() != '{' {
			return keyword.value
		}
		return c.convertSchema(keyword.value, depth)
	case schemaListValue:
		schemas := parseArray(keyword.value)
		for i := range schemas {
			schemas[i] = c.convertSchema(schemas[i], depth)
		}
		return marshalArray(schemas)
	case schemaMapValue:
		schemas := parseObject(keyword.value)
		for i, m := range schemas {
			schemas[i].value = c.convertSchema(m.value, depth)
			if keyword.name == "properties" {
				schemas[i].name = c.renameProperty(m.name)
			}
		}
		return schemas.marshal()
	default:
		return keyword.value
	}
}
