package hook

import (
	"errors"
	"fmt"
	"os"
	"strings"
)

const bytesPerToken = 4

// TruncateContext returns context within the hook's token limit. A longer text is reduced to its head, its tail and the path
// of a temporary file with the full text.
func (h *Hook) TruncateContext(context string) string {
	limit := int64(defaultContextLimit)
	if h.ContextLimit != nil {
		limit = *h.ContextLimit
	}
	if limit <= 0 || int64(len(context)/bytesPerToken) <= limit {
		return context
	}
	notice := "the rest could not be saved"
	path, err := writeTempFile(context)
	if err == nil {
		notice = "the whole text is in " + path
	}
	halfBytes := int(limit) * bytesPerToken / 2
	return strings.ToValidUTF8(fmt.Sprintf("%s\n[truncated; %s]\n%s", context[:halfBytes], notice, context[len(context)-halfBytes:]), "")
}

func writeTempFile(text string) (string, error) {
	file, err := os.CreateTemp("", "spindle-hook-*.txt")
	if err != nil {
		return "", err
	}
	_, err = file.WriteString(text)
	return file.Name(), errors.Join(err, file.Close())
}
