package sqlite

import (
	"errors"
	"os"
)

func allocateSpace(*os.File, int64) error { return errors.ErrUnsupported }
