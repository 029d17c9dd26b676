package fileio_test

import (
	"errors"
	"testing"

	"spindle/internal/assert"
	"spindle/internal/fileio"
)

func TestReadRegular_LimitAppliesToFileWithUnknownSize(t *testing.T) {
	const path = "/proc/self/status" // stat reports a size of 0
	_, err := fileio.ReadRegular(path, 10)
	assert.Equal(t, "is ErrTooLarge", errors.Is(err, fileio.ErrTooLarge), true)
	content, err := fileio.ReadRegular(path, 1<<20)
	assert.NoError(t, err)
	assert.Contains(t, content, "Pid:")
}
