package conformance

import (
	"flag"
	"sync/atomic"
	"testing"

	"spindle/sdk/sdktest"
)

var (
	binary      = flag.String("spindle", "", "path of a server binary to test instead of the one built from this source")
	update      = flag.Bool("update", false, "rewrite the sessions from the messages that the servers send")
	waitTimeout = flag.Duration("wait-timeout", sdktest.Timeout, "timeout for each expected message")
)

// score counts the scenarios that ran and those that passed.
type score struct{ run, passed atomic.Int64 }

func runScenarios(t *testing.T, program program) *score {
	total := &score{}
	t.Run(program.name, func(t *testing.T) {
		for _, s := range loadScenarios(t) {
			if !s.isFor(program.name) {
				continue
			}
			t.Run(s.name, func(t *testing.T) {
				t.Parallel()
				total.run.Add(1)
				t.Cleanup(func() {
					if !t.Failed() {
						total.passed.Add(1)
					}
				})
				r := newScenarioRun(t, s, program)
				if *update {
					r.updateScenario()
				} else {
					r.run()
				}
			})
		}
	})
	return total
}
