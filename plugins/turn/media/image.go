// Package media validates images and converts them to a form that every provider accepts.
package media

import (
	"bytes"
	"encoding/base64"
	"errors"
	"fmt"
	"image"
	_ "image/gif" // for image.Decode
	"image/jpeg"
	_ "image/png" // for image.Decode
	"sync"

	"golang.org/x/image/draw"
	_ "golang.org/x/image/webp" // for image.Decode

	"spindle/internal/panics"
	"spindle/plugins/turn/history"
)

// MaxFileBytes limits the size of an image file.
const MaxFileBytes = 32 << 20

const (
	maxImagePixels = 64 << 20

	// maxSourceSide is the limit of JPEG and GIF. Scaling allocates about 64 bytes for each row.
	maxSourceSide = 65535

	// The limits of the strictest provider. A rejected image would fail all
	// later requests of the thread, so a larger one is scaled down.
	maxImageSide  = 2000
	maxImageBytes = 3 << 20
)

// largeImageMu lets one large image be decoded at a time: each can take a gigabyte.
var largeImageMu sync.Mutex

// NewImagePart validates an encoded image, applies its EXIF orientation, and scales it down if it exceeds the providers' limits.
func NewImagePart(data []byte) (history.Part, error) {
	return panics.CatchValue(func() (history.Part, error) { return convertImage(data) })
}

func checkDimensions(width, height int) error {
	switch {
	case min(width, height) < 1 || max(width, height) > maxSourceSide:
		return fmt.Errorf("image is %dx%d pixels; each side must be 1 to %d pixels", width, height, maxSourceSide)
	case width*height > maxImagePixels:
		return fmt.Errorf("image is %dx%d pixels; the limit is %d pixels", width, height, maxImagePixels)
	}
	return nil
}

func convertImage(data []byte) (history.Part, error) {
	if len(data) > MaxFileBytes {
		return history.Part{}, fmt.Errorf("image is %d bytes; the limit is %d MiB", len(data), MaxFileBytes>>20)
	}
	size, format, err := image.DecodeConfig(bytes.NewReader(data))
	if err != nil {
		return history.Part{}, errors.New("it is not a PNG, JPEG, GIF or WebP image")
	}
	if err := checkDimensions(size.Width, size.Height); err != nil {
		return history.Part{}, err
	}
	if size.Width*size.Height > maxImagePixels/4 {
		largeImageMu.Lock()
		defer largeImageMu.Unlock()
	}
	decoded, _, err := image.Decode(bytes.NewReader(data))
	if err != nil {
		return history.Part{}, fmt.Errorf("the image is damaged: %w", err)
	}
	if err := checkDimensions(decoded.Bounds().Dx(), decoded.Bounds().Dy()); err != nil { // a GIF's frame has its own size
		return history.Part{}, err
	}
	longest := max(size.Width, size.Height)
	transform := readOrientation(data, format) // applied even to a small image, because a provider may ignore the tag
	if longest > maxImageSide || len(data) > maxImageBytes || transform != (orientation{}) {
		side := min(longest, maxImageSide)
		scaled := image.NewRGBA(image.Rect(0, 0, max(1, size.Width*side/longest), max(1, size.Height*side/longest)))
		draw.Draw(scaled, scaled.Bounds(), image.White, image.Point{}, draw.Src)
		draw.BiLinear.Scale(scaled, scaled.Bounds(), decoded, decoded.Bounds(), draw.Over, nil)
		var encoded bytes.Buffer
		if err := jpeg.Encode(&encoded, transform.transformImage(scaled), &jpeg.Options{Quality: 85}); err != nil {
			return history.Part{}, err
		}
		data, format = encoded.Bytes(), "jpeg"
	}
	return history.NewImagePart("data:image/" + format + ";base64," + base64.StdEncoding.EncodeToString(data)), nil
}
