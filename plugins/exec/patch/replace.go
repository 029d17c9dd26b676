package patch

import (
	"fmt"
	"strings"

	"spindle/internal/fileio"
	"spindle/sdk/protocol"
	"spindle/sdk/services"
)

// maxListedMatches limits the line numbers in the error for an ambiguous edit.
const maxListedMatches = 10

// NewEditPlan is [NewPlan] for a replacement of text, or of the whole content, in one file.
func NewEditPlan(request services.FileEdit, cwd string, files Files) (*Plan, error) {
	p := &Plan{files: files}
	p.Digests = map[string]string{}
	path := fileio.MakeAbsolute(cwd, request.Path)
	var change protocol.FileUpdateChange
	var err error
	if request.OldText == "" {
		change, err = p.planContent(path, func(before *File) string { return matchFormat(request.NewText, before) })
	} else {
		change, err = p.planUpdate(path, path, func(content string) (string, error) { return replaceText(path, content, request) })
	}
	if err != nil {
		return nil, err
	}
	p.Changes = append(p.Changes, change)
	p.Summary = fmt.Sprintln(getStatusLetter(change), request.Path)
	return p, nil
}

// matchFormat gives content the line endings and the byte order mark of before, which may be nil. The model sees neither.
func matchFormat(content string, before *File) string {
	if before == nil || isWideEncoding(before.Content) {
		return content
	}
	if !strings.Contains(content, "\r") {
		content = strings.ReplaceAll(content, "\n", newDocument(before.Content, false).newline)
	}
	if strings.HasPrefix(before.Content, byteOrderMark) {
		return byteOrderMark + strings.TrimPrefix(content, byteOrderMark)
	}
	return content
}

func normalizeNewlines(text string) string { return strings.ReplaceAll(text, "\r\n", "\n") }

// replaceText treats LF and CRLF as equal. It copies the bytes outside the matches unchanged.
func replaceText(path, content string, request services.FileEdit) (string, error) {
	oldText, newText := normalizeNewlines(request.OldText), normalizeNewlines(request.NewText)
	if err := checkEncoding(path, content, []hunk{{lines: []string{"+" + newText}}}); err != nil {
		return "", err
	}
	normalized := normalizeNewlines(content)
	file := newDocument(content, false)
	first := strings.Index(normalized, oldText)
	switch {
	case oldText == newText:
		return "", newPatchError("Failed to edit %s: old_text and new_text are equal. Put the changed text in new_text", path)
	case first < 0:
		return "", newPatchError("Failed to find old_text in %s.%s\nCopy it exactly, with its tabs and spaces, without line numbers",
			path, describeClosestLines(file.texts, strings.Split(oldText, "\n")))
	case !request.ReplaceAll && strings.Contains(normalized[first+1:], oldText):
		return "", newPatchError("Failed to edit %s: old_text occurs more than once, at lines %s. "+
			"Include adjacent lines to select one occurrence, or set replace_all", path, listMatchLines(normalized, oldText))
	}
	newText = strings.ReplaceAll(newText, "\n", file.newline)
	if len(content)+strings.Count(normalized, oldText)*(len(newText)-len(oldText)) > MaxFileBytes {
		return "", wrapError("edit", path, NewTooLargeError(MaxFileBytes))
	}
	var out strings.Builder
	for {
		before, after, found := strings.Cut(normalized, oldText)
		if !found {
			return out.String() + content, nil
		}
		start := findRawOffset(content, len(before))
		out.WriteString(content[:start])
		out.WriteString(newText)
		content = content[start:]
		content = content[findRawOffset(content, len(oldText)):]
		normalized = after
	}
}

// findRawOffset converts an offset in normalizeNewlines(content) to the offset in content.
func findRawOffset(content string, normalizedOffset int) (offset int) {
	for range normalizedOffset {
		if strings.HasPrefix(content[offset:], "\r\n") {
			offset++
		}
		offset++
	}
	return offset
}

func listMatchLines(content, text string) string {
	var lineNumbers []string
	for offset := 0; len(lineNumbers) < maxListedMatches; offset++ {
		index := strings.Index(content[offset:], text)
		if index < 0 {
			break
		}
		offset += index
		lineNumbers = append(lineNumbers, fmt.Sprint(strings.Count(content[:offset], "\n")+1))
	}
	return strings.Join(lineNumbers, ", ")
}
