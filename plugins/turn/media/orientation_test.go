package media

import (
	"bytes"
	"encoding/base64"
	"encoding/binary"
	"fmt"
	"hash/crc32"
	"image"
	"image/color"
	"image/draw"
	"image/jpeg"
	"image/png"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"spindle/internal/assert"
)

// encodeExif returns a TIFF structure with two entries, of which the second is Orientation.
func encodeExif(order binary.AppendByteOrder, value uint16) []byte {
	const imageWidthTag, orientationTag, shortType = 0x0100, 0x0112, 3
	tiff := []byte("MM")
	if order == binary.LittleEndian {
		tiff = []byte("II")
	}
	tiff = order.AppendUint16(order.AppendUint32(order.AppendUint16(tiff, 42), 8), 2)
	for _, entry := range [][2]uint16{{imageWidthTag, 7}, {orientationTag, value}} {
		tiff = order.AppendUint16(order.AppendUint16(tiff, entry[0]), shortType)
		tiff = order.AppendUint16(order.AppendUint16(order.AppendUint32(tiff, 1), entry[1]), 0)
	}
	return order.AppendUint32(tiff, 0)
}

// encodeWithExif returns source as a JPEG or PNG file that contains exif.
func encodeWithExif(t *testing.T, source image.Image, format string, exif []byte) []byte {
	var file bytes.Buffer
	if format == "jpeg" {
		assert.NoError(t, jpeg.Encode(&file, source, nil))
		const xmpSegment = "\xff\xe1\x00\x05xmp"
		header := binary.BigEndian.AppendUint16([]byte(xmpSegment+"\xff\xe1"), uint16(2+len(exifPrefix)+len(exif)))
		return slices.Insert(file.Bytes(), 2, slices.Concat(header, []byte(exifPrefix), exif)...)
	}
	assert.NoError(t, png.Encode(&file, source))
	const headerEnd = 33
	chunk := slices.Concat(binary.BigEndian.AppendUint32(nil, uint32(len(exif))), []byte("eXIf"), exif)
	return slices.Insert(file.Bytes(), headerEnd, binary.BigEndian.AppendUint32(chunk, crc32.ChecksumIEEE(chunk[4:]))...)
}

// newQuadrantImage returns an image whose quadrants, in reading order, have the gray levels 0, 80, 160 and 240.
func newQuadrantImage(width, height int) image.Image {
	result := image.NewGray(image.Rect(0, 0, width, height))
	for index := range 4 {
		quadrant := image.Rect(0, 0, width/2, height/2).Add(image.Pt(index%2*width/2, index/2*height/2))
		draw.Draw(result, quadrant, image.NewUniform(color.Gray{Y: uint8(index * 80)}), image.Point{}, draw.Src)
	}
	return result
}

// describeQuadrants returns the size of the image in a data URL, and the original index of each of its quadrants.
func describeQuadrants(t *testing.T, address string) (size image.Point, indexes string) {
	_, encoded, _ := strings.Cut(address, ",")
	decoded, _, err := image.Decode(base64.NewDecoder(base64.StdEncoding, strings.NewReader(encoded)))
	assert.NoError(t, err)
	size = decoded.Bounds().Size()
	for index := range 4 {
		level, _, _, _ := decoded.At((1+index%2*2)*size.X/4, (1+index/2*2)*size.Y/4).RGBA()
		indexes += fmt.Sprint((level>>8 + 40) / 80)
	}
	return size, indexes
}

func TestNewImagePart_AppliesOrientation(t *testing.T) {
	// The index is the tag's value; 0 and 9 are invalid.
	expectedQuadrants := []string{"0123", "0123", "1032", "3210", "2301", "0213", "2031", "3120", "1302", "0123"}
	orders := map[string]binary.AppendByteOrder{"jpeg": binary.BigEndian, "png": binary.LittleEndian}
	for value, expected := range expectedQuadrants {
		for format, order := range orders {
			for stored, expectedSize := range map[image.Point]image.Point{{64, 32}: {64, 32}, {4000, 32}: {2000, 16}} {
				part, err := NewImagePart(encodeWithExif(t, newQuadrantImage(stored.X, stored.Y), format, encodeExif(order, uint16(value))))
				assert.NoError(t, err)
				if value >= 5 && value <= 8 {
					expectedSize = image.Pt(expectedSize.Y, expectedSize.X)
				}
				size, quadrants := describeQuadrants(t, part.ImageURL)
				assert.Equal(t, fmt.Sprint(format, stored, " with orientation ", value), fmt.Sprint(size, quadrants),
					fmt.Sprint(expectedSize, expected))
			}
		}
	}
}

func encodeWebPWithExif(exif []byte) []byte {
	const oddSizedChunk = "VP8L\x03\x00\x00\x00abc\x00"
	return append(binary.LittleEndian.AppendUint32([]byte("RIFF\x00\x00\x00\x00WEBP"+oddSizedChunk+"EXIF"), uint32(len(exif))), exif...)
}

func TestReadOrientation_TruncatedAndMutatedFiles(t *testing.T) {
	exif, source := encodeExif(binary.LittleEndian, 6), newQuadrantImage(2, 2)
	rotated := orientation{flipY: true, transpose: true}
	random := rand.New(rand.NewPCG(3, 4))
	for format, file := range map[string][]byte{
		"jpeg": encodeWithExif(t, source, "jpeg", exif), "png": encodeWithExif(t, source, "png", exif), "webp": encodeWebPWithExif(exif),
	} {
		entryEnd := bytes.Index(file, exif) + len(exif) - 4
		for length := range len(file) + 1 {
			isRotated := readOrientation(file[:length], format) == rotated
			assert.Equal(t, fmt.Sprint(format, " of length ", length), isRotated, length >= entryEnd)
		}
		for range 2000 { // a panic fails the test
			mutated := bytes.Clone(file)
			mutated[random.IntN(entryEnd)] = byte(random.Uint32())
			readOrientation(mutated, format)
		}
	}
}
