package queue

import (
	"math/rand/v2"
	"slices"
	"testing"
)

// Items acquire a key in order of arrival, so an exclusive item cannot starve.
func TestSet_PropertyFIFOWithSharedAccess(t *testing.T) {
	for seed := range uint64(200) {
		runRandomOperations(t, seed)
	}
}

func runRandomOperations(t *testing.T, seed uint64) {
	random := rand.New(rand.NewPCG(seed, 0))
	var set Set[int]
	var shared []bool
	var running []int
	admittedCount := 0
	admit := func(items ...int) {
		for _, item := range items {
			if item != admittedCount || len(running) > 0 && (!shared[item] || !shared[running[0]]) {
				t.Fatalf("seed %d: admitted %d while %v run; expected %d next", seed, item, running, admittedCount)
			}
			running = append(running, item)
			admittedCount++
		}
	}
	for len(shared) < 100 || len(running) > 0 {
		if len(running) == 0 || len(shared) < 100 && random.IntN(2) == 0 {
			shared = append(shared, random.IntN(4) > 0)
			item := len(shared) - 1
			acquired := set.Acquire("key", shared[item], item)
			if acquired {
				admit(item)
			}
		} else {
			index := random.IntN(len(running))
			running = slices.Delete(running, index, index+1)
			admit(set.Release("key")...)
		}
		if admittedCount < len(shared) && (len(running) == 0 || shared[admittedCount] && shared[running[0]]) {
			t.Fatalf("seed %d: item %d is blocked, but does not conflict with %v", seed, admittedCount, running)
		}
	}
	if admittedCount != len(shared) || len(set.queues) != 0 {
		t.Fatalf("seed %d: admitted %d of %d, with %d queues remaining", seed, admittedCount, len(shared), len(set.queues))
	}
}
