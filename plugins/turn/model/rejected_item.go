package model

import (
	"bytes"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"

	"spindle/sdk/protocol"
)

// getItemPathPattern matches a path into the request body, such as "input[3].content[0]" or "messages.3.content.1".
var getItemPathPattern = sync.OnceValue(func() *regexp.Regexp {
	return regexp.MustCompile(`\b(?:input|messages)(?:\.\d+|\[\d+\])(?:\.\w+|\[\d+\])*`)
})

// findNamedItems returns the indexes of the input items that the error names by their path in the body, or else by their id.
func (r *rejection) findNamedItems() []int {
	objects := resolvePath(r.request.body, getItemPathPattern().FindString(r.text))
	for _, object := range slices.Backward(objects) {
		indexes := r.selectItems(func(i int) bool { return isEncodedIn(r.items[i], object) })
		if len(indexes) > 0 {
			return indexes
		}
	}
	const minIDLength = 6 // a shorter id may equal an ordinary word or number
	words := splitWords(r.text)
	isNamed := func(id string) bool { return len(id) >= minIDLength && slices.Contains(words, strings.ToLower(id)) }
	return r.selectItems(func(i int) bool {
		return isNamed(r.items[i].CallID) || isNamed(GetStringMember(r.request.prepared.Input[i], "id"))
	})
}

// resolvePath returns the objects on path within value, outermost first, as far as the path exists.
func resolvePath(value protocol.Raw, path string) (objects []protocol.Raw) {
	for _, segment := range splitWords(path) {
		index, err := strconv.Atoi(segment)
		var elements []protocol.Raw
		switch {
		case err != nil:
			value = protocol.Member(value, segment)
		case protocol.Unmarshal(value, &elements) == nil && index < len(elements):
			value = elements[index]
		default:
			return objects
		}
		if value.Kind() == '{' {
			objects = append(objects, value)
		}
	}
	return objects
}

// isEncodedIn reports whether object, a part of the request body, contains item or is a part of it.
func isEncodedIn(item EncodedItem, object protocol.Raw) bool {
	// The closing braces are excluded, since an encoder may append a cache mark to an object.
	objectMembers := object[:len(object)-1]
	if bytes.Contains(item.JSON, objectMembers) || bytes.Contains(item.Images, objectMembers) {
		return true
	}
	if bytes.HasPrefix(item.JSON, []byte(`{"`)) {
		return bytes.Contains(object, item.JSON[:len(item.JSON)-1])
	}
	// The item is an escaped text, which the encoder has joined with the adjacent ones.
	content := protocol.Member(object, "content")
	lines := slices.Concat([]byte(`\n`), TrimQuotes(content), []byte(`\n`))
	return len(item.JSON) > 0 && bytes.Contains(lines, slices.Concat([]byte(`\n`), item.JSON, []byte(`\n`))) ||
		len(item.Images) > 0 && bytes.Contains(content, item.Images)
}
