//go:build linux

package faults

import (
	"flag"
	"fmt"
	"os"
	"slices"
	"sync"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"spindle/internal/assert"
	"spindle/sdk/sdktest"
)

var (
	serverFlag    = flag.String("server", "", "the absolute path of a server to test instead of a Spindle built from this source")
	waitTimeout   = flag.Duration("wait-timeout", sdktest.Timeout, "timeout for each wait in a case")
	chaosDuration = flag.Duration("chaos", 10*time.Second, "the duration of the chaos run")
	chaosSeed     = flag.Uint64("seed", 1, "the seed of the chaos run")
)

// maxParallelCases exceeds the number of cores, because a case mostly waits.
const maxParallelCases = 8

// fault is one test case. checkInvariants runs after run.
type fault struct {
	name string
	run  func(*faultFixture)

	// needsPlugins excludes the case from the score that applies to any server.
	needsPlugins bool
	// extraTime is added to the case's timeout.
	extraTime time.Duration
}

// rootFaults has the cases that require root. It is empty without the build tag interop.
var rootFaults []fault

func TestMain(m *testing.M) {
	if len(os.Args) == 3 && os.Args[1] == mcpServerArg {
		serveMCP(os.Args[2])
		return
	}
	os.Exit(m.Run())
}

func TestFaults(t *testing.T) {
	binary := *serverFlag
	if binary == "" {
		binary = sdktest.Binary(t)
	}
	probe := newFaultFixture(t, binary, 0)
	server := probe.startServer(serverOptions{})
	_, hasPlugins := server.getPluginPIDs()
	server.stop()
	probe.release()

	var common, pluginsOnly score
	var running errgroup.Group
	running.SetLimit(maxParallelCases)
	testCases := slices.Concat(listChaosFaults(), serviceFaults, inputFaults, clientFaults, hostFaults, rootFaults, listPluginFaults())
	for _, testCase := range testCases {
		caseScore := &common
		if testCase.needsPlugins {
			caseScore = &pluginsOnly
		}
		if testCase.needsPlugins && !hasPlugins {
			caseScore.inapplicable++
			continue
		}
		running.Go(func() error {
			t.Run(testCase.name, func(t *testing.T) {
				t.Cleanup(func() { caseScore.add(!t.Failed()) })
				f := newFaultFixture(t, binary, testCase.extraTime)
				testCase.run(f)
				f.checkInvariants()
			})
			return nil
		})
	}
	assert.NoError(t, running.Wait())
	fmt.Printf("score: %s; cases that need plugins: %s\n", &common, &pluginsOnly)
}

type score struct {
	inapplicable int

	mu          sync.Mutex
	ran, passed int
}

func (s *score) add(passed bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.ran++
	if passed {
		s.passed++
	}
}

func (s *score) String() string {
	if s.inapplicable > 0 {
		return fmt.Sprintf("%d do not apply", s.inapplicable)
	}
	return fmt.Sprintf("%d of %d", s.passed, s.ran)
}
