package tool

import (
	"crypto/sha256"
	"fmt"
	"sync"
)

// The number of identical failures, without a successful call between them, at which the model is warned and the turn ends.
const (
	failureWarningCount = 3
	maxFailureCount     = 10
)

// failureCounter detects a model that repeats a failing call. It is safe for concurrent use.
type failureCounter struct {
	mu      sync.Mutex
	counts  map[[sha256.Size]byte]int
	loopErr error
}

// recordOutcome counts the failure of a call, and returns a warning for the model or "". An empty failure resets all counts.
func (f *failureCounter) recordOutcome(name string, arguments []byte, failure string) (warning string) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if failure == "" {
		f.counts = nil
		f.loopErr = nil
		return ""
	}
	if f.counts == nil {
		f.counts = map[[sha256.Size]byte]int{}
	}
	key := sha256.Sum256(fmt.Appendf(nil, "%s\x00%s\x00%s", name, arguments, failure))
	f.counts[key]++
	count := f.counts[key]
	if count >= maxFailureCount {
		f.loopErr = fmt.Errorf("the model repeated a failing call of %s %d times, so the turn ended: %.300s", name, count, failure)
	}
	if count < failureWarningCount {
		return ""
	}
	return fmt.Sprintf("This call has failed %d times in the same way, and the turn ends at %d. "+
		"Change the arguments or the approach, or tell the user what blocks you.", count, maxFailureCount)
}

// CheckFailureLoop returns an error if the model has repeated a failing call so often that the turn must end.
func (d *Dispatcher) CheckFailureLoop() error {
	d.failures.mu.Lock()
	defer d.failures.mu.Unlock()
	return d.failures.loopErr
}
