package protocol

import (
	"encoding/json/jsontext"
	"encoding/json/v2"
	"reflect"
	"sync"
)

// Lenient makes a decoder replace invalid UTF-8 and lone surrogates instead of failing.
var Lenient = json.JoinOptions(jsontext.AllowInvalidUTF8(true), jsontext.AllowDuplicateNames(true))

// U+2028 and U+2029 are escaped because Node's line readers split at them.
var encodeOptions = json.JoinOptions(Lenient, jsontext.EscapeForJS(true), json.Deterministic(true))

var getDecodeOptions = sync.OnceValue(func() json.Options {
	var decoders []*json.Unmarshalers
	for _, u := range getUnionsByType() {
		decoders = append(decoders, u.decoder)
	}
	return json.JoinOptions(Lenient, json.WithUnmarshalers(json.JoinUnmarshalers(decoders...)))
})

// Marshal encodes value as one line of JSON. Invalid UTF-8 becomes U+FFFD.
func Marshal(value any) (Raw, error) { return json.Marshal(value, encodeOptions) }

// Unmarshal decodes trusted JSON. It does not check required fields: see [Decode].
func Unmarshal(data []byte, target any) error {
	return json.Unmarshal(data, target, getDecodeOptions())
}

// Decode validates untrusted JSON against the type that target points to, then decodes it. It rejects a wrong
// type, a null in a non-nullable field, an unknown variant, and a violation of a field's `check` tag: "required",
// "absolute" (a path) or "unsigned". The error is an [*Error] that names the cause.
func Decode(data []byte, target any) error {
	err := checkValue(data, getTypeInfo(reflect.TypeOf(target).Elem()), constraints{})
	if err == nil {
		err = Unmarshal(data, target)
	}
	if err != nil {
		return InvalidRequest(KindInvalidParams, "Invalid request: %v", err)
	}
	return nil
}

// DecodeParams is [Decode] for a request's params, which may be absent.
func (m Method[P, R]) DecodeParams(raw Raw) (params P, err error) {
	_, hasNoParams := any(params).(Empty)
	switch {
	case hasNoParams && hasMembers(raw):
		err = InvalidRequest(KindInvalidParams, "Invalid request: invalid type: map, expected unit")
	case !IsNull(raw):
		err = Decode(raw, &params)
	case !m.ParamsOptional:
		err = InvalidRequest(KindInvalidParams, "Invalid request: %v", newMissingFieldError("params"))
	}
	return params, err
}

func hasMembers(object Raw) (found bool) {
	_ = Members(object, func([]byte, Raw) bool { // a value that is not an object has no members
		found = true
		return false
	})
	return found
}

// MustMarshal is like [Marshal] but panics on an error. Use it for values that are always encodable.
func MustMarshal(value any) Raw {
	data, err := Marshal(value)
	if err != nil {
		panic(err)
	}
	return data
}
