package media

import (
	"bytes"
	"encoding/base64"
	"image"
	"image/gif"
	"image/jpeg"
	"image/png"
	"math/rand/v2"
	"strings"
	"testing"

	"spindle/internal/assert"
)

func encodeSeedImages(t testing.TB) [][]byte {
	webp, err := base64.StdEncoding.DecodeString("UklGRhoAAABXRUJQVlA4TA0AAAAvAAAAEAcQERGIiP4HAA==") // 1x1, lossless
	assert.NoError(t, err)
	seeds := [][]byte{webp}
	for _, bounds := range []image.Rectangle{image.Rect(0, 0, 3, 2), image.Rect(0, 0, maxImageSide+1, 1)} {
		var asPNG, asJPEG, asGIF bytes.Buffer
		source := image.NewGray(bounds)
		assert.NoError(t, png.Encode(&asPNG, source))
		assert.NoError(t, jpeg.Encode(&asJPEG, source, nil))
		assert.NoError(t, gif.Encode(&asGIF, source, nil))
		seeds = append(seeds, asPNG.Bytes(), asJPEG.Bytes(), asGIF.Bytes())
	}
	return seeds
}

// checkConversion asserts that data is rejected, or becomes an image that providers accept.
// It calls convertImage, so that a panic fails the test.
func checkConversion(t *testing.T, data []byte) (accepted bool) {
	config, _, _ := image.DecodeConfig(bytes.NewReader(data)) // convertImage reports the error
	if pixels := config.Width * config.Height; pixels > 1<<20 && pixels <= maxImagePixels {
		return false // valid dimensions that are slow to decode
	}
	part, err := convertImage(data)
	if err != nil {
		return false
	}
	_, encoded, _ := strings.Cut(part.ImageURL, ";base64,")
	config, _, err = image.DecodeConfig(base64.NewDecoder(base64.StdEncoding, strings.NewReader(encoded)))
	assert.NoError(t, err)
	if min(config.Width, config.Height) < 1 || max(config.Width, config.Height) > maxImageSide {
		t.Errorf("input %x became %dx%d pixels", data, config.Width, config.Height)
	}
	return true
}

func FuzzConvertImage(f *testing.F) {
	for _, seed := range encodeSeedImages(f) {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, data []byte) { checkConversion(t, data) })
}

func TestConvertImage_MutatedHeaders(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	for _, seed := range encodeSeedImages(t) {
		assert.Equal(t, "the seed is accepted", checkConversion(t, seed), true)
		for range 100 {
			data := bytes.Clone(seed)
			for range 1 + random.IntN(3) {
				data[random.IntN(min(len(data), 200))] = []byte{0, 1, 0x7f, 0xff}[random.IntN(4)]
			}
			checkConversion(t, data)
		}
	}
}

func TestConvertImage_SideOverLimit(t *testing.T) {
	var encoded bytes.Buffer
	assert.NoError(t, png.Encode(&encoded, image.NewGray(image.Rect(0, 0, 1, maxSourceSide+1))))
	_, err := convertImage(encoded.Bytes())
	if err == nil || !strings.Contains(err.Error(), "1x65536") {
		t.Errorf("expected an error that names the dimensions, got %v", err)
	}
}
