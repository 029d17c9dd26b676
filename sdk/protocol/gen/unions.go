package main

import (
	"fmt"
	"maps"
	"slices"
	"strings"
)

// isUnion reports whether a definition becomes a Go interface.
func (g *generator) isUnion(name string) bool {
	definition := g.schema[name]
	if definition == nil || listEnumValues(definition) != nil || slices.Contains(rawTypes, name) {
		return false
	}
	if definition.AnyOf == nil {
		return definition.OneOf != nil
	}
	return slices.ContainsFunc(definition.AnyOf, func(branch *node) bool { return branch.Is("string") })
}

// emitUnion returns the source of an interface and its variant types, and registers the decoder.
func (g *generator) emitUnion(name string, definition *node) string {
	var enumValues []string
	var objects []*node
	var variants, entries strings.Builder
	addVariant := func(goName, receiver, source, entry string) {
		fmt.Fprintf(&variants, "\n%s\nfunc (%s) is%s() {}\n", source, receiver, name)
		fmt.Fprintf(&entries, "%s,\n", fmt.Sprintf(entry, goName))
	}
	for _, branch := range g.listLeafBranches(definition) {
		switch {
		case branch.Names() != nil:
			enumValues = append(enumValues, branch.Names()...)
		case branch.Properties != nil:
			objects = append(objects, branch)
		case len(branch.Type) > 1: // a catch-all for future variants
		case branch.Is("string"):
			addVariant(name+"String", name+"String", "type "+name+"String string\n", `newScalarVariant[%s]('"')`)
		default:
			addVariant(name+"List", name+"List", "type "+name+"List "+g.getGoType(name, branch)+"\n", `newScalarVariant[%s]('[')`)
		}
	}
	if enumValues != nil {
		addVariant(name+"Name", name+"Name", g.emitEnum(name+"Name", name, enumValues), `newScalarVariant[%s]('"')`)
	}

	tag := findDiscriminator(objects)
	sharedFields := listSharedFields(definition, objects, tag)
	var methods strings.Builder
	for i, branch := range objects {
		obj := g.flattenObject(branch)
		maps.Copy(obj.properties, definition.Properties)
		obj.required = append(obj.required, definition.Required...)
		key := branch.Required[0]
		if tag != "" {
			key = branch.Properties[tag].Names()[0]
			delete(obj.properties, tag)
		}
		goName := g.makeUniqueName(name + toPascalCase(key))
		if strings.Contains(entries.String(), "["+goName+"]") { // tags that differ only in punctuation
			goName += "Variant"
		}
		source := g.emitStruct(goName, obj)
		if tag != "" {
			source += fmt.Sprintf(marshalTemplate, goName, tag, key)
		}
		for _, field := range sharedFields {
			goType, _ := g.getFieldType(goName, field, obj)
			source += fmt.Sprintf(accessorsTemplate, goName, toPascalCase(field), goType)
			if i == 0 {
				fmt.Fprintf(&methods, "Get%[1]s() %[2]s\nSet%[1]s(%[2]s)\n", toPascalCase(field), goType)
			}
		}
		addVariant(goName, "*"+goName, source, fmt.Sprintf("newObjectVariant[%%s](%q)", key))
	}

	fallback, ok := defaultVariants[name]
	g.usedExceptions[name] = ok
	g.unions[name] = fmt.Sprintf("newUnion[%s](%q, %q,\n%s),", name, tag, fallback, &entries)
	return fmt.Sprintf("type %[1]s interface {\nis%[1]s()\n%[2]s}\n%[3]s", name, &methods, &variants)
}

const marshalTemplate = `
func (v *%[1]s) MarshalJSONTo(enc *jsontext.Encoder) error {
type Fields %[1]s
return json.MarshalEncode(enc, &struct {
Tag string ` + "`json:%[2]q`" + `
*Fields
}{%[3]q, (*Fields)(v)})
}
`

const accessorsTemplate = `
func (v *%[1]s) Get%[2]s() %[3]s { return v.%[2]s }
func (v *%[1]s) Set%[2]s(value %[3]s) { v.%[2]s = value }
`

// listLeafBranches returns a union's branches, including those of the unions that it references.
func (g *generator) listLeafBranches(definition *node) []*node {
	var branches []*node
	for _, branch := range definition.Branches() {
		if branch.Ref != "" {
			branches = append(branches, g.listLeafBranches(g.resolveRef(branch))...)
		} else {
			branches = append(branches, branch)
		}
	}
	return branches
}

// findDiscriminator returns the field that names the variant, or "" if each object's only key does.
func findDiscriminator(objects []*node) string {
	if len(objects) == 0 {
		return ""
	}
	for _, key := range listSortedKeys(objects[0].Properties) {
		if allMatch(objects, func(n *node) bool { return n.Properties[key] != nil && len(n.Properties[key].Names()) == 1 }) {
			return key
		}
	}
	return ""
}

// listSharedFields returns the fields that get accessors on the interface.
func listSharedFields(definition *node, objects []*node, tag string) []string {
	sharedFields := listSortedKeys(definition.Properties)
	if tag != "" && allMatch(objects, func(n *node) bool { return slices.Contains(n.Required, "id") }) {
		sharedFields = append(sharedFields, "id")
	}
	return sharedFields
}

func allMatch(nodes []*node, predicate func(*node) bool) bool {
	return !slices.ContainsFunc(nodes, func(n *node) bool { return !predicate(n) })
}
