//go:build linux

package faults

import (
	"bytes"
	"fmt"
	"maps"
	"slices"
	"sync"

	"spindle/sdk/protocol"
)

const maxViolations = 10

// ackLog records what the servers of a case have acknowledged, and their protocol violations.
type ackLog struct {
	mu         sync.Mutex
	turns      map[string]*expectedTurn
	violations []string
}

// expectedTurn is what the store must contain for a turn.
type expectedTurn struct {
	thread  string
	markers []string
	status  string // "" if no turn/completed was received
}

func (l *ackLog) recordViolation(format string, args ...any) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if len(l.violations) < maxViolations {
		l.violations = append(l.violations, fmt.Sprintf(format, args...))
	}
}

func (l *ackLog) listViolations() []string {
	l.mu.Lock()
	defer l.mu.Unlock()
	return slices.Clone(l.violations)
}

func (l *ackLog) recordTurn(thread, turn, marker string) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.turns[turn] == nil {
		l.turns[turn] = &expectedTurn{thread: thread}
	}
	if marker != "" {
		l.turns[turn].markers = append(l.turns[turn].markers, marker)
	}
}

func (l *ackLog) recordTurnEnd(thread, turn, status string) {
	l.recordTurn(thread, turn, "")
	l.mu.Lock()
	defer l.mu.Unlock()
	l.turns[turn].status = status
}

// verifyStore compares the acknowledged turns with those that the server behind c reads from the store.
func (l *ackLog) verifyStore(c *conn) {
	l.mu.Lock()
	expectedTurns := maps.Clone(l.turns)
	l.mu.Unlock()
	stored, read := map[string]protocol.Raw{}, map[string]bool{}
	for id, p := range expectedTurns {
		if !read[p.thread] {
			read[p.thread] = true
			turns, err := c.listStoredTurns(p.thread)
			if err != nil {
				l.recordViolation("cannot read an acknowledged thread: %v", err)
			}
			maps.Copy(stored, turns)
		}
		turn := stored[id]
		// A turn may fail because its end cannot be stored.
		status := getString(turn, "status")
		if status == "" || status == "inProgress" || status != p.status && p.status != "" && p.status != "failed" {
			l.recordViolation("turn %s was reported as %q but is stored as %q", id, p.status, status)
		}
		for _, marker := range p.markers {
			if !bytes.Contains(turn, []byte(marker)) {
				l.recordViolation("stored turn %s lacks the acknowledged text %q", id, marker)
			}
		}
	}
}

// listStoredTurns returns a thread's turns by id.
func (c *conn) listStoredTurns(thread string) (map[string]protocol.Raw, error) {
	turns := map[string]protocol.Raw{}
	for cursor := protocol.Raw("null"); ; {
		result, err := c.tryCall("thread/turns/list", `{"threadId":%q,"itemsView":"full","limit":50,"cursor":%s}`, thread, cursor)
		if err != nil {
			return nil, err
		}
		var page []protocol.Raw
		if err := protocol.Unmarshal(protocol.Member(result, "data"), &page); err != nil {
			return nil, err
		}
		for _, turn := range page {
			turns[getString(turn, "id")] = turn
		}
		cursor = protocol.Member(result, "nextCursor")
		if protocol.IsNull(cursor) {
			return turns, nil
		}
	}
}
