package patch

import (
	"slices"
	"strings"
	"unicode/utf8"
)

// checkEncoding rejects hunks whose UTF-8 text would be mixed with another encoding in content.
func checkEncoding(path, content string, hunks []hunk) error {
	if isWideEncoding(content) {
		return newPatchError("Failed to update %s: the file is UTF-16, UTF-32 or binary, and a patch is UTF-8. "+
			"Edit it with a command that keeps its encoding", path)
	}
	// ISO-2022 has only 7-bit bytes. This escape sequence selects its multibyte character sets.
	if utf8.ValidString(content) && !strings.Contains(content, "\x1b$") {
		return nil
	}
	for _, h := range hunks {
		for _, line := range h.lines {
			if line[0] == '+' && strings.ContainsFunc(line, func(r rune) bool { return r >= utf8.RuneSelf }) {
				return newPatchError("Failed to update %s: the file is not UTF-8, so the non-ASCII line '%.200s' would mix two encodings. "+
					"Add only ASCII, or edit the file with a command that keeps its encoding", path, line[1:])
			}
		}
	}
	return nil
}

// isWideEncoding recognizes UTF-16 and UTF-32 by a byte order mark, or by the NUL in an ASCII character or a newline.
func isWideEncoding(content string) bool {
	prefix := content[:min(len(content), 2)]
	if slices.Contains([]string{"\xff\xfe", "\xfe\xff"}, prefix) || strings.Contains(prefix, "\x00") {
		return true
	}
	newlineCount := strings.Count(content, "\n")
	return newlineCount > 0 && max(strings.Count(content, "\n\x00"), strings.Count(content, "\x00\n")) == newlineCount
}
