package protocol

import (
	"encoding/json/v2"
	"reflect"
	"slices"
	"strings"
	"sync"
)

// typeInfo is the reflection metadata that [Decode] needs to validate JSON against a Go type.
type typeInfo struct {
	goType     reflect.Type // without pointers and wrappers
	nullable   bool
	opaque     bool // not validated: it has a custom unmarshaler or accepts any value
	enumValues []string
	union      *union
	fields     map[string]fieldInfo
	required   []string
}

type fieldInfo struct {
	goType      reflect.Type
	constraints constraints
	index       []int
	isDirect    bool // not embedded, and decoded from the member of its name without tag options
}

// constraints are the options of a field's `check` tag.
type constraints struct{ absolute, unsigned bool }

var typeInfoCache sync.Map // reflect.Type to *typeInfo

func getTypeInfo(goType reflect.Type) *typeInfo {
	if cached, ok := typeInfoCache.Load(goType); ok {
		return cached.(*typeInfo)
	}
	info := newTypeInfo(goType)
	typeInfoCache.Store(goType, info)
	return info
}

func newTypeInfo(goType reflect.Type) *typeInfo {
	if goType.Kind() == reflect.Pointer {
		info := newTypeInfo(goType.Elem())
		info.nullable = true
		return info
	}
	info := &typeInfo{goType: goType, union: getUnionsByType()[goType]}
	switch value := reflect.New(goType).Interface().(type) {
	case interface{ wrapped() any }:
		return newTypeInfo(reflect.TypeOf(value.wrapped()))
	case interface{ nullable() }:
		info.nullable = true
	case interface{ Values() []string }:
		info.enumValues = value.Values()
	case json.Unmarshaler:
		info.opaque = true
	}
	switch goType.Kind() {
	case reflect.Interface:
		info.opaque = info.union == nil
	case reflect.Slice:
		info.opaque = goType.Elem().Kind() == reflect.Uint8
	case reflect.Struct:
		info.fields = map[string]fieldInfo{}
		for _, f := range reflect.VisibleFields(goType) {
			info.addField(f)
		}
	}
	return info
}

func (info *typeInfo) addField(f reflect.StructField) {
	name, options, _ := strings.Cut(f.Tag.Get("json"), ",")
	if name == "" {
		name = f.Name
	}
	checks := strings.Split(f.Tag.Get("check"), ",")
	isDirect := len(f.Index) == 1 && f.IsExported() && name != "-" && slices.Contains([]string{"", "omitzero", "omitempty"}, options)
	info.fields[name] = fieldInfo{
		goType: f.Type, index: f.Index, isDirect: isDirect,
		constraints: constraints{absolute: slices.Contains(checks, "absolute"), unsigned: slices.Contains(checks, "unsigned")},
	}
	if slices.Contains(checks, "required") {
		info.required = append(info.required, name)
	}
}
