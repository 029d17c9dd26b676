package jsonscan

import (
	"cmp"
	"encoding/json/v2"
	"errors"
	"fmt"
)

// SanitizeError replaces a JSON type mismatch error, whose text names Go types and may quote a secret, with one that
// names only the location. It returns any other error unchanged.
func SanitizeError(err error) error {
	if semanticErr, ok := errors.AsType[*json.SemanticError](err); ok {
		return fmt.Errorf("the value at `%s` has the wrong type", cmp.Or(semanticErr.JSONPointer, "/"))
	}
	return err
}
