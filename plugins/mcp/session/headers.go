package session

import (
	"bytes"
	"encoding/base64"
	"errors"
	"fmt"
	"math"
	"net/http"
	"slices"
	"strconv"
	"strings"

	"spindle/sdk/protocol"
)

// headerKeyword marks a property of an input schema whose argument is repeated in an HTTP header, so that a gateway can route by it.
const headerKeyword = "x-mcp-header"

// headerParameters maps the canonical name of each such header to the path of its argument.
// The SDK implements this only for its own ClientSession.
type headerParameters map[string][]string

// parseHeaderParameters returns an error if a use of headerKeyword is invalid, in which case MCP forbids offering the tool.
func parseHeaderParameters(inputSchema protocol.Raw) (headerParameters, error) {
	if !bytes.Contains(inputSchema, []byte(headerKeyword)) {
		return nil, nil
	}
	var schema map[string]any
	if err := protocol.Unmarshal(inputSchema, &schema); err != nil {
		return nil, err
	}
	parameters := headerParameters{}
	return parameters, parameters.addSchema(schema, nil)
}

// addSchema adds the headers of the schema at path, a chain of property names from the root.
func (p headerParameters) addSchema(schema map[string]any, path []string) error {
	for keyword, value := range schema {
		var err error
		switch keyword {
		case headerKeyword:
			err = p.addHeader(value, schema["type"], path)
		case "properties":
			err = p.addProperties(value, path)
		case "const", "default", "enum", "examples": // their values are data, not schemas
		default:
			if containsHeaderKeyword(value) {
				err = fmt.Errorf("%s is not allowed under %q", headerKeyword, keyword)
			}
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (p headerParameters) addProperties(value any, path []string) error {
	properties, _ := value.(map[string]any)
	for name, property := range properties {
		schema, _ := property.(map[string]any) // a boolean schema has no keywords
		if err := p.addSchema(schema, append(path, name)); err != nil {
			return err
		}
	}
	return nil
}

func (p headerParameters) addHeader(value, propertyType any, path []string) error {
	suffix, _ := value.(string)
	name := http.CanonicalHeaderKey("Mcp-Param-" + suffix)
	switch {
	case len(path) == 0:
		return errors.New(headerKeyword + " is not allowed on the schema's root")
	case suffix == "" || strings.ContainsFunc(suffix, isNotTokenRune):
		return fmt.Errorf("%s of the property %q is not a valid header name", headerKeyword, path)
	case propertyType != "string" && propertyType != "integer" && propertyType != "boolean":
		return fmt.Errorf("the property %q has %s, but its type is not string, integer or boolean", path, headerKeyword)
	case p[name] != nil:
		return fmt.Errorf("two properties have the %s %q", headerKeyword, suffix)
	}
	p[name] = slices.Clone(path)
	return nil
}

// isNotTokenRune reports whether r cannot be part of a header name (RFC 9110, section 5.6.2).
func isNotTokenRune(r rune) bool {
	return r <= ' ' || r > '~' || strings.ContainsRune(`"(),/:;<=>?@[\]{}`, r)
}

func containsHeaderKeyword(value any) bool {
	switch value := value.(type) {
	case []any:
		return slices.ContainsFunc(value, containsHeaderKeyword)
	case map[string]any:
		for key, member := range value {
			_, isString := member.(string)
			if key == headerKeyword && isString || containsHeaderKeyword(member) {
				return true
			}
		}
	}
	return false
}

// buildHeader returns the headers of a call. An argument that is absent, null or not of an allowed type has none.
func (p headerParameters) buildHeader(arguments protocol.Raw) http.Header {
	header := http.Header{}
	for name, path := range p {
		value := arguments
		for _, property := range path {
			value = protocol.Member(value, property)
		}
		switch value.Kind() {
		case '"':
			header.Set(name, encodeHeaderValue(protocol.Text(value)))
		case 't', 'f':
			header.Set(name, string(value))
		case '0':
			number, err := strconv.ParseFloat(string(value), 64)
			if err == nil && number == math.Trunc(number) && math.Abs(number) < 1<<53 {
				header.Set(name, strconv.FormatInt(int64(number), 10))
			}
		}
	}
	return header
}

// encodeHeaderValue wraps text in Base64 if HTTP would alter it, or if it looks like a wrapped value.
func encodeHeaderValue(text string) string {
	const prefix, suffix = "=?base64?", "?="
	isPlain := text == strings.Trim(text, " ") && !strings.ContainsFunc(text, func(r rune) bool { return r < ' ' || r > '~' })
	if isPlain && (!strings.HasPrefix(text, prefix) || !strings.HasSuffix(text, suffix)) {
		return text
	}
	return prefix + base64.StdEncoding.EncodeToString([]byte(text)) + suffix
}
