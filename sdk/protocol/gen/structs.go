package main

import (
	"fmt"
	"slices"
	"strings"
)

// object describes one generated Go struct.
type object struct {
	properties  map[string]*node
	required    []string
	alternative []string // required by only some anyOf branches
}

func (g *generator) emitStruct(name string, obj object) string {
	var out, defaults strings.Builder
	if len(obj.properties) == 0 {
		return fmt.Sprintf("type %s struct{}\n", name)
	}
	fmt.Fprintf(&out, "type %s struct {\n", name)
	for _, key := range listSortedKeys(obj.properties) {
		goType, omit := g.getFieldType(name, key, obj)
		if slices.Contains(sparseTypes, name) && !slices.Contains(obj.required, key) {
			g.usedExceptions[name] = true
			omit = true
		}
		fmt.Fprintf(&out, "%s %s `json:\"%s", toPascalCase(key), goType, key)
		if omit {
			out.WriteString(",omitzero")
		}
		out.WriteString(`"`)
		if checks := listChecks(key, obj); checks != nil {
			fmt.Fprintf(&out, " check:%q", strings.Join(checks, ","))
		}
		out.WriteString("`\n")
		value := string(obj.properties[key].Default)
		if (value == "true" || strings.HasPrefix(value, `"`)) && !g.isUnion(goType) && goType[0] != '*' {
			fmt.Fprintf(&defaults, "v.%s = %s\n", toPascalCase(key), value)
		}
	}
	out.WriteString("}\n")
	if defaults.Len() > 0 {
		fmt.Fprintf(&out, unmarshalTemplate, name, &defaults)
	}
	return out.String()
}

const unmarshalTemplate = `
func (v *%[1]s) UnmarshalJSONFrom(dec *jsontext.Decoder) error {
type plain %[1]s
%[2]sreturn json.UnmarshalDecode(dec, (*plain)(v))
}
`

// getFieldType returns a field's Go type, and whether its zero value is omitted from the JSON.
func (g *generator) getFieldType(owner, key string, obj object) (goType string, omit bool) {
	property := obj.properties[key]
	inner, nullable := property.WithoutNull()
	if pattern, ok := fieldTypes[owner+"."+key]; ok {
		g.usedExceptions[owner+"."+key] = true
		return strings.ReplaceAll(pattern, "%s", g.getGoType(owner+toPascalCase(key), inner)), pattern == optional
	}
	inlineName := owner + toPascalCase(key)
	if strings.HasSuffix(owner, toPascalCase(key)) {
		inlineName = owner + "Value"
	}
	goType = g.getNullableType(inlineName, property)
	switch {
	case slices.Contains(obj.alternative, key):
		if goType == "string" {
			goType = "*string"
		}
		return goType, true
	case nullable || slices.Contains(obj.required, key):
		return goType, false
	}
	alwaysValid := goType == "bool" || goType == "int64" || goType == "Raw" || strings.HasPrefix(goType, "[]")
	return goType, !alwaysValid
}

// listChecks returns the constraints that protocol.Decode applies to a field.
func listChecks(key string, obj object) []string {
	var checks []string
	inner, nullable := obj.properties[key].WithoutNull()
	if slices.Contains(obj.required, key) && !nullable {
		checks = append(checks, "required")
	}
	if inner.Items != nil {
		inner, _ = inner.Items.WithoutNull()
	}
	if inner.Ref != "" && inner.RefName() == "AbsolutePathBuf" {
		checks = append(checks, "absolute")
	}
	if inner.Minimum != nil {
		checks = append(checks, "unsigned")
	}
	return checks
}
