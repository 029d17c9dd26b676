// Package queue serializes work by key, in FIFO order, with shared and exclusive
// access as in a read-write lock. It is not safe for concurrent use.
package queue

// Set has one queue for each key in use. The zero value is an empty set.
type Set[T any] struct {
	queues map[string]*queue[T]
}

type queue[T any] struct {
	holderCount int
	shared      bool // the holders have shared access
	waiters     []waiter[T]
}

type waiter[T any] struct {
	item   T
	shared bool
}

// Acquire reports whether item may run immediately. If not, a later [Set.Release]
// returns it. An exclusive waiter blocks the shared items that arrive after it.
func (s *Set[T]) Acquire(key string, shared bool, item T) bool {
	q := s.queues[key]
	switch {
	case q == nil:
		if s.queues == nil {
			s.queues = map[string]*queue[T]{}
		}
		s.queues[key] = &queue[T]{holderCount: 1, shared: shared}
	case shared && q.shared && len(q.waiters) == 0:
		q.holderCount++
	default:
		q.waiters = append(q.waiters, waiter[T]{item, shared})
		return false
	}
	return true
}

// Release removes one holder of key, and returns the items that acquire it as a result.
func (s *Set[T]) Release(key string) []T {
	q := s.queues[key]
	q.holderCount--
	if q.holderCount > 0 {
		return nil
	}
	if len(q.waiters) == 0 {
		delete(s.queues, key)
		return nil
	}
	q.shared = q.waiters[0].shared
	var acquired []T
	for len(q.waiters) > 0 && (acquired == nil || q.shared && q.waiters[0].shared) {
		acquired = append(acquired, q.waiters[0].item)
		q.waiters[0] = waiter[T]{} // allows the item to be garbage collected
		q.waiters = q.waiters[1:]
	}
	q.holderCount = len(acquired)
	return acquired
}

// CountWaiting returns the number of waiting items under all keys.
func (s *Set[T]) CountWaiting() int {
	count := 0
	for _, q := range s.queues {
		count += len(q.waiters)
	}
	return count
}
