package sqlite

import (
	"errors"
	"io"
	"os"
	"sync"
	"syscall"

	"spindle/plugins/thread/store"
)

const (
	// baseReserveBytes is enough for the WAL of one deletion batch.
	baseReserveBytes = 2 << 20

	// The reserve is resized each time the database has grown by this many bytes.
	reserveStepBytes = 256 << 10
)

// reserve tracks a file that preallocates disk space for deletions, which must write before they free anything. The file
// also covers the database growth that is still in the WAL, because a deletion starts with a checkpoint.
type reserve struct {
	mu           sync.Mutex
	coveredBytes int64 // the database may grow to this size without an adjustment
	releaseCount int   // the number of deletions that are using the space
}

// growReserve fails a transaction that grows the database beyond what the reserve can cover.
func (d *dialect) growReserve(tx *store.Tx) {
	databaseBytes := readPragma(tx, "page_count") * d.pageSize
	d.reserve.mu.Lock()
	defer d.reserve.mu.Unlock()
	if tx.Err() == nil && databaseBytes > d.reserve.coveredBytes && d.reserve.releaseCount == 0 {
		tx.Fail(d.resizeReserve(databaseBytes))
	}
}

// recheckReserve makes the next commit resize the reserve, and fail if it cannot.
func (d *dialect) recheckReserve() {
	d.reserve.mu.Lock()
	defer d.reserve.mu.Unlock()
	d.reserve.coveredBytes = 0
}

func (d *dialect) resizeReserve(databaseBytes int64) error {
	coveredBytes := databaseBytes + reserveStepBytes
	info, err := os.Stat(d.Path)
	if err == nil {
		err = resizeFile(d.Path+".reserve", baseReserveBytes+max(0, coveredBytes-info.Size()))
	}
	switch {
	case errors.Is(err, syscall.ENOSPC), errors.Is(err, syscall.EDQUOT), errors.Is(err, syscall.EFBIG):
		return d.newFullError(err)
	case err == nil:
		d.reserve.coveredBytes = coveredBytes
	}
	return err
}

func resizeFile(path string, size int64) error {
	file, err := os.OpenFile(path, os.O_CREATE|os.O_WRONLY, 0o600)
	if err != nil {
		return err
	}
	defer file.Close()
	current, err := file.Seek(0, io.SeekEnd)
	if err != nil || current == size {
		return err
	}
	if current > size {
		return file.Truncate(size)
	}
	if err := allocateSpace(file, size); !errors.Is(err, errors.ErrUnsupported) {
		return err
	}
	for zeros := make([]byte, reserveStepBytes); current < size && err == nil; current += reserveStepBytes {
		_, err = file.Write(zeros[:min(reserveStepBytes, size-current)])
	}
	return err
}

func (d *dialect) ReleaseReserve(*store.Store) (restore func()) {
	if d.Temporary {
		return func() {}
	}
	d.reserve.mu.Lock()
	d.reserve.releaseCount++
	err := resizeFile(d.Path+".reserve", 0)
	d.reserve.mu.Unlock()
	err = errors.Join(err, d.truncateWAL())
	if err != nil {
		d.ReportError(err)
	}
	return func() {
		d.reserve.mu.Lock()
		defer d.reserve.mu.Unlock()
		d.reserve.releaseCount--
		d.reserve.coveredBytes = 0 // no ordinary commit succeeds until the whole reserve is allocated again
		if d.reserve.releaseCount > 0 {
			return
		}
		// Reallocate as much as is available, before another program uses it.
		for size := int64(baseReserveBytes); size > 0; size -= reserveStepBytes {
			if resizeFile(d.Path+".reserve", size) == nil {
				break
			}
		}
	}
}
