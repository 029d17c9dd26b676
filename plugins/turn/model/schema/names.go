package schema

import (
	"crypto/sha256"
	"fmt"
	"strings"

	"spindle/sdk/protocol"
)

// renameProperty returns name if the provider accepts it, and otherwise records and returns an alias.
// The digest in an alias keeps it distinct from every other key, so [RestoreNames] needs no schema.
func (c *converter) renameProperty(name string) string {
	if c.allowsName(name) {
		return name
	}
	digest := sha256.Sum256([]byte(name))
	suffix := fmt.Sprintf("_%x", digest[:4])
	alias := strings.Map(func(r rune) rune {
		if c.allowsNameRune(r) {
			return r
		}
		return '_'
	}, name)
	alias = alias[:min(len(alias), maxNameLength-len(suffix)-1)] + suffix
	if !c.allowsName(alias) {
		alias = "_" + alias
	}
	c.originalNames[alias] = name
	return alias
}

// RestoreNames replaces the aliases in the arguments of a call with the property names of
// the tool's own schema. It returns arguments unchanged if they are not valid JSON.
func RestoreNames(arguments, toolSchema protocol.Raw, dialect Dialect) protocol.Raw {
	if dialect.getToolSubset().namePunctuation == "" {
		return arguments
	}
	originalNames := ConvertTool(toolSchema, dialect).originalNames
	if len(originalNames) == 0 || !arguments.IsValid(protocol.Lenient) {
		return arguments
	}
	return restoreNames(arguments, originalNames, 0)
}

func restoreNames(value protocol.Raw, originalNames map[string]string, depth int) protocol.Raw {
	switch {
	case depth > maxDepth:
		return value
	case value.Kind() == '{':
		members := parseObject(value)
		for i, m := range members {
			if original, isAlias := originalNames[m.name]; isAlias {
				members[i].name = original
			}
			members[i].value = restoreNames(m.value, originalNames, depth+1)
		}
		return members.marshal()
	case value.Kind() == '[':
		elements := parseArray(value)
		for i := range elements {
			elements[i] = restoreNames(elements[i], originalNames, depth+1)
		}
		return marshalArray(elements)
	default:
		return value
	}
}
