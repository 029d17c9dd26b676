package model

import "spindle/sdk/protocol"

// AppendElements appends zero or more comma-separated JSON values to an unterminated array.
func AppendElements(array, elements []byte) []byte {
	if len(elements) == 0 {
		return array
	}
	if len(array) > 0 && array[len(array)-1] != '[' {
		array = append(array, ',')
	}
	return append(array, elements...)
}

// SetMember returns a copy of a valid JSON object in which the member name has value. A nil value removes the member.
func SetMember(object protocol.Raw, name string, value protocol.Raw) protocol.Raw {
	result := append(make(protocol.Raw, 0, len(object)+len(name)+len(value)+8), '{')
	appendMember := func(key string, value []byte) {
		if len(result) > 1 {
			result = append(result, ',')
		}
		result = append(result, protocol.MustMarshal(key)...)
		result = append(append(result, ':'), value...)
	}
	_ = protocol.Members(object, func(key []byte, value protocol.Raw) bool { // fails only for invalid JSON
		if string(key) != name {
			appendMember(string(key), value)
		}
		return true
	})
	if value != nil {
		appendMember(name, value)
	}
	return append(result, '}')
}

// GetStringMember returns the value of a string member of object, or "" if it has no such member.
func GetStringMember(object protocol.Raw, name string) string {
	return protocol.Text(protocol.Member(object, name))
}

// TrimQuotes returns a JSON string without its quotes, or nil for any other value. It neither copies nor unescapes.
func TrimQuotes(value protocol.Raw) []byte {
	if value.Kind() != '"' {
		return nil
	}
	return value[1 : len(value)-1]
}

// IsJSONObject reports whether text is a valid JSON object.
func IsJSONObject(text string) bool {
	value := protocol.Raw(text)
	return value.Kind() == '{' && value.IsValid()
}
