package schema

import (
	"encoding/json/jsontext"
	"slices"

	"spindle/sdk/protocol"
)

// object is a JSON object that keeps the order of its members, since models generate arguments in the order of the properties.
type object []member

type member struct {
	name  string
	value protocol.Raw
}

// parseObject returns no members if value is not an object. Of members with the same name, it keeps the first.
func parseObject(value protocol.Raw) (o object) {
	seen := map[string]bool{}
	_ = protocol.Members(value, func(name []byte, value protocol.Raw) bool { // an error retains the members before it
		if !seen[string(name)] {
			seen[string(name)] = true
			o = append(o, member{string(name), value})
		}
		return true
	})
	return o
}

// parseArray returns no elements if value is not an array.
func parseArray(value protocol.Raw) (elements []protocol.Raw) {
	if value.Kind() != '[' {
		return nil
	}
	if err := protocol.Unmarshal(value, &elements); err != nil {
		return nil
	}
	return elements
}

func (o object) findIndex(name string) int {
	return slices.IndexFunc(o, func(m member) bool { return m.name == name })
}

// get returns nil if o has no such member.
func (o object) get(name string) protocol.Raw {
	if index := o.findIndex(name); index >= 0 {
		return o[index].value
	}
	return nil
}

func (o *object) set(name string, value protocol.Raw) {
	if index := o.findIndex(name); index >= 0 {
		(*o)[index].value = value
		return
	}
	*o = append(*o, member{name, value})
}

// remove deletes a member and returns its value, or nil.
func (o *object) remove(name string) protocol.Raw {
	value := o.get(name)
	*o = slices.DeleteFunc(*o, func(m member) bool { return m.name == name })
	return value
}

// merge adds the members of a schema that o lacks, and unites the properties and the required names of both.
func (o *object) merge(schema object) {
	for _, m := range schema {
		current := o.get(m.name)
		switch {
		case current == nil:
			o.set(m.name, m.value)
		case m.name == "properties":
			o.set(m.name, slices.Concat(parseObject(current), parseObject(m.value)).marshal()) // parseObject removes duplicates later
		case m.name == "required":
			o.set(m.name, marshalArray(slices.Concat(parseArray(current), parseArray(m.value))))
		}
	}
}

func (o object) marshal() protocol.Raw {
	result := protocol.Raw{'{'}
	for i, m := range o {
		if i > 0 {
			result = append(result, ',')
		}
		result, _ = jsontext.AppendQuote(result, m.name) // invalid UTF-8 is replaced
		result = append(append(result, ':'), m.value...)
	}
	return append(result, '}')
}

func marshalArray(elements []protocol.Raw) protocol.Raw {
	result := protocol.Raw{'['}
	for i, element := range elements {
		if i > 0 {
			result = append(result, ',')
		}
		result = append(result, element...)
	}
	return append(result, ']')
}
