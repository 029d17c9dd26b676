package hook

import (
	"crypto/sha256"
	"encoding/json/jsontext"
	"encoding/json/v2"
	"errors"
	"fmt"

	"spindle/sdk/protocol"
)

// computeHash returns the hash that the user trusts. It equals Codex's, which is taken over compact JSON with sorted keys, so
// that a shared config.toml trusts the same hooks.
func (h *Hook) computeHash() (string, error) {
	handler := h.Handler
	if handler.Input != nil {
		var err error
		handler.Input, err = mapLeaves(handler.Input, wrapNumber)
		if err != nil {
			return "", err
		}
	}
	data, err := json.Marshal(struct {
		Event   string    `json:"event_name"`
		Hooks   []Handler `json:"hooks"`
		Matcher *string   `json:"matcher,omitzero"`
	}{h.Event.FormatLowerCase('_'), []Handler{handler}, h.Matcher})
	return fmt.Sprintf("sha256:%x", sha256.Sum256(data)), err
}

// wrapNumber writes a number in the form that Codex hashes.
func wrapNumber(leaf protocol.Raw) (protocol.Raw, error) {
	if leaf.Kind() != '0' {
		return leaf, nil
	}
	return json.Marshal(map[string]string{"$serde_json::private::Number": string(leaf)})
}

// mapLeaves returns value with its keys sorted and each scalar replaced by the result of transform.
func mapLeaves(value protocol.Raw, transform func(protocol.Raw) (protocol.Raw, error)) (protocol.Raw, error) {
	var tree any // the schema of a hook's input depends on its tool
	unmarshalLeaf := json.UnmarshalFromFunc(func(dec *jsontext.Decoder, destination *any) error {
		if kind := dec.PeekKind(); kind == '{' || kind == '[' {
			return errors.ErrUnsupported
		}
		leaf, err := dec.ReadValue()
		if err == nil {
			*destination, err = transform(leaf.Clone())
		}
		return err
	})
	err := json.Unmarshal(value, &tree, protocol.Lenient, json.WithUnmarshalers(unmarshalLeaf))
	if err != nil {
		return nil, err
	}
	return json.Marshal(tree, json.Deterministic(true))
}
