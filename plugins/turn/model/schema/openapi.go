package schema

import (
	"slices"

	"spindle/sdk/protocol"
)

// convertToOpenAPI gives n either one type or anyOf, and converts the keywords that have an equivalent in OpenAPI 3.0.
func convertToOpenAPI(n *node) {
	n.remove("$defs") // the references have been inlined
	n.remove("definitions")
	if n.get("additionalProperties").Kind() != '{' {
		n.remove("additionalProperties")
	}
	if n.get("const") != nil {
		n.set("enum", marshalArray([]protocol.Raw{n.remove("const")}))
	}
	types := n.listTypes()
	if types == nil && n.get("anyOf") == nil {
		types = inferTypes(n)
	}
	if len(types) > 1 && slices.Contains(types, "null") {
		types = slices.DeleteFunc(types, func(name string) bool { return name == "null" })
		n.set("nullable", protocol.Raw("true"))
	}
	if !slices.Equal(types, []string{"string"}) || !hasOnlyStrings(n.get("enum")) {
		n.demote("enum")
	}
	switch {
	case len(types) == 1:
		n.set("type", protocol.MustMarshal(types[0]))
	case n.get("anyOf") != nil:
		n.demote("type")
	default:
		splitTypes(n, types)
	}
}

func hasOnlyStrings(array protocol.Raw) bool {
	elements := parseArray(array)
	return len(elements) > 0 && !slices.ContainsFunc(elements, func(element protocol.Raw) bool { return element.Kind() != '"' })
}

// inferTypes returns the types for a schema that names none. They exclude "array" unless it has items, which would need a type too.
func inferTypes(n *node) []string {
	switch {
	case n.get("properties") != nil:
		return []string{"object"}
	case n.get("items") != nil:
		return []string{"array"}
	case hasOnlyStrings(n.get("enum")):
		return []string{"string"}
	default:
		return []string{"string", "number", "boolean", "object"}
	}
}

// splitTypes replaces a list of types with anyOf.
func splitTypes(n *node, types []string) {
	n.remove("type")
	var branches []protocol.Raw
	for _, name := range types {
		branch := object{{"type", protocol.MustMarshal(name)}}
		for _, keyword := range [...]struct{ name, typeName string }{{"properties", "object"}, {"required", "object"}, {"items", "array"}} {
			if keyword.typeName == name && n.get(keyword.name) != nil {
				branch.set(keyword.name, n.remove(keyword.name))
			}
		}
		branches = append(branches, branch.marshal())
	}
	n.set("anyOf", marshalArray(branches))
}
