// Package panics confines a panic to the work that caused it, so that one bad
// input does not end a process that serves other threads.
//
// Code that runs under these functions must release its locks with defer.
package panics

import (
	"fmt"
	"runtime/debug"

	"github.com/hashicorp/go-hclog"
)

// Error is a recovered panic.
type Error struct{ Value any }

func (e *Error) Error() string { return fmt.Sprintf("internal error: panic: %v", e.Value) }

// Catch returns the error of work. If work panics, Catch logs the stack to
// [hclog.Default] and returns an [*Error].
func Catch(work func() error) (err error) {
	defer func() {
		if value := recover(); value != nil {
			hclog.Default().Error("recovered from a panic", "panic", fmt.Sprint(value), "stack", string(debug.Stack()))
			err = &Error{Value: value}
		}
	}()
	return work()
}

// CatchValue is [Catch] for work that also returns a value, which is zero after a panic.
func CatchValue[T any](work func() (T, error)) (value T, err error) {
	err = Catch(func() (err error) {
		value, err = work()
		return err
	})
	return value, err
}

// Run is [Catch] for work that returns no error of its own.
func Run(work func()) error {
	return Catch(func() error {
		work()
		return nil
	})
}

// Log is [Run] for background work, whose error is only logged: `go panics.Log(work)`.
func Log(work func()) {
	_ = Run(work) // Catch has logged the error
}
