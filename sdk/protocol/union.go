package protocol

import (
	"encoding/json/jsontext"
	"encoding/json/v2"
	"fmt"
	"reflect"
	"strings"
	"sync"
)

// union selects the variant of an interface type that a JSON value decodes to.
type union struct {
	goType   reflect.Type
	tag      string // the discriminator member; "" if the object's only key names the variant
	fallback string // the variant of an object without the discriminator
	variants []variant
	decoder  *json.Unmarshalers
}

type variant struct {
	kind   jsontext.Kind
	name   string
	goType reflect.Type
}

func newScalarVariant[T any](kind jsontext.Kind) variant {
	return variant{kind: kind, goType: reflect.TypeFor[T]()}
}

func newObjectVariant[T any](name string) variant {
	return variant{kind: '{', name: name, goType: reflect.TypeFor[T]()}
}

func newUnion[T any](tag, fallback string, variants ...variant) *union {
	u := &union{goType: reflect.TypeFor[T](), tag: tag, fallback: fallback, variants: variants}
	u.decoder = json.UnmarshalFromFunc(func(dec *jsontext.Decoder, target *T) error {
		value, err := u.decode(dec)
		*target, _ = value.(T)
		return err
	})
	return u
}

var getUnionsByType = sync.OnceValue(func() map[reflect.Type]*union {
	byType := map[reflect.Type]*union{}
	for _, u := range listUnions() {
		byType[u.goType] = u
	}
	return byType
})

func (u *union) decode(dec *jsontext.Decoder) (any, error) {
	data, err := dec.ReadValue()
	if err != nil || IsNull(data) {
		return nil, err
	}
	selected, err := u.selectVariant(data)
	if err != nil {
		return nil, err
	}
	value := reflect.New(selected.goType)
	if err := json.Unmarshal(data, value.Interface(), dec.Options()); err != nil {
		return nil, err
	}
	if selected.kind != '{' {
		value = value.Elem()
	}
	return value.Interface(), nil
}

func (u *union) selectVariant(data Raw) (variant, error) {
	kind, name := data.Kind(), ""
	if kind == '{' {
		name = u.findVariantName(data)
	}
	var expected []string
	for _, candidate := range u.variants {
		if candidate.kind == kind && candidate.name == name {
			return candidate, nil
		}
	}
	for _, candidate := range u.variants {
		if candidate.kind == '{' {
			expected = append(expected, candidate.name)
		}
	}
	switch {
	case kind != '{' || expected == nil:
		return variant{}, newTypeError(data, u.goType.Name())
	case name == "" && u.tag != "":
		return variant{}, newMissingFieldError(u.tag)
	}
	return variant{}, newUnknownVariantError(name, expected)
}

func (u *union) findVariantName(object Raw) string {
	name := u.fallback
	_ = Members(object, func(key []byte, value Raw) bool { // the caller has validated the JSON
		switch u.tag {
		case "":
			name = string(key)
		case string(key):
			name = Text(value)
		default:
			return true
		}
		return false
	})
	return name
}

func newUnknownVariantError(name string, expected []string) error {
	return fmt.Errorf("unknown variant `%s`, expected one of `%s`", name, strings.Join(expected, "`, `"))
}
