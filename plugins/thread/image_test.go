package thread_test

import (
	"bytes"
	"crypto/rand"
	"encoding/base64"
	"image"
	"image/png"
	"testing"

	"spindle/internal/assert"
)

// generateImageURL returns the data URL of an incompressible PNG image, which is about kibibytes long.
func generateImageURL(t *testing.T, kibibytes int) string {
	t.Helper()
	noise := image.NewGray(image.Rect(0, 0, 1024, kibibytes*3/4))
	rand.Read(noise.Pix)
	var file bytes.Buffer
	assert.NoError(t, png.Encode(&file, noise))
	return "data:image/png;base64," + base64.StdEncoding.EncodeToString(file.Bytes())
}
