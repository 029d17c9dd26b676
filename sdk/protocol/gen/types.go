package main

import (
	"fmt"
	"maps"
	"slices"
	"strings"
)

// emitDefinition returns the Go name of a definition, and emits its type on first use.
func (g *generator) emitDefinition(name string) string {
	if _, isEmitted := g.types[name]; isEmitted {
		return name
	}
	definition := g.schema[name]
	g.types[name] = ""
	switch {
	case definition == nil:
		g.addError("no definition of %s", name)
	case slices.Contains(rawTypes, name):
		g.usedExceptions[name] = true
		g.types[name] = fmt.Sprintf("type %s = Raw\n", name)
	case listEnumValues(definition) != nil:
		g.types[name] = g.emitEnum(name, name, listEnumValues(definition))
	case g.isUnion(name):
		g.types[name] = g.emitUnion(name, definition)
	case definition.Properties == nil && definition.Branches() == nil && !definition.Is("object"):
		g.types[name] = fmt.Sprintf("type %s = %s\n", name, g.getGoType(name, definition))
	default:
		g.types[name] = g.emitStruct(name, g.flattenObject(definition))
	}
	return name
}

// makeUniqueName returns a name for an inline type that does not collide with a definition.
func (g *generator) makeUniqueName(name string) string {
	if _, exists := g.schema[name]; exists {
		return name + "Variant"
	}
	return name
}

// listEnumValues returns the values of a string enum, or nil for any other definition.
func listEnumValues(definition *node) []string {
	values := definition.Names()
	for _, branch := range definition.Branches() {
		if branch.Names() == nil {
			return nil
		}
		values = append(values, branch.Names()...)
	}
	return values
}

func (g *generator) emitEnum(name, prefix string, values []string) string {
	var out strings.Builder
	fmt.Fprintf(&out, "type %s string\n\nconst (\n", name)
	for _, value := range values {
		fmt.Fprintf(&out, "%s %s = %q\n", g.makeUniqueName(prefix+toPascalCase(value)), name, value)
	}
	fmt.Fprintf(&out, ")\n\nfunc (%s) Values() []string { return %#v }\n", name, values)
	return out.String()
}

// getGoType returns the Go type of a non-null value.
func (g *generator) getGoType(inlineName string, n *node) string {
	switch {
	case n.Ref != "":
		return g.emitDefinition(n.RefName())
	case n.Properties != nil:
		name := g.makeUniqueName(inlineName)
		g.types[name] = g.emitStruct(name, g.flattenObject(n))
		return name
	case n.Is("string"):
		return "string"
	case n.Is("boolean"):
		return "bool"
	case n.Is("integer"):
		return "int64"
	case n.Is("number"):
		return "float64"
	case n.Is("array"):
		return "[]" + g.getNullableType(inlineName+"Item", n.Items)
	case n.Is("object") && n.Additional != nil:
		return "map[string]" + g.getNullableType(inlineName+"Entry", n.Additional)
	}
	return "Raw"
}

// getNullableType returns a type whose zero value is encoded as null, if the schema allows null.
func (g *generator) getNullableType(inlineName string, n *node) string {
	inner, nullable := n.WithoutNull()
	base := g.getGoType(inlineName, inner)
	switch {
	case !nullable || base == "Raw" || g.isUnion(base) || slices.Contains(rawTypes, base):
		return base
	case strings.HasPrefix(base, "[]"):
		return "NullList[" + base[2:] + "]"
	case strings.HasPrefix(base, "map[string]"):
		return "NullMap[" + strings.TrimPrefix(base, "map[string]") + "]"
	}
	return "*" + base
}

// flattenObject merges untagged anyOf branches into one object. A field that only some branches have is omitted
// from the JSON when unset.
func (g *generator) flattenObject(n *node) object {
	flat := object{properties: map[string]*node{}, required: slices.Clone(n.Required)}
	maps.Copy(flat.properties, n.Properties)
	requiringBranchCounts := map[string]int{}
	for _, branch := range n.AnyOf {
		branch = g.resolveRef(branch)
		maps.Copy(flat.properties, branch.Properties)
		for _, name := range branch.Required {
			requiringBranchCounts[name]++
		}
	}
	for name, count := range requiringBranchCounts {
		if count == len(n.AnyOf) {
			flat.required = append(flat.required, name)
		} else {
			flat.alternative = append(flat.alternative, name)
		}
	}
	return flat
}

func (g *generator) resolveRef(n *node) *node {
	if n.Ref != "" {
		return g.schema[n.RefName()]
	}
	return n
}
