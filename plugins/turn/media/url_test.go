package media

import (
	"encoding/base64"
	"fmt"
	"net/url"
	"testing"

	"spindle/internal/assert"
)

func TestNewImagePartFromURL_NormalizesEncodings(t *testing.T) {
	file := encodeSeedImages(t)[0]
	padded := base64.StdEncoding.EncodeToString(file)
	for _, address := range []string{
		"data:image/webp;base64," + padded,
		"data:image/png;base64," + padded,
		"DATA:application/octet-stream;name=a;BASE64," + base64.RawStdEncoding.EncodeToString(file),
		"data:;base64," + padded[:8] + "\r\n" + padded[8:] + "\r\n",
		"data:image/webp;base64," + url.QueryEscape(padded),
		"data:image/webp," + url.PathEscape(string(file)),
	} {
		part, err := NewImagePartFromURL(address)
		assert.NoError(t, err)
		assert.Equal(t, address, part.ImageURL, "data:image/webp;base64,"+padded)
	}
	part, err := NewImagePartFromURL("https://example.com/a.png")
	assert.NoError(t, err)
	assert.Equal(t, "remote URL", part.ImageURL, "https://example.com/a.png")
}

func TestNewImagePartFromURL_RejectsInvalidData(t *testing.T) {
	for address, expected := range map[string]string{
		"":                           "the URL is empty",
		"data:":                      "not a PNG",
		"data:image/png;base64,":     "not a PNG",
		"data:image/svg+xml,<svg/>":  "not a PNG",
		"data:image/png;base64,!!!!": "illegal base64 data",
		"data:image/png,%zz":         "invalid URL escape",
		"data:image/png;base64," + base64.StdEncoding.EncodeToString(encodeSeedImages(t)[1][:40]): "damaged",
		"data:image/png," + string(make([]byte, MaxFileBytes+1)):                                  "the limit is 32 MiB",
	} {
		_, err := NewImagePartFromURL(address)
		assert.Contains(t, fmt.Sprint(err), expected)
	}
}
