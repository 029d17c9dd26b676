package mcp

import (
	"bytes"
	"encoding/base64"
	"image"
	"image/png"
	"testing"

	"spindle/internal/assert"
	"spindle/plugins/turn/history"
	"spindle/sdk/protocol"
	"spindle/sdk/sdktest"
)

func TestConvertResult_StructuredContent(t *testing.T) {
	for name, test := range map[string]struct {
		texts      []string
		structured string
		isAppended bool
	}{
		"summary":           {[]string{"Found 1 project."}, `{"projects":["apollo"]}`, true},
		"no content":        {nil, `{"a":1}`, true},
		"empty list":        {[]string{"Done."}, `{"result":[]}`, true},
		"one more member":   {[]string{"x"}, `{"a":"x","b":1}`, true},
		"one more element":  {[]string{"x"}, `{"result":["x","y"]}`, true},
		"different integer": {[]string{`{"id":9007199254740992}`}, `{"id":9007199254740993}`, true},
		"same JSON":         {[]string{"{\n \"b\": 2, \"a\": \"\\u00e9\"\n}"}, `{"a":"é","b":2}`, false},
		"wrapped text":      {[]string{"line\n"}, `{"content":"line\n"}`, false},
		"wrapped blocks":    {[]string{"x"}, `{"content":[{"text":"x","type":"text"}]}`, false},
		"wrapped list":      {[]string{`{"a": 1}`, "y"}, `{"result":[{"a":1},"y"]}`, false},
		"null":              {[]string{"x"}, "null", false},
	} {
		result := protocol.McpToolCallResult{StructuredContent: protocol.Raw(test.structured)}
		var expected []history.Part
		for _, text := range test.texts {
			result.Content = append(result.Content, protocol.MustMarshal(map[string]string{"type": "text", "text": text}))
			expected = append(expected, history.NewTextPart(text))
		}
		if test.isAppended {
			expected = append(expected, history.NewTextPart(test.structured))
		}
		assert.Equal(t, name, convertResult(result), expected)
	}
}

func TestConvertResult_ImageBesideStructuredContent(t *testing.T) {
	var encoded bytes.Buffer
	sdktest.Must(t, png.Encode(&encoded, image.NewGray(image.Rect(0, 0, 2, 2))))
	data := base64.StdEncoding.EncodeToString(encoded.Bytes())
	parts := convertResult(protocol.McpToolCallResult{
		Content:           []protocol.Raw{protocol.MustMarshal(map[string]string{"type": "image", "data": data})},
		StructuredContent: protocol.Raw(`{"width":2,"png":"` + data + `"}`),
	})
	assert.Equal(t, "part count", len(parts), 2)
	assert.Contains(t, sdktest.JSON(t, parts[0]), "data:image/png;base64,")
	assert.Equal(t, "structured content", parts[1].Text, `{"width":2,"png":"[the binary content above]"}`)
}
