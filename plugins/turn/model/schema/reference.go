package schema

import (
	"encoding/json/jsontext"
	"net/url"
	"slices"
	"strconv"
	"strings"

	"spindle/sdk/protocol"
)

// maxResolvedBytes bounds the JSON that the references of one schema copy, which can otherwise grow exponentially.
const maxResolvedBytes = 256 << 10

// resolveReference returns the value that a reference within the root schema points to, or nil.
func (c *converter) resolveReference(reference string) protocol.Raw {
	target, isCached := c.targets[reference]
	if isCached {
		return target
	}
	fragment, isLocal := strings.CutPrefix(reference, "#")
	pointer, err := url.PathUnescape(fragment)
	if !isLocal || err != nil || !jsontext.Pointer(pointer).IsValid() {
		return nil
	}
	target = c.root
	for token := range jsontext.Pointer(pointer).Tokens() {
		elements := parseArray(target)
		index, err := strconv.Atoi(token)
		if err == nil && index >= 0 && index < len(elements) {
			target = elements[index]
		} else {
			target = protocol.Member(target, token)
		}
	}
	c.targets[reference] = target
	return target
}

// isStableReference reports whether the target of reference has the same location after a conversion.
func isStableReference(reference string) bool {
	segments := strings.Split(reference, "/")
	return reference == "#" || len(segments) == 3 && (segments[1] == "$defs" || segments[1] == "definitions")
}

// inlineReferences merges the target of n's reference into n, unless the provider can resolve it. A recursive
// reference contributes only its target's type. Each inlined reference is appended to c.activeReferences.
func (c *converter) inlineReferences(n *node, isRequired bool) {
	for n.get("$ref") != nil {
		reference := protocol.Text(n.get("$ref"))
		target := c.resolveReference(reference)
		switch {
		case target.Kind() != '{':
			n.demote("$ref")
		case !isRequired && isStableReference(reference):
			return
		case slices.Contains(c.activeReferences, reference), c.resolvedBytes+len(target) > maxResolvedBytes:
			n.demote("$ref")
			if targetType := protocol.Member(target, "type"); targetType != nil {
				n.merge(object{{"type", targetType}})
			}
		default:
			c.activeReferences = append(c.activeReferences, reference)
			c.resolvedBytes += len(target)
			n.remove("$ref")
			n.merge(parseObject(target))
		}
	}
}
