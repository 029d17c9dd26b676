// Command bench runs Spindle and Codex alternately on the same workloads, with the same scripted model,
// and prints the ratios of their medians.
package main

import (
	"errors"
	"flag"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"

	"spindle/sdk/sdktest/scripted"
)

// workload records one value per row in each round.
type workload struct {
	name string
	run  func(*target)

	// spindleOnly marks a workload that Codex does not support, or whose setup would take too long on Codex.
	spindleOnly bool
}

func main() {
	peer := flag.String("peer", os.Getenv("SPINDLE_PEER"), "Codex's native `binary`; without it, Spindle runs alone")
	binary := flag.String("spindle", "", "Spindle's `binary` (default: built from this checkout)")
	only := flag.String("only", "", "run the workloads whose names match this `regexp`")
	wide := flag.Bool("wide", false, "also run the wide set: every other method, other interfaces, and ten times the size")
	rounds := flag.Int("rounds", 5, "alternating runs of each workload")
	flag.Parse()
	if err := run(*binary, *peer, *only, *wide, *rounds); err != nil {
		fmt.Fprintln(os.Stderr, "bench:", err)
		os.Exit(1)
	}
}

func run(binary, peer, only string, wide bool, roundCount int) error {
	pattern, err := regexp.Compile(only)
	if err != nil {
		return err
	}
	// Codex does not install its helper programs in a home under /tmp.
	cacheDir, err := os.UserCacheDir()
	if err != nil {
		return err
	}
	scratchDir, err := os.MkdirTemp(cacheDir, "spindle-bench")
	if err != nil {
		return err
	}
	defer os.RemoveAll(scratchDir)
	if binary == "" {
		binary = filepath.Join(scratchDir, "spindle")
		if err := buildBinary("spindle/cmd/spindle", binary); err != nil {
			return err
		}
	}
	model := scripted.Start()
	defer model.Close()
	model.Forget()

	workloads := slices.Concat(agentWorkloads, storeWorkloads, workspaceWorkloads)
	if wide {
		workloads = slices.Concat(workloads, wideWorkloads, methodWorkloads)
	}
	if wide && peer != "" {
		workloads = append(workloads, workload{name: "remote", run: measureRemoteEnvironment})
	}
	printHeader()
	var failures []error
	for _, w := range workloads {
		if !pattern.MatchString(w.name) {
			continue
		}
		spindleTarget, peerTarget := newTarget(binary, peer, scratchDir, model), newTarget(peer, peer, scratchDir, model)
		for round, initialFailureCount := 0, len(failures); round < roundCount && len(failures) == initialFailureCount; round++ {
			if err := spindleTarget.runRound(w); err != nil {
				failures = append(failures, fmt.Errorf("%s on Spindle: %w", w.name, err))
			}
			if peer == "" || w.spindleOnly {
				continue
			}
			if err := peerTarget.runRound(w); err != nil {
				failures = append(failures, fmt.Errorf("%s on Codex: %w", w.name, err))
			}
		}
		printRows(spindleTarget.results, peerTarget.results)
	}
	return errors.Join(failures...)
}

// buildBinary compiles with the flags of a release build.
func buildBinary(pattern, output string) error {
	cmd := exec.Command("go", "build", "-trimpath", "-ldflags=-s -w", "-o", output, pattern)
	cmd.Env, cmd.Stderr = append(os.Environ(), "CGO_ENABLED=0"), os.Stderr
	return cmd.Run()
}
