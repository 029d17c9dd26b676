package settings

import (
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strings"
	"time"

	"go.yaml.in/yaml/v3"
)

var settingsType = reflect.TypeFor[Settings]()

// checkNode returns an error, with its line, for the first unknown key or value of the wrong type.
func (d *document) checkNode(node *yaml.Node, expectedType reflect.Type, path string) error {
	if node.Kind == yaml.AliasNode {
		node = node.Alias
	}
	switch {
	case node.Tag == "!!null", expectedType.Kind() == reflect.Interface:
		return nil
	case expectedType.Kind() == reflect.Struct, expectedType.Kind() == reflect.Map:
		return d.checkKeys(node, expectedType, path)
	case expectedType.Kind() == reflect.Slice && node.Kind == yaml.ScalarNode: // a scalar is accepted as a list of one item
		return nil
	case node.Decode(reflect.New(expectedType).Interface()) != nil:
		return fmt.Errorf("%s:%d: %s must be %s", d.file, node.Line, path, describeType(expectedType))
	}
	return nil
}

func (d *document) checkKeys(node *yaml.Node, expectedType reflect.Type, path string) error {
	if node.Kind != yaml.MappingNode {
		return fmt.Errorf("%s:%d: expected a mapping", d.file, node.Line)
	}
	for i := 0; i < len(node.Content); i += 2 {
		key, value := node.Content[i], node.Content[i+1]
		keyPath := strings.TrimPrefix(path+"."+key.Value, ".")
		var valueType reflect.Type
		if expectedType.Kind() == reflect.Map {
			valueType = expectedType.Elem()
		} else {
			valueType = getKeyTypes(expectedType)[key.Value]
		}
		if valueType == nil {
			validKeys := slices.Sorted(maps.Keys(getKeyTypes(expectedType)))
			return fmt.Errorf("%s:%d: unknown key %s; the valid keys are %s", d.file, key.Line, keyPath, strings.Join(validKeys, ", "))
		}
		if err := d.checkNode(value, valueType, keyPath); err != nil {
			return err
		}
	}
	return nil
}

func getKeyTypes(structType reflect.Type) map[string]reflect.Type {
	keys := map[string]reflect.Type{}
	for field := range structType.Fields() {
		if key := field.Tag.Get("mapstructure"); key != "-" {
			keys[key] = field.Type
		}
	}
	return keys
}

func describeType(expectedType reflect.Type) string {
	switch expectedType.Kind() {
	case reflect.Bool:
		return "true or false"
	case reflect.Int:
		return "an integer"
	case reflect.Int64:
		return "a duration, such as 30s"
	case reflect.Slice:
		return "a list of strings"
	}
	return "a string"
}

func (s *Settings) validate(d *document) error {
	if levels := []string{"trace", "debug", "info", "warn", "error", "off"}; !slices.Contains(levels, s.Log.Level) {
		return fmt.Errorf("%s must be one of %s", d.formatLocation("log", "level"), strings.Join(levels, ", "))
	}
	if s.Log.Format != "text" && s.Log.Format != "json" {
		return fmt.Errorf("%s must be text or json", d.formatLocation("log", "format"))
	}
	for _, address := range s.Listen {
		if err := CheckAddress(address); err != nil {
			return fmt.Errorf("%s: %w", d.formatLocation("listen"), err)
		}
	}
	if _, err := s.Tracing.ParseEndpoint(); err != nil && s.Tracing.Endpoint != "" {
		return fmt.Errorf("%s %w", d.formatLocation("tracing", "endpoint"), err)
	}
	for field, value := range reflect.ValueOf(s.Limits).Fields() {
		minimum := any(1)
		if field.Type == reflect.TypeFor[time.Duration]() {
			minimum = time.Millisecond
		}
		if value.Int() < reflect.ValueOf(minimum).Int() {
			return fmt.Errorf("%s must be at least %v", d.formatLocation("limits", field.Tag.Get("mapstructure")), minimum)
		}
	}
	return nil
}
