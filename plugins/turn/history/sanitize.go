package history

import (
	"bytes"
	"encoding/json/jsontext"
	"errors"
	"fmt"
	"io"

	"spindle/sdk/protocol"
)

// maxItemDepth is below the nesting limit of the providers' JSON parsers.
const maxItemDepth = 100

// SanitizeItem prepares an item from a client for the history, where an item that cannot be encoded or parsed would
// fail every later request. It replaces lone surrogates and retains the last of duplicate members. It also
// overwrites the item's [Kind], so that a client cannot forge a section or a summary.
func SanitizeItem(raw protocol.Raw) (protocol.Raw, error) {
	if err := checkDepth(raw); err != nil {
		return nil, err
	}
	var members map[string]protocol.Raw
	if err := protocol.Unmarshal(raw, &members); err != nil {
		return nil, err
	}
	if protocol.Text(members["type"]) == TypeRepair {
		return nil, fmt.Errorf("the type %q is reserved", TypeRepair)
	}
	delete(members, KindMember)
	if role := protocol.Text(members["role"]); role != "" && role != RoleAssistant {
		members[KindMember] = protocol.MustMarshal(KindText)
	}
	item, err := protocol.Marshal(members)
	if err != nil {
		return nil, err
	}
	err = item.Format(protocol.Lenient, jsontext.PreserveRawStrings(false))
	return item, err
}

func checkDepth(raw protocol.Raw) error {
	decoder := jsontext.NewDecoder(bytes.NewBuffer(raw), protocol.Lenient)
	for decoder.StackDepth() <= maxItemDepth {
		_, err := decoder.ReadToken()
		if errors.Is(err, io.EOF) {
			return nil
		}
		if err != nil {
			return err
		}
	}
	return fmt.Errorf("the item is nested more than %d levels deep", maxItemDepth)
}
