// Package schema is the protocol as JSON Schema: schema.json has the wire types without descriptions, and
// extensions.json has Spindle's additions.
package schema

import (
	_ "embed"
	"encoding/json/jsontext"
	"encoding/json/v2"
	"errors"
	"maps"
	"path"
	"slices"
)

// Node is the subset of JSON Schema that the protocol uses. A round trip through it drops descriptions and titles.
type Node struct {
	Ref        string           `json:"$ref,omitzero"`
	Type       typeList         `json:"type,omitzero"`
	Format     string           `json:"format,omitzero"`
	Minimum    *float64         `json:"minimum,omitzero"`
	Enum       []jsontext.Value `json:"enum,omitzero"`
	Const      jsontext.Value   `json:"const,omitzero"`
	Default    jsontext.Value   `json:"default,omitzero"`
	Properties map[string]*Node `json:"properties,omitzero"`
	Required   []string         `json:"required,omitzero"`
	Additional *Node            `json:"additionalProperties,omitzero"`
	Items      *Node            `json:"items,omitzero"`
	OneOf      []*Node          `json:"oneOf,omitzero"`
	AnyOf      []*Node          `json:"anyOf,omitzero"`
	AllOf      []*Node          `json:"allOf,omitzero"`

	isFalse bool // the schema `false`
}

func (n *Node) UnmarshalJSONFrom(dec *jsontext.Decoder) error {
	if kind := dec.PeekKind(); kind == 't' || kind == 'f' {
		n.isFalse = kind == 'f'
		return dec.SkipValue()
	}
	type plain Node
	if err := json.UnmarshalDecode(dec, (*plain)(n)); err != nil {
		return err
	}
	if n.Ref != "" {
		n.Ref = "#/definitions/" + path.Base(n.Ref)
	}
	return nil
}

func (n *Node) MarshalJSONTo(enc *jsontext.Encoder) error {
	if n.isFalse {
		return enc.WriteToken(jsontext.False)
	}
	type plain Node
	return json.MarshalEncode(enc, (*plain)(n))
}

// RefName is the definition that the node refers to.
func (n *Node) RefName() string { return path.Base(n.Ref) }

// Is reports whether the node allows that JSON type.
func (n *Node) Is(kind string) bool { return slices.Contains(n.Type, kind) }

// Branches are the alternatives of a union.
func (n *Node) Branches() []*Node { return slices.Concat(n.OneOf, n.AnyOf) }

// WithoutNull removes the allOf and anyOf wrappers that only make a type nullable.
func (n *Node) WithoutNull() (inner *Node, nullable bool) {
	if len(n.AllOf) == 1 {
		return n.AllOf[0].WithoutNull()
	}
	if len(n.AnyOf) == 2 && n.AnyOf[1].Is("null") {
		inner, _ = n.AnyOf[0].WithoutNull()
		return inner, true
	}
	return n, n.Is("null")
}

// typeList is the `type` keyword: one name or several.
type typeList []string

func (t *typeList) UnmarshalJSONFrom(dec *jsontext.Decoder) error {
	if dec.PeekKind() == '[' {
		return json.UnmarshalDecode(dec, (*[]string)(t))
	}
	*t = typeList{""}
	return json.UnmarshalDecode(dec, &(*t)[0])
}

func (t typeList) MarshalJSONTo(enc *jsontext.Encoder) error {
	if len(t) == 1 {
		return json.MarshalEncode(enc, t[0])
	}
	return json.MarshalEncode(enc, []string(t))
}

// Definitions maps a definition's name to its schema.
type Definitions map[string]*Node

// Names returns the strings that a node allows, or nil if it is not a string enum.
func (n *Node) Names() []string {
	var names []string
	for _, value := range n.Enum {
		if value.Kind() == '"' {
			names = append(names, string(value[1:len(value)-1]))
		}
	}
	return names
}

var (
	//go:embed schema.json
	wireTypes []byte
	//go:embed extensions.json
	extensions []byte
)

// Load returns all definitions. An extension of an existing one adds its properties.
func Load() (Definitions, error) {
	var definitions, extensionDefinitions Definitions
	if err := errors.Join(json.Unmarshal(wireTypes, &definitions), json.Unmarshal(extensions, &extensionDefinitions)); err != nil {
		return nil, err
	}
	for name, definition := range extensionDefinitions {
		if definitions[name] == nil {
			definitions[name] = definition
		} else {
			maps.Copy(definitions[name].Properties, definition.Properties)
		}
	}
	return definitions, nil
}
