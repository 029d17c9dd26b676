package protocol

import (
	"bytes"
	"encoding/json/v2"
	"reflect"
	"unicode/utf8"
	"unsafe"

	"spindle/internal/bufpool"
)

// TakeParams is like [Method.DecodeParams] but takes ownership of raw. A long string member without escapes, such
// as a base64 file, then aliases raw instead of being scanned again and copied.
func (m Method[P, R]) TakeParams(raw Raw) (params P, err error) {
	remainder, longStrings := extractLongStrings(raw, reflect.TypeFor[P]())
	params, err = m.DecodeParams(remainder)
	if err != nil || len(longStrings) == 0 {
		bufpool.Put(raw) // the decoded params do not alias raw
		return params, err
	}
	target := reflect.ValueOf(&params).Elem()
	for name, text := range longStrings {
		reflect.Indirect(target.FieldByIndex(getTypeInfo(target.Type()).fields[name].index)).SetString(text)
	}
	return params, nil
}

// extractLongStrings returns object with each long string member replaced by "", and those strings by member name.
func extractLongStrings(object Raw, goType reflect.Type) (remainder Raw, longStrings map[string]string) {
	if len(object) < bufpool.MinPooledBytes || !usesDefaultDecoder(goType) {
		return object, nil
	}
	fields, longStrings := getTypeInfo(goType).fields, map[string]string{}
	remainder, err := ReplaceMembers(object, func(name []byte, value Raw) Raw {
		delete(longStrings, string(name)) // the last duplicate member takes precedence
		if len(value) < bufpool.MinPooledBytes || !fields[string(name)].acceptsAnyString() || !isUnescapedString(value) {
			return value
		}
		longStrings[string(name)] = unsafe.String(&value[1], len(value)-2)
		return Raw(`""`)
	})
	if err != nil || len(longStrings) == 0 {
		return object, nil
	}
	return remainder, longStrings
}

func isUnescapedString(value Raw) bool {
	return value.Kind() == '"' && bytes.IndexByte(value, '\\') < 0 && utf8.Valid(value)
}

// usesDefaultDecoder reports whether goType is a struct without a custom unmarshaler.
func usesDefaultDecoder(goType reflect.Type) bool {
	switch reflect.New(goType).Interface().(type) {
	case json.Unmarshaler, json.UnmarshalerFrom:
		return false
	}
	return goType.Kind() == reflect.Struct && getTypeInfo(goType).goType == goType
}

func (f fieldInfo) acceptsAnyString() bool {
	return (f.goType == reflect.TypeFor[string]() || f.goType == reflect.TypeFor[*string]()) && f.constraints == constraints{} && f.isDirect
}
