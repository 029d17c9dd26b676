package media

import (
	"bytes"
	"encoding/binary"
	"image"
	"slices"
)

// orientation is the transformation from the stored pixels to the displayed image: the flips, then the transposition.
type orientation struct{ flipX, flipY, transpose bool }

// readOrientation returns the identity unless data, an image in format, has a valid EXIF Orientation tag.
func readOrientation(data []byte, format string) orientation {
	var exif []byte
	switch format {
	case "jpeg":
		exif = findJPEGExif(data)
	case "png":
		exif = findPNGExif(data)
	case "webp":
		exif = findWebPExif(data)
	}
	value := readOrientationTag(bytes.TrimPrefix(exif, []byte(exifPrefix)))
	return orientation{
		flipX:     slices.Contains([]uint16{2, 3, 7, 8}, value),
		flipY:     slices.Contains([]uint16{3, 4, 6, 7}, value),
		transpose: slices.Contains([]uint16{5, 6, 7, 8}, value),
	}
}

func (o orientation) transformImage(source *image.RGBA) *image.RGBA {
	if o == (orientation{}) {
		return source
	}
	width, height := source.Rect.Dx(), source.Rect.Dy()
	bounds := image.Rect(0, 0, width, height)
	if o.transpose {
		bounds = image.Rect(0, 0, height, width)
	}
	result := image.NewRGBA(bounds)
	for y := range height {
		for x := range width {
			targetX, targetY := x, y
			if o.flipX {
				targetX = width - 1 - x
			}
			if o.flipY {
				targetY = height - 1 - y
			}
			if o.transpose {
				targetX, targetY = targetY, targetX
			}
			result.SetRGBA(targetX, targetY, source.RGBAAt(x, y))
		}
	}
	return result
}

// exifPrefix is required in JPEG. Some encoders also write it in PNG and WebP.
const exifPrefix = "Exif\x00\x00"

// skipBytes returns data without its first count bytes, or nil if it is shorter.
func skipBytes(data []byte, count uint64) []byte {
	if count > uint64(len(data)) {
		return nil
	}
	return data[count:]
}

// findJPEGExif, findPNGExif and findWebPExif return the rest of data from the start of the EXIF payload, or nil.
func findJPEGExif(data []byte) []byte {
	const markerPrefix, app1, startOfScan = 0xff, 0xe1, 0xda
	for rest := skipBytes(data, 2); len(rest) >= 4 && rest[0] == markerPrefix && rest[1] != startOfScan; {
		switch {
		case rest[1] == markerPrefix: // a fill byte
			rest = rest[1:]
		case rest[1] == app1 && bytes.HasPrefix(rest[4:], []byte(exifPrefix)):
			return rest[4:]
		default:
			rest = skipBytes(rest, 2+uint64(binary.BigEndian.Uint16(rest[2:])))
		}
	}
	return nil
}

func findPNGExif(data []byte) []byte {
	const signatureSize, headerSize, checksumSize = 8, 8, 4
	for rest := skipBytes(data, signatureSize); len(rest) >= headerSize; {
		if string(rest[4:headerSize]) == "eXIf" {
			return rest[headerSize:]
		}
		rest = skipBytes(rest, headerSize+uint64(binary.BigEndian.Uint32(rest))+checksumSize)
	}
	return nil
}

func findWebPExif(data []byte) []byte {
	const fileHeaderSize, headerSize = 12, 8
	for rest := skipBytes(data, fileHeaderSize); len(rest) >= headerSize; {
		if string(rest[:4]) == "EXIF" {
			return rest[headerSize:]
		}
		size := uint64(binary.LittleEndian.Uint32(rest[4:]))
		rest = skipBytes(rest, headerSize+size+size%2)
	}
	return nil
}

// readOrientationTag returns the Orientation value in the first directory of a TIFF structure, or 0.
func readOrientationTag(tiff []byte) uint16 {
	const headerSize, entrySize, orientationTag = 8, 12, 0x0112
	if len(tiff) < headerSize {
		return 0
	}
	var order binary.ByteOrder = binary.BigEndian
	if string(tiff[:2]) == "II" {
		order = binary.LittleEndian
	}
	directory := skipBytes(tiff, uint64(order.Uint32(tiff[4:])))
	if len(directory) < 2 {
		return 0
	}
	entries := directory[2:]
	for entry := range slices.Chunk(entries[:min(len(entries), int(order.Uint16(directory))*entrySize)], entrySize) {
		if len(entry) == entrySize && order.Uint16(entry) == orientationTag {
			return order.Uint16(entry[8:])
		}
	}
	return 0
}
