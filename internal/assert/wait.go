package assert

import (
	"testing"
	"time"
)

// Timeout limits every wait in a test. It is long because it expires only when the test fails.
const Timeout = 60 * time.Second

// WaitUntil polls until condition returns true. It stops the test after [Timeout].
func WaitUntil(t testing.TB, description string, condition func() bool) {
	t.Helper()
	deadline := time.Now().Add(Timeout)
	for !condition() {
		if time.Now().After(deadline) {
			t.Fatalf("timeout after %v waiting for %s", Timeout, description)
		}
		time.Sleep(5 * time.Millisecond)
	}
}
