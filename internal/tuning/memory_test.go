package tuning

import (
	"runtime"
	"testing"
	"testing/synctest"
	"time"

	"spindle/internal/assert"
)

func countForcedCollections() uint32 {
	var stats runtime.MemStats
	runtime.ReadMemStats(&stats)
	return stats.NumForcedGC
}

func TestScheduleMemoryRelease_HeapBecomesGarbageLater(t *testing.T) {
	procsLimited.Store(true)
	defer procsLimited.Store(false)
	synctest.Test(t, func(t *testing.T) {
		baselineBytes = 0
		buffer := make([]byte, 8*minReleaseBytes)
		ScheduleMemoryRelease()
		time.Sleep(3 * sampleInterval)
		runtime.KeepAlive(buffer)

		initialCount := countForcedCollections()
		ScheduleMemoryRelease()
		time.Sleep(3 * sampleInterval)
		assert.Equal(t, "forced collections within recheckInterval", countForcedCollections()-initialCount, 0)
		time.Sleep(recheckInterval)
		_, heapBytes := readHeapMetrics()
		assert.Equal(t, "the buffer is released", heapBytes < 4*minReleaseBytes, true)
	})
}

func TestScheduleMemoryRelease_OnlyInOwnProcesses(t *testing.T) {
	defer procsLimited.Store(false)
	for isOwnProcess, expected := range map[bool]uint32{false: 0, true: 2} {
		synctest.Test(t, func(t *testing.T) {
			procsLimited.Store(isOwnProcess)
			baselineBytes = 0
			buffer := make([]byte, 4*minReleaseBytes)
			initialCount := countForcedCollections()
			ScheduleMemoryRelease()
			time.Sleep(10 * sampleInterval)
			synctest.Wait()
			assert.Equal(t, "forced collections", countForcedCollections()-initialCount, expected)
			runtime.KeepAlive(buffer)
		})
	}
}
