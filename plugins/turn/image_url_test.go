package turn_test

import (
	"bytes"
	"encoding/base64"
	"fmt"
	"image"
	"image/png"
	"regexp"
	"testing"

	"spindle/internal/assert"
	"spindle/sdk/protocol"
	"spindle/sdk/sdktest"
	"spindle/sdk/sdktest/scripted"
)

const emptyImageURL = "data:image/png;base64,"

func encodeWideImageURL(t *testing.T) string {
	var file bytes.Buffer
	assert.NoError(t, png.Encode(&file, image.NewGray(image.Rect(0, 0, 8100, 81))))
	return emptyImageURL + base64.StdEncoding.EncodeToString(file.Bytes())
}

// getImageSizes returns the size of each image in the last model request, and fails if one cannot be decoded.
func (f *turnFixture) getImageSizes() (sizes []image.Point) {
	f.t.Helper()
	for _, match := range regexp.MustCompile(`"data:[^,]*,([^"]*)"`).FindAllSubmatch(f.getLastRequest().Body, -1) {
		config, _, err := image.DecodeConfig(base64.NewDecoder(base64.StdEncoding, bytes.NewReader(match[1])))
		assert.NoError(f.t, err)
		sizes = append(sizes, image.Pt(config.Width, config.Height))
	}
	return sizes
}

func TestImageURL_InPrompt(t *testing.T) {
	f := startFixture(t, readOnly, "")
	f.runTurnWith(fmt.Sprintf(`"input":[{"type":"image","url":%q},{"type":"image","url":%q}]`, encodeWideImageURL(t), emptyImageURL))
	assert.Equal(t, "images", f.getImageSizes(), []image.Point{{2000, 20}})
	assert.Contains(t, f.getLastRequest().Body, "image in input[1] cannot be shown")
	assert.Contains(t, sdktest.JSON(t, sdktest.Notifications(f, protocol.WarningEvent)), "input[1] was omitted: it is not a PNG")
}

func TestImageURL_InDynamicToolResult(t *testing.T) {
	f := startFixture(t, `{"dynamicTools":[{"type":"function","name":"capture","description":"d","inputSchema":{"type":"object"}}]}`, "")
	f.queueResponses(scripted.CallTool("capture", `{}`))
	f.startTurn()
	response := protocol.DynamicToolCallResponse{Success: true}
	for _, address := range []string{encodeWideImageURL(t), emptyImageURL} {
		response.ContentItems = append(response.ContentItems, &protocol.DynamicToolCallOutputContentItemInputImage{ImageURL: address})
	}
	sdktest.AwaitRequest(f, protocol.ItemToolCall).Answer(response)
	f.awaitTurnEnd(protocol.TurnStatusCompleted)
	assert.Equal(t, "images", f.getImageSizes(), []image.Point{{2000, 20}})
	assert.Contains(t, f.getLastRequest().Body, "an image was omitted: it is not a PNG")
}

func TestImageURL_InClientItems(t *testing.T) {
	const (
		parts      = `[{"type":"input_text","text":"CAPTION"},{"type":"input_image","image_url":%q}]`
		injection  = `{"threadId":"$THREAD","items":[{"type":"message","role":"user","content":` + parts + `}]}`
		toolOutput = `"input":[],"toolOutput":{"name":"capture","output":` + parts + `}`
	)
	f := startFixture(t, readOnly, "")
	f.callExpectingError("thread/inject_items", fmt.Sprintf(injection, emptyImageURL), protocol.KindInvalidParams,
		"items[0]", "content[1]", "not a PNG")
	f.callExpectingError("turn/start", fmt.Sprintf(`{"threadId":"$THREAD",`+toolOutput+`}`, emptyImageURL), protocol.KindInvalidParams,
		"toolOutput", "output[1]", "not a PNG")
	f.callMethod("thread/inject_items", fmt.Sprintf(injection, encodeWideImageURL(t)))
	f.runTurnWith(fmt.Sprintf(toolOutput, encodeWideImageURL(t)))
	assert.Equal(t, "images", f.getImageSizes(), []image.Point{{2000, 20}, {2000, 20}})
	assert.Equal(t, "captions", bytes.Count(f.getLastRequest().Body, []byte("CAPTION")), 2)
}
