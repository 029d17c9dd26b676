package sqlite

import (
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"testing"

	"github.com/gofrs/flock"

	"spindle/internal/assert"
)

func TestMachineLock_AdmitsOneMachineAtATime(t *testing.T) {
	path := filepath.Join(t.TempDir(), "threads.sqlite")
	machines := []machine{{"boot-1", "first"}, {"boot-1", "container-on-first"}, {"boot-2", "second"}}
	random := rand.New(rand.NewPCG(5, 6))
	var locks []*flock.Flock
	var owner machine
	for range 100 {
		if len(locks) > 0 && random.IntN(2) == 0 {
			assert.NoError(t, locks[0].Close())
			locks = locks[1:]
			continue
		}
		self := machines[random.IntN(len(machines))]
		lock, err := acquireMachineLock(path, self, false)
		if len(locks) > 0 && self.bootID != owner.bootID {
			assert.Contains(t, fmt.Sprint(err), fmt.Sprintf("is open on the machine %q", owner.name))
			continue
		}
		assert.NoError(t, err)
		locks, owner = append(locks, lock), self
	}
	for _, lock := range locks {
		assert.NoError(t, lock.Close())
	}
}

func TestMachineLock_WithLocalLocks(t *testing.T) {
	path := filepath.Join(t.TempDir(), "threads.sqlite")
	openAndClose := func(self machine) error {
		lock, err := acquireMachineLock(path, self, true)
		if err != nil {
			return err
		}
		return lock.Close()
	}
	assert.NoError(t, openAndClose(machine{"boot-1", "first"}))
	assert.NoError(t, openAndClose(machine{"after-reboot", "first"}))
	assert.Contains(t, fmt.Sprint(openAndClose(machine{"boot-2", "second"})), `"first"`, "delete "+path+ownerFileSuffix)
	assert.NoError(t, os.Remove(path+ownerFileSuffix))
	assert.NoError(t, openAndClose(machine{"boot-2", "second"}))
}
