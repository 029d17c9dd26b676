package tool

import (
	"bytes"
	"math"
	"slices"
	"strconv"

	"spindle/sdk/protocol"
)

// maxExactInteger is the largest integer that a float64 distinguishes from its neighbours.
const maxExactInteger = 1<<53 - 1

// coerceValue converts the parts of value that have an unambiguous equivalent of the type that schema requires: an
// integral float to an integer, and a string to the JSON value that it contains. It leaves every other part unchanged.
func coerceValue(value, schema protocol.Raw) protocol.Raw {
	schemasByType := indexByType(schema)
	if value.Kind() == '"' && len(schemasByType) > 0 && schemasByType["string"] == nil {
		inner := protocol.Raw(protocol.Text(value))
		if inner.Compact() == nil && acceptsKind(schemasByType, inner) && checkDepth(inner) == nil {
			value = inner
		}
	}
	switch value.Kind() {
	case '0':
		if schemasByType["integer"] != nil && schemasByType["number"] == nil {
			return coerceInteger(value)
		}
	case '{':
		return coerceMembers(value, protocol.Member(schemasByType["object"], "properties"))
	case '[':
		return coerceElements(value, protocol.Member(schemasByType["array"], "items"))
	}
	return value
}

// indexByType maps each type that schema allows to the alternative that describes it, or to an
// empty schema if several do. It returns nil if an alternative has no type, since that may allow any value.
func indexByType(schema protocol.Raw) map[string]protocol.Raw {
	alternatives := []protocol.Raw{schema}
	if protocol.Member(schema, "type") == nil {
		alternatives = slices.Concat(splitArray(protocol.Member(schema, "anyOf")), splitArray(protocol.Member(schema, "oneOf")))
	}
	schemasByType := map[string]protocol.Raw{}
	for _, alternative := range alternatives {
		types := protocol.Member(alternative, "type")
		if types == nil {
			return nil
		}
		names := []protocol.Raw{types}
		if types.Kind() == '[' {
			names = splitArray(types)
		}
		for _, name := range names {
			if schemasByType[protocol.Text(name)] == nil {
				schemasByType[protocol.Text(name)] = alternative
			} else {
				schemasByType[protocol.Text(name)] = protocol.Raw("{}")
			}
		}
	}
	return schemasByType
}

// splitArray returns the elements of value, or nil if it is not an array.
func splitArray(value protocol.Raw) (elements []protocol.Raw) {
	if value.Kind() != '[' || protocol.Unmarshal(value, &elements) != nil {
		return nil
	}
	return elements
}

func acceptsKind(schemasByType map[string]protocol.Raw, value protocol.Raw) bool {
	switch value.Kind() {
	case '0':
		return schemasByType["integer"] != nil || schemasByType["number"] != nil
	case 't', 'f':
		return schemasByType["boolean"] != nil
	case '{':
		return schemasByType["object"] != nil
	case '[':
		return schemasByType["array"] != nil
	}
	return false
}

func coerceInteger(value protocol.Raw) protocol.Raw {
	number, err := strconv.ParseFloat(string(value), 64)
	if err != nil || number != math.Trunc(number) || math.Abs(number) > maxExactInteger {
		return value
	}
	return strconv.AppendInt(nil, int64(number), 10)
}

func coerceMembers(object, properties protocol.Raw) protocol.Raw {
	if properties == nil {
		return object
	}
	var members [][]byte
	err := protocol.Members(object, func(name []byte, value protocol.Raw) bool {
		coerced := coerceValue(value, protocol.Member(properties, string(name)))
		members = append(members, slices.Concat[[]byte](protocol.MustMarshal(string(name)), []byte(":"), coerced))
		return true
	})
	if err != nil {
		return object
	}
	return joinValues("{", members, "}")
}

func coerceElements(array, itemSchema protocol.Raw) protocol.Raw {
	if itemSchema == nil {
		return array
	}
	var elements [][]byte
	for _, element := range splitArray(array) {
		elements = append(elements, coerceValue(element, itemSchema))
	}
	if elements == nil {
		return array
	}
	return joinValues("[", elements, "]")
}

func joinValues(opening string, values [][]byte, closing string) protocol.Raw {
	return slices.Concat([]byte(opening), bytes.Join(values, []byte(",")), []byte(closing))
}
