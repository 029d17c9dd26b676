package tuning

import (
	"runtime"
	"runtime/debug"
	"runtime/metrics"
	"sync/atomic"
	"time"
)

const (
	// A process is idle if it allocates less than idleAllocationBytes in one sampleInterval.
	sampleInterval      = time.Second
	idleAllocationBytes = 1 << 20

	// minReleaseBytes is the heap growth below which no collection is forced.
	minReleaseBytes = 8 << 20

	// A heap that was live at the last release can become garbage without growing. If it is
	// larger than minReleaseBytes, later activity forces a collection at most once per recheckInterval.
	recheckInterval = 15 * time.Second
)

var (
	releaseScheduled atomic.Bool

	// Only releaseWhenIdle accesses baselineBytes and lastReleaseAt, so they need no lock.
	baselineBytes uint64 // the smallest heap size since the last release
	lastReleaseAt time.Time
)

// ScheduleMemoryRelease returns unused heap memory to the OS once the process is idle. Go collects only while
// it allocates, so an idle process would otherwise retain its peak for minutes. It is cheap enough to call for
// each message. It does nothing in a third-party plugin, where a forced collection could stall a large heap.
func ScheduleMemoryRelease() {
	if !AreProcsLimited() || releaseScheduled.Load() {
		return
	}
	wasScheduled := releaseScheduled.Swap(true)
	if !wasScheduled {
		go releaseWhenIdle()
	}
}

func releaseWhenIdle() {
	defer releaseScheduled.Store(false)
	previousBytes, _ := readHeapMetrics()
	for {
		time.Sleep(sampleInterval)
		allocatedBytes, heapBytes := readHeapMetrics()
		isIdle := allocatedBytes-previousBytes < idleAllocationBytes
		previousBytes = allocatedBytes
		if !isIdle {
			continue
		}
		baselineBytes = min(baselineBytes, heapBytes)
		hasGrown := heapBytes > baselineBytes+minReleaseBytes
		if !hasGrown && baselineBytes <= minReleaseBytes {
			return
		}
		if hasGrown || time.Since(lastReleaseAt) >= recheckInterval {
			runtime.GC() // a sync.Pool drops its items only at the second collection
			debug.FreeOSMemory()
			_, baselineBytes = readHeapMetrics()
			lastReleaseAt = time.Now()
			return
		}
	}
}

// readHeapMetrics returns the cumulative allocation and the heap memory that has not been returned to the OS.
func readHeapMetrics() (allocatedBytes, heapBytes uint64) {
	samples := []metrics.Sample{
		{Name: "/gc/heap/allocs:bytes"},
		{Name: "/memory/classes/heap/objects:bytes"},
		{Name: "/memory/classes/heap/unused:bytes"},
		{Name: "/memory/classes/heap/free:bytes"},
	}
	metrics.Read(samples)
	for _, class := range samples[1:] {
		heapBytes += class.Value.Uint64()
	}
	return samples[0].Value.Uint64(), heapBytes
}
