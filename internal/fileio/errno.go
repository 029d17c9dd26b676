package fileio

import (
	"fmt"
	"strings"
	"syscall"
)

// FormatOSError formats errno in the form that clients match, such as "No such file or directory (os error 2)".
func FormatOSError(errno syscall.Errno) string {
	text := errno.Error()
	return fmt.Sprintf("%s%s (os error %d)", strings.ToUpper(text[:1]), text[1:], int(errno))
}
