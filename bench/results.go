package main

import (
	"cmp"
	"fmt"
	"slices"
	"time"
)

// row is one metric. Lower values are better.
type row struct {
	name   string
	goal   float64 // target ratio of Codex's value to Spindle's; 0 for none
	unit   string
	values []float64
}

type results []*row

func (r results) findRow(name string) *row {
	if i := slices.IndexFunc(r, func(row *row) bool { return row.name == name }); i >= 0 {
		return r[i]
	}
	return nil
}

func (t *target) recordValue(name string, goal, value float64, unit string) {
	if t.results.findRow(name) == nil {
		t.results = append(t.results, &row{name: name, goal: goal, unit: unit})
	}
	found := t.results.findRow(name)
	found.values = append(found.values, value)
}

func (t *target) recordTime(name string, goal float64, duration time.Duration) {
	t.recordValue(name, goal, float64(duration)/float64(time.Millisecond), "ms")
}

func measureDuration(work func()) time.Duration {
	start := time.Now()
	work()
	return time.Since(start)
}

// measureMedian returns the median duration of work over runs executions.
func measureMedian(runs int, work func()) time.Duration {
	durations := make([]time.Duration, runs)
	for i := range durations {
		durations[i] = measureDuration(work)
	}
	return computePercentile(durations, 50)
}

func computePercentile[T cmp.Ordered](values []T, percent int) T {
	return slices.Sorted(slices.Values(values))[len(values)*percent/100]
}

func (r *row) String() string {
	value, unit := computePercentile(r.values, 50), r.unit
	if unit == "ms" && value < 0.1 {
		value, unit = value*1000, "µs"
	}
	if value >= 100 {
		return fmt.Sprintf("%.0f %s", value, unit)
	}
	return fmt.Sprintf("%.3g %s", value, unit)
}

func printHeader() {
	fmt.Println("| workload | Codex | Spindle | ratio | goal |\n|---|--:|--:|--:|--:|")
}

func printRows(spindleResults, peerResults results) {
	for _, spindleRow := range spindleResults {
		peer, ratio, goal := "", "", ""
		if peerRow := peerResults.findRow(spindleRow.name); peerRow != nil {
			speedup := computePercentile(peerRow.values, 50) / computePercentile(spindleRow.values, 50)
			peer, ratio = peerRow.String(), fmt.Sprintf("%.1fx", speedup)
			if spindleRow.goal > 0 {
				goal = fmt.Sprintf("%gx", spindleRow.goal)
			}
			if speedup < spindleRow.goal {
				goal += ", missed"
			}
		}
		fmt.Printf("| %s | %s | %s | %s | %s |\n", spindleRow.name, peer, spindleRow, ratio, goal)
	}
}
