// Package schema converts JSON Schemas to the subsets that model providers accept.
//
// One rejected schema fails a whole request, so a conversion never fails. A constraint
// that a provider cannot express moves to the description, where the model still reads it.
package schema

import (
	"slices"
	"strings"
)

// Dialect is a subset of JSON Schema.
type Dialect string

// The dialects. The zero value is [Standard].
const (
	Standard  Dialect = "standard"
	Anthropic Dialect = "anthropic"
	Gemini    Dialect = "gemini"
)

// subset is what a provider accepts, beyond valid JSON Schema 2020-12 in which each array has items.
type subset struct {
	keywords []string // nil allows all
	formats  []string // nil allows all

	// namePunctuation, if set, restricts property names to 64 ASCII letters, digits and these characters.
	namePunctuation string

	isOpenAPI bool // no references, type lists, boolean schemas or enums of other types than string
	isClosed  bool // objects must forbid additional properties, and minItems is at most 1
}

var (
	anthropicTools = subset{namePunctuation: "_.-"}

	// From lib/transform-json-schema.ts of @anthropic-ai/sdk 1.25.0.
	anthropicOutput = subset{
		keywords: []string{
			"$defs", "$ref", "additionalProperties", "allOf", "anyOf", "const", "definitions", "description",
			"enum", "format", "items", "minItems", "properties", "required", "title", "type",
		},
		formats:  []string{"date", "date-time", "duration", "email", "hostname", "ipv4", "ipv6", "time", "uri", "uuid"},
		isClosed: true,
	}

	// From the types Schema and FunctionDeclaration of @google/genai 3.12.0.
	geminiTools = subset{
		keywords: []string{
			"anyOf", "default", "description", "enum", "example", "format", "items", "maxItems", "maxLength", "maxProperties", "maximum",
			"minItems", "minLength", "minProperties", "minimum", "nullable", "pattern", "properties", "required", "title", "type",
		},
		formats:         []string{"date-time", "enum"},
		namePunctuation: "_",
		isOpenAPI:       true,
	}
)

func (d Dialect) getToolSubset() subset {
	switch d {
	case Anthropic:
		return anthropicTools
	case Gemini:
		return geminiTools
	default:
		return subset{}
	}
}

func (s subset) allowsKeyword(keyword string) bool {
	return s.keywords == nil || slices.Contains(s.keywords, keyword)
}

const maxNameLength = 64

func (s subset) allowsNameRune(r rune) bool {
	return r >= 'a' && r <= 'z' || r >= 'A' && r <= 'Z' || r >= '0' && r <= '9' || strings.ContainsRune(s.namePunctuation, r)
}

func (s subset) allowsName(name string) bool {
	if s.namePunctuation == "" {
		return true
	}
	if name == "" || len(name) > maxNameLength || s.isOpenAPI && name[0] >= '0' && name[0] <= '9' {
		return false
	}
	return !strings.ContainsFunc(name, func(r rune) bool { return !s.allowsNameRune(r) })
}

// valueType is the type of a keyword's value.
type valueType int

const (
	anyValue valueType = iota
	stringValue
	numberValue
	countValue
	booleanValue
	arrayValue
	schemaValue
	schemaListValue
	schemaMapValue
)

func getValueType(keyword string) valueType {
	switch keyword {
	case "$ref", "title", "description", "format", "pattern":
		return stringValue
	case "minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf":
		return numberValue
	case "minLength", "maxLength", "minItems", "maxItems", "minProperties", "maxProperties", "minContains", "maxContains":
		return countValue
	case "uniqueItems", "deprecated", "readOnly", "writeOnly", "nullable":
		return booleanValue
	case "enum", "required", "examples":
		return arrayValue
	case "items", "additionalProperties", "unevaluatedItems", "unevaluatedProperties", "propertyNames", "contains", "contentSchema",
		"not", "if", "then", "else":
		return schemaValue
	case "anyOf", "oneOf", "allOf", "prefixItems":
		return schemaListValue
	case "properties", "patternProperties", "dependentSchemas", "$defs", "definitions":
		return schemaMapValue
	default:
		return anyValue
	}
}
