package store

import (
	"context"
	"errors"
	"fmt"
)

// LeaseOwner identifies a host that can hold leases. The zero value means that a lease is free.
type LeaseOwner struct {
	HostID string

	// These identify the host's process: its id and start time, and its PID namespace.
	PID                  int
	StartTime, Namespace string
}

// NewLeaseOwner returns the identity of a host on this machine.
func NewLeaseOwner(hostID string, pid int) LeaseOwner {
	return LeaseOwner{HostID: hostID, PID: pid, StartTime: readProcessStartTime(pid), Namespace: ReadPIDNamespace()}
}

// IsRunningLocally reports whether the owner's process runs in this PID namespace. The start time distinguishes it from
// a later process with the same id.
func (owner LeaseOwner) IsRunningLocally() bool {
	return owner.StartTime != "" && readProcessStartTime(owner.PID) == owner.StartTime
}

// StartHeartbeat keeps the leases of owner valid until ctx ends. Call it before acquiring the first lease.
func (s *Store) StartHeartbeat(ctx context.Context, owner LeaseOwner) error {
	return s.dialect.StartHeartbeat(ctx, s, owner)
}

func (owner LeaseOwner) String() string {
	if owner == (LeaseOwner{}) {
		return ""
	}
	return fmt.Sprintf("%q %d %q %q", owner.HostID, owner.PID, owner.StartTime, owner.Namespace)
}

// Scan implements [sql.Scanner] for the text that String returns.
func (owner *LeaseOwner) Scan(source any) error {
	if source == "" {
		return nil
	}
	_, err := fmt.Sscanf(fmt.Sprint(source), "%q %d %q %q", &owner.HostID, &owner.PID, &owner.StartTime, &owner.Namespace)
	return err
}

// Lease determines which host may write a thread.
type Lease struct {
	Owner LeaseOwner

	// Preemptible allows any other host to acquire the lease.
	Preemptible bool
}

// ErrLeaseLost is the result of a write by a host that no longer holds the lease.
var ErrLeaseLost = errors.New("another host has acquired the thread's lease")

// GetHead returns a thread's head and lease, and whether the thread exists.
func (tx *Tx) GetHead(threadID string) (Head, Lease, bool) {
	type row struct {
		head  Head
		lease Lease
	}
	r, found := First(tx.QueryRows(func(r *row) []any { return []any{jsonColumn{&r.head}, &r.lease.Owner, &r.lease.Preemptible} },
		"SELECT head, holder, yielding FROM heads WHERE thread_id = $1", threadID))
	return r.head, r.lease, found
}

// IsLeaseHeld reports whether a running host owns lease, and does not allow preemption.
func (tx *Tx) IsLeaseHeld(lease Lease) bool {
	return lease.Owner != LeaseOwner{} && !lease.Preemptible && tx.dialect.IsAlive(tx, lease.Owner)
}

// AssignLease makes owner the owner of a thread's lease, unconditionally.
func (tx *Tx) AssignLease(threadID string, owner LeaseOwner) {
	tx.Exec("UPDATE heads SET holder = $1, yielding = 0 WHERE thread_id = $2", owner.String(), threadID)
}

// ReleaseLease frees a thread's lease if owner still owns it.
func (tx *Tx) ReleaseLease(threadID string, owner LeaseOwner) {
	tx.Exec("UPDATE heads SET holder = '' WHERE thread_id = $1 AND holder = $2", threadID, owner.String())
}

// CheckLease fails the transaction with [ErrLeaseLost] unless owner owns the thread's lease.
func (tx *Tx) CheckLease(threadID string, owner LeaseOwner) {
	if len(tx.QueryColumn[int]("SELECT 1 FROM heads WHERE thread_id = $1 AND holder = $2", threadID, owner.String())) == 0 {
		tx.Fail(ErrLeaseLost)
	}
}

// SaveHead stores head. It fails the transaction with [ErrLeaseLost] unless lease.Owner owns the thread's lease.
func (tx *Tx) SaveHead(threadID string, head *Head, lease Lease) {
	rowCount := tx.Exec("UPDATE heads SET head = $1, yielding = $2 WHERE thread_id = $3 AND holder = $4",
		tx.encode(head), encodeBool(lease.Preemptible), threadID, lease.Owner.String())
	if rowCount == 0 {
		tx.Fail(ErrLeaseLost)
	}
}
