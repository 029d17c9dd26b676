package main

import (
	"encoding/json/v2"
	"fmt"
	"maps"
	"os"
	"slices"

	"spindle/sdk/protocol/schema"
)

type (
	node        = schema.Node
	definitions = schema.Definitions
)

func readJSON(file string, target any) error {
	data, err := os.ReadFile(file)
	if err != nil {
		return err
	}
	if err := json.Unmarshal(data, target); err != nil {
		return fmt.Errorf("%s: %w", file, err)
	}
	return nil
}

// reduceSchema rewrites schema.json from a full schema bundle, with one definition per line.
func reduceSchema(bundle string) error {
	var topLevel struct {
		Definitions definitions `json:"definitions"`
	}
	var nested struct {
		Definitions struct {
			V2 definitions `json:"v2"`
		} `json:"definitions"`
	}
	if err := readJSON(bundle, &topLevel); err != nil {
		return err
	}
	if err := readJSON(bundle, &nested); err != nil {
		return err
	}
	delete(topLevel.Definitions, "v2")
	maps.Copy(topLevel.Definitions, nested.Definitions.V2)

	out := []byte("{")
	for _, name := range listSortedKeys(topLevel.Definitions) {
		line, err := json.Marshal(topLevel.Definitions[name], json.Deterministic(true))
		if err != nil {
			return err
		}
		out = fmt.Appendf(out, "\n%q:%s,", name, line)
	}
	return os.WriteFile("schema/schema.json", append(out[:len(out)-1], "\n}\n"...), 0o644)
}

func listSortedKeys[V any](m map[string]V) []string { return slices.Sorted(maps.Keys(m)) }
