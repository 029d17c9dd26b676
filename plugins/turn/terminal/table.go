// Package terminal runs a thread's commands through the exec plugin, buffers
// their output, and tracks those that continue in the background.
package terminal

import (
	"context"
	"fmt"
	"maps"
	"sync"

	"spindle/internal/panics"
	"spindle/sdk"
	"spindle/sdk/services"
)

// maxProcesses limits the running commands of one thread.
const maxProcesses = 64

// Table holds a thread's background processes until the model has read their exit status. It is safe for concurrent use.
type Table struct {
	plugin *sdk.Plugin

	shellPaths      sync.Map // environment id to string
	captureRequests sync.Map // the environment ids for which StartShellCapture has run

	mu            sync.Mutex
	processes     map[string]*Process // by process id
	reservedCount int                 // the slots of the commands that run in the foreground
}

// NewTable returns an empty table.
func NewTable(plugin *sdk.Plugin) *Table { return &Table{plugin: plugin} }

// GetProcess returns a background process, or nil.
func (t *Table) GetProcess(id string) *Process {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.processes[id]
}

// RemoveProcess frees the slot of a background process that has exited.
func (t *Table) RemoveProcess(id string) {
	t.mu.Lock()
	defer t.mu.Unlock()
	delete(t.processes, id)
}

// Slot is one of a thread's maxProcesses. It is reserved before a command starts, since any command may outlast its tool call.
type Slot struct {
	table    *Table
	isFilled bool
}

// ReserveSlot reserves a slot. If the table is full, it first removes the processes that have exited.
func (t *Table) ReserveSlot() (*Slot, error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if len(t.processes)+t.reservedCount >= maxProcesses {
		maps.DeleteFunc(t.processes, func(_ string, process *Process) bool { return !process.IsRunning() })
	}
	if len(t.processes)+t.reservedCount >= maxProcesses {
		return nil, fmt.Errorf("%d commands are still running: end one first", maxProcesses)
	}
	t.reservedCount++
	return &Slot{table: t}, nil
}

// Fill assigns the slot to a background process.
func (s *Slot) Fill(process *Process) {
	table := s.table
	table.mu.Lock()
	defer table.mu.Unlock()
	if table.processes == nil {
		table.processes = map[string]*Process{}
	}
	table.processes[process.id] = process
	table.reservedCount--
	s.isFilled = true
}

// Release frees the slot unless it was filled.
func (s *Slot) Release() {
	s.table.mu.Lock()
	defer s.table.mu.Unlock()
	if !s.isFilled {
		s.table.reservedCount--
	}
}

// KillAll kills the background processes and waits for them to exit.
func (t *Table) KillAll() {
	t.mu.Lock()
	processes := t.processes
	t.processes = nil
	t.mu.Unlock()
	var group sync.WaitGroup
	for _, process := range processes {
		group.Go(func() { panics.Log(process.kill) })
	}
	group.Wait()
}

// GetShellPath returns the path of the user's shell in the environment of place.
func (t *Table) GetShellPath(ctx context.Context, place services.Place) (string, error) {
	if path, ok := t.shellPaths.Load(place.EnvironmentID); ok {
		return path.(string), nil
	}
	shell, err := sdk.Invoke(ctx, t.plugin, services.ExecShell, place)
	if err == nil {
		t.shellPaths.Store(place.EnvironmentID, shell.Path)
	}
	return shell.Path, err
}

// StartShellCapture runs the user's shell startup files in the background, once for each environment.
func (t *Table) StartShellCapture(place services.Place) {
	_, isRequested := t.captureRequests.LoadOrStore(place.EnvironmentID, true)
	if isRequested {
		return
	}
	go func() { _, _ = sdk.Invoke(t.plugin.Context(), t.plugin, services.ExecPrepare, place) }() // a command reports the failure
}
