package protocol

import (
	"bytes"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"strings"

	"spindle/internal/jsonscan"
)

// checkValue validates data against info. Clients match the text of its errors, so the wording must not change.
func checkValue(data Raw, info *typeInfo, limits constraints) error {
	kind := data.Kind()
	switch {
	case info.opaque, kind == 'n' && info.nullable:
		return nil
	case info.union != nil:
		selected, err := info.union.selectVariant(data)
		if err != nil {
			return err
		}
		return checkValue(data, getTypeInfo(selected.goType), limits)
	}
	switch info.goType.Kind() {
	case reflect.String:
		return checkString(data, info, limits)
	case reflect.Bool:
		if kind != 't' && kind != 'f' {
			return newTypeError(data, "a boolean")
		}
	case reflect.Slice:
		return checkList(data, getTypeInfo(info.goType.Elem()), limits)
	case reflect.Map, reflect.Struct:
		return checkObject(data, info)
	case reflect.Int64:
		if kind != '0' || !isInteger(data) {
			return newTypeError(data, "an integer")
		}
		if limits.unsigned && data[0] == '-' {
			return fmt.Errorf("invalid value: integer `%s`, expected one that is not negative", data)
		}
	}
	return nil
}

func checkString(data Raw, info *typeInfo, limits constraints) error {
	switch {
	case data.Kind() != '"':
		return newTypeError(data, "a string")
	case info.enumValues != nil && !slices.Contains(info.enumValues, Text(data)):
		return newUnknownVariantError(Text(data), info.enumValues)
	case limits.absolute && !strings.HasPrefix(Text(data), "/"):
		return errors.New("AbsolutePathBuf deserialized without a base path")
	}
	return nil
}

func checkList(data Raw, element *typeInfo, limits constraints) error {
	if data.Kind() != '[' {
		return newTypeError(data, "a sequence")
	}
	var err error
	jsonscan.Walk(data, func(_, value []byte) bool { // Unmarshal reports syntax errors
		err = checkValue(value, element, limits)
		return err == nil
	})
	return err
}

func checkObject(data Raw, info *typeInfo) error {
	if data.Kind() != '{' {
		return newTypeError(data, "a map")
	}
	var memberErr error
	var seenRequired uint64 // bit i is set if info.required[i] is present
	err := Members(data, func(name []byte, value Raw) bool {
		if info.fields == nil {
			memberErr = checkValue(value, getTypeInfo(info.goType.Elem()), constraints{})
			return memberErr == nil
		}
		field, isKnown := info.fields[string(name)]
		index := slices.Index(info.required, string(name))
		if index >= 0 {
			seenRequired |= 1 << index
		}
		// Some clients send null for every unset optional field.
		if isKnown && (index >= 0 || !IsNull(value)) {
			memberErr = checkValue(value, getTypeInfo(field.goType), field.constraints)
		}
		return memberErr == nil
	})
	if err := errors.Join(memberErr, err); err != nil {
		return err
	}
	for index, name := range info.required {
		if seenRequired&(1<<index) == 0 {
			return newMissingFieldError(name)
		}
	}
	return nil
}

func isInteger(number Raw) bool { return !bytes.ContainsAny(number, ".eE") }

func newMissingFieldError(name string) error { return fmt.Errorf("missing field `%s`", name) }

func newTypeError(data Raw, expected string) error {
	var actual string
	switch data.Kind() {
	case '"':
		actual = fmt.Sprintf("string %.80q", Text(data))
	case '0':
		actual = fmt.Sprintf("floating point `%.80s`", string(data))
		if isInteger(data) {
			actual = fmt.Sprintf("integer `%.80s`", string(data))
		}
	case 't', 'f':
		actual = fmt.Sprintf("boolean `%s`", data)
	case '[':
		actual = "sequence"
	case '{':
		actual = "map"
	default:
		actual = "null"
	}
	return fmt.Errorf("invalid type: %s, expected %s", actual, expected)
}
