package protocol

import (
	"encoding/json/jsontext"
	"encoding/json/v2"
	"slices"
	"uuid"

	"github.com/segmentio/asm/base64"
)

// Raw is undecoded JSON. An empty Raw is written as null.
type Raw = jsontext.Value

// IsNull reports whether raw is absent or null.
func IsNull(raw Raw) bool { return len(raw) == 0 || raw.Kind() == 'n' }

// NewID returns an id for a thread, a turn or an item: a UUIDv7.
func NewID() string { return uuid.NewV7().String() }

// Deref returns the value of a nullable field, or the zero value for null.
func Deref[T any](pointer *T) T {
	if pointer == nil {
		var zero T
		return zero
	}
	return *pointer
}

// NullIfZero returns nil for the zero value, and otherwise a pointer to value.
func NullIfZero[T comparable](value T) *T {
	var zero T
	if value == zero {
		return nil
	}
	return &value
}

// NullList is a slice that is encoded as null when nil. Other nil slices are encoded as [].
type NullList[T any] []T

// MarshalJSONTo implements [json.MarshalerTo].
func (l NullList[T]) MarshalJSONTo(enc *jsontext.Encoder) error {
	if l == nil {
		return enc.WriteToken(jsontext.Null)
	}
	return json.MarshalEncode(enc, []T(l))
}

func (NullList[T]) nullable() {}

// NullMap is a map that is written as null when nil.
type NullMap[T any] map[string]T

// MarshalJSONTo implements [json.MarshalerTo].
func (m NullMap[T]) MarshalJSONTo(enc *jsontext.Encoder) error {
	if m == nil {
		return enc.WriteToken(jsontext.Null)
	}
	return json.MarshalEncode(enc, map[string]T(m))
}

func (NullMap[T]) nullable() {}

// Optional is a field for which absent and null differ. Tag it `omitzero`.
type Optional[T any] struct {
	Present bool
	Value   *T // nil when absent or null
}

// Some returns an Optional that is present: null if value is nil.
func Some[T any](value *T) Optional[T] { return Optional[T]{Present: true, Value: value} }

// MarshalJSONTo implements [json.MarshalerTo].
func (o Optional[T]) MarshalJSONTo(enc *jsontext.Encoder) error {
	return json.MarshalEncode(enc, o.Value)
}

// UnmarshalJSONFrom implements [json.UnmarshalerFrom].
func (o *Optional[T]) UnmarshalJSONFrom(dec *jsontext.Decoder) error {
	o.Present = true
	return json.UnmarshalDecode(dec, &o.Value)
}

func (o Optional[T]) wrapped() any { return o.Value }

// Base64 is a byte slice that is encoded as a base64 string.
type Base64 []byte

// MarshalJSONTo implements [json.MarshalerTo].
func (b Base64) MarshalJSONTo(enc *jsontext.Encoder) error {
	return enc.WriteValue(b.AppendJSON(enc.AvailableBuffer()))
}

// AppendJSON appends the quoted string to dst.
func (b Base64) AppendJSON(dst []byte) []byte {
	size := base64.StdEncoding.EncodedLen(len(b))
	dst = append(slices.Grow(dst, size+2), '"')
	base64.StdEncoding.Encode(dst[len(dst):len(dst)+size], b)
	return append(dst[:len(dst)+size], '"')
}
