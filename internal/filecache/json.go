package filecache

import (
	"bytes"
	"encoding/json/jsontext"
	"encoding/json/v2"
	"errors"
	"fmt"

	"spindle/internal/jsonscan"
)

// JSON decodes a hand-written JSON file. A decoding error names the file and the line.
func (r *Reads) JSON(root, path string, into any) error {
	text, err := r.TextInRoot(root, path)
	if err != nil {
		return err
	}
	err = json.Unmarshal(text, into, jsontext.AllowDuplicateNames(true))
	if err == nil {
		return nil
	}
	var offset int64
	if jsonErr, ok := errors.AsType[*jsontext.SyntacticError](err); ok {
		offset, err = jsonErr.ByteOffset, jsonErr.Err
	} else if jsonErr, ok := errors.AsType[*json.SemanticError](err); ok {
		offset, err = jsonErr.ByteOffset, jsonscan.SanitizeError(jsonErr)
	}
	return fmt.Errorf("%s: line %d: %w", path, 1+bytes.Count(text[:min(offset, int64(len(text)))], []byte("\n")), err)
}
