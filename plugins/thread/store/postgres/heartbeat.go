package postgres

import (
	"context"
	"time"

	"spindle/plugins/thread/store"
)

// A host that has sent no heartbeat for leaseDuration, by the server's clock, is considered dead.
const (
	heartbeatInterval = time.Second
	heartbeatTimeout  = 4 * time.Second
	leaseDuration     = `interval '8 seconds'`
)

// No host can send a heartbeat while the server is down, so all hosts count as alive for leaseDuration after the first
// heartbeat that follows a server start. That heartbeat inserts a row whose id is the server's start time. A crash or a
// failover empties the unlogged table, which has the same effect.
const (
	createHosts     = `CREATE UNLOGGED TABLE hosts (id TEXT PRIMARY KEY, machine TEXT NOT NULL, seen TIMESTAMPTZ NOT NULL)`
	serverStartTime = `extract(epoch FROM pg_postmaster_start_time())::text`

	upsertHeartbeat = `WITH run AS (INSERT INTO hosts VALUES (` + serverStartTime + `, '', now()) ON CONFLICT DO NOTHING)
		INSERT INTO hosts VALUES ($1, $2, now()) ON CONFLICT (id) DO UPDATE SET machine = excluded.machine, seen = excluded.seen`

	selectIsAlive = `SELECT EXISTS (SELECT FROM hosts WHERE id = $1 AND seen > now() - ` + leaseDuration + `)
		OR NOT EXISTS (SELECT FROM hosts WHERE id = ` + serverStartTime + ` AND seen <= now() - ` + leaseDuration + `)`

	deleteExpiredHosts = `DELETE FROM hosts WHERE seen < now() - interval '30 days' AND id <> ` + serverStartTime + `;
		DELETE FROM commits WHERE made < now() - interval '30 days'`
)

func (d *dialect) StartHeartbeat(ctx context.Context, s *store.Store, owner store.LeaseOwner) error {
	err := s.WriteWithoutMaintenance(func(tx *store.Tx) error {
		tx.ExecScript(deleteExpiredHosts)
		return nil
	})
	if err != nil {
		return err
	}
	if err := d.sendHeartbeat(ctx, owner); err != nil {
		return err
	}
	go d.runHeartbeatLoop(ctx, owner)
	return nil
}

func (d *dialect) runHeartbeatLoop(ctx context.Context, owner store.LeaseOwner) {
	for failing := false; ; {
		select {
		case <-ctx.Done():
			return
		case <-time.After(heartbeatInterval):
		}
		err := d.sendHeartbeat(ctx, owner)
		if err != nil && !failing && ctx.Err() == nil {
			d.reportError(err)
		}
		failing = err != nil
	}
}

// sendHeartbeat uses its own connection, so that it never waits for a write.
func (d *dialect) sendHeartbeat(ctx context.Context, owner store.LeaseOwner) error {
	ctx, cancel := context.WithTimeout(ctx, heartbeatTimeout)
	defer cancel()
	if _, err := d.db.ExecContext(ctx, upsertHeartbeat, owner.HostID, store.ReadMachineID()); err != nil {
		return d.ClassifyError(err)
	}
	d.outageStartedAt.Store(nil)
	return nil
}

// IsAlive also checks the process of an owner on this machine, so that a restarted host need not wait for its old leases
// to expire.
func (*dialect) IsAlive(tx *store.Tx, owner store.LeaseOwner) bool {
	machine, _ := store.First(tx.QueryColumn[string]("SELECT machine FROM hosts WHERE id = $1", owner.HostID))
	if machine != "" && machine == store.ReadMachineID() && !owner.IsRunningLocally() {
		return false
	}
	alive, _ := store.First(tx.QueryColumn[bool](selectIsAlive, owner.HostID))
	return alive
}
