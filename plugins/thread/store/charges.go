package store

import (
	"time"

	"spindle/sdk/protocol"
	"spindle/sdk/services"
)

// chargePageSize bounds the memory of a report.
const chargePageSize = 2000

// Charge is one stored model request.
type Charge struct {
	services.Charge
	ThreadID string    `json:"-"`
	Time     time.Time `json:"time"`
}

// charges are named by a version 7 UUID, so their names sort by time.
var charges = Records[Charge]{Kind: "charge"}

// AddCharge records a model request of a thread.
func (tx *Tx) AddCharge(threadID string, charge services.Charge, now time.Time) {
	charges.Put(tx, threadID, protocol.NewID(), Charge{Charge: charge, Time: now.UTC()})
}

// VisitCharges calls visit for each charge of a thread, or of all threads if threadID is empty.
func (tx *Tx) VisitCharges(threadID string, visit func(Charge)) {
	type row struct {
		name   string
		charge Charge
	}
	columns := func(r *row) []any { return []any{&r.name, &r.charge.ThreadID, jsonColumn{&r.charge}} }
	for lastName := ""; ; {
		args := Arguments{charges.Kind, lastName, chargePageSize}
		query := "SELECT name, owner, body FROM records WHERE kind = $1 AND name > $2"
		if threadID != "" {
			query += " AND owner = " + args.Add(threadID)
		}
		page := tx.QueryRows(columns, query+" ORDER BY name LIMIT $3", args...)
		for _, r := range page {
			visit(r.charge)
			lastName = r.name
		}
		if len(page) < chargePageSize {
			return
		}
	}
}
