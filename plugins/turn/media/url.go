package media

import (
	"bytes"
	"encoding/base64"
	"errors"
	"fmt"
	"net/url"
	"strings"

	"spindle/plugins/turn/history"
	"spindle/sdk/protocol"
)

// NewImagePartFromURL converts the content of a data URL as [NewImagePart] does, whichever media type it declares.
// Any other URL is unchanged: the provider fetches it.
func NewImagePartFromURL(address string) (history.Part, error) {
	if address == "" {
		return history.Part{}, errors.New("the URL is empty")
	}
	scheme, rest, _ := strings.Cut(strings.TrimSpace(address), ":")
	if !strings.EqualFold(scheme, "data") {
		return history.NewImagePart(address), nil
	}
	data, err := decodeDataURL(rest)
	if err != nil {
		return history.Part{}, err
	}
	return NewImagePart(data)
}

// decodeDataURL decodes the text after "data:". Base64 may be unpadded, and may contain line breaks.
func decodeDataURL(text string) ([]byte, error) {
	header, payload, _ := strings.Cut(text, ",")
	payload, err := url.PathUnescape(payload)
	if err != nil {
		return nil, fmt.Errorf("the data URL is malformed: %w", err)
	}
	if !strings.HasSuffix(strings.ToLower(header), ";base64") {
		return []byte(payload), nil
	}
	data, err := base64.RawStdEncoding.DecodeString(strings.TrimRight(payload, "=\r\n"))
	if err != nil {
		return nil, fmt.Errorf("the data URL is malformed: %w", err)
	}
	return data, nil
}

// NewToolImagePart returns the result of converting a tool's image, or a text part that reports err to the model.
func NewToolImagePart(part history.Part, err error) history.Part {
	if err != nil {
		return history.NewTextPart(fmt.Sprintf("[an image was omitted: %v]", err))
	}
	return part
}

// ConvertItemImages applies [NewImagePartFromURL] to each image in the content or output of a history item.
func ConvertItemImages(item protocol.Raw) (protocol.Raw, error) {
	if !bytes.Contains(item, []byte(history.PartInputImage)) {
		return item, nil
	}
	var members map[string]protocol.Raw
	if err := protocol.Unmarshal(item, &members); err != nil {
		return nil, err
	}
	for _, name := range []string{"content", "output"} {
		var parts []map[string]protocol.Raw
		if protocol.Unmarshal(members[name], &parts) != nil || len(parts) == 0 { // absent, or a string
			continue
		}
		for index, part := range parts {
			if protocol.Text(part["type"]) != history.PartInputImage || protocol.Text(part["file_id"]) != "" {
				continue
			}
			converted, err := NewImagePartFromURL(protocol.Text(part["image_url"]))
			if err != nil {
				return nil, fmt.Errorf("the image in %s[%d] is invalid: %w", name, index, err)
			}
			part["image_url"] = protocol.MustMarshal(converted.ImageURL)
		}
		members[name] = protocol.MustMarshal(parts)
	}
	return protocol.Marshal(members)
}
